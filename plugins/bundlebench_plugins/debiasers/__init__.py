"""Add-ons that take popularity out of the candidates' vectors."""

from bundlebench.interfaces import Enhancer, hookimpl
from bundlebench_plugins.debiasers.iid import IID
from bundlebench_plugins.debiasers.pid import PID


@hookimpl
def bundlebench_enhancers() -> list[type[Enhancer]]:
    return [IID, PID]
