"""Measure how much a gap, a new level or a value beyond its range would add to a row's error."""

import numpy as np
from scipy import sparse

from sknest._data.columns.numbers import Numbers
from sknest._data.derived import FEWEST_ROWS
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._intervals import extrapolation
from sknest._intervals.effects import Effects, longest_cycle
from sknest._intervals.extrapolation import DISTANCES, LONGEST_LAG, N_STEPS
from sknest._intervals.novel_cells import all_extents
from sknest._intervals.novelty import Novelty
from sknest._rows import distinct_rows

# Only so many columns are measured, the most important. The others follow from their importances.
_MOST_HIDDEN, _MOST_SWEPT = 24, 10
_MOST_CANDIDATES = 10_000  # The rows from which those to measure on are drawn.
_HIDDEN_ROWS, _MOST_SWEPT_ROWS = 24, 8
_EXPONENTS = np.linspace(0, 1, 5)
_ROWS_OF_A_KNOWN_LEVEL = 20  # From here on, a level's effect is known as well as any other's.
_KNOTS_BY_CHANCE = 50  # A useless column's effect varies as if so many means were fitted to noise.
_LEAST_OVERLAP = 0.15  # The share of a range that must repeat a cycle, to show that it is one.


def measure_novelty(
    effects: Effects, importances: np.ndarray | None, sample: Sample, noise: np.ndarray
) -> Novelty:
    """``noise`` is the variance of each target's held-out errors, on the scale of the link."""
    ensemble, data, n_columns = effects.ensemble, effects.data, sample.table.shape[1]
    importances = np.ones(n_columns) if importances is None else importances
    rows = np.random.default_rng(0).permutation(len(data.y))[:_MOST_CANDIDATES]
    rows = rows[distinct_rows.first_copies(data, rows)]
    spare_extents = _spare_extents(effects, sample)
    extents = all_extents(ensemble.encoder, spare_extents)

    if_unknown, exponents = _if_unknown(effects, rows, extents, importances)
    by_chance = noise * _KNOTS_BY_CHANCE / len(data.y)
    columns, curves = _beyond(effects, rows, extents, importances, by_chance, exponents)

    curve_of_column, curve_factors = np.full(n_columns, len(columns)), importances.copy()
    curve_of_column[columns], curve_factors[columns] = np.arange(len(columns)), 1
    return Novelty(
        spare_extents=spare_extents,
        if_unknown=if_unknown,
        distances=np.append(0, DISTANCES),
        curves=np.concatenate([curves, [_per_importance(curves, importances[columns])]]),
        curve_of_column=curve_of_column,
        curve_factors=curve_factors,
        exponents=exponents,
        in_bands=np.zeros_like(exponents),
    )


def _spare_extents(effects: Effects, sample: Sample) -> np.ndarray:
    """Find the ranges that the encoder lacks: those of a sparse X, or of a model from 0.2."""
    table, is_first = (
        sample.table,
        distinct_rows.first_copies(effects.data, np.arange(len(sample.y))),
    )
    rows, extents = np.arange(table.shape[0])[sample.rows][is_first], np.zeros((2, table.shape[1]))
    for group in _numeric_groups(effects.ensemble.encoder):
        if group.extents.size:
            continue
        X = table.matrix[rows][:, group.positions] if table.is_sparse else group.read(table, rows)
        X = sparse.csc_array(X, dtype=np.float64)
        extents[:, group.positions] = -distinct_rows.highest(-X), distinct_rows.highest(X)
    return np.sort(extents, axis=0)


def _if_unknown(
    effects: Effects, rows: np.ndarray, extents: np.ndarray, importances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Hide each column in turn, and see how far the outputs move. Also return the exponents."""
    encoder, n_targets = effects.ensemble.encoder, effects.ensemble.targets.n_targets
    numeric = [j for group in _numeric_groups(encoder) for j in group.positions.tolist()]
    constant = [j for j in numeric if extents[0, j] == extents[1, j]]
    varied = np.setdiff1d([*numeric, *encoder.categories], constant).astype(np.intp)
    if not len(varied):  # A constant may then stand for all that y varies.
        return np.ones((len(importances), n_targets)), np.zeros(n_targets)

    measured = varied[np.argsort(-importances[varied], kind="stable")[:_MOST_HIDDEN]]
    changes, log_scales, factors = [], [], []
    for column in measured.tolist():
        chosen, factor = _rows_to_hide(effects, column, rows)
        hidden = effects.without(column, chosen)
        changes.append(hidden.outputs - effects.as_they_are(chosen).outputs)
        log_scales.append(hidden.log_scales)
        factors.append(factor)
    exponents = _exponents(np.stack(changes, axis=1), np.stack(log_scales, axis=1))
    scaled = np.array(changes) * np.exp(-exponents * np.array(log_scales))
    deviations = _root_mean_square(scaled.swapaxes(0, 1))

    found = np.outer(importances, _per_importance(deviations, importances[measured]))
    found[measured] = deviations
    # Nothing shows what a column that never varied does, so it counts as the average column.
    found[constant] = _root_mean_square(found[varied])
    found[measured] *= np.array(factors)[:, None]
    return found, exponents


def _rows_to_hide(effects: Effects, column: int, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return rows that spread evenly over a column's values, and a factor for their deviation."""
    data, encoded = effects.data, effects.encoded_columns(column)
    values = data.X[np.ix_(rows, encoded)]
    values = values.toarray() if sparse.issparse(values) else values
    weight, factor = data.weight[rows].astype(float), 1.0
    if column in effects.ensemble.encoder.categories and np.count_nonzero(values) >= FEWEST_ROWS:
        # A new level is one more among the levels, however many rows each of those has.
        codes = values[:, 0].astype(np.intp)
        counts = np.bincount(codes)
        weight *= (codes > 0) * np.minimum(_ROWS_OF_A_KNOWN_LEVEL / counts[codes], 1)
        # Few levels lie closer to their own mean than a new one will, and tell less of a spread.
        n_levels = max(int(np.count_nonzero(counts[1:])), 2)
        factor = np.sqrt((n_levels + 2) / (n_levels - 1))
    order = np.argsort(values[:, 0], kind="stable")
    return rows[order[distinct_rows.drawn_evenly(weight[order], _HIDDEN_ROWS)]], factor


def _exponents(changes: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
    """Return the power of a row's scale as which its changes grow, by their normal likelihood.

    Both arrays are of (row, column, target). The columns count by the size of their changes.
    """
    sizes, losses = _root_mean_square(changes), []
    for exponent in _EXPONENTS:
        factors = np.exp(-exponent * (log_scales - log_scales.mean(axis=0)))
        logs = np.log(_root_mean_square(changes * factors).clip(min=np.finfo(float).tiny))
        losses.append((sizes * logs).sum(axis=0))
    return _EXPONENTS[np.argmin(losses, axis=0)]


def _beyond(
    effects: Effects, rows: np.ndarray, extents: np.ndarray, importances: np.ndarray,
    by_chance: np.ndarray, exponents: np.ndarray,
) -> tuple[list[int], np.ndarray]:  # fmt: skip
    """Return some numeric columns, and their deviations at (column, side, distance, target)."""
    varied = [
        (group, index, column)
        for group in _numeric_groups(effects.ensemble.encoder)
        for index, column in enumerate(group.positions.tolist())
        if extents[0, column] < extents[1, column]
    ]
    varied.sort(key=lambda each: (not each[0].takes_dates, -importances[each[2]]))
    chosen = varied[:_MOST_SWEPT]
    curves = np.zeros((len(chosen), 2, 1 + len(DISTANCES), len(by_chance)))
    for curve, (group, index, column) in zip(curves, chosen, strict=True):
        share = 1 if group.takes_dates else importances[column] * len(chosen) / 2
        n_rows = int(np.clip(share * _MOST_SWEPT_ROWS, FEWEST_ROWS, _MOST_SWEPT_ROWS))
        some = rows[distinct_rows.drawn_evenly(effects.data.weight[rows], n_rows)]
        curve[:, 1:] = _sweep(effects, group, index, some, extents[:, column], by_chance, exponents)
    return [column for *_, column in chosen], curves


def _sweep(
    effects: Effects, group: Numbers, index: int, rows: np.ndarray, extent: np.ndarray,
    by_chance: np.ndarray, exponents: np.ndarray,
) -> list[np.ndarray]:  # fmt: skip
    """Move some rows along one column. Return the deviations below its range, and above it."""
    positions = np.concatenate([-DISTANCES[::-1], np.linspace(0, 1, N_STEPS + 1), 1 + DISTANCES])
    middle, half_span = extent[0] / 2 + extent[1] / 2, extent[1] / 2 - extent[0] / 2
    response = effects.along(group, index, rows, middle + (2 * positions - 1) * half_span)
    least_rough, n_outside = _taken_by_cycle(effects, group, index, rows, extent), len(DISTANCES)
    inside, beyond = slice(n_outside, -n_outside), slice(-n_outside, None)
    outputs, scales = response.outputs, np.exp(exponents * response.log_scales)
    return [
        extrapolation.deviations_beyond(
            each[:, inside], each[:, beyond], scale[:, inside], least_rough, by_chance
        )
        for each, scale in [(outputs[:, ::-1], scales[:, ::-1]), (outputs, scales)]
    ]


def _taken_by_cycle(
    effects: Effects, group: Numbers, index: int, rows: np.ndarray, extent: np.ndarray
) -> np.ndarray:
    """Return the variance of steps that a date's longest cycle may hide.

    Over a few years, the time of year can fit much of a random walk. A true season cancels in the
    difference from the year before, and a walk does not.
    """
    if not (cycle := longest_cycle(group, index)):
        return np.zeros(1)
    (low, high), period = extent, cycle.period
    overlap = 1 - period / (high - low)
    if overlap < _LEAST_OVERLAP:
        times = np.linspace(low, high, N_STEPS + 1)
        effect = effects.along(group, index, rows, times, cycle_times=times).outputs
        return extrapolation.variance_of_steps(effect, 1.0, LONGEST_LAG)
    times = np.linspace(low + period, high, N_STEPS + 1)
    now = effects.along(group, index, rows, times, cycle_times=times).outputs
    before = effects.along(group, index, rows, times - period, cycle_times=times).outputs
    return extrapolation.variance_of_steps(now - before, overlap, min(LONGEST_LAG, overlap / 2))


def _numeric_groups(encoder: Encoder) -> list[Numbers]:
    return [group for group in encoder.in_use if isinstance(group, Numbers)]


def _per_importance(deviations: np.ndarray, importances: np.ndarray) -> np.ndarray:
    """Return the deviation for a unit of importance, among the lesser half of some columns."""
    lesser = np.argsort(importances)[: (len(importances) + 1) // 2]
    return deviations[lesser].sum(axis=0) / (importances[lesser].sum() or 1)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=0))
