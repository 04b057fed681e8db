"""The entry point in pyproject.toml names this module, and its hooks name the plugins."""

from bundlebench.interfaces import Backbone, Dataset, Enhancer, Scenario, hookimpl
from bundlebench_example.backbone import Example
from bundlebench_example.dataset import Clubs
from bundlebench_example.enhancer import Jitter
from bundlebench_example.scenario import LightUsers


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [Example]


@hookimpl
def bundlebench_enhancers() -> list[type[Enhancer]]:
    return [Jitter]


@hookimpl
def bundlebench_scenarios() -> list[type[Scenario]]:
    return [LightUsers]


@hookimpl
def bundlebench_datasets() -> list[type[Dataset]]:
    return [Clubs]
