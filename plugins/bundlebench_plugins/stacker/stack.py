"""From signals to a probability for each candidate: a mixture shortlists, and a small network reorders."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bundlebench.evaluation import largest
from bundlebench.interfaces import Holdout, Matrix, Queries, row_counts
from bundlebench.nn import Sparse
from bundlebench_plugins.stacker.narrow import Narrow, Subset

MIXTURE_FOLDS, MIXTURE_QUERIES = 4, 128
"""The mixture is fitted on so many folds, and so many queries of each."""
FLOOR = 0.01
"""Added to the mixture, whose mean is 1, so that no candidate is impossible."""
LEAST_LISTS, LISTS_PER_STEP = 100, 64
"""From fewer than the least, the network would learn noise, and the mixture's own order stands."""
QUERIES_PER_EPOCH = 400
"""Little data is soon learnt by heart, so each further epoch needs so many distinct queries."""

type Named = Sequence[tuple[str, Tensor | Narrow]]


class Signals(NamedTuple):
    """Each is queries × candidates, or one value for each candidate, or a column with one for each query."""

    votes: Named
    """None is negative. They make the mixture, and the network sees them too."""
    features: Named
    """Only the network sees these."""

    def map(self, change: Callable[[Named], Named]) -> Signals:
        return Signals(change(self.votes), change(self.features))


type SignalSource = Callable[[Queries], Signals]
type Fold = tuple[SignalSource, Holdout]
"""Training queries, with signals that do not know their answers."""


def blocks(queries: Queries) -> list[slice]:
    """Few enough queries at a time for their signals to stay in the cache."""
    size = min(max(2**20 // queries.known.shape[1], 16), 64)
    return [slice(start, start + size) for start in range(0, len(queries), size)]


class Block:
    """The signals of some queries. It clears their votes for what a query knows, in place."""

    def __init__(self, signals: Signals, known: Matrix) -> None:
        self.shape = known.shape
        rows = np.repeat(np.arange(self.shape[0]), row_counts(known))
        self.known = torch.from_numpy(rows), torch.from_numpy(known.indices.astype(np.int64))
        self.votes, self.features = ([values for _, values in named] for named in signals)
        for vote in self.votes:
            if isinstance(vote, Narrow):
                vote.clear(*self.known)
            elif vote.ndim == 2:
                vote.index_put_(self.known, torch.zeros(()))
        stored = (vote.values if isinstance(vote, Narrow) else vote for vote in self.votes)
        sums = torch.stack([values.sum(-1).expand(self.shape[0]) for values in stored], 1)
        self.means = (sums / self.shape[1]).clamp_min(1e-20)

    def mixture(self, weights: Tensor) -> Tensor:
        """The weighted sum of the votes, each over its mean. What is known lies below the floor."""
        total, parts = torch.full(self.shape, FLOOR), dict[Subset, Tensor]()
        for vote, weight in zip(self.votes, (weights / self.means).T[..., None], strict=True):
            if not isinstance(vote, Narrow):
                total.addcmul_(vote, weight)
            elif vote.subset in parts:
                parts[vote.subset].addcmul_(vote.values, weight)
            else:
                parts[vote.subset] = vote.values * weight
        for subset, part in parts.items():
            total.scatter_add_(1, subset.ids.expand_as(part), part)
        return total.index_put_(self.known, torch.tensor(FLOOR / 4))

    def at(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """For these candidates of each query: every signal as it is, and the votes over their means."""
        columns = [
            signal.at(ids) if isinstance(signal, Narrow) else signal.expand(self.shape).gather(1, ids)
            for signal in self.votes + self.features
        ]
        found = torch.stack(columns, -1)
        return found, found[..., : len(self.votes)] / self.means[:, None]


def _answered(source: SignalSource, holdout: Holdout) -> Iterator[tuple[Block, Tensor]]:
    """A block of queries at a time, with their targets. Those of one query share a weight of 1."""
    for rows in blocks(holdout.queries):
        queries, targets = holdout.queries[rows], Sparse(holdout.targets[rows]).row_mean().matrix
        yield Block(source(queries), queries.known), torch.from_numpy(targets.toarray())


def mixture_weights(likelihoods: Tensor, importance: Tensor) -> Tensor:
    """The likeliest weights, by expectation-maximisation, from each vote's likelihood of each target."""
    weights = torch.ones(likelihoods.shape[1]) / likelihoods.shape[1]
    for _ in range(30):
        claims = weights * (importance / (likelihoods @ weights + FLOOR) @ likelihoods)
        weights = nn.functional.normalize(claims + 1, 1, 0)  # with few targets, they stay near equal
    return weights


class Stack(nn.Module):
    weights: Tensor
    """Of the votes in the mixture."""
    units: Tensor
    """For each signal, a value that is small for a target. Above it, the network sees a logarithm."""
    mean: Tensor
    scale: Tensor

    def __init__(self, votes: int, signals: int, width: int, shortlist: int) -> None:
        super().__init__()
        inputs, self.shortlist = signals + votes + 1, shortlist
        self.register_buffer("weights", torch.ones(votes) / votes)
        self.register_buffer("units", torch.ones(signals))
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.hidden, self.output = nn.Linear(inputs, width), nn.Parameter(torch.zeros(width))

    def shortlisted(self, block: Block) -> tuple[Tensor, Tensor, Tensor]:
        """The mixture, its best candidates, and their inputs, of which the last is the mixture's log."""
        mixture = block.mixture(self.weights)
        best, ids = largest(mixture, min(self.shortlist, block.shape[1]))
        found, relative = block.at(ids)
        values = torch.cat([found / self.units, relative], -1)
        return mixture, ids, torch.cat([values.abs().log1p_().copysign_(values), best.log()[..., None]], -1)

    def logits(self, inputs: Tensor) -> Tensor:
        """The mixture's log, corrected by the network. Standardising the weights spares the inputs a pass."""
        weight, prior = self.hidden.weight * self.scale, inputs[..., -1]
        hidden = nn.functional.linear(inputs, weight, self.hidden.bias - weight @ self.mean).relu_()
        return (prior + hidden @ self.output).masked_fill(prior < np.log(FLOOR / 2), -1e4)

    def forward(self, signals: Signals, known: Matrix) -> Tensor:
        """Probabilities. The shortlist keeps the mixture's share, so they fall off without a step."""
        mixture, ids, inputs = self.shortlisted(Block(signals, known))
        reordered = self.logits(inputs).softmax(1) * mixture.gather(1, ids).sum(1, keepdim=True)
        mixture.scatter_(1, ids, reordered.clamp_min(FLOOR / 4))
        return mixture.div_(mixture.sum(1, keepdim=True))

    def fit(self, folds: Iterator[Fold], epochs: int, noise: float = 0) -> None:
        if not (first := list(islice(folds, MIXTURE_FOLDS))):
            return
        self._fit_mixture(first)
        folds = chain((first.pop(0) for _ in range(len(first))), folds)  # each is freed once it is used
        inputs, labels, distinct = list[Tensor](), list[Tensor](), 0
        for source, holdout in folds:
            distinct += len(np.unique(holdout.queries.ids))
            for block, targets in _answered(source, holdout):
                _, ids, found = self.shortlisted(block)
                useful = (hits := targets.gather(1, ids)).any(1)
                inputs += found[useful].half()
                labels += hits[useful]
        if len(labels) >= LEAST_LISTS:
            self._fit_network(inputs, labels, min(epochs, 1 + distinct // QUERIES_PER_EPOCH), noise)

    def _fit_mixture(self, folds: Sequence[Fold]) -> None:
        found = []
        for source, holdout in folds:
            for block, targets in _answered(source, holdout[:MIXTURE_QUERIES]):
                importance, ids = targets.topk(int(targets.count_nonzero(1).max()))
                found.append([values[importance > 0] for values in (*block.at(ids), importance)])
        values, likelihoods, importance = map(torch.cat, zip(*found, strict=True))
        self.weights = mixture_weights(likelihoods, importance)
        typical = values.abs().where(values != 0, torch.nan).nanmedian(0).values
        self.units = (typical / 3).nan_to_num(1).clamp_min(1e-12)

    def _fit_network(self, inputs: list[Tensor], labels: list[Tensor], epochs: int, noise: float) -> None:
        """Cross-entropy over each shortlist. `noise` is added to the inputs, in standard deviations."""
        spread, self.mean = torch.std_mean(torch.cat(inputs[:: 1 + len(inputs) // 500]).float(), 0)
        self.scale = torch.where(spread > 1e-3, 1 / spread, 0)
        spread[-1] = 0  # the mixture's log also tells what is known
        batches = [part for _ in range(epochs) for part in torch.randperm(len(labels)).split(LISTS_PER_STEP)]
        optimiser = torch.optim.AdamW(self.parameters(), 0.02, weight_decay=0.01, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(batches))
        for lists in batches:
            seen, hits = (
                torch.stack([part[row] for row in lists.tolist()]).float() for part in (inputs, labels)
            )
            if noise:
                seen.addcmul_(torch.randn_like(seen), noise * spread)
            nn.functional.cross_entropy(self.logits(seen), hits).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
