"""What a grid of more than 32 knots should compute, from SciPy."""

import math

import numpy as np
from scipy.interpolate import BSpline


def breakpoints(n_knots):
    """Return the ends of the spans. There are at most 32, each of a whole number of knots."""
    stride = math.ceil(n_knots / 32)
    return (np.arange(0, n_knots + stride, stride) - n_knots // 2) * 8 / n_knots


def reference_spline(values, n_knots, x, order=0):
    """Return a derivative of the B-spline, which goes on as its tangent at each end."""
    ends = breakpoints(n_knots)
    knots = ends[0] + (ends[1] - ends[0]) * np.arange(-3, len(ends) + 3)
    spline = BSpline(knots, values, k=3)
    nearest = np.clip(x, ends[0], ends[-1])
    if order == 0:
        return spline(nearest) + (x - nearest) * spline(nearest, 1)
    if order == 1:
        return spline(nearest, 1)
    return np.where(x == nearest, spline(nearest, order), 0)
