"""Recognise a file that was split wrongly, which no notation can read."""

import re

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
