from torch import Tensor

from bundlebench.interfaces import Sets
from bundlebench_plugins.construction.base import averaged
from bundlebench_plugins.construction.scaled import ScaledTowers
from bundlebench_plugins.sources import diet_tables


class MultiDAE(ScaledTowers):
    """A bundle is the mean of its items."""

    name, revision = "multidae", 1
    paper = "Wu et al., 2016, as adapted to bundles for CLHE"
    published = diet_tables((0.3082, 0.2008), (0.0377, 0.0160))

    def encode(self, items: Tensor, sets: Sets) -> Tensor:
        return averaged(items, sets)
