"""Values that are equal up to rounding, such as 0.3 and 0.1 + 0.2, count as one value.

Otherwise each would get a knot or a code of its own, and a prediction would turn on the last digit.
"""

import numpy as np

# What a short computation loses, as a share of the size of its values.
_FLOAT64_ERROR, _FLOAT32_ERROR = 1e-10, 2e-6
# A larger difference is meant, however large the values are: think of seconds since 1970.
_LARGEST_ERROR = 1e-4
# Close values are merged only if all others are this many times as far away.
_ISOLATION = 1000
# Members train in float32, where a narrower ramp than this share of its position has no shape.
_NARROWEST_RAMP = 2.0**-18
_SMALLEST_GAP = 1e-30  # The slope of a narrower ramp could overflow.


@np.errstate(over="ignore")
def without_rounding(values: np.ndarray) -> np.ndarray:
    """Replace each run of values that differ only by rounding with the lowest of them.

    ``values`` is a float64 vector. NaN stays as it is.
    """
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    if len(distinct) < 2:
        return values
    gaps, tolerances = np.diff(distinct), _tolerances(distinct, finite)
    is_close = gaps <= tolerances
    if not is_close.any():
        return values

    firsts = np.flatnonzero(np.append(True, ~is_close))
    lasts = np.append(firsts[1:], len(distinct)) - 1
    firsts, lasts = firsts[lasts > firsts], lasts[lasts > firsts]
    widths = distinct[lasts] - distinct[firsts]
    gaps_around = np.concatenate([[np.inf], gaps, [np.inf]])
    clearances = np.minimum(gaps_around[firsts], gaps_around[lasts + 1])
    is_merged = (widths <= tolerances[firsts]) & (widths * _ISOLATION <= clearances)
    if not is_merged.any():
        return values

    lows, highs = distinct[firsts[is_merged]], distinct[lasts[is_merged]]
    run = np.searchsorted(lows, values, side="right") - 1
    return np.where((run >= 0) & (values <= highs[run]), lows[run], values)


def _tolerances(distinct: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each pair of neighbouring values, the largest gap that rounding explains."""
    sizes, narrowed = np.abs(distinct), distinct.astype(np.float32)
    # A value that should be zero, such as sin(pi), has the error of the column's usual values.
    # Such zeros may be most of the rows, or most of the distinct values.
    quartiles = (np.quantile(each, 0.75, method="higher") for each in (sizes, np.abs(values)))
    usual_size = min(max(quartiles), 1.0)
    pair_sizes = np.maximum(np.maximum(sizes[:-1], sizes[1:]), usual_size)
    error = _FLOAT32_ERROR if (narrowed == distinct).all() else _FLOAT64_ERROR
    tolerances = np.minimum(error * pair_sizes, _LARGEST_ERROR)

    # In a table that was joined from two sources, a value may stand beside its float32 form.
    is_narrowed_copy = (narrowed[:-1] == distinct[1:]) | (narrowed[1:] == distinct[:-1])
    is_narrowed_copy &= pair_sizes < 2**20  # Beyond this, float32 holds hardly any fraction.
    return np.where(is_narrowed_copy, np.maximum(tolerances, pair_sizes * 2.0**-23), tolerances)


@np.errstate(over="ignore")
def without_narrow_ramps(knots: np.ndarray) -> np.ndarray:
    """Move each knot that is too close to the one before it onto that one. Rows are columns."""
    knots = knots.copy()
    for k in range(1, knots.shape[1]):
        before, here = knots[:, k - 1], knots[:, k]
        least_gap = np.maximum(_NARROWEST_RAMP * np.abs(here), _SMALLEST_GAP)
        knots[:, k] = np.where(here - before < least_gap, before, here)
    return knots
