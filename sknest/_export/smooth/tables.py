"""The numbers of a `PiecewiseDecoder`, in the type and the layout that the exports use.

Both exports take these steps for each output. `error_analysis` is about exactly these, so a change
to one of the three needs the same change in the others.

1. The piece is the number of `thresholds` that are at most the first input.
2. For each feature, ``cell = floor((x - low) / width * n_cells)``, clipped to the cells, and
   ``t = 2 * cell / n_cells - 1``.
3. The basis has ``T_k(t)`` of feature j at ``k * n_features + j``. It is filled by
   ``T_k = 2 * t * T_(k-1) - T_(k-2)``.
4. A term is its coefficient times the entries of the basis that its `factors` name.
5. The terms are added by pairwise summation, and then the constant is added.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sknest._approximators.smooth.pieces import PieceDecoder, PiecewiseDecoder
from sknest._export.box.floats import floats_above, nearest_floats, significant_bits
from sknest._export.tracing import FloatType


@dataclass(frozen=True)
class SeriesTable:
    """The series of one output on one piece. It has at least one term, which may be zero."""

    n_cells: float
    degree: int  # The highest in any one feature, and at least 1.
    constant: float
    coefficients: np.ndarray  # Of shape (n_terms,).
    factors: np.ndarray  # Of shape (n_terms, n_factors). Spare places hold 0, where the basis is 1.

    @classmethod
    def of(cls, piece: PieceDecoder, n_factors: int, float_type: FloatType) -> Self:
        constant, degrees, coefficients = split_constant(piece)
        if len(coefficients) == 0:  # C has no empty arrays.
            degrees = np.zeros((1, len(piece.box)), dtype=np.int64)
            coefficients = np.zeros(1)

        factors = np.zeros((len(degrees), n_factors), dtype=np.int64)
        for term, term_degrees in enumerate(degrees):
            features = np.flatnonzero(term_degrees)
            factors[term, : len(features)] = term_degrees[features] * len(piece.box) + features
        return cls(
            n_cells=2.0 ** digits_read(piece, float_type),
            degree=max(int(degrees.max()), 1),
            constant=float(nearest_floats(np.array(constant), float_type)),
            coefficients=nearest_floats(coefficients, float_type),
            factors=factors,
        )


@dataclass(frozen=True)
class ChebyshevTables:
    """All the pieces of all the outputs."""

    thresholds: np.ndarray  # The first float of each piece but the first.
    lows: np.ndarray  # Of shape (n_pieces, n_features).
    widths: np.ndarray  # Likewise.
    outputs: list[list[SeriesTable]]  # For each output, the series of each piece.

    @classmethod
    def of(cls, decoder: PiecewiseDecoder, float_type: FloatType) -> Self:
        n_factors = count_factors(decoder)
        lows, widths = zip(*(rounded_sides(box, float_type) for box in decoder.boxes), strict=True)
        outputs = [
            [SeriesTable.of(piece, n_factors, float_type) for piece in pieces]
            for pieces in decoder.outputs
        ]
        # Rounded up, a breakpoint divides the floats of the type just as it does itself.
        thresholds = floats_above(decoder.breakpoints, float_type)
        return cls(thresholds, np.array(lows), np.array(widths), outputs)


def count_factors(decoder: PiecewiseDecoder) -> int:
    """Return the most features that occur in one term, but at least 1."""
    counts = (np.count_nonzero(piece.degrees, axis=1) for piece in decoder.all_pieces)
    return max(int(count.max(initial=1)) for count in counts)


def split_constant(piece: PieceDecoder) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the constant term, and the degrees and the coefficients of the others.

    The constant is often by far the largest term. Added last, it takes part in only one rounding.
    """
    is_constant = ~piece.degrees.any(axis=1)
    constant = float(piece.coefficients[is_constant].sum())
    return constant, piece.degrees[~is_constant].astype(np.int64), piece.coefficients[~is_constant]


def digits_read(piece: PieceDecoder, float_type: FloatType) -> int:
    """Return the digits of an input that are read: no more than leave ``t`` free of rounding."""
    return min(piece.n_digits, significant_bits(float_type))


def rounded_sides(box: np.ndarray, float_type: FloatType) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower ends and the widths of a box.

    A side of no width gets an infinite one. Every input then has position 0, as in ``predict``.
    """
    widths = nearest_floats(box[:, 1] - box[:, 0], float_type)
    widths[widths == 0] = np.inf
    return nearest_floats(box[:, 0], float_type), widths
