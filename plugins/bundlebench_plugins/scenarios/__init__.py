"""The scenarios of both papers, and the field's newer protocols."""

from bundlebench.interfaces import Scenario, hookimpl
from bundlebench_plugins.scenarios.changing_bundles import Replacement, Variability
from bundlebench_plugins.scenarios.cold_start import ColdStart
from bundlebench_plugins.scenarios.popularity import LTToLT, LTToPop, PopToLT, PopToPop
from bundlebench_plugins.scenarios.standard import Standard
from bundlebench_plugins.scenarios.whole_bundles import PickOne, WholeBundle


@hookimpl
def bundlebench_scenarios() -> list[type[Scenario]]:
    return [
        Standard,
        Variability,
        Replacement,
        ColdStart,
        PopToLT,
        LTToPop,
        PopToPop,
        LTToLT,
        WholeBundle,
        PickOne,
    ]
