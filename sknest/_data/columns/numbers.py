"""Numeric columns: numbers, booleans, and durations in seconds."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from sknest._data import statistics as stats
from sknest._data.columns import extents
from sknest._data.columns.base import MIN_TO_JUDGE, ColumnContext, Columns, ColumnSelection
from sknest._data.columns.summaries import Summaries, sparse_rows, summarize
from sknest._data.rounding import without_narrow_ramps, without_rounding
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

LINEAR_RANGE = 3.0
"""Robust scaling leaves values this close to the centre alone, and compresses the rest.

A column with no values beyond it stays linear for half its span further, so that a trend goes on.
"""
LARGEST_LOGARITHM = math.log(1e300)  # Scaling can overflow, so the compression stops here.
_MAX_WARNINGS = 10  # Of far values, in one call. One more lists the other columns.


@dataclass(frozen=True, eq=False)
class Numbers(Columns):
    """Encodes as the scaled columns, and then a flag for each that had missing values.

    A value is clipped to `clip_range`, centred and multiplied, and then compressed by a logarithm
    beyond `linear_range`. The columns with more than two values come first, and have knots.
    """

    centre: np.ndarray
    multiplier: np.ndarray  # Zero for a constant column.
    fill: np.ndarray  # What stands in for a missing value, before scaling.
    linear_range: np.ndarray  # Empty if nothing is compressed.
    flagged: np.ndarray  # The columns that had gaps, as indices into `positions`.
    unvaried: np.ndarray  # The columns that were constant in the first call, likewise.
    quantiles: np.ndarray  # Scaled. A row for each of the columns that have knots.
    takes_dates: bool  # True for `Dates`, and for the numbers of a model from format 1.
    extents: np.ndarray  # The lowest and the highest values of training. Empty for a sparse X.
    clip_range: np.ndarray  # Where the encoding levels off, before scaling. Empty if it does not.

    constants: ClassVar[tuple[str, ...]] = (
        "centre",
        "multiplier",
        "fill",
        "linear_range",
        "clip_range",
    )

    # Learning

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        return free

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        summaries = summarize(context, positions)
        order = np.argsort(~summaries.has_many_values, kind="stable")
        if not context.more_to_come:
            # An empty column is never read again, so a later table may hold anything in it.
            order = order[~summaries.is_empty[order]]
        summaries = summaries.take(order)

        multiplier = _multipliers(summaries, context.more_to_come)
        linear_range = np.zeros(0)
        if context.params["scaling"] == "robust":
            linear_range = _linear_ranges(summaries, multiplier)
        training_extents = extents.none()
        if not context.table.is_sparse:
            training_extents = summaries.quantiles[:, [0, -1]].T.copy()
        clip_range = extents.none()
        if context.clips_far_values:
            clip_range = extents.one_span_wider(training_extents)
        numbers = cls(
            positions=np.array(positions, dtype=np.int64)[order],
            centre=summaries.centre,
            multiplier=multiplier,
            fill=summaries.fill,
            linear_range=linear_range,
            flagged=np.flatnonzero(summaries.has_gaps),
            unvaried=np.flatnonzero(summaries.spread == 0),
            quantiles=summaries.quantiles[summaries.has_many_values],  # They are scaled below.
            takes_dates=False,
            extents=training_extents,
            clip_range=clip_range,
        )
        with_knots = np.arange(len(numbers.quantiles))[:, None]
        scaled_quantiles = numbers.scale(numbers.quantiles, with_knots)
        return replace(numbers, quantiles=without_narrow_ramps(scaled_quantiles))

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        return "empty"

    def kept_linear(self, indices: np.ndarray) -> Self:
        """Compress these columns, which have knots, only from half their span beyond the data."""
        quantiles = self.quantiles.copy()
        linear_range = self.linear_range.copy()
        for i in indices.tolist():
            quantiles[i] = self.uncompress(quantiles[i], i)
            low, high = quantiles[i, [0, -1]]
            linear_range[i] = max(linear_range[i], _half_a_span_beyond(low, high))
        return replace(self, quantiles=quantiles, linear_range=linear_range)

    def selected(self, selection: ColumnSelection) -> Self:
        indices, n_with_knots = self._selected_indices(selection)
        by_column = ["positions", "centre", "multiplier", "fill"]
        if self.linear_range.size:
            by_column.append("linear_range")
        fields = {name: getattr(self, name)[indices] for name in by_column}
        for name in "extents", "clip_range":
            if getattr(self, name).size:
                fields[name] = getattr(self, name)[:, indices]
        return replace(
            self,
            flagged=np.flatnonzero(np.isin(indices, self.flagged)),
            unvaried=np.flatnonzero(np.isin(indices, self.unvaried)),
            quantiles=self.quantiles[indices[:n_with_knots]],
            **fields,
        )

    def _selected_indices(self, selection: ColumnSelection) -> tuple[np.ndarray, int]:
        """Return the kept columns' indices, and how many of the first of them have knots."""
        is_kept = np.isin(self.positions, list(selection.kept))
        has_knots = np.arange(len(self.positions)) < len(self.quantiles)
        has_knots &= ~np.isin(self.positions, list(selection.without_knots))
        with_knots = np.flatnonzero(is_kept & has_knots)
        return np.append(with_knots, np.flatnonzero(is_kept & ~has_knots)), len(with_knots)

    def levelling_off(self, positions: set[int]) -> Self:
        """Clip these columns at the ends of their training range."""
        if not self.clip_range.size:
            return self
        is_clipped = np.isin(self.positions, list(positions))
        return replace(self, clip_range=np.where(is_clipped, self.extents, self.clip_range))

    def extended(self, context: ColumnContext) -> Self:
        return self._with_varying_columns(context)._with_wider_extents(context)

    def _with_varying_columns(self, context: ColumnContext) -> Self:
        """Start to read the constant columns that now vary. Their weights are still zero."""
        constant = self.unvaried[self.multiplier[self.unvaried] == 0]
        if not len(constant):
            return self
        centre = self.centre[constant]
        low, high = extents.including(_extents_of(context, self.positions[constant]), centre[None])
        varies = ~stats.is_constant(low, high)
        for index in np.flatnonzero(varies):
            varies[index] = np.ptp(without_rounding(np.array([low[index], high[index]]))) > 0
        if not varies.any():
            return self
        largest_distance = np.maximum(high - centre, centre - low)[varies]
        multiplier = self.multiplier.copy()
        multiplier[constant[varies]] = 1 / largest_distance if context.params["scaling"] else 1
        return replace(self, multiplier=multiplier)

    def _with_wider_extents(self, context: ColumnContext) -> Self:
        if not self.extents.size:
            return self
        new_extents = self.extents
        for rows in context.table.split_rows(context.rows):
            new_extents = extents.including(new_extents, self.read(context.table, rows))
        new_extents = np.where(self.multiplier > 0, new_extents, self.extents)
        if np.array_equal(new_extents, self.extents):
            return self
        self._warn_of_far_training_values(context.table, new_extents)
        clip_range = self.clip_range
        if clip_range.size:
            clip_range = extents.one_span_wider(new_extents)
        return replace(self, extents=new_extents, clip_range=clip_range)

    # Encoding

    def apply(self, xp: Any, raw: Any) -> Any:
        is_missing = xp.isnan(raw)
        scaled = self._scale(xp, xp.where(is_missing, self.fill, raw), slice(None))
        if not len(self.flagged):
            return scaled
        flags = xp.where(is_missing[:, self.flagged.tolist()], 1.0, 0.0)
        return xp.concatenate([scaled, flags], 1)

    @np.errstate(over="ignore")
    def scale(self, values: np.ndarray, columns: Any) -> np.ndarray:
        """Encode values that are not missing. ``columns`` indexes the column that each is from."""
        return self._scale(np, values, columns)

    def _scale(self, xp: Any, values: Any, columns: Any) -> Any:
        if self.clip_range.shape[1]:
            values = values.clip(self.clip_range[0][columns], self.clip_range[1][columns])
        z = (values - self.centre[columns]) * self.multiplier[columns]
        if not len(self.linear_range):
            return z
        return compress(xp, z, z.clip(-self.linear_range[columns], self.linear_range[columns]))

    def uncompress(self, scaled: np.ndarray, index: int) -> np.ndarray:
        """Undo the logarithm of `scale` for one column. The result is linear in its values."""
        if not len(self.linear_range):
            return scaled
        inner = scaled.clip(-self.linear_range[index], self.linear_range[index])
        return inner + np.sign(inner) * np.expm1(np.abs(scaled - inner))

    @cached_property
    def keeps_zeros(self) -> bool:
        """Whether every 0 is encoded as 0, and no column has knots, as `encode_sparse` needs."""
        low, high = self.clip_range
        clips_zero = (low > 0).any() or (high < 0).any()
        return not (self.centre.any() or len(self.quantiles) or clips_zero)

    def encode_sparse(self, table: Table, rows: Index) -> sparse.csr_array:
        """Do what `read` and `apply` do, to the stored entries alone."""
        X = sparse_rows(table, rows)
        is_missing = np.isnan(X.data)
        X.data = self.scale(np.where(is_missing, self.fill[X.indices], X.data), X.indices)
        if not len(self.flagged):
            return X
        flags = sparse.csr_array((is_missing.astype(np.float64), X.indices, X.indptr), X.shape)
        return sparse.hstack([X, flags[:, self.flagged]], format="csr")

    # Comparing a later table with that of training

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        """Mark a gap in a column that had none, and another value in a constant column."""
        had_no_gaps = ~np.isin(np.arange(raw.shape[1]), self.flagged)
        has_moved = (self.multiplier == 0) & ~np.isclose(raw, self.centre, atol=0)
        return np.where(np.isnan(raw), had_no_gaps, has_moved)

    def review(self, table: Table, rows: Index) -> None:
        if table.matrix is None and not self.takes_dates:
            self._warn_of_new_dates(table)
        if table.shape[0] >= MIN_TO_JUDGE and not table.is_sparse:
            self._warn_of_new_gaps(table, rows)

    def _warn_of_new_dates(self, table: Table) -> None:
        for j in self.positions.tolist():
            if table.holds_dates(j):
                warn(
                    f"{table.label(j)} had no dates in training, but now it has, and they count as "
                    "seconds since 1970. Check the columns, or fit on rows that have dates."
                )

    def _warn_of_new_gaps(self, table: Table, rows: Index) -> None:
        missing_shares = np.isnan(self.read(table, rows)).mean(axis=0)
        mostly_missing = np.flatnonzero((missing_shares > 0.5) & (self.multiplier > 0))
        for index in np.setdiff1d(mostly_missing, self.flagged):
            warn(
                f"{table.label(self.positions[index])} had no gaps in training, but is missing in "
                f"{missing_shares[index]:.0%} of the rows, where its median stands in. Check how "
                "it was read, or fit on rows that have such gaps."
            )

    def warn_of_far_values(self, table: Table) -> None:
        if not self.extents.size or table.is_sparse:
            return
        if table.is_within(self.positions, *self.usual_range):
            return
        counts, examples = self._count_far_values(table)
        effect = "levels off there" if self.clip_range.size else "can only guess there"
        worst_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        for index in worst_first[:_MAX_WARNINGS]:
            warn(
                f"{table.label(self.positions[index])} is far outside its training range, "
                f"{self._format_range(index)}, in {counts[index]:,} of {table.shape[0]:,} rows. "
                f"One holds {self._format_value(examples[index])}, and the model {effect}. If "
                "that marks a gap, replace it with NaN. If not, check its unit, or fit on such "
                "rows."
            )
        others = self.positions[worst_first[_MAX_WARNINGS:]]
        if len(others):
            labels = textwrap.shorten(", ".join(map(table.label, others)), 500)
            warn(f"Further columns are far outside their training range: {labels}")

    def _count_far_values(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's number of values outside `usual_range`, and the first of them."""
        low, high = self.usual_range
        n_columns = len(self.positions)
        counts = np.zeros(n_columns, dtype=np.int64)
        examples = np.zeros(n_columns)
        for rows in table.split_rows(slice(None)):
            raw = self.read(table, rows)
            is_far = (raw < low) | (raw > high)
            if is_far.any():
                first_far = raw[is_far.argmax(axis=0), np.arange(n_columns)]
                examples = np.where(counts == 0, first_far, examples)
                counts += is_far.sum(axis=0)
        return counts, examples

    def _warn_of_far_training_values(self, table: Table, new_extents: np.ndarray) -> None:
        """Warn of a value over four spans away. An ordered stream moves on by less at a time."""
        low, high = extents.one_span_wider(self.usual_range)
        new_low, new_high = new_extents
        for index in np.flatnonzero((new_low < low) | (new_high > high))[:_MAX_WARNINGS]:
            has_knots = index < len(self.quantiles)
            if not has_knots or len(set(self.quantiles[index])) < MIN_TO_JUDGE:
                continue  # The first call had too few values to show the range.
            value = new_low[index] if new_low[index] < low[index] else new_high[index]
            warn(
                f"{table.label(self.positions[index])} holds {self._format_value(value)}, which is "
                f"far outside its training range so far, {self._format_range(index)}. The model "
                "now learns from it. If it marks a gap or has another unit, correct it and fit a "
                "new model."
            )

    @cached_property
    def usual_range(self) -> np.ndarray:
        """The two ends beyond which a value draws a warning."""
        return extents.one_span_wider(self.extents)

    def _format_range(self, index: int) -> str:
        low, high = self.extents[:, index]
        return f"{self._format_value(low)} to {self._format_value(high)}"

    def _format_value(self, value: float) -> str:
        if self.takes_dates and abs(value) < 1e15:
            return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00")
        return f"{value:.6g}" if abs(value) < 1e4 else f"{value:.10g}"

    # Describing the encoded columns

    def describe(self, index: int) -> tuple[str, str]:
        has_gaps = index in self.flagged
        if self.multiplier[index]:
            return "number", "has gaps" if has_gaps else ""
        if has_gaps:
            return "number", "constant but for its gaps"
        return "ignored", "constant"

    @property
    def width(self) -> int:
        return len(self.positions) + len(self.flagged)

    @property
    def sources(self) -> np.ndarray:
        return np.append(self.positions, self.positions[self.flagged])

    def directions(self, wanted: np.ndarray) -> np.ndarray:
        # Scaling keeps the order of the values. The flags are free: a gap may act either way.
        return np.pad(wanted[self.positions], (0, len(self.flagged)))

    @property
    def knots(self) -> np.ndarray:
        return self.quantiles

    @property
    def needs_knots(self) -> np.ndarray:
        return np.zeros(len(self.quantiles), dtype=bool)

    @property
    def constant_so_far(self) -> np.ndarray:
        return self.unvaried

    def check(self) -> None:
        n = len(self.positions)
        require(len(self.centre) == len(self.multiplier) == len(self.fill) == n, "a scale is lost")
        require(len(self.linear_range) in (0, n), "a linear range is lost")
        require((np.append(self.multiplier, self.linear_range) >= 0).all(), "a scale is negative")
        require((np.append(self.flagged, self.unvaried) < n).all(), "a flag belongs to no column")
        for ends in self.extents, self.clip_range:
            require(ends.shape in ((2, 0), (2, n)), "a column's range is lost")
            require((ends[0] <= ends[1]).all(), "a column's range ends before it begins")
        n_with_knots, n_knots = self.quantiles.shape
        require(n_with_knots <= n and n_knots > 1, "the knots do not suit the columns")


def compress(xp: Any, z: Any, inner: Any) -> Any:
    """Go on from ``inner``, which is z clipped to its linear range, as a logarithm."""
    return xp.log1p(abs(z - inner)).clip(0.0, LARGEST_LOGARITHM) * xp.sign(z) + inner


def _multipliers(summaries: Summaries, more_to_come: bool) -> np.ndarray:
    """Return one over each spread. A constant column gets 0, unless it may vary in a later call."""
    is_constant = summaries.spread == 0
    spread = np.where(is_constant, np.maximum(np.abs(summaries.centre), 1), summaries.spread)
    multiplier = 1 / np.maximum(spread, np.finfo(float).tiny)
    if not more_to_come:
        multiplier[is_constant] = 0
    return multiplier


def _linear_ranges(summaries: Summaries, multiplier: np.ndarray) -> np.ndarray:
    """Return `LINEAR_RANGE` for each column, or more for one that has no outliers."""
    with np.errstate(over="ignore"):
        low, high = (summaries.quantiles[:, [0, -1]].T - summaries.centre) * multiplier
    has_no_outliers = (np.maximum(-low, high) <= LINEAR_RANGE) & summaries.has_many_values
    return np.maximum(LINEAR_RANGE, np.where(has_no_outliers, _half_a_span_beyond(low, high), 0))


def _half_a_span_beyond(low: Any, high: Any) -> Any:
    return np.maximum(-low, high) + (high - low) / 2


def _extents_of(context: ColumnContext, columns: np.ndarray) -> np.ndarray:
    """Return the lowest and the highest value of each column, or NaN if it is empty."""
    if context.table.is_sparse:
        X = sparse_rows(context.table, context.rows)[:, columns]
        return np.array([X.nanmin(axis=0).toarray().ravel(), X.nanmax(axis=0).toarray().ravel()])
    low_and_high = np.full((2, len(columns)), np.nan)
    for rows in context.table.split_rows(context.rows):
        low_and_high = extents.including(low_and_high, context.table.block(rows, columns))
    return low_and_high
