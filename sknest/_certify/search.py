"""Branch and bound on the largest error of a model, against a function with a Lipschitz constant.

Each round sets a lower target for the bound. It cuts the tiles that miss it until the model is flat
enough on each, which costs no sample, and then samples them finely enough to meet it. The bounds
of the rounds before stay true, so the search can stop at any point.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from sknest._approximators.modulus import MARGIN
from sknest._certify.tiles import Grids, Tiles
from sknest.exact._domain import FLOAT64, Rounding
from sknest.exact._smooth.samples import rounding_at_nodes

_MOST_ON_A_TILE, _AT_ONCE = 2**13, 2**18  # Samples.
_GROWTH = 4  # About how many times as many samples a round takes as the one before.
_FOR_THE_MODEL = 0.35  # The share of a tile's room that the model's bends may take.
_CANDIDATES, _COMPARED = 512, 1000  # Of a round: points that are predicted, and paired with all.
_CLIMBS, _ROUNDING, _HUGE = 8, 2.0**-40, 1e300


class Model(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]  # Raises if it overflows.
    enclose: Callable[[np.ndarray, np.ndarray], Any]  # The planes, with the boxes on a last axis.
    scales: np.ndarray  # How much a step along each axis means to it.
    jumps: dict[int, np.ndarray]  # Along an axis, the floats after which it may jump.
    most_tiles: int  # To enclose, in all.


class Search:
    """``sample`` returns f's values, a column for each output, and their rounding."""

    def __init__(
        self, model: Model, sample: Callable[[np.ndarray], tuple[np.ndarray, Rounding]],
        lipschitz: float, box: np.ndarray, budget: int,
    ) -> None:  # fmt: skip
        self.model, self.sample, self.lipschitz, self.budget = model, sample, lipschitz, budget
        self.n_evaluations, self.n_tiles, self.largest = 0, 0, 0.0
        self.worst, self.worst_point = 0.0, box[:, 0].copy()
        self.box, self.rounding = box, FLOAT64
        self.compared: list[np.ndarray] = []
        low, high = box.T[:, None]
        self.tiles = self._enclosed(Tiles(low, high, np.full(1, np.inf), *np.zeros((4, 1))))
        self._sample(self.tiles, np.ones((1, len(box))))

    @property
    def relative(self) -> float:
        return max(self.rounding.relative, _ROUNDING)

    @property
    def slack(self) -> float:
        """The most by which two values of f, which may round its inputs too, are wrong in all."""
        relative, absolute = self.relative, self.rounding.absolute
        of_inputs = self.lipschitz * (relative * abs(self.box).max(axis=1) + absolute)
        return 2 * (relative * self.largest + absolute + of_inputs.sum())

    @property
    def bound(self) -> float:
        # Between the samples f may outgrow the largest by this much, and its rounding with it.
        return float((self.tiles.bound.max() + self.slack) * (1 + 4 * self.relative))

    def run(self, tol: float | None) -> bool:
        """Bring the bound within ``tol`` of the worst error, or to twice that. Tell if it did."""
        step = _GROWTH ** (1 / max(int(np.count_nonzero(np.diff(self.box))), 1))  # In the gap.
        while (gap := self.bound - self.worst) > (wanted := self.worst if tol is None else tol):
            wanted = max(0.8 * wanted, self._finest())  # So that the last round clears the goal.
            factor = min(min(gap, _HUGE) / wanted, _HUGE)
            n_later = np.floor(np.log(factor) / np.log(step) - 0.5).clip(min=0)
            before = self.n_evaluations
            goal = self.worst + wanted - self.slack
            reached = self._round(goal + wanted * (step**n_later - 1), goal)
            if self.n_evaluations == before or not reached:
                break
        self._climb()
        if self.worst > self.bound:
            raise self._refuted(f"at {self.worst_point.tolist()} it is too far from other samples")
        return self.bound - self.worst <= (self.worst if tol is None else tol)

    def _finest(self) -> float:
        """Return a gap that rounding does not keep out of reach, as it parts the planes too."""
        point = self.worst_point[None]
        return 2 * self.slack + 8 * np.nan_to_num(self.model.enclose(point, point).rest).max()

    def _climb(self) -> None:
        """Look ever closer around the worst point, with at most a quarter more samples."""
        tiles, rng, left = self.tiles, np.random.default_rng(0), self.budget - self.n_evaluations
        own = ((tiles.low <= self.worst_point) & (self.worst_point <= tiles.high)).all(axis=1)
        reach = (tiles.high - tiles.low)[own.argmax()]
        count = min(min(self.n_evaluations // 4, left) // _CLIMBS, _CANDIDATES)
        found = []
        for step in range(_CLIMBS if count else 0):
            offsets = rng.uniform(-1, 1, (count, len(reach))) * reach / 2**step
            points = (self.worst_point + offsets).clip(*self.box.T)
            found.append(np.hstack([points, self._values(points)]))
            self._note_worst(found[-1])
        self._compare(found)

    def _values(self, points: np.ndarray) -> np.ndarray:
        values, rounding = self.sample(points)
        self.n_evaluations += len(values)
        self.rounding = max(self.rounding, rounding_at_nodes(values, rounding))
        self.largest = max(self.largest, float(abs(values).max()))
        return values

    def _round(self, target: float, goal: float) -> bool:
        """Meet the target, or try for the goal if the budget is ending. Tell if it sufficed."""
        is_open = self.tiles.bound > target
        tiles = Tiles.joined([self.tiles[~is_open], self._flattened(self.tiles[is_open], target)])
        if _GROWTH * self._sizes(tiles, target).sum() > self.budget - self.n_evaluations:
            target = goal  # What this round would leave could not pay for a better one.
        reachable = self._affordable(tiles, target)
        is_due = tiles.bound > reachable
        due = tiles[is_due]
        if len(due):
            self._sample(due, self._counts(due, reachable))
        self.tiles = Tiles.joined([tiles[~is_due], due])
        return reachable == target

    def _room(self, tiles: Tiles, target: float) -> np.ndarray:
        return target - np.fmin(tiles.seen, self.worst)  # A plane that overflows gives NaN.

    def _counts(self, tiles: Tiles, target: float) -> np.ndarray:
        # A gap may exceed the error by the rest, though it seldom does by much.
        room = self._room(tiles, target) - 1.25 * tiles.rest.max(axis=1)
        return tiles.counts_within(room, self.lipschitz)

    def _sizes(self, tiles: Tiles, target: float) -> np.ndarray:
        return self._counts(tiles[tiles.bound > target], target).prod(axis=1)

    def _affordable(self, tiles: Tiles, target: float) -> float:
        """Return the lowest target from this one on that the samples that are left can meet."""

        def fits(level: float) -> bool:
            sizes = self._sizes(tiles, level)
            return sizes.max(initial=0) <= _AT_ONCE and sizes.sum() <= left

        left, low, high = self.budget - self.n_evaluations, target, tiles.bound.max(initial=0)
        if fits(target):
            return target
        for _ in range(12):
            middle = self.worst + np.sqrt(low - self.worst) * np.sqrt(high - self.worst)
            low, high = (low, middle) if fits(middle) else (middle, high)
        return high

    def _flattened(self, tiles: Tiles, target: float) -> Tiles:
        """Cut each tile once, and again while the model bends or the samples are too many."""
        ready, is_fine = [], np.zeros(len(tiles), dtype=bool)
        while True:
            is_fine |= ~(tiles.low < tiles.high).any(axis=1)
            ready.append(tiles[is_fine])
            tiles, n_ready = tiles[~is_fine], sum(map(len, ready))
            n_left = (
                self.model.most_tiles - self.n_tiles,
                self.budget - self.n_evaluations - n_ready,
            )
            if not 0 < 2 * len(tiles) <= min(n_left):
                return Tiles.joined([*ready, tiles])
            tiles = self._enclosed(self._halved(tiles))
            is_fine = tiles.rest.max(axis=1) <= _FOR_THE_MODEL * self._room(tiles, target)
            is_fine &= self._counts(tiles, target).prod(axis=1) <= _MOST_ON_A_TILE

    def _halved(self, tiles: Tiles) -> Tiles:
        """Cut at a jump of the model if there is one, and else across the longest side."""
        widths, rows = tiles.high - tiles.low, np.arange(len(tiles))
        is_bent = (tiles.rest.max(axis=1) > self.lipschitz * widths.max(axis=1) / 100)[:, None]
        lengths = np.where(is_bent, widths * self.model.scales, widths)
        axes = np.where(widths > 0, lengths, -1).argmax(axis=1)
        low, high = tiles.low[rows, axes], tiles.high[rows, axes]
        places = np.minimum(low + (high - low) / 2, np.nextafter(high, -np.inf))
        for axis, jumps in self.model.jumps.items():
            first, stop = (jumps.searchsorted(ends[:, axis]) for ends in (tiles.low, tiles.high))
            has_one = first < stop
            axes[has_one], places[has_one] = axis, jumps[(first + stop - 1)[has_one] // 2]
        return tiles.cut(axes, places)

    def _enclosed(self, tiles: Tiles) -> Tiles:
        planes = (np.moveaxis(each, -1, 0) for each in self.model.enclose(tiles.low, tiles.high))
        tiles.centre, tiles.slopes, rest = planes
        tiles.rest, self.n_tiles = np.where(np.isnan(rest), np.inf, rest), self.n_tiles + len(tiles)
        if len(wild := tiles.low[np.isinf(tiles.rest).any(axis=1)]):
            self.model.predict(wild[:_CANDIDATES])  # If it overflows too, no cut will help.
        return tiles

    def _sample(self, tiles: Tiles, counts: np.ndarray) -> None:
        """Tighten the tiles' bounds in place, and look for a worse error."""
        kinds, kind_of = np.unique(counts.astype(np.int64), axis=0, return_inverse=True)
        order = np.argsort(kind_of.ravel(), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(kind_of.ravel()))[:-1])
        found = []
        for own, group in zip(kinds, groups, strict=True):
            size = max(_AT_ONCE // int(own.prod()), 1)
            for rows in np.split(group, range(size, len(group), size)):
                bound, tiles.seen[rows], worst = self._on_grids(Grids.of(tiles[rows], own))
                tiles.bound[rows] = np.fmin(tiles.bound[rows], bound)
                found.append(worst)
        self._note_worst(np.vstack(found)[np.argsort(-tiles.seen[order])[:_CANDIDATES]])
        self._compare(found)

    def _on_grids(self, grids: Grids) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each tile's bound, its largest gap, and the point and the values there."""
        points, tiles = grids.points(), grids.tiles
        values = self._values(points.reshape(-1, points.shape[2])).reshape(*points.shape[:2], -1)
        for axis, places in enumerate(grids.axes):
            if places.shape[1] > 1:
                along = grids.by_axis(values, axis)
                allowed = self.lipschitz * np.diff(places)[:, None, :, None, None]
                excess = abs(np.diff(along, axis=2)) - allowed
                tile, a, k, b, _ = np.unravel_index(excess.argmax(), excess.shape)
                pair = tile, a, slice(k, k + 2), b
                self._check(grids.by_axis(points, axis)[pair], along[pair])
        gaps = grids.gaps(values)
        sizes = abs(tiles.centre) + abs(tiles.slopes).sum(axis=1)
        bound = gaps.max(axis=1) + grids.between(self.lipschitz) + tiles.rest + _ROUNDING * sizes
        at = np.arange(len(tiles)), gaps.max(axis=2).argmax(axis=1)
        return bound.max(axis=1), gaps[at].max(axis=1), np.hstack([points[at], values[at]])

    def _note_worst(self, samples: np.ndarray) -> None:
        """``samples`` has a point and its values in each row."""
        points, values = np.hsplit(samples, [len(self.box)])
        errors = abs(self.model.predict(points) - values).max(axis=1)
        if errors.max() >= self.worst:
            self.worst, self.worst_point = float(errors.max()), points[errors.argmax()].copy()

    def _compare(self, samples: list[np.ndarray]) -> None:
        """Check all pairs of some samples, as a grid shows only the slopes along its axes."""
        pool = np.random.default_rng(0).permutation(np.vstack([*self.compared, *samples]))
        self.compared = [pool[:_COMPARED]]
        points, values = np.hsplit(pool[:_COMPARED], [len(self.box)])
        if len(points) > 1:
            unit = abs(points).max() or 1
            excess = pdist(values, "chebyshev") - self.lipschitz * unit * pdist(points / unit)
            pair = [each[excess.argmax()] for each in np.triu_indices(len(points), 1)]
            self._check(points[pair], values[pair])

    def _check(self, points: np.ndarray, values: np.ndarray) -> None:
        rise, run = abs(values[1] - values[0]).max(), np.hypot.reduce(abs(points[1] - points[0]))
        if rise > self.lipschitz * run * MARGIN + self.slack:
            start, end = points.tolist()
            raise self._refuted(f"from {start} to {end} it changes by {rise / run:.6g} times")

    def _refuted(self, evidence: str) -> ValueError:
        return ValueError(
            f"f must change by at most lipschitz={self.lipschitz:g} times the distance, but "
            f"{evidence}. State a larger constant. A noisy f, or one that jumps, has none. One "
            "that computes in float32 must return float32."
        )
