"""Branch and bound on the largest error of a model, against a formula.

Both are enclosed over a tile in the same terms, so their difference is known as closely as each of
them. The tiles with the highest bounds are cut, until all bounds are near the worst error found.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sknest._certify.goal import Goal
from sknest._certify.model import EnclosedModel
from sknest._formula.domain import cover, halve
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.graph import TracedFormula
from sknest._formula.trace import check_formula, trial_points
from sknest._utils.affine_form import AffineForm
from sknest._utils.progress import blocks

_MIN_BATCH_TILES = 1024
_BATCH_SHARE = 0.25  # Of the open tiles, so that sorting them takes little of the time.
_BLOCK_VALUES = 2**19  # About the most numbers in the forms of the tiles that are enclosed at once.
_MAX_OPEN_VALUES = 2**26  # The numbers that the open tiles may hold.
_MAX_PRODUCTS = 2**39  # The multiplications that all the tiles together may take.
_MIN_PRODUCTS_PER_TILE = 2**14  # A tile counts as this many at least, for its overhead.
_PRODUCTS_PER_OPERATION = 40  # One operation of the formula takes as long as these, for each term.
_FIRST_DIVE = 2**13  # After so many evaluations,
_DIVE_SPACING = 4  # and then each time that they have grown by this factor.
_DIVE_TILES = 16
_MAX_DIVE_CUTS = 200
_TILES_PER_SAMPLE = 16  # The true error is computed in one of so many tiles.
_REMAINDER_WEIGHT = 3.0  # A cut lowers a remainder by more than it lowers a slope.
_JUST_UNDER_ONE = 1 - 2.0**-20  # Keeps rounding from lifting a bound over its goal.
_ROUNDING = 2.0**-40  # Of a bound, as a share of the terms that it adds up.


class OpenTiles(NamedTuple):
    low: np.ndarray  # (n_tiles, n_axes)
    high: np.ndarray
    bound: np.ndarray
    axis: np.ndarray  # Across which the tile is best cut.

    def select(self, rows: np.ndarray) -> "OpenTiles":
        return OpenTiles(*(array[rows] for array in self))


class FormulaSearch:
    """``f`` returns the values at some points, with a column for each output."""

    def __init__(
        self,
        model: EnclosedModel,
        f: Callable[[np.ndarray], np.ndarray],
        formula: TracedFormula,
        box: np.ndarray,
        goal: Goal,
        max_evaluations: int,
    ) -> None:
        self._model = model
        self._f = f
        self._box = box
        self._goal = goal
        self._basis = model.enclose.basis
        self._enclose = FormulaEncloser(formula, self._basis)
        self.n_evaluations = 0
        self.worst_error = 0.0
        self.worst_point = box[:, 0].copy()
        self._closed_bound = 0.0  # The highest among the tiles that need no more cuts.

        products = model.enclose.n_weights + _PRODUCTS_PER_OPERATION * len(formula.operations)
        products *= self._basis.n_terms + len(formula.outputs) + 3
        affordable = _MAX_PRODUCTS // max(products, _MIN_PRODUCTS_PER_TILE)
        self._max_evaluations = min(max_evaluations, affordable)

        low, high = cover(self._enclose, box)
        points = trial_points(box)
        check_formula(formula, points, self._sample(points))
        self._tiles = self._assess(low, high, np.full(len(low), np.inf))

    @property
    def error_bound(self) -> float:
        return float(self._tiles.bound.max(initial=self._closed_bound))

    def run(self) -> bool:
        """Lower the bound as far as the goal asks. Tell if it did."""
        max_open_tiles = _MAX_OPEN_VALUES // (2 * len(self._box) + 2)
        next_dive = _FIRST_DIVE
        while not self._is_abandoned:
            if self.n_evaluations >= next_dive:
                self._dive()
                next_dive = _DIVE_SPACING * self.n_evaluations
            self._close_tiles(self._closing_level())
            n_open = len(self._tiles.bound)
            batch_size = min(
                max(int(_BATCH_SHARE * n_open), min(n_open, _MIN_BATCH_TILES)),
                self._affordable_cuts,
                max_open_tiles - n_open,
            )
            if batch_size <= 0:
                break
            order = np.argpartition(-self._tiles.bound, batch_size - 1)
            chosen = self._tiles.select(order[:batch_size])
            halves = self._assess(*self._cut(chosen), np.tile(chosen.bound, 2))
            self._tiles = _join([self._tiles.select(order[batch_size:]), halves])
            self._goal.report(self.error_bound, self.worst_error)

        if self.worst_error > self.error_bound:  # Only if f is not its formula after all.
            point = self.worst_point[None]
            check_formula(self._enclose.formula, point, self._f(point))
        return bool(self.error_bound - self.worst_error <= self._allowed_gap)

    @property
    def _affordable_cuts(self) -> int:
        """A cut takes two tiles, and at most two samples."""
        return (self._max_evaluations - self.n_evaluations) // 4

    def _dive(self) -> None:
        """Follow a few of the highest bounds down, only to find a worse error.

        Along a thin ridge all tiles have the same bound, and are too many to cut level by level.
        """
        tiles = self._tiles
        for _ in range(_MAX_DIVE_CUTS):
            is_open = (tiles.bound > self.worst_error + self._allowed_gap) & (tiles.axis >= 0)
            tiles = tiles.select(is_open)
            tiles = tiles.select(np.argsort(-tiles.bound)[:_DIVE_TILES])
            if not 0 < len(tiles.bound) <= self._affordable_cuts or self._is_abandoned:
                return
            tiles = self._assess(*self._cut(tiles), np.tile(tiles.bound, 2))

    @property
    def _allowed_gap(self) -> float:
        return self._goal.allowed_gap(self.worst_error)

    @property
    def _is_abandoned(self) -> bool:
        return self._goal.is_abandoned(self.worst_error)

    def _closing_level(self) -> float:
        """Return the bound at which a tile needs no more cuts."""
        return self.worst_error + max(self._allowed_gap * _JUST_UNDER_ONE, self._least_gap())

    def _least_gap(self) -> float:
        """Return a gap that the rounding, both of f and of the model, does not rule out."""
        point = self.worst_point[None]
        model = self._model.enclose(point, point)
        size = np.nan_to_num(model.remainder + _ROUNDING * abs(model.centre)).max()
        return 16 * float(size)

    def _close_tiles(self, level: float) -> None:
        is_open = (self._tiles.bound > level) & (self._tiles.axis >= 0)
        self._closed_bound = self._tiles.bound[~is_open].max(initial=self._closed_bound)
        self._tiles = self._tiles.select(is_open)

    def _cut(self, tiles: OpenTiles) -> tuple[np.ndarray, np.ndarray]:
        """Cut each tile at a jump of the model if it has one, and else in the middle."""
        low, high = halve(tiles.low, tiles.high, tiles.axis)
        # Only floats need covering, so a side of two of them is cut into those two.
        along = np.arange(len(tiles.axis)), tiles.axis
        (rows,) = np.nonzero(np.nextafter(tiles.low[along], np.inf) == tiles.high[along])
        axes = tiles.axis[rows]
        high[rows, axes] = tiles.low[rows, axes]
        low[len(tiles.axis) + rows, axes] = tiles.high[rows, axes]

        is_cut = np.zeros(len(tiles.low), dtype=bool)
        for axis, jumps in self._model.jumps.items():
            start = jumps.searchsorted(tiles.low[:, axis])
            stop = jumps.searchsorted(tiles.high[:, axis])
            (rows,) = np.nonzero((start < stop) & ~is_cut)
            is_cut[rows] = True
            second_halves = len(is_cut) + rows
            high[rows] = tiles.high[rows]
            low[second_halves] = tiles.low[rows]
            high[rows, axis] = jumps[(start + stop - 1)[rows] // 2]
            low[second_halves, axis] = np.nextafter(high[rows, axis], np.inf)
        return low, high

    def _assess(self, low: np.ndarray, high: np.ndarray, known_bound: np.ndarray) -> OpenTiles:
        """Bound the error on some tiles, and look in them for a worse error."""
        values_per_tile = self._basis.n_terms * len(self._enclose.formula.outputs)
        return _join(
            [
                self._assess_block(low[rows], high[rows], known_bound[rows])
                for rows in blocks(len(low), _BLOCK_VALUES // values_per_tile)
            ]
        )

    def _assess_block(self, low: np.ndarray, high: np.ndarray, known: np.ndarray) -> OpenTiles:
        if self._is_abandoned and np.isfinite(known).all():  # The tiles keep their parents' bounds.
            return OpenTiles(low, high, known, np.full(len(low), -1))
        self.n_evaluations += len(low)
        model, model_causes = self._model.enclose.with_causes(low, high)
        has_overflowed = ~np.isfinite(model.remainder).all(axis=0)
        if has_overflowed.any():  # This raises if the model overflows too. Then no cut will help.
            self._model.predict(low[has_overflowed])
        target = self._enclose(low, high)
        bounds = error_bounds(model, target.form)

        # The rest looks at each tile's worst output.
        worst = ..., bounds.argmax(axis=0), np.arange(len(low))
        centre = model.centre[worst] - target.form.centre[worst]
        slopes = model.slopes[worst] - target.form.slopes[worst]
        self._sample_likeliest(low, high, centre, slopes[: len(self._box)])
        causes = _REMAINDER_WEIGHT * (model_causes + target.causes)[worst]
        axes = self._best_axes(low, high, causes + self._basis.sizes_by_axis(slopes))
        return OpenTiles(low, high, np.minimum(bounds[worst], known), axes)

    def _best_axes(self, low: np.ndarray, high: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """Return -1 for a tile that cannot be cut. Where no axis is to blame, take the widest."""
        widths = np.divide(
            high - low, np.ptp(self._box, axis=1), np.zeros(low.shape), where=low < high
        )
        causes = np.where(widths > 0, causes.T, 0)
        is_known = np.isfinite(causes).all(axis=1) & causes.any(axis=1)
        axes = np.where(is_known, causes.argmax(axis=1), widths.argmax(axis=1))
        return np.where(widths.any(axis=1), axes, -1)

    def _sample_likeliest(
        self, low: np.ndarray, high: np.ndarray, centre: np.ndarray, slopes: np.ndarray
    ) -> None:
        """Try the middle and the worst corner of the tiles whose error seems the largest."""
        likely_error = np.nan_to_num(abs(centre) + abs(slopes).sum(axis=0))
        rows = np.argsort(-likely_error)[: max(len(low) // _TILES_PER_SAMPLE, 1)]
        corners = np.where((slopes * centre).T[rows] > 0, high[rows], low[rows])
        self._sample(np.vstack([corners, low[rows] / 2 + high[rows] / 2]).clip(*self._box.T))

    def _sample(self, points: np.ndarray) -> np.ndarray:
        values = self._f(points)
        self.n_evaluations += len(points)
        errors = abs(self._model.predict(points) - values).max(axis=1)
        self._goal.observe(points, errors)
        if errors.max() >= self.worst_error:
            self.worst_error = float(errors.max())
            self.worst_point = points[errors.argmax()].copy()
        return values


def error_bounds(model: AffineForm, target: AffineForm) -> np.ndarray:
    """Bound the difference of two forms in the same terms."""
    error = AffineForm(
        model.centre - target.centre,
        model.slopes - target.slopes,
        model.remainder + target.remainder,
    )
    bounds = error.magnitude + _ROUNDING * (model.magnitude + target.magnitude)
    return np.nan_to_num(bounds, nan=np.inf, posinf=np.inf)


def _join(parts: list[OpenTiles]) -> OpenTiles:
    return OpenTiles(*map(np.concatenate, zip(*parts, strict=True)))
