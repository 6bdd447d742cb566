"""An interval cut into pieces, with a series for each piece and each output."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sknest._approximators.smooth.chebyshev import SeriesDecoder

MAX_PIECES = 1000


def split(box: np.ndarray, breakpoints: Any) -> list[np.ndarray]:
    """Return the box of each piece. A breakpoint at the upper end gives that point a piece."""
    cuts = np.array(() if breakpoints is None else breakpoints, dtype=np.float64)
    if cuts.size == 0:
        return [box]
    check_one_feature(box)
    if cuts.size >= MAX_PIECES:
        raise ValueError(f"breakpoints must number under {MAX_PIECES:,}, but has {cuts.size:,}.")
    ((low, high),) = box
    starts = [low, *cuts.ravel()]
    if cuts.ndim != 1 or not all(a < b <= high for a, b in pairwise(starts)):
        raise ValueError(
            f"breakpoints must increase strictly, and lie inside the bounds ({low}, {high}], "
            f"but got {breakpoints!r}."
        )
    return [np.array([pair]) for pair in pairwise([*starts, high])]


def check_one_feature(box: np.ndarray) -> None:
    if len(box) != 1:
        raise ValueError(
            f"breakpoints needs one feature, but there are {len(box)}. Pass breakpoints=None."
        )


def members(boxes: Sequence[np.ndarray], X: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Yield each piece that holds rows of X, with an index for those rows."""
    if len(boxes) == 1:
        yield 0, slice(None)
        return
    owners = np.searchsorted([box[0, 0] for box in boxes[1:]], X[:, 0], side="right")
    for i in np.flatnonzero(np.bincount(owners)).tolist():
        yield i, owners == i


class Pieces(NamedTuple):
    """What a smooth network computes. The outputs share their breakpoints."""

    outputs: list[list[SeriesDecoder]]

    @property
    def series(self) -> list[SeriesDecoder]:
        return [piece for pieces in self.outputs for piece in pieces]

    @property
    def breakpoints(self) -> np.ndarray:
        return np.array([piece.box[0, 0] for piece in self.outputs[0][1:]], dtype=np.float64)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self._gather(SeriesDecoder.__call__, X, ())

    def gradient(self, X: np.ndarray) -> np.ndarray:
        return self._gather(SeriesDecoder.gradient, X, X.shape[1:])

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms of all the series, and coefficients by piece, term and output."""
        series = self.series
        lists = [each.degrees for each in series]
        # The constant is always listed. In one variable so is every degree, as NumPy expects.
        n_features, top = lists[0].shape[1], max(each.max(initial=0) for each in lists)
        lists.append(np.arange(top + 1)[:, None] if n_features == 1 else np.zeros((1, n_features)))
        degrees, terms = np.unique(np.vstack(lists).astype(np.int64), axis=0, return_inverse=True)
        owners = np.repeat(np.arange(len(series)), [len(each.degrees) for each in series])
        table = np.zeros((len(series), len(degrees)))
        coefficients = np.concatenate([each.coefficients for each in series])
        np.add.at(table, (owners, terms.ravel()[: len(owners)]), coefficients)
        return degrees, np.moveaxis(table.reshape(len(self.outputs), -1, len(degrees)), 0, -1)

    def _gather(
        self,
        compute: Callable[[SeriesDecoder, np.ndarray], np.ndarray],
        X: np.ndarray,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        results = np.empty((len(X), len(self.outputs), *shape))
        for i, rows in members([piece.box for piece in self.outputs[0]], X):
            for output, pieces in enumerate(self.outputs):
                results[rows, output] = compute(pieces[i], X[rows])
        return results
