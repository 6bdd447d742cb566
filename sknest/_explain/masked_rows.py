"""Rows that take some columns from one row and the rest from another, in the table's own form."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknest._data.table import as_array


def as_cells(X: Any) -> np.ndarray:
    """Return a table as one dense array, of objects if its columns differ in kind."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X.toarray() if sparse.issparse(X) else as_array(X)
    if all(dtype.is_numeric() for dtype in frame.schema.values()):
        return frame.to_numpy()
    return np.column_stack([np.fromiter(each.to_list(), object) for each in frame.iter_columns()])


def _kind(X: Any) -> str:
    return f"{type(X).__module__.partition('.')[0]}.{type(X).__name__}"


def _with_common_types(first: nw.DataFrame, second: nw.DataFrame) -> list[nw.DataFrame]:
    """pandas finds a column's common type as it stacks frames. Other libraries insist on one."""
    if missing := [name for name in first.columns if name not in second.columns]:
        raise ValueError(f"background must have all columns of X, but lacks {missing!r:.200}.")
    second = second.select(first.columns)
    if first.implementation.is_pandas_like():
        return [first, second]
    casts = []
    for name, other in second.schema.items():
        if (own := first.schema[name]) != other:
            if own.is_numeric() and other.is_numeric():
                other = nw.Float64()
            elif isinstance(other, nw.Categorical | nw.Enum):
                other = nw.String()
            casts.append(nw.col(name).cast(other))
    return [first.with_columns(casts), second.with_columns(casts)]


class MaskedRows:
    """Holds the rows of two tables, those of the first coming first."""

    def __init__(self, first: Any, second: Any) -> None:
        frames = [nw.from_native(X, eager_only=True, pass_through=True) for X in (first, second)]
        libraries = {getattr(frame, "implementation", None) for frame in frames}
        if len(libraries) > 1:
            raise TypeError(
                f"X and background must be tables of one kind; got {_kind(first)} and "
                f"{_kind(second)}. Convert one of them."
            )
        self.is_sparse = sparse.issparse(first)
        self.rows: Any
        if libraries == {None}:
            self.rows = np.concatenate([as_cells(first), as_cells(second)])
        else:
            self.rows = nw.maybe_reset_index(nw.concat(_with_common_types(*frames)))

    def blend(self, sources: np.ndarray) -> Any:
        """Return a table whose cell (i, j) is that of row ``sources[i, j]``."""
        if isinstance(self.rows, np.ndarray):
            cells = np.take_along_axis(self.rows, sources, axis=0)
            return sparse.csr_array(cells) if self.is_sparse else cells
        columns = (self.rows[rows, [j]] for j, rows in enumerate(sources.T))
        return nw.concat(list(map(nw.maybe_reset_index, columns)), how="horizontal").to_native()
