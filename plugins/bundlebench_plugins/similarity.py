"""Cosine similarities between sparse rows, for the baselines and the stacker. No whole kernel is formed."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from bundlebench.interfaces import Array, Matrix, column_counts, row_counts
from bundlebench.nn import Sparse, inverse_power


def unit_rows(matrix: Matrix, damping: float = 0) -> Matrix:
    """Scale each column by (its count + 1)^−damping, then give each row unit length."""
    ones = np.ones(matrix.shape[0], np.float32)
    damped = Sparse(matrix).scaled(ones, inverse_power(column_counts(matrix) + 1, damping))
    return damped.scaled(inverse_power(Sparse(damped.matrix.power(2)).row_sums, 0.5)).matrix


def has_words(texts: Sequence[str] | None) -> bool:
    return any(re.search(r"\w\w", text) for text in texts or ())


def tfidf(texts: Sequence[str], letters: int = 0) -> Matrix:
    """For each text, unit sublinear TF-IDF weights of its words, or of its runs of so many letters."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    terms = {"analyzer": "char_wb", "ngram_range": (letters, letters)} if letters else {}
    return csr_array(TfidfVectorizer(**terms, sublinear_tf=True, dtype=np.float32).fit_transform(texts))


class Cosine:
    """Inner products with the unit rows of a matrix."""

    def __init__(self, rows: Matrix) -> None:
        self.rows, self._columns = rows, rows.T.tocsr()

    def with_vectors(self, vectors: Matrix) -> Array:
        """Each vector against every row."""
        return np.asarray((vectors @ self._columns).toarray())

    def with_rows(self, ids: Array) -> Array:
        """Each of these rows against every row."""
        return self.with_vectors(self.rows[ids])

    def with_sets(self, sets: Matrix) -> Array:
        """The mean over each set's members of their cosines with every row."""
        return (
            self.with_vectors(sets @ self.rows) / np.maximum(row_counts(sets), 1, dtype=np.float32)[:, None]
        )


def nearest(similarities: Callable[[Array], Array], rows: int, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` highest similarities, and the rows that they are with."""
    blocks = np.array_split(np.arange(rows), 1 + rows * rows // 2**23)
    found = [torch.from_numpy(similarities(ids)).topk(min(count, rows)) for ids in blocks]
    return torch.cat([best.values for best in found]), torch.cat([best.indices for best in found])
