"""An interval cut into pieces, and what a smooth network computes on them, in float64."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from sknest._approximators.cells import MAX_CELLS_PER_AXIS, cell_index, unit_positions
from sknest._migrations import State
from sknest._utils import rules
from sknest._utils.records import VECTOR, array, entry, list_of
from sknest.exact._chebyshev import ChebyshevSeries, derivative_terms
from sknest.exact._numbers import to_float
from sknest.exact._smooth.interpolation import MAX_NODES_PER_AXIS, SeriesPiece

MAX_PIECES = 1000
_MAX_STORED_DIGITS = 4096


def split_box(box: np.ndarray, breakpoints: Any) -> list[np.ndarray]:
    """Return the box of each piece. A breakpoint at the upper end gives that point a piece."""
    cuts = np.array(() if breakpoints is None else breakpoints, dtype=np.float64)
    if cuts.size == 0:
        return [box]
    check_one_feature(box)
    if cuts.size >= MAX_PIECES:
        raise ValueError(f"breakpoints must number under {MAX_PIECES:,}, but has {cuts.size:,}.")
    ((low, high),) = box
    starts = [low, *cuts.ravel()]
    if cuts.ndim != 1 or not all(before < cut <= high for before, cut in pairwise(starts)):
        raise ValueError(
            f"breakpoints must increase strictly, and lie inside the bounds ({low}, {high}], "
            f"but got {breakpoints!r}."
        )
    return [np.array([ends]) for ends in pairwise([*starts, high])]


def check_one_feature(box: np.ndarray) -> None:
    if len(box) != 1:
        raise ValueError(
            f"breakpoints needs one feature, but there are {len(box)}. Pass breakpoints=None."
        )


def rows_by_piece(
    boxes: Sequence[np.ndarray], X: np.ndarray
) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yield the number of each piece that holds rows of X, with an index for those rows."""
    if len(boxes) == 1:
        yield 0, slice(None)
        return
    piece_of_row = np.searchsorted([box[0, 0] for box in boxes[1:]], X[:, 0], side="right")
    for piece in np.flatnonzero(np.bincount(piece_of_row)).tolist():
        yield piece, piece_of_row == piece


class PieceDecoder:
    """What the network for a `SeriesPiece` computes: a Chebyshev series at the truncated input.

    `degrees` has shape (n_terms, n_features), and `n_digits` binary digits of each input are read.
    """

    def __init__(
        self, box: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, n_digits: int
    ) -> None:
        self.box = box
        self.degrees = degrees
        self.coefficients = coefficients
        self.n_digits = n_digits
        self._series = ChebyshevSeries.from_terms(degrees, coefficients)

    @classmethod
    def of(cls, piece: SeriesPiece) -> Self:
        box = piece.series.box
        terms = piece.series.terms
        degrees = np.array(list(terms), dtype=np.int32).reshape(-1, len(box))
        coefficients = np.array([to_float(coefficient) for coefficient in terms.values()])
        return cls(box, degrees, coefficients, piece.n_digits)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        n_cells = 2**self.n_digits
        if n_cells > MAX_CELLS_PER_AXIS:  # One more digit is no more than a few roundings.
            return self._series(unit_positions(X, self.box))
        columns = zip(X.T, self.box.tolist(), strict=True)
        truncated = [cell_index(x, low, high, n_cells) / n_cells for x, (low, high) in columns]
        return self._series(np.column_stack(truncated))

    def gradient(self, X: np.ndarray) -> np.ndarray:
        """Differentiate the series at the untruncated input, which is clipped to the box."""
        positions = unit_positions(X, self.box)
        gradient = np.zeros(X.shape)
        for axis, (low, high) in enumerate(self.box.tolist()):
            if low < high and self.degrees[:, axis].any():
                terms = derivative_terms(self.degrees, self.coefficients, axis)
                slopes = ChebyshevSeries.from_terms(*terms)(positions) / (high - low)
                is_inside = (low <= X[:, axis]) & (X[:, axis] <= high)
                gradient[:, axis] = np.where(is_inside, slopes, 0)
        return gradient

    def to_state(self) -> State:
        return {
            "degrees": self.degrees,
            "coefficients": self.coefficients,
            "n_digits": self.n_digits,
        }

    @classmethod
    def from_state(cls, box: np.ndarray, state: State) -> Self:
        degrees = entry(state, "degrees", array(np.int32, None, len(box)))
        if degrees.min(initial=0) < 0 or degrees.max(initial=0) >= MAX_NODES_PER_AXIS:
            raise ValueError(f"'degrees' is not between 0 and {MAX_NODES_PER_AXIS - 1}")
        coefficients = entry(state, "coefficients", array(float, len(degrees)))
        n_digits = entry(state, "n_digits", rules.integer(0, _MAX_STORED_DIGITS))
        return cls(box, degrees, coefficients, n_digits)


class PiecewiseDecoder:
    """What a smooth network computes. Each output has a list of pieces, on the same boxes."""

    def __init__(self, outputs: list[list[PieceDecoder]]) -> None:
        self.outputs = outputs
        self.boxes = [piece.box for piece in outputs[0]]

    @property
    def all_pieces(self) -> list[PieceDecoder]:
        return [piece for pieces in self.outputs for piece in pieces]

    @property
    def breakpoints(self) -> np.ndarray:
        return np.array([box[0, 0] for box in self.boxes[1:]], dtype=np.float64)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        values = np.empty((len(X), len(self.outputs)))
        for piece, rows in rows_by_piece(self.boxes, X):
            for output, pieces in enumerate(self.outputs):
                values[rows, output] = pieces[piece](X[rows])
        return values

    def gradient(self, X: np.ndarray) -> np.ndarray:
        """Return an array of shape (n_samples, n_outputs, n_features)."""
        gradient = np.empty((len(X), len(self.outputs), X.shape[1]))
        for piece, rows in rows_by_piece(self.boxes, X):
            for output, pieces in enumerate(self.outputs):
                gradient[rows, output] = pieces[piece].gradient(X[rows])
        return gradient

    def coefficient_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the degrees of all the terms in use, and the coefficients of those terms.

        Their shapes are (n_terms, n_features) and (n_pieces, n_terms, n_outputs).
        """
        pieces = self.all_pieces
        used = np.vstack([piece.degrees for piece in pieces]).astype(np.int64)
        n_features = used.shape[1]
        # The constant is always listed. In one variable so is every degree, as NumPy expects.
        if n_features == 1:
            always = np.arange(used.max(initial=0) + 1)[:, None]
        else:
            always = np.zeros((1, n_features), dtype=np.int64)
        degrees, columns = np.unique(np.vstack([used, always]), axis=0, return_inverse=True)
        rows = np.repeat(np.arange(len(pieces)), [len(piece.degrees) for piece in pieces])
        table = np.zeros((len(pieces), len(degrees)))
        coefficients = np.concatenate([piece.coefficients for piece in pieces])
        np.add.at(table, (rows, columns.ravel()[: len(used)]), coefficients)
        return degrees, np.moveaxis(table.reshape(len(self.outputs), -1, len(degrees)), 0, -1)

    def to_state(self) -> State:
        return {
            "breakpoints": self.breakpoints,
            "pieces": [[piece.to_state() for piece in pieces] for pieces in self.outputs],
        }

    @classmethod
    def from_state(cls, box: np.ndarray, n_outputs: int, state: State) -> Self:
        boxes = split_box(box, entry(state, "breakpoints", VECTOR))
        outputs = entry(state, "pieces", list_of(rules.instance(list, "lists")))
        if len(outputs) != n_outputs or any(len(pieces) != len(boxes) for pieces in outputs):
            raise ValueError("'pieces' does not match 'breakpoints' and 'error_bounds'")
        return cls([list(map(PieceDecoder.from_state, boxes, pieces)) for pieces in outputs])
