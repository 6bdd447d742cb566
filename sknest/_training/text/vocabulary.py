"""Choose the pieces that a column of text is read through."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sknest._data.derived import MIN_ROWS
from sknest._data.text.pieces import PieceCounter, count_words, pieces_of, tf_idf

MAX_PIECES = 2**15  # Of one column. The commonest are kept.

# The pieces are chosen among those of the commonest words, up to so many characters in all.
_MAX_CANDIDATE_CHARACTERS = 2**18
_MAX_CHARACTERS_OF_A_WORD = 300  # Text without spaces is one word.


class Vocabulary(NamedTuple):
    pieces: list[str]
    idf: np.ndarray  # (n_pieces,)
    vectors: sparse.csr_array  # (n_strings, n_pieces), for the strings that it was learned from.

    @classmethod
    def learn(
        cls, strings: Sequence[str], n_rows: np.ndarray, max_pieces: int = MAX_PIECES
    ) -> Self | None:
        """``n_rows`` counts each string's different rows. Return None if no piece has enough."""
        words, word_counts = count_words(strings)
        if not words:
            return None
        candidates = _candidate_pieces(words, frequencies=n_rows @ word_counts)
        counts = word_counts @ PieceCounter(candidates)(words)
        rows_of_entries = n_rows.repeat(np.diff(counts.indptr))
        support = np.bincount(counts.indices, rows_of_entries, counts.shape[1]).round(6)

        commonest = np.argsort(-support, kind="stable")[: min(max_pieces, MAX_PIECES)]
        kept = np.sort(commonest[support[commonest] >= MIN_ROWS])
        if not len(kept):
            return None
        idf = 1 + np.log((1 + n_rows.sum()) / (1 + support[kept]))
        pieces = [candidates[index] for index in kept]
        return cls(pieces, idf, tf_idf(counts[:, kept], idf))


def _candidate_pieces(words: list[str], frequencies: np.ndarray) -> list[str]:
    shuffled = np.random.default_rng(0).permutation(len(words))  # This breaks the ties.
    pieces: set[str] = set()
    n_characters = 0
    for index in shuffled[np.argsort(-frequencies[shuffled], kind="stable")]:
        word = words[index][:_MAX_CHARACTERS_OF_A_WORD]
        pieces.update(pieces_of(word))
        n_characters += len(word)
        if n_characters >= _MAX_CANDIDATE_CHARACTERS:
            break
    return sorted(pieces)
