"""Measure how much a gap, a new level or a value beyond its range would add to a row's error."""

import numpy as np
from scipy import sparse

from sknest._data.sample import Sample
from sknest._intervals.extrapolation import DISTANCES
from sknest._intervals.fit_extrapolation import fit_extrapolation
from sknest._intervals.fit_unknown import deviation_per_importance, fit_unknown
from sknest._intervals.novel_cells import all_extents, numeric_groups
from sknest._intervals.novelty import Novelty
from sknest._intervals.perturbation import Perturber
from sknest._rows import distinct_rows

_MAX_CANDIDATE_ROWS = 10_000  # The rows to perturb are drawn from so many.
_MEANS_FITTED_TO_NOISE = 50  # A useless column's effect varies as so many fitted means would.


def fit_novelty(
    perturber: Perturber, importances: np.ndarray | None, sample: Sample, noise_variance: np.ndarray
) -> Novelty:
    """``noise_variance`` is that of each target's held-out residuals, on the scale of the link."""
    data = perturber.data
    n_columns = sample.table.shape[1]
    if importances is None:
        importances = np.ones(n_columns)
    rows = np.random.default_rng(0).permutation(len(data.y))[:_MAX_CANDIDATE_ROWS]
    rows = rows[distinct_rows.first_copies(data, rows)]
    fallback_extents = _fallback_extents(perturber, sample)
    extents = all_extents(perturber.ensemble.encoder, fallback_extents)

    unknown_deviations, exponents = fit_unknown(perturber, rows, extents, importances)
    chance_variance = noise_variance * _MEANS_FITTED_TO_NOISE / len(data.y)
    swept, curves = fit_extrapolation(
        perturber, rows, extents, importances, chance_variance, exponents
    )

    # The columns that were not swept share one more curve, each in proportion to its importance.
    shared_curve = deviation_per_importance(curves, importances[swept])
    curve_of_column = np.full(n_columns, len(swept))
    curve_of_column[swept] = np.arange(len(swept))
    curve_factors = importances.copy()
    curve_factors[swept] = 1
    return Novelty(
        fallback_extents=fallback_extents,
        unknown_deviations=unknown_deviations,
        distances=np.append(0, DISTANCES),
        curves=np.concatenate([curves, [shared_curve]]),
        curve_of_column=curve_of_column,
        curve_factors=curve_factors,
        exponents=exponents,
        held_out_deviation=np.zeros_like(exponents),
    )


def _fallback_extents(perturber: Perturber, sample: Sample) -> np.ndarray:
    """Find the ranges that the encoder lacks: those of a sparse X, or of a model from 0.2."""
    table = sample.table
    is_first_copy = distinct_rows.first_copies(perturber.data, np.arange(len(sample.y)))
    rows = np.arange(table.shape[0])[sample.rows][is_first_copy]
    extents = np.zeros((2, table.shape[1]))
    for group in numeric_groups(perturber.ensemble.encoder):
        if group.extents.size:
            continue
        X = table.matrix[rows][:, group.positions] if table.is_sparse else group.read(table, rows)
        X = sparse.csc_array(X, dtype=np.float64)
        extents[0, group.positions] = -distinct_rows.highest(-X)
        extents[1, group.positions] = distinct_rows.highest(X)
    return np.sort(extents, axis=0)
