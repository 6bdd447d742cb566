"""Read one column of a data frame, whatever its library."""

from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


class FrameColumn:
    """A column in its own library. Asking narwhals is slow, and so is done only where needed."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self._native_dtype: Any = getattr(native, "dtype", None)
        self._has_numpy_dtype = isinstance(self._native_dtype, np.dtype)
        self._is_pandas = nw.dependencies.is_pandas_series(native)

    @cached_property
    def series(self) -> Any:
        return nw.from_native(self.native, series_only=True)

    @property
    def is_categorical(self) -> bool:
        return not self._has_numpy_dtype and isinstance(self.series.dtype, nw.Categorical | nw.Enum)

    def declared_levels(self) -> list[Any]:
        """Return the levels that a categorical dtype lists."""
        # A polars Categorical has no levels of its own: it shares them with every other.
        dtype = self._native_dtype if self._is_pandas else self.series.dtype
        return list(getattr(dtype, "categories", ()))

    @property
    def can_factorize(self) -> bool:
        """Whether pandas finds the distinct cells without making an object of each.

        Its table for objects is not used: it takes strings to end at their first null character.
        """
        if self._has_numpy_dtype or not self._is_pandas:
            return False
        dtype = self._native_dtype
        return dtype.name == "category" or (
            dtype.name in ("str", "string") and dtype.storage != "python"
        )

    def factorize(self) -> tuple[list[Any], np.ndarray]:
        """Return the distinct cells, of which the last is None, and each row's index among them."""
        indices, distinct = self.native.array.factorize()  # A gap gets -1, which is the last.
        return [*distinct.tolist(), None], indices

    def cells(self) -> np.ndarray:
        if self._has_numpy_dtype:
            return np.asarray(self.native)
        series = self.series
        if self.is_categorical or series.dtype.is_nested():
            return np.fromiter(series.to_list(), dtype=object)
        if self._is_pandas:
            if self._native_dtype.name.startswith("period"):  # narwhals has no dtype for it.
                return self.native.dt.to_timestamp().to_numpy()
            if self._native_dtype.kind in "biuf":  # The same numbers, with or without a gap.
                return self.native.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(series.dtype, nw.Int128 | nw.UInt128):  # NumPy has no such dtype.
            series = series.cast(nw.Float64)
        return series.to_numpy()


def frame_columns(frame: nw.DataFrame[Any]) -> list[FrameColumn]:
    if frame.implementation.is_pandas():
        return [FrameColumn(native) for _, native in frame.to_native().items()]
    return [FrameColumn(series.to_native()) for series in frame.iter_columns()]
