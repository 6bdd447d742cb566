"""Boxes that cover a domain, and the bound that a grid of samples proves on each.

On a tile the model is within ``rest`` of a plane. A point is a weighted mean of the grid points
around it, on which the plane is exact, and its root mean square distance from them is at most half
a cell's diagonal. So the error is at most the largest gap between the plane and the samples, plus
``rest``, plus the Lipschitz constant times that half diagonal.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np


@dataclass
class Tiles:
    """Each array has a row for each tile."""

    low: np.ndarray  # (n_tiles, n_axes), as high is
    high: np.ndarray
    bound: np.ndarray  # Proved, if only on a tile that this one was cut from.
    seen: np.ndarray  # The largest gap at a sample: a guess at the error.
    centre: np.ndarray  # (n_tiles, n_outputs), as the rest is
    slopes: np.ndarray  # (n_tiles, n_axes, n_outputs), for coordinates from -1 to 1.
    rest: np.ndarray

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def cut(self, axes: np.ndarray, places: np.ndarray) -> Self:
        """Cut each tile after a float. Only floats need covering. The planes are out of date."""
        rows, both = np.arange(len(self)), self.joined([self, self])
        both.high[rows, axes] = places
        both.low[len(self) + rows, axes] = np.nextafter(places, np.inf)
        return both

    def counts_within(self, room: np.ndarray, lipschitz: float) -> np.ndarray:
        """Return the samples along each axis that leave at most ``room`` to the gaps between them.

        One sample is at the centre, where the plane's slopes count too. More include the ends.
        """
        halves = (self.high - self.low) / 2
        alone = lipschitz * _norm(halves) + abs(self.slopes).sum(axis=1).max(axis=1) <= room
        density = lipschitz * np.sqrt((halves > 0).sum(axis=1)) / room.clip(min=0)
        cells = np.nan_to_num(np.ceil(halves * density[:, None]), nan=np.inf).clip(1, 2**30)
        return np.where(alone[:, None] | (halves == 0), 1, cells + 1)


@dataclass
class Grids:
    """The same numbers of samples on each of some tiles."""

    tiles: Tiles
    axes: list[np.ndarray]  # For each axis, of shape (n_tiles, count).

    @classmethod
    def of(cls, tiles: Tiles, counts: np.ndarray) -> Self:
        axes = []
        for low, high, count in zip(tiles.low.T, tiles.high.T, counts.tolist(), strict=True):
            places = np.linspace(low, high, count, axis=1) if count > 1 else _middle(low, high)
            axes.append(places.reshape(len(low), -1).clip(low[:, None], high[:, None]))
        return cls(tiles, axes)

    def by_axis(self, values: np.ndarray, axis: int) -> np.ndarray:
        """View the values at the points as (n_tiles, earlier axes, this one, later ones, ...)."""
        counts = [each.shape[1] for each in self.axes]
        later = int(np.prod(counts[axis + 1 :]))
        return values.reshape(len(self.tiles), -1, counts[axis], later, *values.shape[2:])

    def points(self) -> np.ndarray:
        """Return an array of shape (n_tiles, n_samples, n_axes)."""
        n_samples = int(np.prod([each.shape[1] for each in self.axes]))
        columns = np.empty((len(self.axes), len(self.tiles), n_samples))
        for axis, places in enumerate(self.axes):
            self.by_axis(columns[axis], axis)[:] = places[:, None, :, None]
        return np.moveaxis(columns, 0, 2)

    def gaps(self, values: np.ndarray) -> np.ndarray:
        """Return how far each sample of each output lies from the plane."""
        tiles, gaps = self.tiles, values - self.tiles.centre[:, None]
        for axis, places in enumerate(self.axes):
            low, high = tiles.low[:, axis, None], tiles.high[:, axis, None]
            t = 2 * ((places - low) / np.where(low < high, high - low, 1)) - 1
            rise = t[..., None] * tiles.slopes[:, None, axis]
            self.by_axis(gaps, axis)[:] -= rise[:, None, :, None]
        return abs(gaps)

    def between(self, lipschitz: float) -> np.ndarray:
        """Return what each output's gap can gain between the samples."""
        tiles, reaches, tilt = self.tiles, [], np.zeros_like(self.tiles.rest)
        for axis, places in enumerate(self.axes):
            if places.shape[1] > 1:
                reaches.append(abs(np.diff(places)).max(axis=1) / 2)
            else:
                low, high = tiles.low[:, axis], tiles.high[:, axis]
                reaches.append(np.maximum(places[:, 0] - low, high - places[:, 0]))
                share = 2 * reaches[-1] / np.where(low < high, high - low, 1)
                tilt += abs(tiles.slopes[:, axis]) * share[:, None]
        return lipschitz * _norm(np.column_stack(reaches))[:, None] + tilt


def _middle(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low + (high - low) / 2


def _norm(lengths: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(lengths, axis=1)  # Squares could underflow.
