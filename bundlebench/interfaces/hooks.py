"""The pluggy hooks. They only register classes; behaviour lives on the classes.

A package names a module in the entry-point group `bundlebench`, and marks its hooks with `hookimpl`.
"""

from collections.abc import Iterable
from pathlib import Path

import pluggy

lazy from bundlebench.interfaces.backbone import Backbone
lazy from bundlebench.interfaces.dataset import Dataset
lazy from bundlebench.interfaces.enhancer import Enhancer
lazy from bundlebench.interfaces.metric import Metric
lazy from bundlebench.interfaces.scenario import Scenario
lazy from bundlebench.interfaces.study import Study

hookspec = pluggy.HookspecMarker("bundlebench")
hookimpl = pluggy.HookimplMarker("bundlebench")


@hookspec
def bundlebench_datasets() -> Iterable[type[Dataset]]:
    """The datasets that the package supplies."""
    return ()


@hookspec
def bundlebench_backbones() -> Iterable[type[Backbone]]:
    """The backbones and baselines that the package supplies."""
    return ()


@hookspec
def bundlebench_enhancers() -> Iterable[type[Enhancer]]:
    """The enhancers that the package supplies."""
    return ()


@hookspec
def bundlebench_scenarios() -> Iterable[type[Scenario]]:
    """The scenarios that the package supplies."""
    return ()


@hookspec
def bundlebench_metrics() -> Iterable[type[Metric]]:
    """The metrics that the package supplies. Every trial reports all those of its task."""
    return ()


@hookspec
def bundlebench_studies() -> Iterable[type[Study]]:
    """The studies that the package supplies."""
    return ()


@hookspec
def bundlebench_records() -> Iterable[Path]:
    """Folders of boards whose records the package ships. Runs on the same data stand beside them."""
    return ()
