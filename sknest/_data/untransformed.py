"""Refuse an ``X_val`` that has missed a transformation of X, as it does by default in a Pipeline.

Early stopping, the mixture's weights and the intervals would all be fitted to nonsense. A later
period must pass, though, so values that have merely moved in a few columns are no evidence.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.stats import ks_2samp

from sknest._data.columns.base import MIN_TO_JUDGE
from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample

_ADVICE = (
    "X_val must have been transformed as X was. A Pipeline does that only if it has "
    'transform_input=["X_val"], which needs sklearn.set_config(enable_metadata_routing=True).'
)
_MAX_ROWS = 1000  # Of each table, to compare.
_MIN_VALIDATION_ROWS = 5
_WRITTEN_DIGITS = 5  # A measurement seldom has more, and the result of a computation seldom fewer.
_MIN_WIDTH_RATIO = 5  # A `relative_width` above this is a sign of another unit.


class _ColumnComparison(NamedTuple):
    """One column's values in X and in X_val, without gaps. The span is its range in X."""

    label: str
    train: np.ndarray
    valid: np.ndarray

    @property
    def has_enough_values(self) -> bool:
        if len(self.train) < MIN_TO_JUDGE or len(self.valid) < _MIN_VALIDATION_ROWS:
            return False
        return bool(np.ptp(self.train) > 0)

    def spans_outside(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value lies outside the range of X, in spans."""
        low, high = self.train.min(), self.train.max()
        return np.maximum(low - values, values - high) / (high - low)

    @property
    def is_far(self) -> bool:
        return bool(self.spans_outside(np.median(self.valid)) > 1)

    @property
    def relative_width(self) -> float:
        """The interquartile range of X_val, in spans."""
        return float(np.ptp(np.quantile(self.valid, [0.25, 0.75])) / np.ptp(self.train))

    @property
    def is_computed_in_x_alone(self) -> bool:
        """Whether X has values like 0.2871946, and X_val only like 41.5. Drift seldom does that."""
        if np.ptp(self.valid) == 0 or not _is_round(self.valid).all():
            return False
        nonzero = self.train[self.train != 0]  # Many transformations keep zeros.
        if _is_round(nonzero).mean() >= 0.5:
            return False
        # If the two distributions agree, X_val was merely rounded.
        test = ks_2samp(self.train, self.valid, method="asymp")
        return bool(test.statistic > 0.25 and test.pvalue < 0.01)

    @property
    def has_another_unit(self) -> bool:
        # Growth does not set the values apart, as a later period begins near where training ended.
        is_apart = self.spans_outside(self.valid).min() > 1
        if is_apart and self.relative_width > _MIN_WIDTH_RATIO:
            return True
        return self.is_far and self.is_computed_in_x_alone

    @property
    def has_moved(self) -> bool:
        return self.is_far or self.relative_width > 1


@contextmanager
def advising_transform_input() -> Iterator[None]:
    """Name the likely cause if X_val cannot be read as X was."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip()}\n{_ADVICE}") from None


@np.errstate(all="ignore")
def check_transformed_alike(encoder: Encoder, train: Sample, valid: Sample) -> None:
    """Raise if one numeric column has another unit in X_val, or if most are unlike those of X."""
    with advising_transform_input():
        columns = [column for column in _compare(encoder, train, valid) if column.has_enough_values]
    changed = [column for column in columns if column.has_another_unit]
    if not changed:
        may_move = len(columns) == 1  # A table's only column may be its time.
        changed = [
            column
            for column in columns
            if column.is_computed_in_x_alone or (column.has_moved and not may_move)
        ]
        if len(changed) <= 2 / 3 * len(columns):
            return
    label, in_train, in_valid = changed[0]
    raise ValueError(
        f"X_val is on another scale than X in {len(changed)} of {len(columns)} numeric columns. "
        f"{label} runs from {in_train.min():.4g} to {in_train.max():.4g} in X, but from "
        f"{in_valid.min():.4g} to {in_valid.max():.4g} in X_val. {_ADVICE} If the data have really "
        "changed so much, leave out X_val, or use changes or ratios in place of those columns."
    )


def _compare(encoder: Encoder, train: Sample, valid: Sample) -> Iterator[_ColumnComparison]:
    encoder.parse(train.table)
    encoder.parse(valid.table)
    for group in encoder.in_use:
        if type(group) is not Numbers:  # Dates are expected to move on.
            continue
        if train.table.is_sparse or valid.table.is_sparse:
            # Each column has too few entries, so all are compared together.
            yield _ColumnComparison(
                "A non-zero entry", _nonzero_entries(group, train), _nonzero_entries(group, valid)
            )
            continue
        train_block = group.read(train.table, _random_rows(train))
        valid_block = group.read(valid.table, _random_rows(valid))
        for index, j in enumerate(group.positions.tolist()):
            yield _ColumnComparison(
                train.table.label(j),
                _without_gaps(train_block[:, index]),
                _without_gaps(valid_block[:, index]),
            )


def _without_gaps(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _random_rows(sample: Sample) -> np.ndarray:
    rows = sample.table.row_numbers(sample.rows)
    return np.random.default_rng(0).choice(rows, min(len(rows), _MAX_ROWS), replace=False)


def _nonzero_entries(group: Numbers, sample: Sample) -> np.ndarray:
    table = sample.table
    rows = _random_rows(sample)
    values = table.matrix[rows].data if table.is_sparse else group.read(table, rows)
    return values[np.isfinite(values) & (values != 0)].astype(np.float64)


def _is_round(values: np.ndarray) -> np.ndarray:
    """Mark whole numbers and those with few digits, allowing for the error of float32."""
    mantissas = values / 10 ** np.floor(np.log10(np.abs(values)))
    rounded = mantissas.round(_WRITTEN_DIGITS - 1)
    is_whole = (values == values.round()) & (np.abs(values) < 1e12)  # All huge floats are whole.
    return is_whole | np.isclose(mantissas, rounded, rtol=2**-23, atol=0)
