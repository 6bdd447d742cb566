"""Branch and bound on the largest error of a model, against a function with a Lipschitz constant.

Each round sets a lower level for the bound. It cuts the tiles that exceed the level until the model
is flat enough on each, which costs no sample, and then samples them finely enough to meet it. The
bounds of the rounds before stay true, so the search can stop at any point.
"""

import numpy as np

from sknest._certify.contradictions import BLACK_BOX_ACCURACY
from sknest._certify.goal import Goal
from sknest._certify.model import EnclosedModel
from sknest._certify.target import SampledTarget
from sknest._certify.tiles import TileGrids, Tiles
from sknest._utils.progress import blocks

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

    def __init__(
        self, model: EnclosedModel, f: SampledTarget, goal: Goal, max_evaluations: int
    ) -> None:
        self._goal = goal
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

    def run(self) -> bool:
        """Lower the bound as far as the goal asks. Tell if it did."""
        n_axes = max(int(np.count_nonzero(np.diff(self._box))), 1)
        shrink = _GROWTH ** (1 / n_axes)  # How much a round narrows the gap to the worst error.
        while self.error_bound - self.worst_error > self._allowed_gap and not self._is_abandoned:
            # Aim a little lower, so that the last round clears the allowed gap.
            final_gap = max(0.8 * self._allowed_gap, self._least_gap())
            ratio = min(min(self.error_bound - self.worst_error, _HUGE) / final_gap, _HUGE)
            n_later_rounds = np.floor(np.log(ratio) / np.log(shrink) - 0.5).clip(min=0)
            final_level = self.worst_error + final_gap - self._rounding_error
            level = final_level + final_gap * (shrink**n_later_rounds - 1)

            n_evaluations_before = self._f.n_evaluations
            was_affordable = self._run_round(level, final_level)
            self._goal.report(self.error_bound, self.worst_error)
            if not was_affordable or self._f.n_evaluations == n_evaluations_before:
                break
        self._search_near_worst_point()
        if self.worst_error > self.error_bound:
            evidence = f"the one at {self.worst_point.tolist()} is too far from the others"
            raise ValueError(self._f.lipschitz.contradiction_message(evidence))
        return bool(self.error_bound - self.worst_error <= self._allowed_gap)

    @property
    def _rounding_error(self) -> float:
        """The error of two values of f together: one at a sample, and one anywhere else."""
        return 2 * self._f.sample_error

    @property
    def _evaluations_left(self) -> int:
        return self._max_evaluations - self._f.n_evaluations

    @property
    def _allowed_gap(self) -> float:
        return self._goal.allowed_gap(self.worst_error)

    @property
    def _is_abandoned(self) -> bool:
        return self._goal.is_abandoned(self.worst_error)

    def _least_gap(self) -> float:
        """Return a gap that the rounding, both of f and of the planes, does not rule out."""
        point = self.worst_point[None]
        remainder = np.nan_to_num(self._model.enclose(point, point).remainder).max()
        return 2 * self._rounding_error + 8 * remainder

    def _run_round(self, level: float, final_level: float) -> bool:
        """Bring every tile's bound down to the level, or as far as the budget allows.

        Returns whether the budget sufficed.
        """
        is_open = self._tiles.bound > level
        flat_tiles = self._cut_until_flat(self._tiles[is_open], level)
        tiles = Tiles.concatenate([self._tiles[~is_open], flat_tiles])
        if _GROWTH * self._grid_sizes(tiles, level).sum() > self._evaluations_left:
            level = final_level  # What this round would leave could not pay for another.
        affordable_level = self._affordable_level(tiles, level)
        is_open = tiles.bound > affordable_level
        open_tiles = tiles[is_open]
        if len(open_tiles):
            self._update_bounds(open_tiles, self._sample_counts(open_tiles, affordable_level))
        self._tiles = Tiles.concatenate([tiles[~is_open], open_tiles])
        return affordable_level == level

    def _slack(self, tiles: Tiles, level: float) -> np.ndarray:
        """Return how far the level lies above each tile's likely error."""
        # A plane that overflows gives a gap of NaN, which fmin ignores.
        return level - np.fmin(tiles.largest_gap, self.worst_error)

    def _sample_counts(self, tiles: Tiles, level: float) -> np.ndarray:
        """Return the samples along each axis that should bring each tile down to the level."""
        # A gap may exceed the error by the remainder, though it seldom does by much.
        slack = self._slack(tiles, level) - 1.25 * tiles.remainder.max(axis=1)
        return tiles.sample_counts(slack, self._f.lipschitz)

    def _grid_sizes(self, tiles: Tiles, level: float) -> np.ndarray:
        """Return the number of samples for each of the tiles that exceed the level."""
        return self._sample_counts(tiles[tiles.bound > level], level).prod(axis=1)

    def _affordable_level(self, tiles: Tiles, level: float) -> float:
        """Return the lowest level, from this one up, that the remaining evaluations can meet."""

        def is_affordable(candidate: float) -> bool:
            sizes = self._grid_sizes(tiles, candidate)
            fits_one_call = sizes.max(initial=0) <= _MAX_CALL_SAMPLES
            return fits_one_call and sizes.sum() <= self._evaluations_left

        if is_affordable(level):
            return level
        low = level
        high = tiles.bound.max(initial=0)
        worst = self.worst_error
        for _ in range(12):  # Bisect the logarithm of the gap.
            middle = worst + np.sqrt(low - worst) * np.sqrt(high - worst)
            if is_affordable(middle):
                high = middle
            else:
                low = middle
        return high

    def _cut_until_flat(self, tiles: Tiles, level: float) -> Tiles:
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
            is_affordable = 2 * len(tiles) <= min(tiles_left, evaluations_left)
            if len(tiles) == 0 or not is_affordable or self._is_abandoned:
                return Tiles.concatenate([*finished, tiles])
            tiles = self._halve(tiles)
            self._update_planes(tiles)
            is_flat = tiles.remainder.max(axis=1) <= _REMAINDER_SHARE * self._slack(tiles, level)
            is_small = self._sample_counts(tiles, level).prod(axis=1) <= _MAX_TILE_SAMPLES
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
        calls = (
            (group[block], shape.tolist())
            for shape, group in zip(shapes, groups, strict=True)
            for block in blocks(len(group), _MAX_CALL_SAMPLES // int(shape.prod()))
        )
        worst_samples = []
        for rows, shape in calls:
            bound, largest_gap, samples = self._sample_grids(TileGrids(tiles[rows], shape))
            tiles.bound[rows] = np.fmin(tiles.bound[rows], bound)
            tiles.largest_gap[rows] = largest_gap
            worst_samples.append(samples)
            if self._is_abandoned:  # The other tiles keep their bounds.
                break
        samples = np.vstack(worst_samples)
        most_promising = np.argsort(-tiles.largest_gap[order[: len(samples)]])[:_MAX_PREDICTED]
        self._update_worst(samples[most_promising])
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
        self._goal.observe(points, errors)
        if errors.max() >= self.worst_error:
            self.worst_error = float(errors.max())
            self.worst_point = points[errors.argmax()].copy()
