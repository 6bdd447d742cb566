"""Recognise what no notation can read: a file that was split wrongly, and free text."""

import re

from sknest._data.columns.base import MIN_TO_JUDGE
from sknest._data.parsing.cell_counts import CellCounts, UnreadableError
from sknest._data.table import Table
from sknest._utils.warn import warn


def check_header(table: Table) -> None:
    """Warn if the names show that a file was read with the wrong separator or header row."""
    names = [str(name) for name in table.names or ()]
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        warn(
            f"X has the one column {names[0]!r:.80}, which seems to hold whole rows. Give read_csv "
            "their separator as sep."
        )
    unnamed = [j for j, name in enumerate(names) if re.fullmatch(r"Unnamed: [1-9]\d*", name)]
    with_text = [j for j in unnamed if table.holds_text(j)]
    if with_text and len(with_text) >= len(names) / 2:
        warn(
            f"X has columns such as {names[0]!r:.60} and {names[unnamed[0]]!r}, so its header "
            "seems to lie among its rows. Give read_csv the lines above the header as skiprows."
        )


def check_free_text(column: CellCounts) -> None:
    """Raise if a column has many distinct texts, of several words each."""
    texts = column.texts
    n_words = sum(len(text.split()) for text in texts)
    least_words = 6 if column.repeats else 3  # Texts that repeat may be the long names of levels.
    if len(texts) > MIN_TO_JUDGE and n_words >= least_words * len(texts):
        raise UnreadableError(
            f"holds free text, such as {texts[0][:60]!r}, whose words this model does not read. "
            "Encode it first, as skrub's StringEncoder does, or drop it"
        )
