"""Turn a table into the matrix that the members read."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknest._estimators import scaling as stats
from sknest._estimators.categories import (
    Choice,
    Level,
    by_position,
    encode_levels,
    find_categorical,
    learn_levels,
)
from sknest._estimators.table import Table

N_RAMPS = 16
_BLOCK_CELLS = 2**18


@dataclass
class Encoder:
    """What was learned about each column.

    An encoded row holds the scaled numeric columns, then a flag for each of them that had missing
    values, then the codes of the categorical columns.
    """

    scaling: str | None
    categorical_features: Choice
    numeric: np.ndarray  # Positions in the table. Those that have knots come first.
    centre: np.ndarray
    multiplier: np.ndarray  # Zero for a constant column.
    fill: np.ndarray  # What stands in for a missing value, before scaling.
    flagged: np.ndarray  # Positions in numeric.
    quiet: np.ndarray  # Positions in numeric: the columns that did not vary.
    knots: np.ndarray  # Scaled quantiles, for the columns with more than two values.
    categorical: list[int]
    levels: list[list[Level]]

    @classmethod
    def learn(
        cls, table: Table, rows: np.ndarray | slice, weight: np.ndarray | None,
        categorical_features: Any, scaling: str | None, more_to_come: bool,
    ) -> Self:  # fmt: skip
        """Learn from some rows. With more to come, a column that has not varied stays in use."""
        chosen = by_position(categorical_features, table.shape[1], table.names)
        categorical = find_categorical(table, chosen)
        numeric = np.setdiff1d(np.arange(table.shape[1]), categorical).astype(np.int64)
        if table.is_sparse:
            found = _summarize_sparse(table, rows, weight, scaling)
        else:
            found = np.zeros(len(numeric), dtype=_SUMMARY)
            for place, j in enumerate(numeric.tolist()):
                found[place] = _summarize(table, j, rows, weight, scaling)
        order = np.argsort(~found["curved"], kind="stable")
        if not more_to_come:  # An empty column is never read again, so it may hold anything.
            order = order[~found["empty"][order]]
        found, numeric = found[order], numeric[order]

        constant = found["spread"] == 0
        spread = np.where(constant, np.maximum(np.abs(found["centre"]), 1), found["spread"])
        levels = [learn_levels(table, j, rows, more_to_come) for j in categorical]
        useful = [i for i, known in enumerate(levels) if len(known) + more_to_come > 1]
        encoder = cls(
            scaling=scaling,
            categorical_features=chosen,
            numeric=numeric,
            centre=found["centre"].copy(),
            multiplier=(more_to_come | ~constant) / np.maximum(spread, np.finfo(float).tiny),
            fill=found["fill"].copy(),
            flagged=np.flatnonzero(found["missing"]),
            quiet=np.flatnonzero(constant),
            knots=np.zeros((0, N_RAMPS + 1)),
            categorical=[categorical[i] for i in useful],
            levels=[levels[i] for i in useful],
        )
        curved = slice(np.count_nonzero(found["curved"]))
        encoder.knots = encoder._scale(found["quantiles"][curved].T.copy(), curved).T.copy()
        return encoder

    @property
    def n_plain(self) -> int:
        """At least 1: a table with no usable column is encoded as a column of zeros."""
        return max(len(self.numeric) + len(self.flagged), int(not self.categorical))

    def _scale(self, values: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        with np.errstate(over="ignore"):
            values -= self.centre[columns]
            values *= self.multiplier[columns]
        return stats.compress(values) if self.scaling == "robust" else values

    def dense(self, table: Table, rows: np.ndarray | slice) -> np.ndarray:
        """Encode some rows, in float64."""
        block = table.block(rows, self.numeric)
        out = np.zeros((len(block), self.n_plain + len(self.categorical)))
        n_numeric = len(self.numeric)
        if not np.isfinite(block).all():
            if (infinite := np.isinf(block).any(axis=0)).any():
                raise table.infinite(self.numeric[infinite.argmax()])
            missing = np.isnan(block)
            out[:, n_numeric : n_numeric + len(self.flagged)] = missing[:, self.flagged]
            block = np.where(missing, self.fill, block)
        out[:, :n_numeric] = self._scale(block)
        for place, (j, levels) in enumerate(zip(self.categorical, self.levels, strict=True)):
            out[:, self.n_plain + place] = encode_levels(table, j, rows, levels)
        return out

    def encode(
        self, table: Table, rows: np.ndarray | slice, dtype: str
    ) -> np.ndarray | sparse.csr_array:
        """Encode rows for training, with no temporary the size of the table."""
        all_numeric = len(self.numeric) == table.shape[1]
        if table.is_sparse and all_numeric and not (self.centre.any() or len(self.knots)):
            return self._sparse(table, rows, dtype)
        index = np.arange(table.shape[0])[rows]
        out = np.empty((len(index), self.n_plain + len(self.categorical)), dtype=dtype)
        size = max(1, _BLOCK_CELLS // table.shape[1])
        for start in range(0, len(index), size):
            out[start : start + size] = _narrow(
                self.dense(table, index[start : start + size]), dtype
            )
        return out

    def _sparse(self, table: Table, rows: np.ndarray | slice, dtype: str) -> sparse.csr_array:
        X = _canonical(table, rows)
        flags = X[:, self.flagged]
        flags.data = np.isnan(flags.data).astype(float)
        X.data = self._scale(np.where(np.isnan(X.data), self.fill[X.indices], X.data), X.indices)
        X = sparse.hstack([X, flags], format="csr")
        X.data = _narrow(X.data, dtype)
        return X


def _narrow(values: np.ndarray, dtype: str) -> np.ndarray:
    if (largest := np.abs(values).max(initial=0)) > np.finfo(dtype).max:
        raise ValueError(
            f"After scaling, X holds {largest:.3g}, which is too large for {dtype}. "
            'Use scaling="robust".'
        )
    return values.astype(dtype)


_SUMMARY = np.dtype(
    [
        *((name, np.float64) for name in ("centre", "spread", "fill")),
        *((name, np.bool_) for name in ("empty", "missing", "curved")),
        ("quantiles", np.float64, N_RAMPS + 1),
    ]
)


def _summarize(
    table: Table, j: int, rows: np.ndarray | slice, weight: np.ndarray | None, scaling: str | None
) -> tuple[Any, ...]:
    values = table.numbers(j)[rows].astype(np.float64)
    if np.isinf(values).any():
        raise table.infinite(j)
    present = ~np.isnan(values)
    if not present.any():
        return 0.0, 0.0, 0.0, True, False, False, 0.0
    if missing := not present.all():
        values, weight = values[present], None if weight is None else weight[present]
    knots = stats.quantiles(values, weight, np.linspace(0, 1, N_RAMPS + 1))
    low, median, high = knots[0], knots[N_RAMPS // 2], knots[-1]
    if stats.is_constant(low, high):
        return median, 0.0, median, False, missing, False, 0.0
    if scaling == "robust":
        centre, spread = stats.median_and_spread(values, weight)
    else:
        centre, spread = stats.mean_and_deviation(values, weight) if scaling else (0.0, 1.0)
    return centre, spread, median, False, missing, ((low < values) & (values < high)).any(), knots


def _canonical(table: Table, rows: np.ndarray | slice) -> sparse.csr_array:
    X = sparse.csr_array(table.matrix[rows], dtype=np.float64, copy=True)
    X.sum_duplicates()
    if (infinite := np.isinf(X.data)).any():
        raise table.infinite(X.indices[infinite.argmax()])
    return X


def _summarize_sparse(
    table: Table, rows: np.ndarray | slice, weight: np.ndarray | None, scaling: str | None
) -> np.ndarray:
    """Scale each column by the root mean square of its non-zero values. Centring would fill it."""
    X, found = _canonical(table, rows), np.zeros(table.shape[1], dtype=_SUMMARY)
    found["missing"][X.indices[np.isnan(X.data)]] = True
    X.data[np.isnan(X.data)] = 0
    X.eliminate_zeros()
    low, high = X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    unit, spread = np.maximum(-low, high), np.ones(len(found))
    if scaling:
        share = np.ones(X.nnz) if weight is None else np.repeat(weight, np.diff(X.indptr))
        squares = np.bincount(X.indices, share * (X.data / unit[X.indices]) ** 2, len(found))
        mass = np.bincount(X.indices, share, len(found))
        spread = unit * np.sqrt(squares / np.where(mass > 0, mass, 1))
    found["spread"] = np.where(stats.is_constant(low, high), 0, spread)
    return found
