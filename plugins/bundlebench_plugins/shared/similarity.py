"""Cosine similarities between sparse rows, for the baselines and the stacker. No large kernel is formed."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
lazy from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from bundlebench.interfaces import Array, Matrix, column_counts, row_counts
from bundlebench.nn import Sparse, inverse_power

WORD = re.compile(r"\w\w+")
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f]+"
)
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese."""
DENSE_SPEEDUP = 20
"""About how many terms of a product with dense vectors take the time of one with sparse ones."""
DENSE_WIDTH = 16
"""Fewer dense vectors take about as long as so many."""


def unit_rows(matrix: Matrix, damping: float = 0) -> Matrix:
    """Scale each column by (its count + 1)^−damping, then give each row unit length."""
    ones = np.ones(matrix.shape[0], np.float32)
    damped = Sparse(matrix).scaled(ones, inverse_power(column_counts(matrix) + 1, damping))
    return damped.scaled(inverse_power(Sparse(damped.matrix.power(2)).row_sums, 0.5)).matrix


def words(text: str) -> list[str]:
    """Words of two letters or more. In a script without spaces, characters and their pairs stand in."""
    if text.isascii():
        return WORD.findall(text)
    found = WORD.findall(UNSPACED.sub(" ", text))
    for run in UNSPACED.findall(text):
        found += [*run, *map("".join, pairwise(run))]
    return found


def has_words(texts: Sequence[str] | None) -> bool:
    return any(words(text) for text in texts or ())


def tfidf(texts: Sequence[str], letters: int = 0) -> Matrix:
    """For each text, unit sublinear TF-IDF weights of its words, or of its runs of so many letters."""
    return _tfidf(tuple(texts), letters).copy()


@lru_cache(maxsize=2)  # every fit and every scorer of a dataset asks again
def _tfidf(texts: tuple[str, ...], letters: int) -> Matrix:
    tokens = CountVectorizer(tokenizer=str.split if letters else words, token_pattern=None, dtype=np.float32)
    counts = tokens.fit_transform(texts)
    if letters:  # words repeat, so each is cut up only once
        runs = CountVectorizer(analyzer="char_wb", ngram_range=(letters, letters), dtype=np.float32)
        counts = counts @ runs.fit_transform(tokens.get_feature_names_out())
    return csr_array(TfidfTransformer(sublinear_tf=True).fit(counts).transform(counts, copy=False))


def with_values(matrix: Matrix, values: Array) -> Matrix:
    return csr_array((values.astype(np.float32, copy=False), matrix.indices, matrix.indptr), matrix.shape)


def dense_columns(rows: Matrix) -> Tensor:
    return torch.from_numpy(rows.toarray(order="F").T)


def inner_products(rows: Sparse, vectors: Matrix) -> Tensor:
    """Rows × vectors."""
    return reweighted_products(rows, vectors, [vectors.data])[0]


def reweighted_products(rows: Sparse, vectors: Matrix, weightings: Sequence[Array]) -> list[Tensor]:
    """Rows × vectors, with each weighting in turn as the vectors' values.

    It goes the quicker way: a best seller makes a vector dense, and rare items keep it sparse.
    """
    columns = rows.T.matrix
    lengths = columns.indptr[1:][vectors.indices] - columns.indptr[vectors.indices]
    dense_terms = (rows.matrix.nnz + 8 * rows.shape[1]) * max(vectors.shape[0], DENSE_WIDTH)
    if dense_terms < DENSE_SPEEDUP * lengths.sum(dtype=np.int64):
        return [rows @ dense_columns(with_values(vectors, weights)) for weights in weightings]
    # SciPy's product would first merge the terms, which `toarray` does for nothing.
    terms, shape = columns[vectors.indices], (vectors.shape[0], rows.shape[0])
    parts = terms.indices, terms.indptr[vectors.indptr]
    sums = (csr_array((terms.data * np.repeat(weights, lengths), *parts), shape) for weights in weightings)
    return [torch.from_numpy(each.toarray()).T for each in sums]


class InnerProducts:
    """With the rows of a matrix. They are cosines where those are unit rows."""

    def __init__(self, rows: Matrix) -> None:
        self.rows, self._rows = rows, Sparse(rows)

    def with_vectors(self, vectors: Matrix) -> Array:
        """Each vector against every row."""
        return inner_products(self._rows, vectors).T.numpy()

    def with_rows(self, ids: Array) -> Array:
        """Each of these rows against every row."""
        return self.with_vectors(self.rows[ids])

    def summed(self, sets: Matrix) -> Array:
        """The sum over each set's members of their inner products with every row."""
        if self._whole is not None:
            return np.asarray(sets @ self._whole)
        return self.with_vectors(sets @ self.rows)

    @cached_property
    def _whole(self) -> Array | None:
        """The kernel, where it is smaller than the rows, as for a café's few items and many orders."""
        return (self.rows @ self.rows.T).toarray() if self.rows.shape[0] ** 2 < self.rows.nnz else None

    def with_sets(self, sets: Matrix) -> Array:
        """The mean over each set's members of their cosines with every row."""
        return self.summed(sets) / np.maximum(row_counts(sets), 1, dtype=np.float32)[:, None]


def nearest(similarities: Callable[[Array], Array], rows: int, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` highest similarities, and the rows that they are with."""
    blocks = np.array_split(np.arange(rows), 1 + rows * rows // 2**23)
    found = [torch.from_numpy(similarities(ids)).topk(min(count, rows)) for ids in blocks]
    return torch.cat([best.values for best in found]), torch.cat([best.indices for best in found])
