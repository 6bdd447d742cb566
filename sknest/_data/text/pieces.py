"""Cut strings into pieces: each word, and each run of two to four characters within one."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from sknest._data.columns.levels import as_level, tidied
from sknest._data.table import Index, Table

MAX_CHARACTERS = 10_000  # Of a cell. The rest of a longer one is not read.

_RUN_LENGTHS = 2, 3, 4
_CHARACTERS_AT_ONCE = 2**18  # The vectoriser holds each count as a Python object.
_MAX_WORD_LENGTH = 30  # A longer word is not a piece itself. It may be a whole sentence in Chinese.


def read_strings(table: Table, j: int, rows: Index) -> tuple[list[str], np.ndarray]:
    """Return the distinct strings in some rows of a column, and the index of each row's."""
    cells = table.cells(j, rows)
    indices_by_string: dict[str, int] = {}
    indices_by_cell = {
        cell: indices_by_string.setdefault(_as_string(cell), len(indices_by_string))
        for cell in table.count(j, cells)
    }
    indices = np.fromiter(map(indices_by_cell.__getitem__, cells), np.intp, len(cells))
    return list(indices_by_string), indices


def _as_string(cell: Any) -> str:
    """Spell a cell in lower case, with single spaces. A gap is the empty string."""
    level = cell.decode(errors="replace") if isinstance(cell, bytes) else as_level(cell)
    if level is None:
        return ""
    if isinstance(level, float) and level.is_integer():  # A column of digits that has a gap.
        level = int(level)
    text = str(tidied(str(level)))[:MAX_CHARACTERS]
    return unicodedata.normalize("NFKC", text).casefold()


def pieces_of(word: str) -> list[str]:
    """A space marks the start and the end of the word."""
    marked = f" {word} "
    pieces = [marked[i : i + n] for n in _RUN_LENGTHS for i in range(len(marked) - n + 1)]
    if _RUN_LENGTHS[-1] < len(marked) <= _MAX_WORD_LENGTH:
        pieces.append(marked)
    return pieces


class PieceCounter:
    """Counts some known pieces in words."""

    def __init__(self, pieces: list[str]) -> None:
        self._vectorizer = CountVectorizer(analyzer=pieces_of, vocabulary=pieces, dtype=np.float32)

    def __call__(self, words: list[str]) -> sparse.csr_array:
        """Return the counts, as (n_words, n_pieces)."""
        ends = np.cumsum([len(word) for word in words], dtype=np.int64)
        cuts = np.flatnonzero(np.diff(ends // _CHARACTERS_AT_ONCE)) + 1
        edges = pairwise([0, *cuts.tolist(), len(words)])
        blocks = [self._vectorizer.transform(words[start:stop]) for start, stop in edges]
        return sparse.csr_array(sparse.vstack(blocks, format="csr"))


def count_words(strings: Sequence[str]) -> tuple[list[str], sparse.csr_array]:
    """Return the words, and their counts as (n_strings, n_words).

    Pieces are counted through these, so that a word is cut up only once however often it comes.
    """
    if not any(string.split() for string in strings):
        return [], sparse.csr_array((len(strings), 0), dtype=np.float32)
    counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    counts = sparse.csr_array(counter.fit_transform(strings))
    return counter.get_feature_names_out().tolist(), counts


def tf_idf(counts: sparse.csr_array, idf: np.ndarray) -> sparse.csr_array:
    """Weigh each string's counts of pieces, and scale them to a length of 1."""
    weights = sparse.csr_array(counts, dtype=np.float64)
    weights.sort_indices()  # Sums then round alike, whatever other strings come with this one.
    weights.data = (1 + np.log(weights.data)) * idf[weights.indices]
    rows = np.arange(weights.shape[0]).repeat(np.diff(weights.indptr))
    weights.data /= np.sqrt(np.bincount(rows, weights.data**2))[rows]
    return weights
