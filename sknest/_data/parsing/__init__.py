"""Decide in training which columns hold numbers or dates as text, and how they are written."""

from collections.abc import Sequence

from sknest._data.columns.base import ColumnContext
from sknest._data.parsing import dates, numbers, times, unparsed
from sknest._data.parsing.cell_counts import CellCounts, UnreadableError
from sknest._data.parsing.notation import Notation
from sknest._utils.rules import require
from sknest._utils.warn import warn

__all__ = ["Notation", "check_notations", "learn_notations"]


def learn_notations(context: ColumnContext) -> list[Notation]:
    """Find the notation of each column that has one, and parse the table with it."""
    table = context.table
    table.forget_parsed()  # Another encoder may have read it.
    if table.matrix is not None:
        return []
    unparsed.check_header(table)
    allows_categories = context.params["categorical_features"] is not None
    categorical = {*table.declared, *context.listed} if allows_categories else set()
    notations = []
    for j in range(table.shape[1]):
        if j in categorical:
            continue
        may_be_levels = allows_categories and j not in context.constrained
        try:
            notation = _infer(context, j, may_be_levels)
        except UnreadableError as error:
            if not may_be_levels:
                raise ValueError(f"{table.label(j)} must be numeric, but {error}.") from None
            warn(
                f"{table.label(j)} {error}. For now it is read as categories, and ignored if its "
                "values do not repeat. If that is right, list it in categorical_features."
            )
            continue
        if notation:
            notations.append(notation.learn(context))
    return notations


def _infer(context: ColumnContext, j: int, may_be_levels: bool) -> Notation | None:
    if context.table.holds_dates(j):
        return dates.DateNotation(j, from_text=False)
    if not context.table.holds_text(j):
        return None
    column = CellCounts.of(context, j, may_be_levels)
    if not column.counts:
        return None
    return dates.infer(column) or times.infer(column) or numbers.infer(column)


def check_notations(notations: Sequence[Notation], numeric: set[int], dated: set[int]) -> None:
    """Raise ValueError unless a stored model's notations suit the kinds of their columns.

    Exactly the ``dated`` columns have a notation of dates. Any other belongs to a ``numeric`` one.
    """
    of_dates = set()
    of_numbers = set()
    for notation in notations:
        if isinstance(notation, dates.DateNotation):
            of_dates.add(notation.position)
        else:
            of_numbers.add(notation.position)
    require(of_dates == dated and of_numbers <= numeric, "a notation does not suit its column")
