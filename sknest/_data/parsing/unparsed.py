"""What no notation can mend: a file that was split wrongly, and free text."""

import re

from sknest._data.parsing.tally import Tally, UnreadableError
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
    if unnamed and sum(map(table.holds_text, unnamed)) >= len(names) / 2:
        warn(
            f"X has columns such as {names[0]!r:.60} and {names[unnamed[0]]!r}, so its header "
            "seems to lie among its rows. Give read_csv the lines above the header as skiprows."
        )


def check_free_text(tally: Tally) -> None:
    texts = tally.texts
    n_words = sum(len(text.split()) for text in texts)
    if len(texts) > 20 and n_words >= (6 if tally.repeats else 3) * len(texts):
        raise UnreadableError(
            f"holds free text, such as {texts[0][:60]!r}, whose words this model does not read. "
            "Encode it first, as skrub's StringEncoder does, or drop it"
        )
