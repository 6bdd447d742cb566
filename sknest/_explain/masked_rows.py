"""Predict for masked rows by building them, as a table of the same kind as the user's."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknest._data.reading.records import is_records, read_columns
from sknest._data.table import as_array
from sknest._explain.shapley import Paths
from sknest._model.architecture import CHUNK_CELLS


class MaskedRowPredictor:
    """A `PathPredictor` for any model. It needs only the model's method that predicts."""

    def __init__(
        self, predict: Callable[[Any], Any], X: Any, background: Any, shape: tuple[int, int, int]
    ) -> None:
        """``shape`` is (n_rows, n_columns, n_predictions)."""
        n_rows, n_columns, n_predictions = shape
        self.predict = predict
        self.is_sparse = sparse.issparse(X)
        self.stacked = _stack(X, background)
        self.first_background_row = n_rows
        self.max_steps = CHUNK_CELLS // max(n_columns, n_predictions)

    def __call__(self, paths: Paths) -> np.ndarray:
        n_paths, n_columns = paths.ranks.shape
        n_steps = n_columns + 1
        # The stacked row that each cell comes from, of shape (n_paths, n_steps, n_columns).
        sources = np.where(
            paths.ranks[:, None] < np.arange(n_steps)[:, None],
            paths.rows[:, None, None],
            self.first_background_row + paths.background_rows[:, None, None],
        )
        predictions = self.predict(self._gather(sources.reshape(-1, n_columns)))
        return np.asarray(predictions, dtype=float).reshape(n_paths, n_steps, -1)

    def _gather(self, sources: np.ndarray) -> Any:
        """Return a table whose cell (i, j) is that of the stacked row ``sources[i, j]``."""
        if isinstance(self.stacked, np.ndarray):
            cells = np.take_along_axis(self.stacked, sources, axis=0)
            return sparse.csr_array(cells) if self.is_sparse else cells
        columns = [
            nw.maybe_reset_index(self.stacked[rows, [column]])
            for column, rows in enumerate(sources.T)
        ]
        return nw.concat(columns, how="horizontal").to_native()


def as_cells(X: Any) -> np.ndarray:
    """Return a table as one dense array, of objects if its columns differ in kind."""
    if is_records(X):
        columns = read_columns(X, list(X[0]))
        is_numeric = all(column.dtype.kind in "if" for column in columns)
        return np.array(columns, dtype=None if is_numeric else object).T
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return X.toarray() if sparse.issparse(X) else as_array(X)
    if all(dtype.is_numeric() for dtype in frame.schema.values()):
        return frame.to_numpy()
    columns = [np.fromiter(column.to_list(), object) for column in frame.iter_columns()]
    return np.column_stack(columns)


def _stack(X: Any, background: Any) -> Any:
    """Return the rows of X and then the background's, as an array or as a narwhals frame."""
    frames = [nw.from_native(rows, eager_only=True, pass_through=True) for rows in (X, background)]
    libraries = {getattr(frame, "implementation", None) for frame in frames}  # None for an array.
    if len(libraries) > 1:
        raise TypeError(
            f"X and background must be tables of one kind; got {_type_name(X)} and "
            f"{_type_name(background)}. Convert one of them."
        )
    if libraries == {None}:
        return np.concatenate([as_cells(X), as_cells(background)])
    return nw.maybe_reset_index(nw.concat(_with_common_columns(*frames)))


def _type_name(X: Any) -> str:
    library, _, _ = type(X).__module__.partition(".")
    return f"{library}.{type(X).__name__}"


def _with_common_columns(X: nw.DataFrame, background: nw.DataFrame) -> list[nw.DataFrame]:
    """Give two frames the same columns, with types that allow them to be stacked."""
    missing = [name for name in X.columns if name not in background.columns]
    if missing:
        raise ValueError(f"background must have all columns of X, but lacks {missing!r:.200}.")
    background = background.select(X.columns)
    if X.implementation.is_pandas_like():
        return [X, background]  # pandas finds a common type by itself. The others insist on one.

    casts = []
    for name, dtype in background.schema.items():
        dtype_in_X = X.schema[name]
        if dtype_in_X == dtype:
            continue
        if dtype_in_X.is_numeric() and dtype.is_numeric():
            casts.append(nw.col(name).cast(nw.Float64()))
        elif isinstance(dtype, nw.Categorical | nw.Enum):
            casts.append(nw.col(name).cast(nw.String()))
        else:
            casts.append(nw.col(name).cast(dtype))
    return [X.with_columns(casts), background.with_columns(casts)]
