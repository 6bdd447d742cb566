"""Boxes that cover a domain, and the bound that a grid of samples proves on each.

On a tile the model is within `remainder` of a plane. A point is a weighted mean of the grid points
around it, on which the plane is exact, and its root mean square distance from them is at most half
a cell's diagonal. So the error is at most the largest gap between the plane and the samples, plus
`remainder`, plus the Lipschitz constant times that half diagonal.

Along each axis, the point's mean distance from those grid points is at most half a cell's side. So
with a constant for each input, the last term is the sum of each constant times its half side.
"""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from sknest._certify.lipschitz import Lipschitz


@dataclass
class Tiles:
    """Each array has a row for each tile."""

    low: np.ndarray  # (n_tiles, n_axes)
    high: np.ndarray  # (n_tiles, n_axes)
    bound: np.ndarray  # The proved error. It may come from a tile that this one was cut from.
    largest_gap: np.ndarray  # Between the plane and a sample. It serves as a guess at the error.

    # The model's plane, for coordinates that run from -1 to 1 across the tile.
    centre: np.ndarray  # (n_tiles, n_outputs)
    slopes: np.ndarray  # (n_tiles, n_axes, n_outputs)
    remainder: np.ndarray  # (n_tiles, n_outputs)

    @classmethod
    def of_box(cls, box: np.ndarray) -> Self:
        """Return one tile for the whole box, with no bound and no plane yet."""
        return cls(
            low=box[None, :, 0],
            high=box[None, :, 1],
            bound=np.full(1, np.inf),
            largest_gap=np.zeros(1),
            centre=np.zeros(1),
            slopes=np.zeros(1),
            remainder=np.zeros(1),
        )

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def cut(self, axes: np.ndarray, last_floats: np.ndarray) -> Self:
        """Cut each tile in two along its axis, after its entry of `last_floats`.

        The second half starts at the next float, since only floats need covering. The halves keep
        the bound, but their planes are out of date.
        """
        rows = np.arange(len(self))
        halves = self.concatenate([self, self])
        halves.high[rows, axes] = last_floats
        halves.low[len(self) + rows, axes] = np.nextafter(last_floats, np.inf)
        return halves

    def sample_counts(self, slack: np.ndarray, lipschitz: Lipschitz) -> np.ndarray:
        """Return the samples along each axis between which the error grows by at most `slack`."""
        return lipschitz.sample_counts((self.high - self.low) / 2, self.slopes, slack)


class TileGrids:
    """A grid on each of some tiles. All have the same `counts` of samples along the axes."""

    def __init__(self, tiles: Tiles, counts: list[int]) -> None:
        self.tiles = tiles
        self.counts = counts
        self.axes: list[np.ndarray] = []  # The coordinates along each axis: (n_tiles, count).
        for low, high, count in zip(tiles.low.T, tiles.high.T, counts, strict=True):
            if count > 1:
                coordinates = np.linspace(low, high, count, axis=1)
            else:
                coordinates = (low + (high - low) / 2)[:, None]
            self.axes.append(coordinates.clip(low[:, None], high[:, None]))

    def points(self) -> np.ndarray:
        """Return an array of shape (n_tiles, n_samples, n_axes)."""
        columns = np.empty((len(self.axes), len(self.tiles), math.prod(self.counts)))
        for axis, coordinates in enumerate(self.axes):
            self._view_along(columns[axis], axis)[:] = coordinates[:, None, :, None]
        return np.moveaxis(columns, 0, 2)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value lies from the plane: (n_tiles, n_samples, n_outputs)."""
        tiles = self.tiles
        gaps = values - tiles.centre[:, None]
        for axis, coordinates in enumerate(self.axes):
            low = tiles.low[:, axis, None]
            high = tiles.high[:, axis, None]
            positions = 2 * ((coordinates - low) / np.where(low < high, high - low, 1)) - 1
            rise = positions[..., None] * tiles.slopes[:, None, axis]
            self._view_along(gaps, axis)[:] -= rise[:, None, :, None]
        return abs(gaps)

    def growth_between_samples(self, lipschitz: Lipschitz) -> np.ndarray:
        """Return how much a gap can exceed those at the samples: (n_tiles, n_outputs)."""
        tiles = self.tiles
        distances = np.empty(tiles.low.shape)  # The farthest from a sample, along each axis.
        plane_change = np.zeros_like(tiles.remainder)
        for axis, coordinates in enumerate(self.axes):
            if self.counts[axis] > 1:
                distances[:, axis] = abs(np.diff(coordinates)).max(axis=1) / 2
            else:
                low = tiles.low[:, axis]
                high = tiles.high[:, axis]
                distances[:, axis] = np.maximum(coordinates[:, 0] - low, high - coordinates[:, 0])
                share = 2 * distances[:, axis] / np.where(low < high, high - low, 1)
                plane_change += abs(tiles.slopes[:, axis]) * share[:, None]
        return lipschitz.largest_change(distances)[:, None] + plane_change

    def _view_along(self, values: np.ndarray, axis: int) -> np.ndarray:
        """View the values at the points as (n_tiles, earlier axes, this one, later ones, ...)."""
        n_later = math.prod(self.counts[axis + 1 :])
        return values.reshape(len(self.tiles), -1, self.counts[axis], n_later, *values.shape[2:])
