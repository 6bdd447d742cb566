"""Measure the deviation that a gap or a new level adds, by hiding each column in turn."""

import numpy as np
from scipy import sparse

from sknest._data.derived import MIN_ROWS
from sknest._intervals.novel_cells import numeric_groups
from sknest._intervals.perturbation import Perturber
from sknest._rows import distinct_rows

_MAX_COLUMNS = 24  # The most important are measured. The others follow from their importances.
_N_ROWS = 24  # In which each column is hidden.
_EXPONENTS = np.linspace(0, 1, 5)
_ROWS_OF_A_KNOWN_LEVEL = 20  # From here on, a level's effect is known as well as any other's.


def fit_unknown(
    perturber: Perturber, rows: np.ndarray, extents: np.ndarray, importances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deviations, of shape (n_columns, n_targets), and each target's exponent.

    `Novelty` says what the exponents are. The rows to perturb are drawn from ``rows``.
    """
    encoder = perturber.ensemble.encoder
    n_targets = perturber.ensemble.targets.n_targets
    numeric = [column for group in numeric_groups(encoder) for column in group.positions.tolist()]
    constant = [column for column in numeric if extents[0, column] == extents[1, column]]
    varying = np.setdiff1d([*numeric, *encoder.categories], constant).astype(np.intp)
    if not len(varying):
        # Any of the constants might then account for the whole deviation of y, which is 1.
        return np.ones((len(importances), n_targets)), np.zeros(n_targets)

    measured = varying[np.argsort(-importances[varying], kind="stable")[:_MAX_COLUMNS]]
    changes, log_scales, inflations = [], [], []
    for column in measured.tolist():
        drawn, inflation = _draw_rows(perturber, column, rows)
        hidden = perturber.with_unknown(column, drawn)
        changes.append(hidden.outputs - perturber.unchanged(drawn).outputs)
        log_scales.append(hidden.log_scales)
        inflations.append(inflation)
    exponents = _likeliest_exponents(np.stack(changes, axis=1), np.stack(log_scales, axis=1))
    standardized = np.array(changes) * np.exp(-exponents * np.array(log_scales))
    measured_deviations = _root_mean_square(standardized, axis=1)

    per_importance = deviation_per_importance(measured_deviations, importances[measured])
    deviations = np.outer(importances, per_importance)
    deviations[measured] = measured_deviations
    # Nothing shows what a column that never varied does, so it counts as the average column.
    deviations[constant] = _root_mean_square(deviations[varying], axis=0)
    deviations[measured] *= np.array(inflations)[:, None]
    return deviations, exponents


def deviation_per_importance(deviations: np.ndarray, importances: np.ndarray) -> np.ndarray:
    """Return the deviation for a unit of importance, for use on columns that were not measured.

    Both arrays have a first axis for the measured columns. Their less important half is used.
    """
    lesser_half = np.argsort(importances)[: (len(importances) + 1) // 2]
    return deviations[lesser_half].sum(axis=0) / (importances[lesser_half].sum() or 1)


def _draw_rows(perturber: Perturber, column: int, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return rows that cover a column's values evenly, and a factor for their deviation."""
    values = perturber.data.X[np.ix_(rows, perturber.encoded_columns(column))]
    if sparse.issparse(values):
        values = values.toarray()
    weight = perturber.data.weight[rows].astype(float)
    inflation = 1.0
    is_categorical = column in perturber.ensemble.encoder.categories
    if is_categorical and np.count_nonzero(values) >= MIN_ROWS:
        # A new level is one more among the levels, however many rows each of those has.
        codes = values[:, 0].astype(np.intp)
        counts = np.bincount(codes)
        weight *= np.minimum(_ROWS_OF_A_KNOWN_LEVEL / counts[codes], 1)
        weight[codes == 0] = 0  # These are unknown already.
        # A few levels lie closer to their own mean than a new one will, and show less of how
        # levels vary.
        n_levels = max(int(np.count_nonzero(counts[1:])), 2)
        inflation = np.sqrt((n_levels + 2) / (n_levels - 1))
    order = np.argsort(values[:, 0], kind="stable")
    return rows[order[distinct_rows.draw_with_capped_weights(weight[order], _N_ROWS)]], inflation


def _likeliest_exponents(changes: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
    """Return for each target the power of a row's scale that its changes are proportional to.

    Both arrays have the shape (n_rows, n_columns, n_targets). The exponent with the highest normal
    likelihood wins, and each column counts by the size of its changes.
    """
    column_weights = _root_mean_square(changes, axis=0)
    centred_log_scales = log_scales - log_scales.mean(axis=0)
    losses = []
    for exponent in _EXPONENTS:
        deviations = _root_mean_square(changes * np.exp(-exponent * centred_log_scales), axis=0)
        log_deviations = np.log(deviations.clip(min=np.finfo(float).tiny))
        losses.append((column_weights * log_deviations).sum(axis=0))
    return _EXPONENTS[np.argmin(losses, axis=0)]


def _root_mean_square(values: np.ndarray, axis: int) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=axis))
