"""Bound a Chebyshev series whose maximum fills a curve or a surface, or comes many times over.

That takes too many cells for exact arithmetic, so this search runs on arrays of floats and allows
for their rounding. With ``x = cos(pi * u)``, the series is a sum of products of cosines. On each
cell it is a quadratic, whose maximum is bounded along its principal axes, plus a cubic remainder.
"""

import math

import numpy as np

from sknest.exact._numbers import ONE, Rational, ceil_log2, power_of_two, rational, to_float
from sknest.exact._smooth.bernstein import Maximum

_WORK = 4e9  # In about nanoseconds.
_LEAST_WIDTH = 2.0**-38  # Down to this, a degree times a cell's centre is exact.


def maximise(coefficients: np.ndarray, precision: Rational) -> Maximum:
    """Bound the series to within `precision`, unless rounding or the budget forbids that."""
    exact = list(map(rational, coefficients.ravel().tolist()))
    scale = power_of_two(ceil_log2(max(map(abs, exact)) or ONE))
    series = np.array([to_float(c / scale) for c in exact]).reshape(coefficients.shape)
    d, sizes = series.ndim, np.abs(series).ravel()
    frequencies = np.pi * np.indices(series.shape).reshape(d, -1).T
    # Each cosine is right to a few units in the last place, and each sum loses one for each term.
    rounding = 2.0**-50 * (sum(series.shape) + 8 * d**2)
    enough = max(to_float(precision / scale), 4 * rounding * sizes.sum())
    cost = series.size + 40 * sum(series.shape) + 500 * d**2

    centres, radii = np.full((1, d), 0.5), np.full(d, 0.5)
    best, where, settled, bound, spent = -math.inf, centres[0], -math.inf, math.inf, 0
    while True:
        chunks = np.array_split(centres, 1 + len(centres) * cost // 2**24)
        values, rises = np.hstack([_quadratics(series, c, radii) for c in chunks if len(c)])
        if values.max() > best:
            best, where = values.max(), centres[values.argmax()]
        turns = frequencies @ radii  # The most that each term's phase changes in a cell.
        remainder = sizes @ (turns**3 / 6 * (1 + 2.0**-20) + rounding * (1 + turns) ** 2)
        tops = values + rises + remainder
        bound, is_open = min(bound, max(settled, tops.max())), tops > best + enough
        settled, centres = tops[~is_open].max(initial=settled), centres[is_open]
        axis = np.argmax((sizes * turns**2) @ frequencies * radii)
        spent += 2 * len(centres) * cost
        if not len(centres) or spent > _WORK or radii[axis] < _LEAST_WIDTH:
            point = tuple(map(rational, ((1 + np.cos(np.pi * where)) / 2).tolist()))
            return Maximum(rational(bound) * scale, rational(best) * scale, point)
        radii[axis] /= 2
        shift = radii * (np.arange(d) == axis)
        centres = np.concatenate([centres - shift, centres + shift])


def _quadratics(series: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return the value at each centre, and the most that its Taylor quadratic rises in the cell."""
    # The derivatives up to the second, keyed by the axes that they are taken along.
    partial: dict[tuple[int, ...], np.ndarray] = {(): series}
    for axis, n in enumerate(series.shape):
        angles = np.pi * (np.outer(centres[:, axis], np.arange(n)) % 2)
        rates, cosines = np.pi * radii[axis] * np.arange(n), np.cos(angles)
        bases = cosines, -rates * np.sin(angles), -(rates**2) * cosines
        partial = {
            key + (axis,) * order: (
                (basis[:, None] @ table.reshape(len(centres), n, -1))[:, 0]
                if axis
                else basis @ table.reshape(n, -1)
            )
            for key, table in partial.items()
            for order, basis in enumerate(bases[: 3 - len(key)])
        }
    axes = range(series.ndim)
    gradients = np.hstack([partial[i,] for i in axes])
    hessians = np.hstack([partial[min(i, j), max(i, j)] for i in axes for j in axes])
    bends, directions = np.linalg.eigh(hessians.reshape(-1, len(axes), len(axes)))
    slopes = np.abs((gradients[:, None] @ directions)[:, 0])
    steps = np.abs(directions).sum(axis=1)  # How far the cell reaches along each direction.
    turns_back = slopes < -bends * steps
    np.divide(slopes, -bends, out=steps, where=turns_back)
    return np.stack([partial[()][:, 0], (steps * (slopes + bends * steps / 2)).sum(axis=1)])
