"""Polynomials of bounded total degree, fitted to samples in the Chebyshev basis."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from sknest._approximators.smooth.chebyshev import basis_products
from sknest._utils.progress import blocks
from sknest.exact._numbers import describe
from sknest.exact._smooth.interpolation import MAX_NODES_PER_AXIS

MAX_TERMS = 3000
_MAX_WORK = 10**12  # Samples times terms squared.
_CUTOFF = 1e-11  # Directions that the samples determine this weakly are left at zero.
_MAX_SEARCH_TERMS, _MAX_SEARCH_DEGREE, _MAX_SEARCH_ROWS = 600, 128, 4000


def check_degree(degree: int, n_samples: int, n_features: int) -> None:
    if degree >= MAX_NODES_PER_AXIS:
        raise ValueError(f"degree must be under {MAX_NODES_PER_AXIS:,}, but is {describe(degree)}.")
    n_terms = math.comb(n_features + degree, degree)
    most = min(MAX_TERMS, math.isqrt(_MAX_WORK // n_samples))
    if n_terms > most:
        raise ValueError(
            f"degree={degree} in {n_features} features needs {describe(n_terms)} terms, but the "
            f"limit for {n_samples:,} samples is {most:,}. Lower degree, or use fewer features."
        )


def _total_degree(positions: np.ndarray, degree: int) -> np.ndarray:
    """List the terms of at most this total degree, in the features that vary, constant first."""
    varying = np.flatnonzero(np.ptp(positions, axis=0)).tolist()
    products = (p for k in range(degree + 1) for p in combinations_with_replacement(varying, k))
    return np.array([np.bincount(np.array(p, int), minlength=positions.shape[1]) for p in products])


def fit_polynomial(
    positions: np.ndarray, y: np.ndarray, degree: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms' degrees and coefficients, for samples at points of the unit cube."""
    degrees, mean = _total_degree(positions, degree), y.mean()
    # QR a block of rows at a time: as stable as the whole, without holding the design matrix.
    triangle = np.empty((0, len(degrees) + 1))
    for rows in blocks(len(y), max(2**20 // len(degrees), 2 * len(degrees))):
        block = np.column_stack([basis_products(positions[rows], degrees).T, y[rows] - mean])
        triangle = linalg.qr(np.vstack([triangle, block]), mode="r")[0][: block.shape[1]]
    scale = np.abs(triangle[:, -1]).max() or 1.0
    coefficients = np.linalg.lstsq(triangle[:, :-1], triangle[:, -1] / scale, _CUTOFF)[0] * scale
    coefficients[0] += mean
    return degrees, coefficients


def choose_degree(positions: np.ndarray, y: np.ndarray) -> int:
    """Return the lowest degree whose leave-one-out error is within 2% of the best."""
    if len(y) > _MAX_SEARCH_ROWS:
        rows = np.random.default_rng(0).choice(len(y), _MAX_SEARCH_ROWS, replace=False)
        positions, y = positions[rows], y[rows]
    n_varying = int(np.count_nonzero(np.ptp(positions, axis=0)))
    if not n_varying or np.ptp(y) == 0:
        return 0
    y, errors = (y - y.mean()) / np.ptp(y), {}
    for degree in _candidates(n_varying, len(y)):
        design = basis_products(positions, _total_degree(positions, degree)).T
        basis = linalg.orth(design, _CUTOFF)
        freedom = 1 - np.sum(basis**2, axis=1)
        # A sample that alone determines a term says nothing for it; count it as unpredicted.
        residuals = y - basis @ (basis.T @ y)
        left_out = np.divide(residuals, freedom, out=y.copy(), where=freedom > 1e-10)
        errors[degree] = np.sqrt(np.mean(left_out**2))
        if errors[degree] < 1e-13 or (errors[degree] > 100 * min(errors.values()) and degree > 4):
            break
    return min(degree for degree, error in errors.items() if error <= 1.02 * min(errors.values()))


def _candidates(n_features: int, n_samples: int) -> Iterator[int]:
    """Every degree up to 16 and then about every eighth more, while the samples outnumber terms."""
    yield 0
    degree, most = 1, min(n_samples - 1, max(_MAX_SEARCH_TERMS, n_features + 1))
    while degree <= _MAX_SEARCH_DEGREE and math.comb(n_features + degree, degree) <= most:
        yield degree
        degree += max(degree // 8, 1)
