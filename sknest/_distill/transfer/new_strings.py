"""Make strings that the table lacks, or a student would learn those that it has by heart."""

import numpy as np

from sknest._data.table import Table
from sknest._data.text.pieces import MAX_CHARACTERS, read_strings


class StringMaker:
    """Joins the start of one cell to the end of another, in one column of text."""

    def __init__(self, table: Table, j: int, rows: np.ndarray) -> None:
        self.cells = table.cells(j, rows)
        _, indices = read_strings(table, j, rows)
        self.is_unique = np.bincount(indices)[indices] == 1

    def make(
        self, first: np.ndarray, second: np.ndarray, rng: np.random.Generator
    ) -> dict[int, str]:
        """Return a string for some positions of ``first`` and ``second``, which index the rows.

        A string that several rows have is likely to come again as it is, and stays.
        """
        cuts = rng.random(len(first))
        strings = {}
        for index in np.flatnonzero(self.is_unique[first]).tolist():
            start = self.cells[first[index]]
            end = self.cells[second[index]]
            if isinstance(start, str) and isinstance(end, str):
                strings[index] = _joined(start[:MAX_CHARACTERS], end[:MAX_CHARACTERS], cuts[index])
        return strings


def _joined(start: str, end: str, cut: float) -> str:
    """Cut both at that share of their words or, if either is one word, of their characters."""
    first_words = start.split()
    last_words = end.split()
    if min(len(first_words), len(last_words)) < 2:
        return start[: _place(len(start), cut)] + end[_place(len(end), cut) :]
    first_words = first_words[: _place(len(first_words), cut)]
    last_words = last_words[_place(len(last_words), cut) :]
    return " ".join(first_words + last_words)


def _place(length: int, cut: float) -> int:
    """Return where to cut so that, from a length of two on, both parts have something."""
    return 1 + int(cut * (length - 1))
