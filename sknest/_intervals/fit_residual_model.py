"""Fit a `ResidualModel` to held-out residuals: first their scale, and then their quantiles.

Nothing that is stored rests on fewer than three different rows, so that a model reveals no row.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.interpolate import BSpline

from sknest._data.derived import MIN_ROWS
from sknest._data.encoder import Encoder
from sknest._data.rounding import without_rounding
from sknest._intervals.held_out_residuals import HeldOutResiduals
from sknest._intervals.residual_model import (
    DISAGREEMENT_FEATURE,
    FIRST_COLUMN_FEATURE,
    OUTPUT_FEATURE,
    ResidualModel,
)
from sknest._rows import distinct_rows
from sknest._rows.folds import assign_parts
from sknest._rows.subset import RowSubset

# The features, and their knots.
_MAX_COLUMNS = 200  # The most important encoded columns are features.
_KNOT_QUANTILES = np.linspace(0.005, 0.995, 5)
_MAX_CODE = 24

# Boosting the scale.
N_CV_FOLDS = 5
_MAX_STEPS = 40
_PATIENCE = 6
_LEARNING_RATE = 0.7
_MAX_UPDATE = 2  # Of a knot's height in one step, before the learning rate.
_PRIOR_ROWS = 10.0  # A knot's update is shrunk towards zero, as if by this many rows.
_MAX_RATIO = 15.0  # A residual of more scales than this has no greater gradient.

# The quantiles.
_ROWS_PER_SET = 500
_MAX_SETS = 3
_LOGITS = np.linspace(-8, 8, 161)
_MIN_LOGIT_STEP = 0.5  # Rows of little weight have almost one level, and would give any slope.


class RowInfo(NamedTuple):
    """How the rows count, whichever target is fitted."""

    weight: np.ndarray
    cv_folds: np.ndarray  # Each row's fold in the cross-validation of the scale.
    is_first_copy: np.ndarray  # False for a row that repeats an earlier one.
    efficiency: float  # The effective number of rows, over their actual number.


def fit_residual_models(
    encoder: Encoder, importances: np.ndarray | None, held_out: HeldOutResiduals
) -> tuple[ResidualModel, ...]:
    """Return a model for each target."""
    column_features = _column_features(encoder, importances, held_out)
    first_code = FIRST_COLUMN_FEATURE + encoder.n_numbers
    info = _row_info(held_out)
    models = []
    for target, residuals in enumerate(held_out.residuals.T):
        features = {
            OUTPUT_FEATURE: held_out.outputs[:, target],
            DISAGREEMENT_FEATURE: held_out.disagreements[:, target],
            **column_features,
        }
        models.append(fit_residual_model(features, first_code, residuals, info))
    return tuple(models)


def fit_residual_model(
    features: dict[int, np.ndarray], first_code: int, residuals: np.ndarray, info: RowInfo
) -> ResidualModel:
    """Fit one target's residuals.

    ``features`` maps the number of a feature to its value in each row. Those from ``first_code`` on
    are codes of levels.
    """
    info = info._replace(weight=info.weight / info.weight.mean())
    knots = {}
    for feature, values in features.items():
        feature_knots = _choose_knots(values[info.is_first_copy], is_code=feature >= first_code)
        if len(feature_knots) > 1:
            knots[feature] = feature_knots
    log_scales, heights = _fit_scale(features, knots, residuals, info)

    # Sort the rows by their scale, and cut them into sets that each get their own quantiles.
    n_effective_rows = max(round(info.efficiency * len(residuals)), 1)
    n_sets = int(np.clip(n_effective_rows // _ROWS_PER_SET, 1, _MAX_SETS)) if heights else 1
    row_sets = np.array_split(np.argsort(log_scales), n_sets)
    standardized = residuals * np.exp(-log_scales)
    return ResidualModel(
        features=tuple(heights),
        knots=tuple(knots[feature] for feature in heights),
        heights=tuple(heights.values()),
        set_log_scales=np.sort([log_scales[rows].mean() for rows in row_sets]),
        level_logits=_LOGITS,
        quantiles=np.array([_quantiles(standardized, rows, info) for rows in row_sets]),
        n_rows=n_effective_rows // n_sets,
    )


def _column_features(
    encoder: Encoder, importances: np.ndarray | None, held_out: HeldOutResiduals
) -> dict[int, np.ndarray]:
    """Return the most important encoded columns, by their numbers as features."""
    columns = np.arange(encoder.own_width)
    if importances is not None:
        columns = np.argsort(-importances[encoder.sources[columns, 0]], kind="stable")
    columns = columns[:_MAX_COLUMNS]
    if sparse.issparse(held_out.data.X):
        X = held_out.data.X[held_out.rows][:, columns].toarray()
    else:
        X = held_out.data.X[np.ix_(held_out.rows, columns)]
    return dict(zip((columns + FIRST_COLUMN_FEATURE).tolist(), X.T.astype(float), strict=True))


def _row_info(held_out: HeldOutResiduals) -> RowInfo:
    data, rows = held_out.data, held_out.rows
    weight = held_out.weight.astype(float)
    # Kish's effective sample size, with a group as one row.
    group_weights = weight if data.groups is None else np.bincount(data.groups[rows], weight)
    n_effective_rows = group_weights.sum() ** 2 / (group_weights**2).sum()
    return RowInfo(
        weight=weight,
        cv_folds=assign_parts(RowSubset(data, rows), N_CV_FOLDS, seed=0),
        is_first_copy=held_out.is_first_copy,
        efficiency=n_effective_rows / len(rows),
    )


def _choose_knots(values: np.ndarray, is_code: bool) -> np.ndarray:
    if is_code:
        # The commonest levels have the lowest codes, and the others share the last knot.
        return np.arange(min(values.max(), _MAX_CODE) + 1.0)
    values = without_rounding(values)
    candidates = distinct_rows.shared_values(values)
    if not len(candidates):
        return candidates
    distances = np.abs(candidates[:, None] - np.quantile(values, _KNOT_QUANTILES))
    return np.unique(candidates[distances.argmin(axis=0)])


def _fit_scale(
    features: dict[int, np.ndarray],
    knots: dict[int, np.ndarray],
    residuals: np.ndarray,
    info: RowInfo,
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return each row's out-of-fold log scale, and the heights of the features that were used."""
    sizes = np.abs(residuals)
    typical_size = np.quantile(sizes, 0.75) or sizes.max()
    if not knots or typical_size == 0:
        return np.zeros(len(residuals)), {}

    blocks = [_linear_basis(features[feature], knots[feature]) for feature in knots]
    basis = sparse.hstack(blocks, format="csr")
    has_enough_rows = (basis[info.is_first_copy] > 0).sum(axis=0) >= MIN_ROWS
    basis = sparse.csr_array(basis * has_enough_rows)  # The other knots keep a height of zero.

    n_knots = np.array([block.shape[1] for block in blocks])
    log_scales, all_heights = _boost(basis, n_knots, sizes / typical_size, info)
    by_feature = zip(knots, np.split(all_heights, n_knots.cumsum()[:-1]), strict=True)
    return log_scales, {feature: heights for feature, heights in by_feature if heights.any()}


def _linear_basis(values: np.ndarray, knots: np.ndarray) -> sparse.csr_array:
    """Return the matrix that interpolates heights at the knots. Beyond those it is constant."""
    clipped = values.clip(knots[0], knots[-1])
    clamped_knots = np.concatenate([knots[:1], knots, knots[-1:]])
    # Nothing is left to extrapolate, but to allow it skips a slow check of the bounds.
    return BSpline.design_matrix(clipped, clamped_knots, k=1, extrapolate=True)


def _boost(
    basis: sparse.csr_array, n_knots: np.ndarray, sizes: np.ndarray, info: RowInfo
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the logarithm of the mean size under the gamma deviance, one feature at each step.

    ``basis`` has a column for each knot, and ``n_knots`` says how many belong to each feature.
    There is one model for each fold, which trains on the other folds. They are the last axis of the
    arrays here, and all stop at the step with the least out-of-fold deviance.

    Returns each row's out-of-fold logarithm, and the models' mean height at each knot.
    """
    out_of_fold = np.arange(len(sizes)), info.cv_folds  # Each row, in the model that lacks it.
    is_trained_on = info.cv_folds[:, None] != np.arange(N_CV_FOLDS)
    weight = np.where(is_trained_on, info.weight[:, None], 0.0)
    normalized_weight = weight / weight.sum(axis=0).clip(min=1e-12)
    transposed_basis = basis.T.tocsr()
    weight_at_knots = transposed_basis @ weight + _PRIOR_ROWS
    feature_of_knot = np.arange(len(n_knots)).repeat(n_knots)
    first_knots = n_knots.cumsum() - n_knots

    heights = np.zeros(weight_at_knots.shape)
    intercepts = np.zeros(N_CV_FOLDS)
    best_deviance = np.inf
    for step in range(_MAX_STEPS):
        log_scales = basis @ heights
        ratios = sizes[:, None] * np.exp(-log_scales - intercepts)
        log_means = (log_scales + intercepts)[out_of_fold]
        deviance = info.weight @ _gamma_deviance(log_means, ratios[out_of_fold])
        if step == 0 or deviance < best_deviance:
            best_deviance = deviance
            best_step = step
            best_fit = log_scales[out_of_fold], heights.mean(axis=1)
        elif step - best_step >= _PATIENCE:
            break

        # Refit the intercepts, and find a Newton step for each knot.
        ratios = ratios.clip(max=_MAX_RATIO)
        mean_ratios = (normalized_weight * ratios).sum(axis=0).clip(min=1e-3)
        intercepts = intercepts + np.log(mean_ratios)
        pseudo_residuals = ratios / mean_ratios - 1
        sums_at_knots = transposed_basis @ (weight * pseudo_residuals)
        updates = sums_at_knots / weight_at_knots

        # Each model updates the feature that gains most, beyond what its knots would by chance.
        chance_gain_per_knot = (normalized_weight * weight * pseudo_residuals**2).sum(axis=0)
        gains = np.add.reduceat(updates * sums_at_knots, first_knots)
        gains -= n_knots[:, None] * chance_gain_per_knot
        is_updated = feature_of_knot[:, None] == gains.argmax(axis=0)
        heights += np.where(is_updated, _LEARNING_RATE * updates.clip(max=_MAX_UPDATE), 0.0)
    return best_fit


def _gamma_deviance(log_means: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return each row's deviance up to constants. A ratio is its size over its fitted mean.

    Beyond `_MAX_RATIO`, it grows only with the logarithm of the ratio.
    """
    excess = _MAX_RATIO * np.log(ratios.clip(min=_MAX_RATIO) / _MAX_RATIO)
    return log_means + ratios.clip(max=_MAX_RATIO) + excess


def _quantiles(all_values: np.ndarray, rows: np.ndarray, info: RowInfo) -> np.ndarray:
    """Return the weighted quantiles of some rows' values, at the levels of `_LOGITS`."""
    values = all_values[rows]
    sorted_rows = rows[np.argsort(values)]

    # A new value lies below the i-th of n with probability i / (n + 1).
    weight = info.efficiency * info.weight[sorted_rows] / info.weight[rows].mean()
    levels = (weight.cumsum() + (1 - weight) / 2) / (weight.sum() + 1)

    # Only the means of three neighbouring rows are used.
    blocks = distinct_rows.blocks(info.is_first_copy[sorted_rows])
    logits = distinct_rows.block_means(special.logit(levels), blocks)
    means = distinct_rows.block_means(all_values[sorted_rows], blocks)

    # Past the outermost of those, the tails are logistic, and so are straight in the logits.
    if len(means) > 1:
        slopes = np.diff(means) / np.diff(logits).clip(min=_MIN_LOGIT_STEP)
        lower_slope, upper_slope = slopes[0], slopes[-1]
    else:
        lower_slope = upper_slope = values.std(ddof=1) * np.sqrt(3) / np.pi
    overshoot = _LOGITS - _LOGITS.clip(logits[0], logits[-1])
    tails = overshoot * np.where(overshoot < 0, lower_slope, upper_slope)
    return np.maximum.accumulate(np.interp(_LOGITS, logits, means) + tails)
