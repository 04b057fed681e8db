"""Our own method, for both tasks."""

from bundlebench.interfaces import Backbone, hookimpl
from bundlebench_plugins.stacker.stacker import Stacker


@hookimpl
def bundlebench_backbones() -> list[type[Backbone]]:
    return [Stacker]
