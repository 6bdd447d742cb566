"""Enclose a Chebyshev series on many boxes at once, by Taylor models in floats.

A maximum that fills a curve or a surface, or comes many times over, takes too many boxes for exact
arithmetic. With ``x = cos(pi * u)``, the series is a sum of products of cosines. On a box of u it
is a quadratic, whose maximum is bounded along its principal axes, plus a cubic remainder that also
covers the rounding.
"""

import numpy as np

from sknest._utils.branch_and_bound import BoxBounds
from sknest._utils.intervals import Interval

# While the halves of the unit cube are this wide, a degree times a box's centre is exact.
MIN_WIDTH = 2.0**-37
_COST_PER_CHUNK = 2**24  # Limits the memory of the arrays.


class TaylorBounds:
    """Bounds a series, whose coefficients are floats of at most 1 in size, on boxes of u.

    Attributes
    ----------
    cost : int
        About the nanoseconds that one box takes.
    rounding_error : float
        What the bound on even the smallest box allows for rounding.
    """

    def __init__(self, coefficients: np.ndarray) -> None:
        self._coefficients = coefficients
        n_axes = coefficients.ndim
        self.cost = coefficients.size + 40 * sum(coefficients.shape) + 500 * n_axes**2

        # In a box with radii r, a term's phase changes by at most frequencies @ r. The remainder
        # sums powers of that over the terms, so it is a polynomial in r with these coefficients.
        sizes = np.abs(coefficients).ravel()
        frequencies = np.pi * np.indices(coefficients.shape).reshape(n_axes, -1)
        weighted = frequencies * sizes
        self._first_moments = weighted.sum(axis=1)
        self._second_moments = weighted @ frequencies.T
        self._third_moments = np.array([(weighted * row) @ frequencies.T for row in frequencies])

        # Each cosine is right to a few units in the last place, and a sum loses one for each term.
        self._relative_rounding = 2.0**-50 * (sum(coefficients.shape) + 8 * n_axes**2)
        self.rounding_error = self._relative_rounding * sizes.sum()

    def __call__(self, boxes: Interval) -> BoxBounds:
        centres = boxes.middle
        radii = boxes.width / 2
        chunk_size = max(_COST_PER_CHUNK // self.cost, 1)
        chunks = []
        for start in range(0, len(centres), chunk_size):
            rows = slice(start, start + chunk_size)
            chunks.append(self._bound_chunk(centres[rows], radii[rows]))
        return BoxBounds(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))

    def _bound_chunk(self, centres: np.ndarray, radii: np.ndarray) -> BoxBounds:
        values, gradients, hessians = _derivatives(self._coefficients, centres, radii)
        # The sum of size * phase**3 over the terms, shared out among the axes.
        cubic = np.einsum("nij,nj->ni", np.tensordot(radii, self._third_moments, 1), radii) * radii
        remainder = cubic.sum(axis=1) / 6 * (1 + 2.0**-20)  # The factor covers its own rounding.
        # The rounding of the quadratic goes by the sum of size * (1 + phase)**2.
        growth = ((2 * self._first_moments + radii @ self._second_moments) * radii).sum(axis=1)
        rounding = self.rounding_error + self._relative_rounding * growth
        top = Interval.point(values) + _greatest_rise(gradients, hessians)
        upper = top.widened(remainder + rounding).high
        return BoxBounds(upper, centres, values, split_axes=cubic.argmax(axis=1))


def _derivatives(
    coefficients: np.ndarray, centres: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values, gradients and Hessians at the centres, with each box scaled to [-1, 1].

    `centres` and `radii` have shape (n, d). The results have shapes (n,), (n, d) and (n, d, d).
    """
    n_boxes, n_axes = centres.shape
    # The series summed over the axes so far, keyed by the axes along which it is differentiated.
    partial_sums: dict[tuple[int, ...], np.ndarray] = {(): coefficients}
    for axis, n_terms in enumerate(coefficients.shape):
        degrees = np.arange(n_terms)
        angles = np.pi * (np.outer(centres[:, axis], degrees) % 2)
        rates = np.pi * np.outer(radii[:, axis], degrees)
        cosines = np.cos(angles)
        basis_by_order = [cosines, -rates * np.sin(angles), -(rates**2) * cosines]
        summed = {}
        for key, series in partial_sums.items():
            for order in range(3 - len(key)):
                basis = basis_by_order[order]
                if axis == 0:  # So far, all the boxes have the same series.
                    total = basis @ series.reshape(n_terms, -1)
                else:
                    total = (basis[:, None] @ series.reshape(n_boxes, n_terms, -1))[:, 0]
                summed[key + (axis,) * order] = total
        partial_sums = summed

    axes = range(n_axes)
    gradients = np.hstack([partial_sums[(i,)] for i in axes])
    hessians = np.hstack([partial_sums[min(i, j), max(i, j)] for i in axes for j in axes])
    return partial_sums[()][:, 0], gradients, hessians.reshape(n_boxes, n_axes, n_axes)


def _greatest_rise(gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """Bound ``g @ t + t @ H @ t / 2`` for t in [-1, 1], along each principal axis of H in turn."""
    curvatures, directions = np.linalg.eigh(hessians)
    slopes = np.abs((gradients[:, None] @ directions)[:, 0])
    steps = np.abs(directions).sum(axis=1)  # How far the box extends along each direction.
    peaks_inside = slopes < -curvatures * steps
    np.divide(slopes, -curvatures, out=steps, where=peaks_inside)
    return (steps * (slopes + curvatures * steps / 2)).sum(axis=1)
