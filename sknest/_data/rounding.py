"""Values that are equal up to rounding, such as 0.3 and 0.1 + 0.2, count as one value.

Otherwise each would get a knot or a code of its own, and a prediction would turn on the last digit.
"""

import numpy as np

# What a short computation loses, as a share of the size of its values.
_FLOAT64_ERROR = 1e-10
_FLOAT32_ERROR = 2e-6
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
    gaps = np.diff(distinct)
    tolerances = _tolerances(distinct, finite)
    is_close = gaps <= tolerances
    if not is_close.any():
        return values

    # The first and the last index of each run of two or more close values.
    firsts = np.flatnonzero(np.append(True, ~is_close))
    lasts = np.append(firsts[1:], len(distinct)) - 1
    has_several = lasts > firsts
    firsts = firsts[has_several]
    lasts = lasts[has_several]

    widths = distinct[lasts] - distinct[firsts]
    gaps_around = np.concatenate([[np.inf], gaps, [np.inf]])
    clearances = np.minimum(gaps_around[firsts], gaps_around[lasts + 1])
    is_merged = (widths <= tolerances[firsts]) & (widths * _ISOLATION <= clearances)
    if not is_merged.any():
        return values

    lows = distinct[firsts[is_merged]]
    highs = distinct[lasts[is_merged]]
    run = np.searchsorted(lows, values, side="right") - 1
    return np.where((run >= 0) & (values <= highs[run]), lows[run], values)


def _tolerances(distinct: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each pair of neighbouring values, the largest gap that rounding explains."""
    sizes = np.abs(distinct)
    # A value that should be zero, such as sin(pi), has the error of the column's usual values.
    # Such zeros may be most of the rows, or most of the distinct values.
    quartile_of_distinct = np.quantile(sizes, 0.75, method="higher")
    quartile_of_rows = np.quantile(np.abs(values), 0.75, method="higher")
    usual_size = min(max(quartile_of_distinct, quartile_of_rows), 1.0)
    pair_sizes = np.maximum(np.maximum(sizes[:-1], sizes[1:]), usual_size)

    as_float32 = distinct.astype(np.float32)
    error = _FLOAT32_ERROR if (as_float32 == distinct).all() else _FLOAT64_ERROR
    tolerances = np.minimum(error * pair_sizes, _LARGEST_ERROR)

    # In a table that was joined from two sources, a value may stand beside its float32 form.
    is_float32_copy = (as_float32[:-1] == distinct[1:]) | (as_float32[1:] == distinct[:-1])
    is_float32_copy &= pair_sizes < 2**20  # Beyond this, float32 holds hardly any fraction.
    return np.where(is_float32_copy, np.maximum(tolerances, pair_sizes * 2.0**-23), tolerances)


@np.errstate(over="ignore")
def without_narrow_ramps(knots: np.ndarray) -> np.ndarray:
    """Move each knot that is too close to the one before it onto that one.

    ``knots`` has shape (n_columns, n_knots).
    """
    knots = knots.copy()
    for k in range(1, knots.shape[1]):
        previous, current = knots[:, k - 1], knots[:, k]
        least_gap = np.maximum(_NARROWEST_RAMP * np.abs(current), _SMALLEST_GAP)
        knots[:, k] = np.where(current - previous < least_gap, previous, current)
    return knots
