"""The data as models and scenarios see it: binary matrices over dense internal ids."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from bundlebench.storage import digest
lazy from bundlebench.interfaces.graph import heterograph

type Task = Literal["recommendation", "construction"]
TASKS: tuple[Task, ...] = ("recommendation", "construction")
type Array = NDArray[Any]
Matrix: TypeAlias = csr_array  # noqa: UP040, since a `type` alias cannot be called


def binary_matrix(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> Matrix:
    """Ones at the given pairs, as float32 with sorted indices. A repeated pair counts once."""
    pairs = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    matrix = csr_array((np.ones(len(pairs[0]), np.float32), pairs), shape=shape)
    matrix.data[:] = 1
    return matrix


def keep_entries(matrix: Matrix, keep: Array) -> Matrix:
    """The matrix with only those stored entries, counted row by row, for which `keep` is true."""
    before, kept = np.zeros(len(keep) + 1, matrix.indptr.dtype), np.flatnonzero(keep)
    before[1:] = keep
    starts = before.cumsum(out=before).take(matrix.indptr)
    return csr_array((matrix.data.take(kept), matrix.indices.take(kept), starts), shape=matrix.shape)


def keep_columns(matrix: Matrix, columns: Array) -> Matrix:
    """`matrix[:, columns]` for distinct columns, which SciPy would first sort."""
    places = np.full(matrix.shape[1], -1, matrix.indices.dtype)
    places[columns] = np.arange(len(columns))
    kept = keep_entries(matrix, places[matrix.indices] >= 0)
    return csr_array((kept.data, places[kept.indices], kept.indptr), (matrix.shape[0], len(columns)))


def row_counts(matrix: Matrix) -> Array:
    return np.diff(np.asarray(matrix.indptr))


def column_counts(matrix: Matrix) -> Array:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def shuffled_ranks(matrix: Matrix, random: np.random.Generator | np.random.RandomState) -> Array:
    """For each stored entry, its place in a random order of its row."""
    rows = np.repeat(np.arange(matrix.shape[0]), row_counts(matrix))
    return np.asarray(np.lexsort([random.permutation(matrix.nnz), rows]).argsort() - matrix.indptr[rows])


def by_popularity(counts: Array) -> Array:
    """The ids from the least popular to the most. Every head and long tail is cut from this order."""
    return np.lexsort([fixed_shuffle(len(counts)), counts])


def fixed_shuffle(count: int) -> Array:
    """What decides between equals, as the order of ids may carry signal. NumPy never changes this stream."""
    return _fixed_shuffle(count).copy()


@lru_cache(maxsize=8)
def _fixed_shuffle(count: int) -> Array:
    return np.random.RandomState(0).permutation(count)


def _pattern(matrix: Matrix) -> str:
    indices = (part.astype(np.int32, copy=False) for part in (matrix.indptr, matrix.indices))
    return digest([int(size) for size in matrix.shape], *indices)


@dataclass(frozen=True, eq=False)
class View:
    """All that a backbone may know. It holds no validation or test label.

    For recommendation, `user_bundle` has the training pairs. For construction, the only bundles
    are the training bundles, and `user_bundle` names their owners, if any. An absent relation is empty.
    """

    task: Task
    user_bundle: Matrix
    user_item: Matrix
    bundle_item: Matrix
    texts: tuple[str, ...] | None = None
    """Each item's title and description."""
    categories: tuple[str, ...] | None = None
    features: Mapping[str, Array] = field(default_factory=dict)
    """A float32 row per item, under the names `text`, `media` and `feedback`."""
    orders: bool = False
    """Whether the bundles are a shop's orders. Unlike curated bundles, those repeat across the splits."""
    by_time: bool = False
    """Whether those orders have times. They are then in the order of their times, oldest first."""

    @property
    def users(self) -> int:
        return int(self.user_item.shape[0])

    @property
    def bundles(self) -> int:
        return int(self.bundle_item.shape[0])

    @property
    def items(self) -> int:
        return int(self.bundle_item.shape[1])

    @property
    def examples(self) -> Matrix:
        """What the task learns from: users × bundles, or bundles × items. Its columns are the candidates."""
        return self.user_bundle if self.task == "recommendation" else self.bundle_item

    @property
    def relations(self) -> dict[str, Matrix]:
        return {"user_bundle": self.user_bundle, "user_item": self.user_item, "bundle_item": self.bundle_item}

    @property
    def content(self) -> dict[str, Any]:
        """All that it says about items beside the relations, by name."""
        described = {"texts": self.texts, "categories": self.categories}
        return {name: values for name, values in described.items() if values} | dict(self.features)

    def only(self, content: Collection[str] | None) -> Self:
        """The view with no other content than this. None is all."""
        if content is None or self.content.keys() <= set(content):
            return self
        texts, categories = (
            getattr(self, name) if name in content else None for name in ("texts", "categories")
        )
        features = {name: rows for name, rows in self.features.items() if name in content}
        return replace(self, texts=texts, categories=categories, features=features)

    @cached_property
    def graph(self) -> Any:
        """A DGL heterograph of `user`, `bundle` and `item` nodes, with an edge type for each relation."""
        return heterograph(self.relations)

    @cached_property
    def fingerprint(self) -> str:
        patterns = [_pattern(matrix) for matrix in self.relations.values()]
        orders = [{"by_time": self.by_time}] if self.orders else []
        return digest(self.task, patterns, self.texts, self.categories, dict(self.features), *orders)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Features can be gigabytes, so a copy shares them, read-only."""
        features = {name: np.broadcast_to(rows, rows.shape) for name, rows in self.features.items()}
        x, y, z = (matrix.copy() for matrix in self.relations.values())
        return replace(self, user_bundle=x, user_item=y, bundle_item=z, features=features)

    def __getstate__(self) -> dict[str, Any]:
        # Pickles leave out what is derived.
        return {part.name: getattr(self, part.name) for part in fields(self)}


@dataclass(frozen=True, eq=False)
class Queries:
    """Users, or partial bundles, for which every candidate is to be scored."""

    ids: Array
    """The user's row in the view. For a partial bundle, a number that only tells queries apart."""
    known: Matrix
    """The user's training bundles, or the partial bundle's items. The evaluator excludes them."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.ids[rows].copy(), self.known[rows])


@dataclass(frozen=True, eq=False)
class Holdout:
    """Queries and their right answers. A query's targets are never among its known candidates."""

    queries: Queries
    targets: Matrix
    candidates: Matrix | None = None
    """What may be ranked, in a row for each query or one row for all. No backbone sees it. None is all."""

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: slice | Array) -> Self:
        limit = self.candidates
        candidates = limit if limit is None or limit.shape[0] == 1 else limit[rows]
        return type(self)(self.queries[rows], self.targets[rows], candidates)

    def among(self, candidates: Array | Matrix) -> Self:
        """With no other candidates and targets than these: flags for all queries, or a row for each."""
        limit = csr_array(candidates[None] if candidates.ndim == 1 else candidates, dtype=np.float32)
        limit = limit if self.candidates is None else limit.multiply(self.candidates).tocsr()
        rows, targets = self.targets.nonzero()
        kept = limit[rows % limit.shape[0], targets] > 0 if len(rows) else np.zeros(0, bool)
        return type(self)(self.queries, keep_entries(self.targets, kept), limit)

    @property
    def answerable(self) -> Self:
        """The queries that have a target. The others count in no mean."""
        has_target = row_counts(self.targets) > 0
        return self if has_target.all() else self[has_target]

    @property
    def fingerprint(self) -> str:
        ids = self.queries.ids.astype(np.int64)
        limits = [] if self.candidates is None else [_pattern(self.candidates)]
        return digest(ids, _pattern(self.queries.known), _pattern(self.targets), *limits)


@dataclass(frozen=True, eq=False)
class Split:
    """One division of a dataset, for one task."""

    train: View
    valid: Holdout
    test: Holdout
