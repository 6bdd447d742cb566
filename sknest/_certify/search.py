"""Branch and bound on the largest error of a model, against a function with a Lipschitz constant.

Each round sets a lower goal for the bound. It cuts the tiles that exceed the goal until the model
is flat enough on each, which costs no sample, and then samples them finely enough to meet it. The
bounds of the rounds before stay true, so the search can stop at any point.
"""

from collections.abc import Callable

import numpy as np

from sknest._approximators.lipschitz import BLACK_BOX_ACCURACY
from sknest._certify.model import EnclosedModel
from sknest._certify.target import SampledTarget
from sknest._certify.tiles import TileGrids, Tiles

_MAX_TILE_SAMPLES = 2**13  # A tile that needs more is cut, while the limits allow it.
_MAX_CALL_SAMPLES = 2**18  # For one call of f.
_GROWTH = 4  # About how many times as many samples a round takes as the one before.
_REMAINDER_SHARE = 0.35  # The share of a tile's slack that the model's remainder may take.
_MAX_PREDICTED = 512  # The samples of a round at which the model's true error is computed.
_N_LOCAL_STEPS = 8  # Of the last search around the worst point.
_PLANE_ROUNDING = 2.0**-40  # Covers evaluating a plane in floats, as a share of its size.
_HUGE = 1e300  # Stands in for infinity, where that would give NaN.


class BranchAndBound:
    """The tiles that cover the box, and the worst error that has been found in it."""

    def __init__(self, model: EnclosedModel, f: SampledTarget, max_evaluations: int) -> None:
        self._model = model
        self._f = f
        self._box = f.box
        self._max_evaluations = max_evaluations
        self._n_enclosed = 0
        self.worst_error = 0.0
        self.worst_point = f.box[:, 0].copy()
        self._tiles = Tiles.of_box(f.box)
        self._update_planes(self._tiles)
        self._update_bounds(self._tiles, counts=np.ones((1, len(f.box))))

    @property
    def n_evaluations(self) -> int:
        return self._f.n_evaluations

    @property
    def error_bound(self) -> float:
        # Between the samples f may outgrow the largest one, and its rounding with it.
        relative = max(self._f.rounding.relative, BLACK_BOX_ACCURACY)
        return float((self._tiles.bound.max() + self._rounding_error) * (1 + 4 * relative))

    def run(self, tol: float | None, report: Callable[[float, float], None] | None = None) -> bool:
        """Bring the bound within `tol` of the worst error, or to twice that. Tell if it did.

        After each round, `report` is called with `error_bound` and `worst_error`.
        """
        n_axes = max(int(np.count_nonzero(np.diff(self._box))), 1)
        shrink = _GROWTH ** (1 / n_axes)  # How much a round narrows the gap to the worst error.
        while self.error_bound - self.worst_error > self._allowed_gap(tol):
            # Aim a little lower, so that the last round clears the allowed gap.
            final_gap = max(0.8 * self._allowed_gap(tol), self._least_gap())
            ratio = min(min(self.error_bound - self.worst_error, _HUGE) / final_gap, _HUGE)
            n_later_rounds = np.floor(np.log(ratio) / np.log(shrink) - 0.5).clip(min=0)
            final_goal = self.worst_error + final_gap - self._rounding_error
            goal = final_goal + final_gap * (shrink**n_later_rounds - 1)

            n_evaluations_before = self._f.n_evaluations
            was_affordable = self._run_round(goal, final_goal)
            if report is not None:
                report(self.error_bound, self.worst_error)
            if not was_affordable or self._f.n_evaluations == n_evaluations_before:
                break
        self._search_near_worst_point()
        if self.worst_error > self.error_bound:
            evidence = f"the one at {self.worst_point.tolist()} is too far from the others"
            raise ValueError(self._f.lipschitz.contradiction_message(evidence))
        return bool(self.error_bound - self.worst_error <= self._allowed_gap(tol))

    @property
    def _rounding_error(self) -> float:
        """The error of two values of f together: one at a sample, and one anywhere else."""
        return 2 * self._f.sample_error

    @property
    def _evaluations_left(self) -> int:
        return self._max_evaluations - self._f.n_evaluations

    def _allowed_gap(self, tol: float | None) -> float:
        return self.worst_error if tol is None else tol

    def _least_gap(self) -> float:
        """Return a gap that the rounding, both of f and of the planes, does not rule out."""
        point = self.worst_point[None]
        remainder = np.nan_to_num(self._model.enclose(point, point).remainder).max()
        return 2 * self._rounding_error + 8 * remainder

    def _run_round(self, goal: float, final_goal: float) -> bool:
        """Bring every tile's bound down to the goal, or as far as the budget allows.

        Returns whether the budget sufficed.
        """
        is_open = self._tiles.bound > goal
        flat_tiles = self._cut_until_flat(self._tiles[is_open], goal)
        tiles = Tiles.concatenate([self._tiles[~is_open], flat_tiles])
        if _GROWTH * self._grid_sizes(tiles, goal).sum() > self._evaluations_left:
            goal = final_goal  # What this round would leave could not pay for another.
        affordable_goal = self._affordable_goal(tiles, goal)
        is_open = tiles.bound > affordable_goal
        open_tiles = tiles[is_open]
        if len(open_tiles):
            self._update_bounds(open_tiles, self._sample_counts(open_tiles, affordable_goal))
        self._tiles = Tiles.concatenate([tiles[~is_open], open_tiles])
        return affordable_goal == goal

    def _slack(self, tiles: Tiles, goal: float) -> np.ndarray:
        """Return how far the goal lies above each tile's likely error."""
        # A plane that overflows gives a gap of NaN, which fmin ignores.
        return goal - np.fmin(tiles.largest_gap, self.worst_error)

    def _sample_counts(self, tiles: Tiles, goal: float) -> np.ndarray:
        """Return the samples along each axis that should bring each tile down to the goal."""
        # A gap may exceed the error by the remainder, though it seldom does by much.
        slack = self._slack(tiles, goal) - 1.25 * tiles.remainder.max(axis=1)
        return tiles.sample_counts(slack, self._f.lipschitz)

    def _grid_sizes(self, tiles: Tiles, goal: float) -> np.ndarray:
        """Return the number of samples for each of the tiles that exceed the goal."""
        return self._sample_counts(tiles[tiles.bound > goal], goal).prod(axis=1)

    def _affordable_goal(self, tiles: Tiles, goal: float) -> float:
        """Return the lowest goal, from this one up, that the evaluations that are left can meet."""

        def is_affordable(candidate: float) -> bool:
            sizes = self._grid_sizes(tiles, candidate)
            fits_one_call = sizes.max(initial=0) <= _MAX_CALL_SAMPLES
            return fits_one_call and sizes.sum() <= self._evaluations_left

        if is_affordable(goal):
            return goal
        low = goal
        high = tiles.bound.max(initial=0)
        worst = self.worst_error
        for _ in range(12):  # Bisect the logarithm of the gap.
            middle = worst + np.sqrt(low - worst) * np.sqrt(high - worst)
            if is_affordable(middle):
                high = middle
            else:
                low = middle
        return high

    def _cut_until_flat(self, tiles: Tiles, goal: float) -> Tiles:
        """Cut each tile once, and again while the model bends or the samples are too many."""
        finished = []
        is_finished = np.zeros(len(tiles), dtype=bool)
        while True:
            is_finished |= (tiles.low == tiles.high).all(axis=1)
            finished.append(tiles[is_finished])
            tiles = tiles[~is_finished]
            tiles_left = self._model.max_tiles - self._n_enclosed
            # Each tile will take at least one evaluation.
            evaluations_left = self._evaluations_left - sum(map(len, finished))
            if len(tiles) == 0 or 2 * len(tiles) > min(tiles_left, evaluations_left):
                return Tiles.concatenate([*finished, tiles])
            tiles = self._halve(tiles)
            self._update_planes(tiles)
            is_flat = tiles.remainder.max(axis=1) <= _REMAINDER_SHARE * self._slack(tiles, goal)
            is_small = self._sample_counts(tiles, goal).prod(axis=1) <= _MAX_TILE_SAMPLES
            is_finished = is_flat & is_small

    def _halve(self, tiles: Tiles) -> Tiles:
        """Cut each tile at a jump of the model if it has one, and else across its longest side."""
        widths = tiles.high - tiles.low
        lipschitz = self._f.lipschitz
        # Where the model bends, lengths are measured as the network sees them.
        is_bent = tiles.remainder.max(axis=1) > lipschitz.largest_change_along_an_axis(widths) / 100
        lengths = np.where(
            is_bent[:, None], widths * self._model.input_scales, lipschitz.side_lengths(widths)
        )
        axes = np.where(widths > 0, lengths, -1).argmax(axis=1)
        rows = np.arange(len(tiles))
        low = tiles.low[rows, axes]
        high = tiles.high[rows, axes]
        last_floats = np.minimum(low + (high - low) / 2, np.nextafter(high, -np.inf))
        for axis, jumps in self._model.jumps.items():
            start = jumps.searchsorted(tiles.low[:, axis])
            stop = jumps.searchsorted(tiles.high[:, axis])
            has_jump = start < stop
            axes[has_jump] = axis
            last_floats[has_jump] = jumps[(start + stop - 1)[has_jump] // 2]
        return tiles.cut(axes, last_floats)

    def _update_planes(self, tiles: Tiles) -> None:
        """Enclose the model on each tile, in place."""
        planes = self._model.enclose(tiles.low, tiles.high)
        self._n_enclosed += len(tiles)
        tiles.centre = planes.centre.T
        tiles.slopes = np.moveaxis(planes.slopes, -1, 0)
        tiles.remainder = np.where(np.isnan(planes.remainder), np.inf, planes.remainder).T
        has_overflowed = np.isinf(tiles.remainder).any(axis=1)
        if has_overflowed.any():
            # This raises if the model overflows too, since then no cut will help.
            self._model.predict(tiles.low[has_overflowed][:_MAX_PREDICTED])

    def _update_bounds(self, tiles: Tiles, counts: np.ndarray) -> None:
        """Sample each tile on a grid, tighten its bound in place, and look for a worse error."""
        shapes, shape_of_tile = np.unique(counts.astype(np.int64), axis=0, return_inverse=True)
        order = np.argsort(shape_of_tile.ravel(), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(shape_of_tile.ravel()))[:-1])
        worst_samples = []
        for shape, group in zip(shapes, groups, strict=True):
            tiles_per_call = max(_MAX_CALL_SAMPLES // int(shape.prod()), 1)
            for start in range(0, len(group), tiles_per_call):
                rows = group[start : start + tiles_per_call]
                grids = TileGrids(tiles[rows], shape.tolist())
                bound, largest_gap, samples = self._sample_grids(grids)
                tiles.bound[rows] = np.fmin(tiles.bound[rows], bound)
                tiles.largest_gap[rows] = largest_gap
                worst_samples.append(samples)
        most_promising = np.argsort(-tiles.largest_gap[order])[:_MAX_PREDICTED]
        self._update_worst(np.vstack(worst_samples)[most_promising])
        self._f.check_pool(worst_samples)

    def _sample_grids(self, grids: TileGrids) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each tile's bound, its largest gap, and the point and the values at that gap."""
        tiles = grids.tiles
        points = grids.points()
        n_tiles, n_samples, n_axes = points.shape
        values = self._f(points.reshape(-1, n_axes)).reshape(n_tiles, n_samples, -1)
        self._f.check_grids(grids.axes, points, values)

        gaps = grids.gaps(values)
        plane_sizes = abs(tiles.centre) + abs(tiles.slopes).sum(axis=1)
        bounds = (
            gaps.max(axis=1)
            + grids.growth_between_samples(self._f.lipschitz)
            + tiles.remainder
            + _PLANE_ROUNDING * plane_sizes
        )
        worst = np.arange(n_tiles), gaps.max(axis=2).argmax(axis=1)
        worst_samples = np.hstack([points[worst], values[worst]])
        return bounds.max(axis=1), gaps[worst].max(axis=1), worst_samples

    def _search_near_worst_point(self) -> None:
        """Look ever closer around the worst point, with at most a quarter more samples."""
        tiles = self._tiles
        holds_it = ((tiles.low <= self.worst_point) & (self.worst_point <= tiles.high)).all(axis=1)
        widths = (tiles.high - tiles.low)[holds_it.argmax()]
        budget = min(self._f.n_evaluations // 4, self._evaluations_left)
        n_points = min(budget // _N_LOCAL_STEPS, _MAX_PREDICTED)
        if n_points == 0:
            return
        rng = np.random.default_rng(0)
        samples = []
        for step in range(_N_LOCAL_STEPS):
            offsets = rng.uniform(-1, 1, (n_points, len(widths))) * widths / 2**step
            points = (self.worst_point + offsets).clip(*self._box.T)
            samples.append(np.hstack([points, self._f(points)]))
            self._update_worst(samples[-1])
        self._f.check_pool(samples)

    def _update_worst(self, samples: np.ndarray) -> None:
        """Compare the model with some samples, each of which is a point and its values."""
        points, values = np.hsplit(samples, [len(self._box)])
        errors = abs(self._model.predict(points) - values).max(axis=1)
        if errors.max() >= self.worst_error:
            self.worst_error = float(errors.max())
            self.worst_point = points[errors.argmax()].copy()
