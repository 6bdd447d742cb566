"""How far a folded function of one variable can stray from its chord over an interval.

If its slope rises by ``p`` in all over a width ``w``, it lies at most ``p w / 4`` below the chord,
and so above it for the falls. Running sums of the turns give both from two searches.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from sknest._model.folded import EvenKnots, Hinges, Ramps, ReLU

_CLOSE = 2.0**-18  # One ramp ends where the next begins, but for the rounding of float32.


class ChordError(NamedTuple):
    """Each row of knots serves some functions. Sums run over the knots, and start at zero."""

    firsts: np.ndarray  # (n_rows, n_knots): each knot, or the first of those that are merged.
    lasts: np.ndarray
    sums: np.ndarray  # (n_rows, 3, n_functions, n_knots + 1): rises, falls, and merging's errors.
    steepness: np.ndarray  # With these, ``steepness * abs(z) + size`` bounds every term.
    size: np.ndarray

    @classmethod
    def of(cls, step: Any) -> Self:
        if isinstance(step, Hinges):  # The first knot is minus infinity, and gives a line.
            knots, turns = step.knots[:, 1:, 0], step.gains[..., 1:]
            return cls._merged(knots, turns, step.gains[..., 0], step.offset)
        if isinstance(step, EvenKnots):
            n_functions, n_knots = step.heights.shape
            knots = np.tile((np.arange(n_knots) - n_knots // 2) * step.spacing, (n_functions, 1))
            turns = np.diff(step.rises, prepend=0)[:, None] / step.spacing
            size = abs(step.heights).max(axis=1) + n_knots * abs(step.rises).max(axis=1)
            return cls._merged(knots, turns, 0, size[:, None])
        if isinstance(step, Ramps):
            slopes, intercepts = step.slopes[..., 0], step.intercepts[..., 0]
            ends = [(end - intercepts) / np.where(slopes, slopes, np.inf) for end in (-0.5, 0.5)]
            turns = step.weight * abs(slopes[:, None])
            size = (abs(step.weight) * (1 + abs(intercepts[:, None]))).sum(axis=2)
            return cls._merged(np.hstack(ends), np.dstack([turns, -turns]), 0, size)
        if not isinstance(step, ReLU):  # To guess would prove a false bound.
            raise NotImplementedError(f"The bends of a {type(step).__name__} step are not known.")
        return cls._merged(np.zeros((1, 1)), np.ones((1, 1, 1)), 0, 0)

    @classmethod
    def _merged(cls, knots: np.ndarray, turns: np.ndarray, slope: Any, offset: Any) -> Self:
        """Turns that nearly cancel would count twice, so those of close knots are added first."""
        order = knots.argsort(axis=1)
        knots = np.take_along_axis(knots, order, 1)
        turns = np.take_along_axis(turns, order[:, None], 2)
        sums = np.zeros((len(knots), 3, turns.shape[1], knots.shape[1] + 1))
        firsts, lasts = knots.copy(), knots.copy()
        for row in range(len(knots) if knots.size else 0):
            own = knots[row]
            is_first = np.diff(own, prepend=-np.inf) > _CLOSE * (1 + abs(own))
            starts, group = np.flatnonzero(is_first), is_first.cumsum() - 1
            firsts[row], lasts[row] = own[starts][group], np.maximum.reduceat(own, starts)[group]
            merged = np.add.reduceat(turns[row], starts, axis=1)
            sums[row, :2][..., 1 + starts] = merged.clip(min=0), -merged.clip(max=0)
            sums[row, 2, :, 1:] = abs(turns[row]) * (own - firsts[row])
        steepness = abs(turns).sum(axis=2) + abs(slope)
        size = abs(turns * knots[:, None]).sum(axis=2) + abs(offset)
        return cls(firsts, lasts, sums.cumsum(axis=3), steepness[..., None], size[..., None])

    def strays(self, low: np.ndarray, high: np.ndarray, rounding: float) -> list[np.ndarray]:
        """Return how far each function may lie below its chord, and how far above.

        The ends have a row for each row of knots or, if there is one of those, any number.
        """
        shape = -1, low.shape[1]
        low, high = (ends.reshape(len(self.sums), 1, -1) for ends in (low, high))
        within = []
        for first, last, sums, a, b in zip(*self[:3], low[:, 0], high[:, 0], strict=True):
            before, after = last.searchsorted(a), first.searchsorted(b, side="right")
            within.append(sums.take(after, axis=2) - sums.take(before, axis=2))
        rises, falls, errors = np.stack(within, axis=1)
        errors += rounding * (self.steepness * np.maximum(-low, high) + self.size)
        return [(turns * ((high - low) / 4) + errors).reshape(shape) for turns in (rises, falls)]
