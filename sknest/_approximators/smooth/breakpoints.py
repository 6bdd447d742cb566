"""Find where a function of one variable jumps or has a kink, by asking it for values."""

import math
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.polynomial.chebyshev import chebval
from scipy.fft import dct

from sknest._approximators.grid import NEARLY_HALF, unit_position
from sknest._approximators.smooth.adaptive import adaptive_interpolant, irregular_points
from sknest._approximators.smooth.cached_function import RememberedFunction
from sknest.exact._numbers import to_float
from sknest.exact._smooth.samples import Sampler, rounding_at_nodes

_N_NODES, _LOW_DEGREE, _HIGH_DEGREE = 257, 12, 64
_N_STEPS, _ORDER = 32, 4  # Fourth differences show a jump in any derivative up to the third.
_CONTRAST, _FALL = 30, 20  # Over the other differences, and from one step of a zoom to the next.

_Feature = Literal["jump", "kink", "left end", "right end", "nothing", "noise"]


def of_function(
    f: RememberedFunction, low: float, high: float, tol: float, limit: int
) -> list[float]:
    """Return fewer than `limit` cuts, between which polynomials seem to reach `tol`."""
    if low == high:
        return []
    f([irregular_points(low, high, 1)])
    first, last = _defined_end(f, low, high), _defined_end(f, high, low)
    cuts: list[float] = []
    for output in range(f.n_outputs or 1):
        search = _Search(f.output(output), low, high, tol, limit - len(cuts))
        # Starting from the cuts so far keeps outputs from placing one kink a few floats apart.
        ends = [*(math.nextafter(cut, low) for cut in cuts), last]
        pieces = zip([first, *cuts], ends, strict=True)
        cuts = sorted(cuts + [cut for piece in pieces for cut in search.cuts(*piece)])
    return cuts


def _defined_end(f: RememberedFunction, end: float, other: float) -> float:
    """Return an end of the interval, or its neighbour if f has no value there, as x * log(x)."""
    try:
        with np.errstate(all="ignore"):
            f([np.array([end])])
    except (ValueError, ArithmeticError):
        return math.nextafter(end, other)
    return end


class _Search:
    """One output. An interval is given by its first and its last float."""

    def __init__(self, sampler: Sampler, low: float, high: float, tol: float, limit: int) -> None:
        self._sampler, self._tol, self._n_left = sampler, tol, limit
        self._scan = irregular_points(low, high, 1)
        self._scanned, rounding = sampler([self._scan])
        self._rounding = rounding_at_nodes(self._scanned, rounding)

    def cuts(self, first: float, last: float) -> list[float]:
        needed: list[float] = []
        dividing: list[float] = []
        waiting = [(first, last)]
        while waiting:
            a, b = waiting.pop()
            if a < b and (found := self._cut(a, b)) and a < found[0] <= b:
                cut, is_needed = found
                self._count()
                (needed if is_needed else dividing).append(cut)
                waiting += [(a, math.nextafter(cut, a)), (cut, b)]
        # A cut that only divided the search stays where one polynomial cannot do without it.
        for a, b in pairwise([first, *sorted(needed), last]):
            if inside := [cut for cut in dividing if a < cut <= b]:
                whole = adaptive_interpolant(self._sampler, np.array([[a, b]]), self._tol)
                needed += inside if to_float(whole.error) > 0.75 * self._tol else []
        return needed

    def _count(self) -> None:
        self._n_left -= 1
        if not self._n_left:
            raise ValueError(
                f"breakpoints='auto' ran out of pieces before it reached tol={self._tol}, so f "
                "is rough or changes very often. Raise tol, narrow the bounds, or use "
                "ConstructiveApproximator."
            )

    def _cut(self, first: float, last: float) -> tuple[float, bool] | None:
        """Return a cut, and whether the function calls for one just there."""
        degree = self._enough_degree(first, last)
        if degree == _LOW_DEGREE:
            return None
        feature, point = self._zoom(first, last)
        if feature in ("jump", "kink"):
            return point, True
        if degree == _HIGH_DEGREE or feature == "noise":
            return None
        # Pieces that shrink geometrically resolve a cusp at an end, such as that of sqrt(x).
        share = {"left end": 1 / 8, "right end": 7 / 8}.get(feature, NEARLY_HALF)
        return first + (last - first) * share, feature != "nothing"

    def _values(self, x: np.ndarray) -> np.ndarray:
        return self._sampler([x])[0]

    def _noise(self, x: np.ndarray, y: np.ndarray) -> float:
        """The error from rounding the values and the inputs, at a slope that ignores a jump."""
        steps, moved = np.abs(np.diff(x)), self._rounding.shift(x[None])[0]
        with np.errstate(over="ignore"):
            changes = np.abs(np.diff(y))[steps > 0] * np.minimum(moved / steps[steps > 0], 1e9)
        return self._rounding.error(self._scanned) / 2 + np.quantile(changes, 0.8, method="lower")

    def _allowed(self, x: np.ndarray, y: np.ndarray) -> float:
        return max(self._tol / 8, 16 * self._noise(x, y))

    def _enough_degree(self, first: float, last: float) -> int | None:
        shares = (1 + np.cos(np.linspace(0, np.pi, _N_NODES))) / 2
        x = np.minimum(first + (last - first) * shares, last)
        x[0] = last
        y = self._values(x)
        coefficients, allowed = dct(y / (_N_NODES - 1), type=1), self._allowed(x, y)
        coefficients[0] /= 2
        scanned = (first <= self._scan) & (self._scan <= last)
        t = 2 * unit_position(np.append(x, self._scan[scanned]), first, last) - 1
        y = np.append(y, self._scanned[scanned])
        for degree in (_LOW_DEGREE, _HIGH_DEGREE):
            if np.abs(chebval(t, coefficients[: degree + 1]) - y).max() <= allowed:
                return degree
        return None

    def _zoom(self, first: float, last: float) -> tuple[_Feature, float]:
        """Close in on the largest fourth difference, until it is negligible or floats run out.

        That of a kink stands out from its neighbours until it sinks into the noise. That of a
        smooth function may stand out at first, but then it joins them and they all fall steeply.
        """
        low, high, finest = first, last, 16 * math.ulp(max(-first, last))
        kink, before, stood_out = None, math.inf, False
        while True:
            x = np.linspace(low, high, _N_STEPS + 1)
            y = self._values(x)
            sizes = np.abs(np.diff(y, _ORDER)) / 2**_ORDER
            i, noise = int(sizes.argmax()), self._noise(x, y)
            stands_out, fell = sizes[i] / _CONTRAST > np.median(sizes), sizes[i] < before / _FALL
            if stood_out:
                kink = low, high, x[i + _ORDER // 2 if stands_out else _N_STEPS // 2]
            elif fell:
                kink = None
            is_level = not (stands_out or stood_out or fell)  # As is noise beyond the rounding.
            floor = self._allowed(x, y) if is_level else noise if stands_out else 16 * noise
            if sizes[i] <= floor:
                break
            if (high - low) / _N_STEPS <= finest:
                j = i + int(np.abs(np.diff(y[i : i + _ORDER + 1])).argmax())
                point, size = self._largest_step(x[j], x[j + 1])
                if stands_out and size > np.ptp(y) / 4:
                    return "jump", point
                break
            before, stood_out = sizes[i], stands_out
            low, high = float(x[max(i - 1, 0)]), float(x[min(i + _ORDER + 1, _N_STEPS)])
        if kink is None:
            return "nothing" if fell or sizes[i] <= self._tol / 8 else "noise", low
        low, high, guess = kink
        if low - first <= high - low:
            return "left end", first
        if last - high <= high - low:
            return "right end", last
        return "kink", _roundest(low, high, guess)

    def _largest_step(self, low: float, high: float) -> tuple[float, float]:
        """Bisect down to two adjacent floats. Return the upper one, and the step between them."""
        ranks, values = [_rank(low), _rank(high)], self._values(np.array([low, high]))
        while ranks[1] - ranks[0] > 1:
            middle = sum(ranks) // 2
            (value,) = self._values(np.array([_float(middle)]))
            side = int(abs(value - values[0]) > abs(value - values[1]))
            ranks[side], values[side] = middle, value
        return _float(ranks[1]), float(abs(values[1] - values[0]))


def _rank(x: float) -> int:
    """Number the floats in order. Halving these numbers is quick even around zero."""
    return int(np.float64(abs(x)).view(np.int64)) * (-1 if x < 0 else 1)


def _float(rank: int) -> float:
    return math.copysign(float(np.int64(abs(rank)).view(np.float64)), rank)


def _roundest(low: float, high: float, guess: float) -> float:
    """Return a number of the interval that is too round to be there by chance, or the guess."""
    place = math.ceil(math.log10(high - low)) + 2
    rounded = round(float(guess), -place) + 0.0
    return rounded if low <= rounded <= high else float(guess)
