"""Choose the pieces that a column of text is read through."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sknest._data.derived import MIN_ROWS
from sknest._data.text.pieces import count_words, piece_counter, tf_idf

MAX_PIECES = 2**15  # Of one column. The commonest are kept.


class Vocabulary(NamedTuple):
    pieces: list[str]
    idf: np.ndarray  # (n_pieces,)
    vectors: sparse.csr_array  # (n_strings, n_pieces), for the strings that it was learned from.

    @classmethod
    def learn(cls, strings: Sequence[str], n_rows: np.ndarray) -> Self | None:
        """``n_rows`` counts each string's different rows. Return None if no piece has enough."""
        words, word_counts = count_words(strings)
        if not words:
            return None
        counter = piece_counter()
        counts = word_counts @ sparse.csr_array(counter.fit_transform(words))
        rows_of_entries = n_rows.repeat(np.diff(counts.indptr))
        support = np.bincount(counts.indices, rows_of_entries, counts.shape[1]).round(6)

        commonest = np.argsort(-support, kind="stable")[:MAX_PIECES]
        kept = np.sort(commonest[support[commonest] >= MIN_ROWS])
        if not len(kept):
            return None
        idf = 1 + np.log((1 + n_rows.sum()) / (1 + support[kept]))
        pieces = counter.get_feature_names_out()[kept].tolist()
        return cls(pieces, idf, tf_idf(counts[:, kept], idf))
