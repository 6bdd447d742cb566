"""Apply a cubic spline to a block of samples, as `sknest.nn._spline.Spline` does.

Its B-spline coefficients lie in ``params`` from ``first`` on. ``spans`` holds where its first span
starts, and the width of each.
"""

from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.dense import GRADIENT, VALUE

_Four = tuple[float, float, float, float]


@kernel
def _b_splines(position: float, n_spans: int) -> tuple[int, _Four, _Four]:
    """Return the span of a position, and the values and slopes of its four B-splines there.

    The position is counted in spans. Beyond the first and the last, they follow their tangents.
    """
    span = 0  # NaN stays here, and so reads within the coefficients.
    if position >= n_spans:
        span = n_spans - 1
    elif position > 0:
        span = int(position)
    t = min(max(position - span, 0.0), 1.0)
    s = 1 - t
    beyond = position - span - t

    slopes = -s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2
    values = (
        s * s * s / 6 + beyond * slopes[0],
        2 / 3 + t * t * (t / 2 - 1) + beyond * slopes[1],
        2 / 3 + s * s * (s / 2 - 1) + beyond * slopes[2],
        t * t * t / 6 + beyond * slopes[3],
    )
    return span, values, slopes


@taped
def spline_forward(
    params: ndarray,
    first: int,
    n_spans: int,
    spans: ndarray,
    x: ndarray,
    out: ndarray,
    n_padded: int,
) -> None:
    start = spans[0]
    spans_per_unit = 1 / spans[1]
    for row in range(len(x)):
        for column in range(n_padded):
            span, values, _ = _b_splines((x[row, column] - start) * spans_per_unit, n_spans)
            total = 0.0
            for k in range(4):
                total += values[k] * params[VALUE, first + span + k]
            out[row, column] = total


@taped
def spline_backward(
    params: ndarray,
    first: int,
    n_spans: int,
    spans: ndarray,
    x: ndarray,
    grad: ndarray,
    x_grad: ndarray,
    n_padded: int,
) -> None:
    """Set the gradient of ``x``, and add to those of the coefficients."""
    start = spans[0]
    spans_per_unit = 1 / spans[1]
    for row in range(len(x)):
        for column in range(n_padded):
            span, values, slopes = _b_splines((x[row, column] - start) * spans_per_unit, n_spans)
            g = grad[row, column]
            slope = 0.0
            for k in range(4):
                slope += slopes[k] * params[VALUE, first + span + k]
                params[GRADIENT, first + span + k] += values[k] * g
            x_grad[row, column] = g * slope * spans_per_unit
