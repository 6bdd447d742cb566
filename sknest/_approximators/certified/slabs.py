"""A search against a formula that also bounds the tiles on a slanting kink in thin slabs.

Across a kink, the remainders fall only as the tile's width. Cuts along the axes would then need
millions of tiles on a surface in three inputs. Slabs that lie along the kink are thin in the one
direction that matters, so the tile can stay as large as the kink's curvature allows.
"""

from typing import NamedTuple

import numpy as np

from sknest._approximators.certified.enclosure import EnclosedNetwork
from sknest._certify.formula_search import FormulaSearch, OpenTiles, error_bounds
from sknest._utils.affine_form import TINY, AffineForm, Basis
from sknest._utils.progress import blocks

# Ordinary cuts are quicker unless a kink's normal has at least three entries of this size.
_MIN_SLANT = 0.05
_MIN_SLANTED_AXES = 3
# Slabs are tried once they may bring a tile's bound to this multiple of the level. They often do
# better than that estimate.
_PROMISING = 4
_MAX_HALVINGS = 12
_SPARE_SLABS = 2  # A tile is given up once it has more open slabs than these and its halvings.
_N_SAMPLES = 4  # The slabs of each batch in which the true error is computed.
_BLOCK_TILES = 1024
_OVERLAP = 1 + 2.0**-30  # Makes the slabs cover their tile in spite of rounding.


class Slabs(NamedTuple):
    """The parts of some tiles where ``normal @ t`` is within `radius` of `middle`.

    There t are the tile's coordinates, from -1 to 1. The largest entry of a normal is 1.
    """

    tile: np.ndarray
    low: np.ndarray  # (n_slabs, n_axes), of the tile.
    high: np.ndarray
    normal: np.ndarray
    middle: np.ndarray
    radius: np.ndarray

    @classmethod
    def of_tiles(cls, low: np.ndarray, high: np.ndarray, normal: np.ndarray) -> "Slabs":
        radius = abs(normal).sum(axis=1) * _OVERLAP
        return cls(np.arange(len(low)), low, high, normal, np.zeros(len(low)), radius)

    def select(self, rows: np.ndarray) -> "Slabs":
        return Slabs(*(array[rows] for array in self))

    def halves(self) -> "Slabs":
        twice = self.select(np.tile(np.arange(len(self.tile)), 2))
        radius = twice.radius / 2
        middle = twice.middle + np.repeat([-1, 1], len(self.tile)) * radius
        return twice._replace(middle=middle, radius=radius * _OVERLAP)

    def features(self, basis: Basis) -> AffineForm:
        """Enclose the features. The position across the slab takes the place of the coordinate
        along the normal's largest axis."""
        slabs = np.arange(len(self.tile))
        axes = np.arange(basis.n_axes)
        pivot = self.normal.argmax(axis=1)
        centre = self.low / 2 + self.high / 2
        half_widths = self.high / 2 - self.low / 2
        half_width = half_widths[slabs, pivot]

        slopes = np.zeros((basis.n_terms, basis.n_axes, len(slabs)))
        slopes[axes, axes] = half_widths.T
        slopes[: basis.n_axes, pivot, slabs] = -half_width * self.normal.T
        slopes[pivot, pivot, slabs] = half_width * self.radius
        centre[slabs, pivot] += half_width * self.middle
        largest = np.maximum(abs(self.low), abs(self.high))
        return AffineForm(centre.T, slopes, (basis.n_axes + 1) * 2.0**-49 * largest.T + TINY)


class SlabSearch(FormulaSearch):
    _model: EnclosedNetwork

    def _assess_block(self, low: np.ndarray, high: np.ndarray, known: np.ndarray) -> OpenTiles:
        tiles = super()._assess_block(low, high, known)
        if len(self._box) < _MIN_SLANTED_AXES or not self._enclose.has_kinks:
            return tiles
        level = self._closing_level()
        (rows,) = np.nonzero(tiles.bound > level)
        for block in blocks(len(rows), _BLOCK_TILES):
            if not self._is_abandoned:
                self._tighten(tiles, rows[block], level)
        return tiles

    def _tighten(self, tiles: OpenTiles, rows: np.ndarray, level: float) -> None:
        """Lower the bounds of some tiles in place, where slabs bring them down to the level."""
        normal, curvature = self._enclose.kinks(tiles.low[rows], tiles.high[rows])
        is_slanting = (abs(normal) > _MIN_SLANT).sum(axis=1) >= _MIN_SLANTED_AXES
        is_flat = curvature * tiles.bound[rows] < _PROMISING * level
        rows, normal = rows[is_slanting & is_flat], normal[is_slanting & is_flat]

        slabs = Slabs.of_tiles(tiles.low[rows], tiles.high[rows], normal)
        bounds = np.zeros(len(rows))  # The highest among the slabs that are halved no further.
        for n_halvings in range(1, _MAX_HALVINGS + 1):
            if len(slabs.tile) == 0:
                break
            slabs = slabs.halves()
            slab_bounds = self._slab_bounds(slabs)
            is_open = slab_bounds > level
            n_open = np.bincount(slabs.tile, is_open)[slabs.tile]
            is_open &= (n_open <= _SPARE_SLABS + n_halvings) & (n_halvings < _MAX_HALVINGS)
            np.maximum.at(bounds, slabs.tile[~is_open], slab_bounds[~is_open])
            slabs = slabs.select(is_open)
        tiles.bound[rows] = np.minimum(tiles.bound[rows], bounds)

    def _slab_bounds(self, slabs: Slabs) -> np.ndarray:
        self.n_evaluations += len(slabs.tile)
        features = slabs.features(self._basis)
        model = self._model.enclose_features(features)
        target = self._enclose(slabs.low, slabs.high, features).form

        likeliest = np.argsort(-abs(model.centre - target.centre)[0])[:_N_SAMPLES]
        self._sample(features.centre.T.clip(slabs.low, slabs.high)[likeliest])
        return error_bounds(model, target)[0]
