"""Widen the scale of a target whose far values a quantile has to predict.

A robust scale suits the bulk of y, and leaves far values too large for a network to output. That is
right for outliers, and wrong where X tells which rows are far. y alone looks the same in both
cases. So one half of the rows is searched for a region of X in which far values are common, and the
other half has to confirm it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._data import statistics as stats

_FAR_SPREADS = 20  # A value is far if it is more than this many spreads from the centre.
_MIN_FAR_ROWS = 6
_MAX_CUTS = 4
_N_BINS = 12
_MAX_P_VALUE = 1e-4  # Small, because a scale that is widened by chance costs the bulk precision.
_MAX_INPUT = 1e15  # Even its fourth power does not overflow.


def widen_spread(
    spread: float,
    offsets: np.ndarray,
    weight: np.ndarray,
    level: float,
    get_inputs: Callable[[], np.ndarray],
) -> float:
    """Return the spread, widened until X predicts no far value at this quantile level.

    ``offsets`` are some rows' targets less the centre. ``get_inputs`` encodes those rows, and is
    called only if some are far.
    """
    limit = _FAR_SPREADS * spread
    # A region's quantile is far above if more than 1 - level of its rows are, and likewise below.
    for is_far, min_share in (offsets > limit, 1 - level), (offsets < -limit, level):
        if is_far.sum() < _MIN_FAR_ROWS:
            continue
        for is_inside in _held_out_regions(get_inputs(), is_far):
            if _is_confirmed(is_inside, is_far, weight, min_share):
                typical_size = stats.quantiles(np.abs(offsets[is_inside & is_far]), None, 0.5)
                wider = max(float(typical_size) * np.sqrt(is_far.mean()), 2 * spread)
                return widen_spread(wider, offsets, weight, level, get_inputs)
    return spread


def _is_confirmed(
    is_inside: np.ndarray, is_far: np.ndarray, weight: np.ndarray, min_share: float
) -> bool:
    """Tell whether a region has about ``min_share`` of far rows, and more than chance gives."""
    is_hit = is_inside & is_far
    if weight[is_hit].sum() <= 0.9 * min_share * weight[is_inside].sum():
        return False
    p_value = special.bdtrc(is_hit.sum() - 1, is_inside.sum(), is_far.mean())  # A binomial tail.
    return bool(p_value < _MAX_P_VALUE)


def _held_out_regions(X: np.ndarray, is_far: np.ndarray) -> Iterator[np.ndarray]:
    """Yield masks of the rows that lie in a region which the other half of the rows has chosen."""
    X = X.astype(float).clip(-_MAX_INPUT, _MAX_INPUT)
    first = np.random.default_rng(0).permutation(len(X)) % 2 == 0
    second = ~first
    for search in _cut_columns, _cut_slanted, _cut_round:
        regions = zip(search(X, is_far, first), search(X, is_far, second), strict=True)
        for chosen_by_first, chosen_by_second in regions:
            yield np.where(first, chosen_by_second, chosen_by_first)


def _cut_columns(X: np.ndarray, is_far: np.ndarray, is_seen: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `_MAX_CUTS` ever smaller regions, as masks of all rows. Only seen rows choose them.

    A cut takes the column whose bins differ most in their share of far rows, and keeps the bins in
    which that share is above average.
    """
    is_inside = np.ones(len(X), dtype=bool)
    for _ in range(_MAX_CUTS):
        rows = np.flatnonzero(is_inside & is_seen)
        is_mixed = 0 < is_far[rows].sum() < len(rows)
        columns = np.flatnonzero((X[rows] != X[rows[:1]]).any(axis=0))  # Those that vary.
        if is_mixed and len(columns):
            scores = [_compare_bins(X[rows, j], is_far[rows]).score for j in columns]
            values = X[:, columns[np.argmax(scores)]]
            bins = _compare_bins(values[rows], is_far[rows])
            is_inside = is_inside & (bins.excess[np.searchsorted(bins.edges, values)] >= 0)
        yield is_inside


def _cut_slanted(X: np.ndarray, is_far: np.ndarray, is_seen: np.ndarray) -> Iterator[np.ndarray]:
    """Cut across the direction in which the far rows lie from the centre."""
    seen = X[is_seen]
    covariances = (is_far[is_seen] - is_far[is_seen].mean()) @ seen
    variances = seen.var(axis=0)
    direction = np.divide(covariances, variances, out=np.zeros(X.shape[1]), where=variances > 1e-12)
    return _cut_columns((X @ direction)[:, None], is_far, is_seen)


def _cut_round(X: np.ndarray, is_far: np.ndarray, is_seen: np.ndarray) -> Iterator[np.ndarray]:
    """Cut by the distance from the centre. An ellipsoid is a slanted region of the squares."""
    return _cut_slanted((X - np.median(X, axis=0)) ** 2, is_far, is_seen)


class _BinnedColumn(NamedTuple):
    edges: np.ndarray  # The largest value of each bin but the last.
    excess: np.ndarray  # Each bin's count of far rows, less the expected count.
    score: float  # The chi-squared statistic, standardised so that it does not grow with the bins.


def _compare_bins(values: np.ndarray, is_far: np.ndarray) -> _BinnedColumn:
    """Bin a column by its levels or, if its values seldom repeat, by its quantiles."""
    edges = np.unique(values)
    if len(edges) > len(values) / 2:
        edges = np.unique(stats.quantiles(values, None, np.arange(1, _N_BINS + 1) / _N_BINS))
    edges = edges[:-1]
    bins = np.searchsorted(edges, values)
    share = is_far.mean()
    excess = np.bincount(bins, is_far - share)
    chi_squared = np.sum(excess**2 / np.bincount(bins)) / (share * (1 - share))
    degrees_of_freedom = max(len(edges), 1)
    score = (chi_squared - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom)
    return _BinnedColumn(edges, excess, score)
