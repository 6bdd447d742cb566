"""How far a cubic spline or a sine can stray from its chord over an interval.

If a function has a continuous slope, and its second derivative is at most ``c`` over a width ``w``,
it lies at most ``c w^2 / 8`` below the chord. Likewise a negative second derivative puts it above.
Both classes are called as a `ChordError` is. Their `smoothness` is what a `Parabola` needs.
"""

import numpy as np

from sknest._model.folded import EvenPieces


class SplineChordError:
    """The chord errors of cubic pieces.

    The second derivative is linear on each piece, so it peaks at an end of the interval or at a
    knot. That gives the bound for an interval with at most one knot. Any interval also has the
    bound of `ChordError`, from the total by which the slope can rise over the pieces that it meets.
    """

    def __init__(self, step: EvenPieces) -> None:
        self._step = step
        constant, linear, quadratic, cubic = step.coefficients
        spacing = step.spacing
        n_pieces = constant.shape[1]
        self.n_knots = n_pieces - 1

        # The first axis is for the two sides: the second derivative, and then its negative.
        at_starts = np.stack([2 * quadratic, -2 * quadratic])
        self._curvature_slopes = np.stack([6 * cubic, -6 * cubic])
        self._curvatures_at_starts = at_starts
        at_ends = at_starts + spacing * self._curvature_slopes
        # At the start of each piece, the greater of the values on the two sides of that knot.
        self._peaks_at_knots = np.maximum(at_starts, np.roll(at_ends, 1, axis=2))
        slope_rises = spacing * np.maximum(at_starts, at_ends).clip(min=0)
        self._running_rises = np.pad(slope_rises.cumsum(axis=2), [(0, 0), (0, 0), (1, 0)])

        # The coefficients are rounded, so neighbouring pieces do not quite meet.
        end_heights = constant + spacing * (linear + spacing * (quadratic + spacing * cubic))
        end_slopes = linear + spacing * (2 * quadratic + 3 * spacing * cubic)
        self._height_jumps = abs(constant[:, 1:] - end_heights[:, :-1]).sum(axis=1, keepdims=True)
        self._slope_jumps = abs(linear[:, 1:] - end_slopes[:, :-1]).sum(axis=1, keepdims=True)

        # Entry k holds the largest third derivative of the 2^k pieces that start at each.
        thirds = [6 * abs(cubic)]
        while 2 ** len(thirds) <= n_pieces:
            shift = 2 ** (len(thirds) - 1)
            thirds.append(np.maximum(thirds[-1], np.roll(thirds[-1], -shift, axis=1)))
        self._largest_thirds = np.array(thirds)
        # The second derivative jumps where the straight ends begin, and elsewhere by rounding.
        curvature_jumps = abs(at_starts[0, :, 1:] - at_ends[0, :, :-1])
        self._running_curvature_jumps = np.pad(curvature_jumps.cumsum(axis=1), [(0, 0), (1, 0)])

        # ``steepness * abs(z) + size`` bounds the sizes of the terms at z, and the effect of
        # rounding z's distance from a knot.
        bending = spacing * (2 * abs(quadratic) + 6 * spacing * abs(cubic))
        self._steepness = (abs(linear).max(axis=1) + bending.sum(axis=1))[:, None]
        reach = abs(step.start) + n_pieces * spacing
        self._size = abs(constant).max(axis=1, keepdims=True) + reach * self._steepness

    def __call__(
        self, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each function may lie below its chord, and how far above."""
        width = high - low
        first, distance_in_first = self._step.locate(low)
        last, distance_in_last = self._step.locate(high)

        rises = _at(self._running_rises, last + 1) - _at(self._running_rises, first)
        bounds = rises * (width / 4)

        peaks = np.maximum(
            self._curvatures(first, distance_in_first), self._curvatures(last, distance_in_last)
        )
        n_knots = last - first
        peaks = np.maximum(peaks, np.where(n_knots == 1, _at(self._peaks_at_knots, last), 0))
        narrow_bounds = peaks.clip(min=0) * width * (width / 8)
        below, above = np.where(n_knots <= 1, np.minimum(bounds, narrow_bounds), bounds)

        # A jump counts twice, as rounding may also put a point on the wrong side of its knot.
        errors = 2 * (self._height_jumps + self._slope_jumps * (width / 4))
        errors += rounding * (self._steepness * np.maximum(-low, high) + self._size)
        return below + errors, above + errors

    def smoothness(
        self, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a bound on the third derivative over each interval, and how far the computed
        values may be from a function that has such a derivative throughout."""
        width = high - low
        n_functions, n_pieces = self._running_curvature_jumps.shape
        starts = n_pieces * np.arange(n_functions)[:, None]
        first, _ = self._step.locate(low)
        last, _ = self._step.locate(high)

        # Two runs of 2^k pieces, one from each end, cover the interval.
        _, exponent = np.frexp(np.maximum(last - first, 0) + 1)
        k = exponent.astype(np.intp) - 1
        of_runs = starts + k * (n_functions * n_pieces)
        third_derivative = np.maximum(
            self._largest_thirds.take(of_runs + first),
            self._largest_thirds.take(of_runs + last + 1 - (1 << k)),
        )

        jumps = self._running_curvature_jumps
        curvature_jumps = jumps.take(starts + last) - jumps.take(starts + first)
        curvature_jumps += rounding * jumps[:, -1:]
        errors = (
            2 * (self._height_jumps + self._slope_jumps * width) + curvature_jumps * width**2 / 2
        )
        errors += rounding * (self._steepness * np.maximum(-low, high) + self._size)
        return third_derivative * (1 + rounding), errors

    def _curvatures(self, piece: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Return the second derivative and its negative, at some distances into some pieces."""
        at_start = _at(self._curvatures_at_starts, piece)
        return at_start + distance * _at(self._curvature_slopes, piece)


def _at(table: np.ndarray, piece: np.ndarray) -> np.ndarray:
    """Read a table of shape (2, n_functions, n_pieces) at pieces of shape (n_neurons, n_boxes)."""
    _, n_functions, n_pieces = table.shape
    index = piece + n_pieces * np.arange(n_functions)[:, None]
    return table.reshape(2, -1).take(index, axis=1)


class SineChordError:
    """The chord errors of the sine, whose second derivative is its own negative."""

    n_knots = 0

    def smoothness(
        self, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(low), rounding * (1 + np.maximum(-low, high))

    def __call__(
        self, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the sine may lie below its chord, and how far above."""
        width = high - low
        errors = rounding * (1 + np.maximum(-low, high))
        first = np.sin(low)
        last = np.sin(high)

        # The sine's slope is at most 1 in size, which bounds its values between the two ends.
        highest = ((first + last + width) / 2 + errors).clip(0, 1)
        lowest = ((first + last - width) / 2 - errors).clip(-1, 0)
        # Over a wide interval it is better to say that the sine stays between -1 and 1.
        below = np.minimum(-lowest * width * (width / 8), np.maximum(first, last) + 1)
        above = np.minimum(highest * width * (width / 8), 1 - np.minimum(first, last))
        return below + errors, above + errors
