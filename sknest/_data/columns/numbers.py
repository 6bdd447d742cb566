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
from sknest._data.columns.base import HANDFUL, N_RAMPS, SHARES, ColumnContext, Columns
from sknest._data.rounding import without_narrow_ramps, without_rounding
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

LINEAR_RANGE = 3.0
"""Robust scaling leaves values this close to the centre alone, and compresses the rest.

A column with no values beyond it stays linear for half its span further, so that a trend goes on.
"""
_FAR = math.log(1e300)  # Scaling can overflow, so the logarithm stops here.
_MOST_WARNINGS = 10  # Of far values, in one call. One more lists the other columns.

_SUMMARY = [
    *((name, np.float64) for name in ("centre", "spread", "fill")),
    *((name, np.bool_) for name in ("empty", "missing", "many_values")),
]


@dataclass(frozen=True, eq=False)
class Numbers(Columns):
    """Encodes as the scaled columns, and then a flag for each that had missing values."""

    centre: np.ndarray
    multiplier: np.ndarray  # Zero for a constant column.
    fill: np.ndarray  # What stands in for a missing value, before scaling.
    linear_range: np.ndarray  # Empty if nothing is compressed.
    flagged: np.ndarray  # Indices into positions, as the next are.
    unvaried: np.ndarray
    quantiles: np.ndarray  # Scaled, for the leading columns: those with more than two values.
    takes_dates: bool  # So do `Dates`, and the numbers of a model from format 1.
    extents: np.ndarray  # The lowest and the highest values of training. Empty for a sparse X.
    clip_range: np.ndarray  # Where the encoding levels off, before scaling. Empty if it does not.

    constants: ClassVar[tuple[str, ...]] = (
        "centre",
        "multiplier",
        "fill",
        "linear_range",
        "clip_range",
    )

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        return free

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        if context.table.is_sparse:
            found = _summarize_sparse(context)[positions]
        else:
            found = np.zeros(len(positions), [*_SUMMARY, ("quantiles", np.float64, N_RAMPS + 1)])
            for place, j in enumerate(positions):
                found[place] = _summarize(context, j)
        order = np.argsort(~found["many_values"], kind="stable")
        if (
            not context.more_to_come
        ):  # An empty column is never read again, so it may hold anything.
            order = order[~found["empty"][order]]
        found = found[order]

        constant = found["spread"] == 0
        spread = np.where(constant, np.maximum(np.abs(found["centre"]), 1), found["spread"])
        multiplier = (context.more_to_come | ~constant) / np.maximum(spread, np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            low, high = (found["quantiles"][:, [0, -1]].T - found["centre"]) * multiplier
        tame = (np.maximum(-low, high) <= LINEAR_RANGE) & found["many_values"]
        linear = np.maximum(LINEAR_RANGE, np.where(tame, _half_a_span_beyond(low, high), 0))
        seen = (
            extents.none() if context.table.is_sparse else found["quantiles"][:, [0, -1]].T.copy()
        )
        numbers = cls(
            positions=np.array(positions, dtype=np.int64)[order],
            centre=found["centre"].copy(),
            multiplier=multiplier,
            fill=found["fill"].copy(),
            linear_range=linear if context.params["scaling"] == "robust" else linear[:0],
            flagged=np.flatnonzero(found["missing"]),
            unvaried=np.flatnonzero(constant),
            quantiles=found["quantiles"][found["many_values"]],
            takes_dates=False,
            extents=seen,
            clip_range=extents.one_span_wider(seen) if context.levels_off else extents.none(),
        )
        leading = np.arange(len(numbers.quantiles))[:, None]
        knots = without_narrow_ramps(numbers.scale(numbers.quantiles, leading))
        return replace(numbers, quantiles=knots)

    def extended(self, context: ColumnContext) -> Self:
        return self._with_varying_columns(context)._with_wider_extents(context)

    def _with_varying_columns(self, context: ColumnContext) -> Self:
        """Start to read the constant columns that now vary. Their weights are still zero."""
        constant = self.unvaried[self.multiplier[self.unvaried] == 0]
        if not len(constant):
            return self
        low, high = _extents_of(context, self.positions[constant])
        centre = self.centre[constant]
        low, high = np.fmin(low, centre), np.fmax(high, centre)
        varies = ~stats.is_constant(low, high)
        for index in np.flatnonzero(varies):
            varies[index] = np.ptp(without_rounding(np.array([low[index], high[index]]))) > 0
        if not varies.any():
            return self
        multiplier, reach = self.multiplier.copy(), np.maximum(high - centre, centre - low)[varies]
        multiplier[constant[varies]] = 1 / reach if context.params["scaling"] else 1
        return replace(self, multiplier=multiplier)

    def _with_wider_extents(self, context: ColumnContext) -> Self:
        if not self.extents.size:
            return self
        seen = self.extents
        for rows in context.table.split_rows(context.rows):
            seen = extents.including(seen, self.read(context.table, rows))
        seen = np.where(self.multiplier > 0, seen, self.extents)
        if np.array_equal(seen, self.extents):
            return self
        self._warn_of_leaps(context.table, seen)
        clip_range = extents.one_span_wider(seen) if self.clip_range.size else self.clip_range
        return replace(self, extents=seen, clip_range=clip_range)

    def _warn_of_leaps(self, table: Table, seen: np.ndarray) -> None:
        """Warn of a value over four spans away. An ordered stream moves on by less at a time."""
        low, high = extents.one_span_wider(self._usual_range)
        for index in np.flatnonzero((seen[0] < low) | (seen[1] > high))[:_MOST_WARNINGS]:
            # A first call with few values did not show the range.
            if index < len(self.quantiles) and len(set(self.quantiles[index])) >= HANDFUL:
                value = seen[0, index] if seen[0, index] < low[index] else seen[1, index]
                example, first, last = map(self._shown, (value, *self.extents[:, index]))
                warn(
                    f"{table.label(self.positions[index])} holds {example}, which is far outside "
                    f"its training range so far, {first} to {last}. The model now learns from it. "
                    "If it marks a gap or has another unit, correct it and fit a new model."
                )

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        return "empty"

    def describe(self, index: int) -> tuple[str, str]:
        has_gaps = index in self.flagged
        if self.multiplier[index]:
            return "number", "has gaps" if has_gaps else ""
        return ("number", "constant but for its gaps") if has_gaps else ("ignored", "constant")

    def review(self, table: Table, rows: Index) -> None:
        for j in self.positions.tolist() if table.matrix is None and not self.takes_dates else ():
            if table.holds_dates(j):
                warn(
                    f"{table.label(j)} had no dates in training, but now it has, and they count as "
                    "seconds since 1970. Check the columns, or fit on rows that have dates."
                )
        if table.shape[0] < HANDFUL or table.is_sparse:
            return
        shares = np.isnan(self.read(table, rows)).mean(axis=0) * (self.multiplier > 0)
        for index in np.setdiff1d(np.flatnonzero(shares > 0.5), self.flagged):
            warn(
                f"{table.label(self.positions[index])} had no gaps in training, but is missing in "
                f"{shares[index]:.0%} of the rows, where its median stands in. Check how it was "
                "read, or fit on rows that have such gaps."
            )

    def warn_of_far_values(self, table: Table) -> None:
        if not self.extents.size or table.is_sparse:
            return
        low, high = self._usual_range
        counts, examples = np.zeros(len(low), dtype=np.int64), np.zeros(len(low))
        for rows in table.split_rows(slice(None)):
            raw = self.read(table, rows)
            is_far = (raw < low) | (raw > high)
            if is_far.any():
                first = raw[is_far.argmax(axis=0), np.arange(len(low))]
                examples = np.where(counts == 0, first, examples)
                counts += is_far.sum(axis=0)
        effect = "levels off there" if self.clip_range.size else "can only guess there"
        worst_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        for index in worst_first[:_MOST_WARNINGS]:
            example, first, last = map(self._shown, (examples[index], *self.extents[:, index]))
            warn(
                f"{table.label(self.positions[index])} is far outside its training range, {first} "
                f"to {last}, in {counts[index]:,} of {table.shape[0]:,} rows. One holds {example}, "
                f"and the model {effect}. If that marks a gap, replace it with NaN. If not, check "
                "its unit, or fit on such rows."
            )
        if len(others := self.positions[worst_first[_MOST_WARNINGS:]]):
            labels = textwrap.shorten(", ".join(map(table.label, others)), 500)
            warn(f"Further columns are far outside their training range: {labels}")

    @cached_property
    def _usual_range(self) -> np.ndarray:
        return extents.one_span_wider(self.extents)

    def _shown(self, value: float) -> str:
        if self.takes_dates and abs(value) < 1e15:
            return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00")
        return f"{value:.6g}" if abs(value) < 1e4 else f"{value:.10g}"

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        has_moved = (self.multiplier == 0) & ~np.isclose(raw, self.centre, atol=0)
        return np.where(np.isnan(raw), ~np.isin(np.arange(raw.shape[1]), self.flagged), has_moved)

    def apply(self, xp: Any, raw: Any) -> Any:
        missing = xp.isnan(raw)
        z = self._scale(xp, xp.where(missing, self.fill, raw), slice(None))
        if not len(self.flagged):
            return z
        return xp.concatenate([z, xp.where(missing[:, self.flagged.tolist()], 1.0, 0.0)], 1)

    def _scale(self, xp: Any, values: Any, columns: Any) -> Any:
        if self.clip_range.shape[1]:
            values = values.clip(self.clip_range[0][columns], self.clip_range[1][columns])
        z = (values - self.centre[columns]) * self.multiplier[columns]
        if not len(self.linear_range):
            return z
        # Beyond the linear range, the identity goes on as a logarithm.
        inner = z.clip(-self.linear_range[columns], self.linear_range[columns])
        return xp.log1p(abs(z - inner)).clip(0.0, _FAR) * xp.sign(z) + inner

    @np.errstate(over="ignore")
    def scale(self, values: np.ndarray, columns: Any) -> np.ndarray:
        """Encode values that are not missing. ``columns`` says which column each is of."""
        return self._scale(np, values, columns)

    def kept_linear(self, indices: np.ndarray) -> Self:
        """Compress these columns, which have knots, only from half their span beyond the data."""
        quantiles, linear_range = self.quantiles.copy(), self.linear_range.copy()
        for i in indices.tolist():
            inner = quantiles[i].clip(-linear_range[i], linear_range[i])
            quantiles[i] = z = inner + np.sign(inner) * np.expm1(np.abs(quantiles[i] - inner))
            linear_range[i] = max(linear_range[i], _half_a_span_beyond(z[0], z[-1]))
        return replace(self, quantiles=quantiles, linear_range=linear_range)

    @cached_property
    def keeps_zeros(self) -> bool:
        low, high = self.clip_range
        clips_zero = (low > 0).any() or (high < 0).any()
        return not (self.centre.any() or len(self.quantiles) or clips_zero)

    def encode_sparse(self, table: Table, rows: Index) -> sparse.csr_array:
        X = _canonical(table, rows)
        missing = np.isnan(X.data)
        X.data = self.scale(np.where(missing, self.fill[X.indices], X.data), X.indices)
        if not len(self.flagged):
            return X
        flags = sparse.csr_array((missing * 1.0, X.indices, X.indptr), X.shape)[:, self.flagged]
        return sparse.hstack([X, flags], format="csr")

    @property
    def width(self) -> int:
        return len(self.positions) + len(self.flagged)

    @property
    def sources(self) -> np.ndarray:
        return np.append(self.positions, self.positions[self.flagged])

    def directions(self, wanted: np.ndarray) -> np.ndarray:
        """Scaling keeps the order of the values. Being missing may act either way."""
        return np.pad(wanted[self.positions], (0, len(self.flagged)))

    @property
    def knots(self) -> np.ndarray:
        return self.quantiles

    @property
    def constant_so_far(self) -> np.ndarray:
        return self.unvaried

    def check(self) -> None:
        n = len(self.positions)
        require(len(self.centre) == len(self.multiplier) == len(self.fill) == n, "a scale is lost")
        require(len(self.linear_range) in (0, n), "a linear range is lost")
        require((np.append(self.multiplier, self.linear_range) >= 0).all(), "a scale is negative")
        require(max([-1, *self.flagged, *self.unvaried]) < n, "a flag belongs to no column")
        for ends in self.extents, self.clip_range:
            require(ends.shape in ((2, 0), (2, n)), "a column's range is lost")
            require((ends[0] <= ends[1]).all(), "a column's range ends before it begins")
        n_rows, n_knots = self.quantiles.shape
        require(n_rows <= n and n_knots > 1, "the knots do not suit the columns")


def _half_a_span_beyond(low: Any, high: Any) -> Any:
    return np.maximum(-low, high) + (high - low) / 2


def _summarize(context: ColumnContext, j: int) -> tuple[Any, ...]:
    table, rows, weight = context[:3]
    scaling = context.params["scaling"]
    values = table.numbers(j)[rows].astype(np.float64)
    if np.isinf(values).any():
        raise table.infinite(j)
    present = ~np.isnan(values)
    if not present.any():
        return 0.0, 0.0, 0.0, True, False, False, 0.0
    if missing := not present.all():
        values, weight = values[present], None if weight is None else weight[present]
    values = without_rounding(values)
    knots = stats.quantiles(values, weight, SHARES)
    low, median, high = knots[0], knots[N_RAMPS // 2], knots[-1]
    if stats.is_constant(low, high):
        return median, 0.0, median, False, missing, False, median
    if scaling == "robust":
        centre, spread = stats.median_and_spread(values, weight)
    else:
        centre, spread = stats.mean_and_deviation(values, weight) if scaling else (0.0, 1.0)
    return centre, spread, median, False, missing, ((low < values) & (values < high)).any(), knots


def _extents_of(context: ColumnContext, columns: np.ndarray) -> np.ndarray:
    """Return the lowest and the highest value of each column, or NaN if it is empty."""
    if context.table.is_sparse:
        X = _canonical(context.table, context.rows)[:, columns]
        return np.array([ends.toarray().ravel() for ends in (X.nanmin(axis=0), X.nanmax(axis=0))])
    each_column = (context.table.block(context.rows, j) for j in columns[:, None])
    return np.hstack([extents.including(np.full((2, 1), np.nan), each) for each in each_column])


def _canonical(table: Table, rows: Index) -> sparse.csr_array:
    X = sparse.csr_array(table.matrix[rows], dtype=np.float64, copy=True)
    X.sum_duplicates()
    if (infinite := np.isinf(X.data)).any():
        raise table.infinite(X.indices[infinite.argmax()])
    return X


def _summarize_sparse(context: ColumnContext) -> np.ndarray:
    """Scale each column by the root mean square of its non-zero values. Centring would fill it."""
    table, rows, weight = context[:3]
    X = _canonical(table, rows)
    found = np.zeros(table.shape[1], [*_SUMMARY, ("quantiles", np.float64, 2)])
    found["missing"][X.indices[np.isnan(X.data)]] = True
    X.data[np.isnan(X.data)] = 0
    X.eliminate_zeros()
    low, high = X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    unit, spread = np.maximum(-low, high), np.ones(len(found))
    if context.params["scaling"]:
        share = np.ones(X.nnz) if weight is None else np.repeat(weight, np.diff(X.indptr))
        squares = np.bincount(X.indices, share * (X.data / unit[X.indices]) ** 2, len(found))
        mass = np.bincount(X.indices, share, len(found))
        spread = unit * np.sqrt(squares / np.where(mass > 0, mass, 1))
    found["spread"] = np.where(stats.is_constant(low, high), 0, spread)
    return found
