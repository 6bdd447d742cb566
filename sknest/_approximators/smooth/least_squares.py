"""The pieces for `fit`: polynomials of bounded total degree, fitted in the Chebyshev basis."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from sknest._approximators.cells import unit_positions
from sknest._approximators.smooth.network import fit_all_pieces
from sknest._approximators.smooth.pieces import PieceDecoder, rows_by_piece
from sknest._utils.progress import blocks
from sknest.exact._chebyshev import basis_products
from sknest.exact._numbers import ZERO, describe, rational
from sknest.exact._smooth.interpolation import MAX_NODES_PER_AXIS, SeriesPiece, trim

_MAX_TERMS = 3000
_MAX_WORK = 10**12  # Samples times terms squared.
_RCOND = 1e-11  # Directions that the samples determine this weakly are left at zero.

# The limits of the search for a degree.
_MAX_SEARCH_TERMS = 600
_MAX_SEARCH_DEGREE = 128
_MAX_SEARCH_ROWS = 4000


def check_degree(degree: int, n_samples: int, n_features: int) -> None:
    if degree >= MAX_NODES_PER_AXIS:
        raise ValueError(f"degree must be under {MAX_NODES_PER_AXIS:,}, but is {describe(degree)}.")
    n_terms = math.comb(n_features + degree, degree)
    max_terms = min(_MAX_TERMS, math.isqrt(_MAX_WORK // n_samples))
    if n_terms > max_terms:
        raise ValueError(
            f"degree={degree} in {n_features} features needs {describe(n_terms)} terms, but the "
            f"limit for {n_samples:,} samples is {max_terms:,}. Lower degree, or use fewer "
            "features."
        )


def output_tols(Y: np.ndarray, tol: float) -> np.ndarray:
    """Return how closely the network must follow each output's polynomial.

    That is `tol`, tightened in proportion for an output that spans under 1, but not past float64.
    """
    spreads = np.ptp(Y, axis=0)
    tols = tol * np.where(spreads > 0, np.minimum(spreads, 1), 1)
    return np.maximum(tols, np.abs(Y).max(axis=0) * 2**-52).clip(min=2**-1000)


def fitted_pieces(
    X: np.ndarray, Y: np.ndarray, boxes: list[np.ndarray], tols: np.ndarray, degree: int | None
) -> list[list[SeriesPiece]]:
    """Return the pieces of each column of Y. A piece's error includes its largest residual."""
    rows = dict(rows_by_piece(boxes, X))
    for index, box in enumerate(boxes):
        if index not in rows:
            raise ValueError(
                f"Every piece needs a sample, but {box[0].tolist()} has none. Remove one of the "
                "breakpoints."
            )

    def fit_piece(output: int, index: int) -> SeriesPiece:
        points = X[rows[index]]
        y = Y[rows[index], output]
        positions = unit_positions(points, boxes[index])
        piece_degree = _choose_degree(positions, y) if degree is None else degree
        degrees, coefficients = _fit_polynomial(positions, y, piece_degree)
        piece = trim(boxes[index], degrees, coefficients, room=rational(tols[output]), error=ZERO)
        residual = np.abs(PieceDecoder.of(piece)(points) - y).max()
        return piece._replace(error=piece.error + rational(residual))

    return fit_all_pieces(fit_piece, Y.shape[1], len(boxes))


def _terms_up_to(positions: np.ndarray, degree: int) -> np.ndarray:
    """List the terms of at most this total degree, in the features that vary, constant first."""
    varying = np.flatnonzero(np.ptp(positions, axis=0)).tolist()
    terms = []
    for total_degree in range(degree + 1):
        for factors in combinations_with_replacement(varying, total_degree):
            terms.append(np.bincount(np.array(factors, int), minlength=positions.shape[1]))
    return np.array(terms)


def _fit_polynomial(
    positions: np.ndarray, y: np.ndarray, degree: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms' degrees and coefficients, for samples at points of the unit cube."""
    degrees = _terms_up_to(positions, degree)
    mean = y.mean()
    # QR a block of rows at a time: as stable as the whole, without holding the design matrix.
    triangle = np.empty((0, len(degrees) + 1))
    for rows in blocks(len(y), max(2**20 // len(degrees), 2 * len(degrees))):
        block = np.column_stack([basis_products(positions[rows], degrees).T, y[rows] - mean])
        triangle = linalg.qr(np.vstack([triangle, block]), mode="r")[0][: block.shape[1]]
    scale = np.abs(triangle[:, -1]).max() or 1.0
    coefficients = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1] / scale, _RCOND)[0] * scale
    coefficients[0] += mean
    return degrees, coefficients


def _choose_degree(positions: np.ndarray, y: np.ndarray) -> int:
    """Return the lowest degree whose leave-one-out error is within 2% of the best."""
    if len(y) > _MAX_SEARCH_ROWS:
        rows = np.random.default_rng(0).choice(len(y), _MAX_SEARCH_ROWS, replace=False)
        positions = positions[rows]
        y = y[rows]
    n_varying = int(np.count_nonzero(np.ptp(positions, axis=0)))
    if n_varying == 0 or np.ptp(y) == 0:
        return 0
    y = (y - y.mean()) / np.ptp(y)
    errors = {}
    for degree in _candidate_degrees(n_varying, len(y)):
        errors[degree] = _leave_one_out_error(positions, y, degree)
        is_exact = errors[degree] < 1e-13
        has_diverged = degree > 4 and errors[degree] > 100 * min(errors.values())
        if is_exact or has_diverged:
            break
    least_error = min(errors.values())
    return min(degree for degree, error in errors.items() if error <= 1.02 * least_error)


def _leave_one_out_error(positions: np.ndarray, y: np.ndarray, degree: int) -> float:
    """Return the root mean square of each sample's residual in a fit to the others."""
    design = basis_products(positions, _terms_up_to(positions, degree)).T
    orthonormal = linalg.orth(design, _RCOND)
    leverages = np.sum(orthonormal**2, axis=1)
    residuals = y - orthonormal @ (orthonormal.T @ y)
    # A sample that alone determines a term has a leverage of 1. It counts as unpredicted.
    left_out = np.divide(residuals, 1 - leverages, out=y.copy(), where=1 - leverages > 1e-10)
    return float(np.sqrt(np.mean(left_out**2)))


def _candidate_degrees(n_features: int, n_samples: int) -> Iterator[int]:
    """Yield every degree up to 16, then steps of an eighth, while samples outnumber terms."""
    yield 0
    max_terms = min(n_samples - 1, max(_MAX_SEARCH_TERMS, n_features + 1))
    degree = 1
    while degree <= _MAX_SEARCH_DEGREE and math.comb(n_features + degree, degree) <= max_terms:
        yield degree
        degree += max(degree // 8, 1)
