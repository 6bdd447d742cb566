"""Ridge regression on the pieces of strings, for all the folds of a cross-validation at once."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_PENALTIES = 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03  # In the order in which they are tried.
_MIN_GAIN = 1e-3  # A lower penalty must take this share off the error.
_MAX_TUNED_TARGETS = 3
_TOLERANCE = 0.01  # Of conjugate gradients, for the residual as a share of the right-hand side.
_MAX_ITERATIONS = 100


class RidgeFit(NamedTuple):
    """It predicts the distance from the targets' mean."""

    coefficients: np.ndarray  # (n_pieces, n_targets), from all rows.
    held_out: np.ndarray  # (n_rows, n_targets): what the other folds predict for each row.


class FoldedRidge:
    """Has a problem for each fold, without that fold's rows, and a last one with all rows.

    Rows that share a string share a row of ``vectors``, so the work follows the distinct strings.
    ``indices`` has each row's string, and the weights have a mean of 1.
    """

    def __init__(
        self, vectors: sparse.csr_array, indices: np.ndarray, folds: np.ndarray, weight: np.ndarray
    ) -> None:
        self.vectors = vectors.astype(np.float32)
        self.indices = indices
        self.folds = folds
        self.weight = weight
        self.n_folds = int(folds.max()) + 1
        self.string_weights = self._sum_by_string(weight)

    def fit(self, targets: np.ndarray, penalty: float | None = None) -> RidgeFit:
        """Fit centred targets, of shape (n_targets, n_rows). By default, tune the penalty."""
        penalty = penalty or self._best_penalty(targets)
        coefficients = []
        held_out = []
        for target in targets:
            solutions = self._solve(target, penalty)
            coefficients.append(solutions[:, -1].copy())
            held_out.append(self._held_out(solutions))
        return RidgeFit(np.column_stack(coefficients), np.column_stack(held_out))

    def _best_penalty(self, targets: np.ndarray) -> float:
        """Lower the penalty for as long as that helps on the targets that vary most."""
        tuned = targets[np.argsort(-targets.var(axis=1), kind="stable")[:_MAX_TUNED_TARGETS]]
        solutions: list[np.ndarray | None] = [None] * len(tuned)
        best_penalty = _PENALTIES[0]
        least_error = np.inf
        for penalty in _PENALTIES:
            error = 0.0
            for index, target in enumerate(tuned):
                solved = solutions[index] = self._solve(target, penalty, start=solutions[index])
                error += (self.weight * (self._held_out(solved) - target) ** 2).sum()
            if error > (1 - _MIN_GAIN) * least_error:
                break
            best_penalty = penalty
            least_error = error
        return best_penalty

    def _sum_by_string(self, values: np.ndarray) -> np.ndarray:
        """Sum over the rows of each string that each problem has, as (n_strings, n_folds + 1)."""
        shape = self.vectors.shape[0], self.n_folds + 1
        cells = self.indices * shape[1] + self.folds
        left_out = np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        return (left_out.sum(axis=1, keepdims=True) - left_out).astype(np.float32)

    def _held_out(self, solutions: np.ndarray) -> np.ndarray:
        return (self.vectors @ solutions)[self.indices, self.folds].astype(np.float64)

    def _solve(
        self, target: np.ndarray, penalty: float, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each problem's coefficients, as (n_pieces, n_folds + 1), by conjugate gradients.

        One product with the sparse matrix serves all the problems, which is its whole cost.
        """
        X = self.vectors

        def apply_normal_matrix(coefficients: np.ndarray) -> np.ndarray:
            return X.T @ (self.string_weights * (X @ coefficients)) + penalty * coefficients

        # Each problem is centred on its own rows. On all rows, what is left of the mean would be
        # the opposite of the held-out fold's, and would give that away.
        sums = self._sum_by_string(self.weight * target)
        means = _ratios(sums.sum(axis=0), self.string_weights.sum(axis=0))
        right_side = X.T @ (sums - means * self.string_weights)
        limits = _TOLERANCE**2 * _dots(right_side, right_side)
        solutions = np.zeros_like(right_side) if start is None else start.copy()
        residuals = right_side if start is None else right_side - apply_normal_matrix(start)
        directions = residuals
        squares = _dots(residuals, residuals)
        for _ in range(_MAX_ITERATIONS):
            if (squares <= limits).all():
                break
            products = apply_normal_matrix(directions)
            step_sizes = _ratios(squares, _dots(directions, products))
            solutions += step_sizes * directions
            residuals = residuals - step_sizes * products
            previous_squares = squares
            squares = _dots(residuals, residuals)
            directions = residuals + _ratios(squares, previous_squares) * directions
        return solutions


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)


def _ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return 0 where the denominator is 0, as for a problem that has no rows, or is solved."""
    return np.divide(numerators, denominators, np.zeros_like(numerators), where=denominators > 0)
