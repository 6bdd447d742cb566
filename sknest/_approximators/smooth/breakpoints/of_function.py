"""Search for the breakpoints of a function, which can be asked for more samples.

Where one polynomial does not fit, the search samples ever narrower windows around the roughest
place. That locates a jump or a kink to within rounding. A cut is made there if it still pays in the
narrowest window that shows more than noise, since by then a smooth bend has become a polynomial.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sknest._approximators.cells import NEARLY_HALF
from sknest._approximators.smooth.adaptive import adaptive_interpolant, irregular_points
from sknest._approximators.smooth.breakpoints.search import (
    HIGH_DEGREE,
    LOW_DEGREE,
    MEDIUM_DEGREE,
    PiecewiseFit,
    divide,
    noise_estimates,
)
from sknest._approximators.smooth.cached_function import CachedFunction
from sknest.exact._numbers import to_float
from sknest.exact._smooth.samples import rounding_at_nodes

_N_NODES = 257  # The Chebyshev nodes at which a piece is tested.
_N_WINDOW = 33  # The even samples in a window.
_CLEAR_MISFIT = 1000  # From here on, noise does not decide whether a cut pays.
_JUMP_CONTRAST = 30  # A jump is this many times the median step between a window's samples.
_CUSP_CONTRAST = 8  # A cusp at an end is this many times as rough as the rest of its window.
_CUSP_SHARE = 1 / 8  # Pieces that shrink by this factor resolve a cusp, as that of sqrt at 0.


def breakpoints_of_function(
    f: CachedFunction, low: float, high: float, tol: float, max_pieces: int
) -> list[float]:
    """Return fewer than `max_pieces` cuts, between which polynomials seem to reach `tol`."""
    if low == high:
        return []
    cutter = _FunctionCutter(f, low, high, tol, max_pieces)
    first = low if f.has_value([np.array([low])]) else math.nextafter(low, high)
    last = high if f.has_value([np.array([high])]) else math.nextafter(high, low)
    cuts = divide(first, last, cutter.next_cut)

    # A bisection only served the search. It stays where one polynomial cannot do without it.
    breakpoints = [cut for cut in cuts if cut not in cutter.bisections]
    for start, end in pairwise([first, *breakpoints, last]):
        inside = [cut for cut in cutter.bisections if start < cut <= end]
        if inside and not _converges(f, start, end, tol):
            breakpoints += inside
    cutter.check_count(len(breakpoints))
    return sorted(breakpoints)


def _converges(f: CachedFunction, low: float, high: float, tol: float) -> bool:
    box = np.array([[low, high]])
    errors = (adaptive_interpolant(sampler, box, tol).error for sampler in f.samplers())
    return all(to_float(error) <= 0.75 * tol for error in errors)


class _Window(NamedTuple):
    """Even samples of a function, at one step of a zoom."""

    x: np.ndarray
    fit: PiecewiseFit
    roughness: np.ndarray  # At each sample, the residual of a local cubic in units of the noise.

    def cut_pays(self) -> bool:
        """Tell whether two cubics beat one polynomial with as many coefficients and one more."""
        n = len(self.x)
        with_cut = self.fit.total_cost([0, self.fit.best_cut(0, n, LOW_DEGREE), n], LOW_DEGREE)
        return with_cut < self.fit.cost(0, n, 2 * LOW_DEGREE + 2)

    def has_cusp_at(self, end: float) -> bool:
        """Tell whether the window includes this end of an interval, and is roughest there."""
        at_end = self.roughness[self.x == end].max(initial=0)
        return at_end >= max(self.roughness.max(), _CUSP_CONTRAST)


class _FunctionCutter:
    """Decides where to cut an interval, which is given by its first and its last float."""

    def __init__(
        self, f: CachedFunction, low: float, high: float, tol: float, max_pieces: int
    ) -> None:
        self._f = f
        self._tol = tol
        self._max_pieces = max_pieces
        self._n_singularities = 0
        self.bisections: set[float] = set()
        # A scan of the whole interval shows features that would hide between a piece's nodes.
        self._scan = irregular_points(low, high, 1)
        scanned = self._sample(self._scan)
        self._largest = np.abs(scanned).max(axis=1)
        self._rounding = max(rounding_at_nodes(y, f.rounding) for y in scanned)

    def next_cut(self, first: float, last: float) -> float | None:
        """Return a cut at a jump or a kink, or one that brings the search closer to it, or None."""
        shares = (1 - np.cos(np.linspace(0, np.pi, _N_NODES)[:-1])) / 2
        nodes = np.minimum(first + (last - first) * shares, last)
        scan = self._scan[(first <= self._scan) & (self._scan <= last)]
        x = np.unique(np.concatenate([nodes, scan, [last]]))
        outputs = self._sample(x)
        # Within this noise, a fit cannot be good and leave any one residual over tol / 4.
        negligible = self._tol / 4 / math.sqrt(2 * outputs.size)
        noise = np.maximum(negligible, 4 * self._rounding_error(x, outputs))
        if _fit(x, outputs, noise).misfit(0, len(x), MEDIUM_DEGREE) <= 1:
            return None

        cut, measured_noise = self._zoom(first, last)
        if cut is not None and first < cut <= last:
            self._n_singularities += 1
            self.check_count(self._n_singularities)
            return cut

        noise = np.maximum(noise, 2 * measured_noise)
        middle = first + (last - first) * NEARLY_HALF
        if middle == first or _fit(x, outputs, noise).misfit(0, len(x), HIGH_DEGREE) <= 1:
            return None
        self.bisections.add(middle)
        self.check_count(len(self.bisections) // 4)  # Most of them will be dropped.
        return middle

    def check_count(self, n_cuts: int) -> None:
        if n_cuts >= self._max_pieces:
            raise ValueError(
                f"breakpoints='auto' ran out of pieces before it reached tol={self._tol}, so f "
                "is rough or changes very often. Raise tol, narrow the bounds, or use "
                "ConstructiveApproximator."
            )

    def _zoom(self, first: float, last: float) -> tuple[float | None, np.ndarray]:
        """Narrow a window around its roughest sample, until a cubic fits it or floats run out.

        Returns the cut for a jump, a kink or a cusp, if one was found, and each output's noise in
        the last window.
        """
        finest_width = 16 * math.ulp(max(-first, last)) * (_N_WINDOW - 1)
        indices = np.arange(float(_N_WINDOW))
        low, high = first, last
        clear_window = None  # The narrowest so far in which a cubic is far from fitting.
        kink = None
        while True:
            x = np.linspace(low, high, _N_WINDOW)
            outputs = self._sample(x)
            rounding_error = self._rounding_error(x, outputs)
            residuals = noise_estimates(indices, outputs)
            noise = np.maximum(np.median(residuals, axis=1), rounding_error)
            fit = _fit(indices, outputs, noise)
            misfit = fit.misfit(0, _N_WINDOW, LOW_DEGREE)
            # What looks like large noise may be detail that a narrower window resolves.
            if misfit <= 1 and (noise <= np.maximum(self._tol / 8, 4 * rounding_error)).all():
                break
            jump = self._find_jump(x, outputs, noise)
            if jump is not None:
                return jump, noise

            roughness = (residuals / noise[:, None]).max(axis=0)
            # The two samples at each end only repeat their neighbour's residual.
            roughest = 2 + int(roughness[2:-2].argmax())
            if misfit > _CLEAR_MISFIT:
                clear_window = _Window(x, fit, roughness)
            if misfit > 1:
                kink = _round_number(low, high, guess=x[roughest])
            if high - low <= finest_width:
                break
            low = float(x[max(roughest - 3, 0)])
            high = float(x[min(roughest + 3, _N_WINDOW - 1)])

        if clear_window is None:
            return None, noise
        if clear_window.has_cusp_at(first):
            return first + (last - first) * _CUSP_SHARE, noise
        if clear_window.has_cusp_at(last):
            return last - (last - first) * _CUSP_SHARE, noise
        return kink if clear_window.cut_pays() else None, noise

    def _find_jump(self, x: np.ndarray, outputs: np.ndarray, noise: np.ndarray) -> float | None:
        """Return the first float after a jump, if a window's largest step proves to be one."""
        steps = np.abs(np.diff(outputs))
        excess = steps / _JUMP_CONTRAST - np.maximum(np.median(steps, axis=1), noise)[:, None]
        output, i = np.unravel_index(excess.argmax(), excess.shape)
        if excess[output, i] <= 0:
            return None
        # Bisecting the floats' ranks reaches two adjacent ones quickly, even around zero.
        left, right = _float_rank(x[i]), _float_rank(x[i + 1])
        left_value, right_value = outputs[output, i : i + 2]
        while abs(right_value - left_value) > steps[output, i] / 4:
            if right - left == 1:
                return _float_of_rank(right)
            middle = (left + right) // 2
            (value,) = self._sample(np.array([_float_of_rank(middle)]))[output]
            if abs(value - left_value) > abs(value - right_value):
                right, right_value = middle, value
            else:
                left, left_value = middle, value
        return None

    def _sample(self, x: np.ndarray) -> np.ndarray:
        """Return the values of f, of shape (n_outputs, n_samples)."""
        return self._f([x]).T

    def _rounding_error(self, x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return each output's error from rounding its values and its inputs."""
        largest = np.maximum(self._largest, np.abs(outputs).max(axis=1))
        of_values = largest * self._rounding.relative / 2 + self._rounding.absolute
        gaps = np.diff(x)
        (shift,) = self._rounding.shift(x[None])
        with np.errstate(over="ignore"):
            shares = np.minimum(shift / gaps[gaps > 0], 1e9)
            of_inputs = np.abs(np.diff(outputs))[:, gaps > 0] * shares
        # The quantile leaves out the slope across a jump.
        return of_values + np.quantile(of_inputs, 0.8, axis=1, method="lower")


def _fit(x: np.ndarray, outputs: np.ndarray, noise: np.ndarray) -> PiecewiseFit:
    """Take one level of noise for each output."""
    centred = outputs - outputs[:, len(x) // 2, None]  # The fits then add no rounding of their own.
    return PiecewiseFit(x, centred / noise[:, None], np.ones(outputs.shape))


def _float_rank(x: float) -> int:
    """Number the floats in order, with 0 for zero."""
    rank = int(np.float64(abs(x)).view(np.int64))
    return -rank if x < 0 else rank


def _float_of_rank(rank: int) -> float:
    return math.copysign(float(np.int64(abs(rank)).view(np.float64)), rank)


def _round_number(low: float, high: float, guess: float) -> float:
    """Return a number of the interval that is too round to be there by chance, or the guess."""
    n_decimals = -math.ceil(math.log10(high - low)) - 2
    rounded = round(float(guess), n_decimals) + 0.0  # Adding zero turns -0.0 into 0.0.
    return rounded if low <= rounded <= high else float(guess)
