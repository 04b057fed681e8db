"""Propagation over a normalised two-sided graph, computing only the rows that are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bundlebench.nn.functional import layer_sum, noised, take, uniform_integers
from bundlebench.nn.kernels import ascending, compiled_for
from bundlebench.nn.sparse import Sparse, inverse_power

type Sides = tuple[Tensor, Tensor]
"""Vectors of the left nodes and of the right nodes."""
type Rows = tuple[Tensor | None, Tensor | None]
"""The wanted nodes of each side. None is all."""
ALL: Rows = None, None


def take_sides(sides: Sides, rows: Rows) -> Sides:
    return take(sides[0], rows[0]), take(sides[1], rows[1])


@dataclass(frozen=True, eq=False)
class Bipartite:
    """The square matrix [[D, to_left], [to_right, D′]], where the diagonals are the self-loops, if any."""

    to_left: Sparse
    to_right: Sparse
    loops: Sides | None = None
    _moved_loops: dict[torch.device, Sides] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def symmetric(cls, relation: Sparse) -> Bipartite:
        """G(M) = S([[0, M], [Mᵀ, 0]])."""
        scaled = relation.symmetric()
        return cls(scaled, scaled.T)

    @classmethod
    def with_loops(cls, relation: Sparse) -> Bipartite:
        """G⁺(M) = S([[I, M], [Mᵀ, I]])."""
        left, right = inverse_power(relation.row_sums + 1, 0.5), inverse_power(relation.column_sums + 1, 0.5)
        scaled = relation.scaled(left, right)
        return cls(scaled, scaled.T, (torch.tensor(left**2)[:, None], torch.tensor(right**2)[:, None]))

    @classmethod
    def thinned(cls, relation: Sparse, rate: float, generator: np.random.Generator) -> Bipartite:
        """G(M) after each direction of each edge was dropped by itself."""
        to_left, to_right = relation.thinned(rate, generator), relation.T.thinned(rate, generator)
        return cls(to_left.symmetric(), to_right.symmetric())

    def __call__(self, sides: Sides, rows: Rows = ALL) -> Sides:
        """One hop."""
        if fused := self._compiled_for(sides, rows):
            return fused.Hop.apply(self, rows, *sides)  # type: ignore[no-any-return]
        left, right = self.to_left.at(rows[0], sides[1]), self.to_right.at(rows[1], sides[0])
        if self.loops is None:
            return left, right
        if (device := left.device) not in self._moved_loops:
            self._moved_loops[device] = self.loops[0].to(device), self.loops[1].to(device)
        loops, own = take_sides(self._moved_loops[device], rows), take_sides(sides, rows)
        return torch.addcmul(left, loops[0], own[0]), torch.addcmul(right, loops[1], own[1])

    def layers(
        self, sides: Sides, depth: int, rows: Rows = ALL, after: Callable[[Tensor], Tensor] = lambda x: x
    ) -> tuple[list[Tensor], list[Tensor]]:
        """F₀ … F_depth of each side at the wanted rows, where F_l = after(A F_{l−1})."""
        found = [take_sides(sides, rows)]
        for layer in range(1, depth + 1):
            last = layer == depth
            left, right = self(sides, rows if last else ALL)
            sides = after(left), after(right)
            found.append(sides if last else take_sides(sides, rows))
        return [left for left, _ in found], [right for _, right in found]

    def propagate(
        self, sides: Sides, rows: Rows, weights: Sequence[float], noise: float = 0, unit: bool = True
    ) -> Sides:
        """w₀F₀ + Σ w_l n(F_l) at the wanted rows, where F_l is A F_{l−1} with noise. Or without n."""
        if fused := self._compiled_for(sides, rows):
            draw = partial(uniform_integers, draw=fused.random_words)
            return fused.Propagate.apply(self, rows, weights, noise, draw, unit, *sides)  # type: ignore[no-any-return]
        left, right = self.layers(sides, len(weights) - 1, rows, partial(noised, size=noise))
        return layer_sum(left, weights, unit), layer_sum(right, weights, unit)

    def _compiled_for(self, sides: Sides, rows: Rows) -> Any:
        nodes, width = self.to_left.shape, sides[0].shape[-1]
        fit = [each.shape for each in sides] == [(count, width) for count in nodes]
        # A subclass may hop in its own way.
        fused = fit and type(self).__call__ is Bipartite.__call__ and compiled_for(*sides)
        return fused if fused and all(map(ascending, rows, nodes, strict=True)) else None
