"""The linear layer from the pieces of one column's strings to a few numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sknest._data.text.pieces import PieceCounter, count_words, tf_idf
from sknest._utils.rules import require


@dataclass(frozen=True, eq=False)
class TextProjection:
    """A string becomes its scores, then its components, and last the logarithm of its length.

    A score is a ridge regression of one target or class on the pieces. The components are the
    directions in which the training strings differ most.
    """

    pieces: list[str]
    idf: np.ndarray  # (n_pieces,)
    weight: np.ndarray  # (n_pieces, n_scores + n_components), in float32.
    centre: np.ndarray  # (width,). The results are centred and multiplied by these two.
    multiplier: np.ndarray
    length_range: np.ndarray  # Of the log length in training. Beyond it, that levels off.
    quantiles: np.ndarray  # A row for each score, once it is scaled.
    target_means: np.ndarray  # (n_scores,). A score predicts the distance from these.
    n_rows: int  # That the scores were fitted to.

    @property
    def n_scores(self) -> int:
        return len(self.quantiles)

    @property
    def width(self) -> int:
        return len(self.centre)

    @cached_property
    def _counter(self) -> PieceCounter:
        return PieceCounter(self.pieces)

    def vectors(self, strings: Sequence[str]) -> sparse.csr_array:
        """Return the weights of the pieces in each string, as (n_strings, n_pieces)."""
        words, word_counts = count_words(strings)
        return tf_idf(word_counts @ self._counter(words), self.idf)

    def encode(self, strings: Sequence[str]) -> np.ndarray:
        """Return an array of shape (n_strings, width)."""
        return self.scaled(project(strings, self.vectors(strings), self.weight))

    def scaled(self, results: np.ndarray) -> np.ndarray:
        """Centre and multiply the results of `project`."""
        clipped = np.column_stack([results[:, :-1], results[:, -1].clip(*self.length_range)])
        return (clipped - self.centre) * self.multiplier

    def check(self) -> None:
        n_pieces = len(self.pieces)
        require(len(set(self.pieces)) == n_pieces > 0, "a piece of text occurs twice, or none does")
        require(len(self.idf) == n_pieces and (self.idf > 0).all(), "a piece of text has no weight")
        fits = self.weight.shape == (n_pieces, self.width - 1) and self.n_scores < self.width
        has_scale = len(self.multiplier) == self.width and len(self.length_range) == 2
        has_scale = has_scale and len(self.target_means) == self.n_scores
        require(fits and has_scale, "a column of text has no scale")


def project(strings: Sequence[str], vectors: sparse.csr_array, weight: np.ndarray) -> np.ndarray:
    """Return the scores, the components and the log length of strings that have these vectors."""
    lengths = np.fromiter(map(len, strings), np.float64, len(strings))
    used = np.unique(vectors.indices)  # For a few strings, only their rows become float64.
    return np.column_stack([vectors[:, used] @ weight[used].astype(np.float64), np.log1p(lengths)])
