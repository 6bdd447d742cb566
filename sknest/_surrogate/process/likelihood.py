"""Choose a kernel by its marginal likelihood, under a weak prior on its length scales."""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from sknest._surrogate.process.kernel import Kernel

_SEARCH_ROWS = 200  # Each start is tried on this many rows.
_REFINING_ROWS = 1200  # The best of each smoothness is then refined on this many.
_N_REFINED = 2
_MAX_ITERATIONS = 60
_TOLERANCE = 2e-5  # A search ends at a smaller gain in the cost of one row.

_LOG_LENGTH_SCALE_DEVIATIONS = 1.5, 5.0  # Below and above the usual. Many inputs are idle.
_LENGTH_SCALE_RANGE = 1e-3, 1e4
# These are relative to y's mean square. A variance far above it is cancelled by the weights.
_VARIANCE_RANGE = 1e-6, 1e4
_NOISE_RANGE = 1e-16, 2.0
_JITTER = 1e-15  # For each row, as a share of the variance. It outweighs rounding.
_STARTS = (1.0, 1e-4), (0.3, 1e-2)  # A factor on the usual length scale, and the noise.


class Observations(NamedTuple):
    """Rows for one process. The columns of y share its kernel, and have a mean square of 1."""

    X: np.ndarray
    y: np.ndarray  # (n_rows, n_columns)
    weight: np.ndarray  # A row's noise is the kernel's, divided by this.
    known_noise: float | None

    def select(self, rows: np.ndarray) -> "Observations":
        return self._replace(X=self.X[rows], y=self.y[rows], weight=self.weight[rows])

    def at_most(self, n_rows: int) -> "Observations":
        if len(self.X) <= n_rows:
            return self
        return self.select(np.random.default_rng(0).permutation(len(self.X))[:n_rows])


class ChosenKernel(NamedTuple):
    cost: float  # The negative logarithm of the likelihood times the prior, for one column.
    kernel: Kernel


def choose_kernel(rows: Observations, smoothnesses: tuple[float, ...]) -> Kernel:
    """Return the likeliest kernel of one of these smoothnesses."""
    usual = np.full(rows.X.shape[1], _usual_length_scale(rows))
    few_rows = rows.at_most(_SEARCH_ROWS)
    candidates = []
    for smoothness in smoothnesses:
        starts = [Kernel(smoothness, factor * usual, 1.0, noise) for factor, noise in _STARTS]
        candidates.append(min((refine_kernel(start, few_rows) for start in starts), key=_cost))
    if few_rows is not rows:
        best = sorted(candidates, key=_cost)[:_N_REFINED]
        candidates = [refine_kernel(candidate.kernel, rows) for candidate in best]
    return min(candidates, key=_cost).kernel


def _cost(chosen: ChosenKernel) -> float:
    return chosen.cost


def refine_kernel(start: Kernel, rows: Observations) -> ChosenKernel:
    """Climb from a kernel to the nearest peak of the likelihood, at the same smoothness."""
    rows = rows.at_most(_REFINING_ROWS)
    ranges = [_LENGTH_SCALE_RANGE] * rows.X.shape[1] + [_VARIANCE_RANGE, _NOISE_RANGE]
    low, high = np.transpose(ranges)
    point = np.log(np.clip([*start.length_scales, start.variance, start.noise], low, high))

    def kernel_at(point: np.ndarray) -> Kernel:
        *length_scales, variance, noise = np.exp(point)
        if rows.known_noise is not None:
            noise = rows.known_noise
        return Kernel(start.smoothness, np.array(length_scales), float(variance), float(noise))

    # With the cost of one row, the first step is of a sensible size.
    def cost_per_row(point: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_and_gradient(kernel_at(point), rows)
        return cost / len(rows.X), gradient / len(rows.X)

    result = optimize.minimize(
        cost_per_row,
        point,
        jac=True,
        method="L-BFGS-B",
        bounds=np.log(ranges),
        options={
            "maxfun": _MAX_ITERATIONS,
            "maxls": 6,
            "ftol": _TOLERANCE,
            "gtol": 0.02 / len(rows.X),
        },
    )
    return ChosenKernel(result.fun * len(rows.X), kernel_at(result.x))


def cost_and_gradient(kernel: Kernel, rows: Observations) -> tuple[float, np.ndarray]:
    """Return the cost, and its gradient by the logarithms of the length scales, the variance and
    the noise."""
    n_columns = rows.y.shape[1]
    correlation, decay = kernel.correlation_and_decay(rows.X)
    cholesky = factorize(kernel, correlation, rows.weight)
    precision = invert(cholesky)
    solution, _ = lapack.dpotrs(cholesky, rows.y, lower=True)
    misfit = np.vdot(rows.y, solution) / n_columns
    cost = misfit / 2 + np.log(cholesky.diagonal()).sum()

    by_covariance = (precision - solution @ solution.T / n_columns) / 2
    by_noise = kernel.noise * (by_covariance.diagonal() / rows.weight).sum()
    # Scaling the variance and the noise together scales the whole covariance.
    by_variance = (len(rows.X) - misfit) / 2 - by_noise
    by_distance = by_covariance * decay * kernel.variance
    scaled = rows.X / kernel.length_scales
    # The sum of by_distance times each pair's squared difference, with that square multiplied out.
    by_length = 2 * (by_distance.sum(axis=1) @ scaled**2 - ((by_distance @ scaled) * scaled).sum(0))

    offsets = np.log(kernel.length_scales / _usual_length_scale(rows))
    deviations = np.where(offsets < 0, *_LOG_LENGTH_SCALE_DEVIATIONS)
    cost += np.square(offsets / deviations).sum() / 2
    by_length += offsets / deviations**2
    if rows.known_noise is not None:
        by_noise = 0.0
    return float(cost), np.append(by_length, [by_variance, by_noise])


def factorize(kernel: Kernel, correlation: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor of the rows' covariance, noise included."""
    covariance = kernel.variance * correlation
    jitter = _JITTER * (len(weight) + 10) * kernel.variance
    covariance[np.diag_indices(len(weight))] += kernel.noise / weight + jitter
    return np.linalg.cholesky(covariance)


def invert(cholesky: np.ndarray) -> np.ndarray:
    lower, _ = lapack.dpotri(cholesky, lower=True)
    return lower + np.tril(lower, -1).T


def _usual_length_scale(rows: Observations) -> float:
    """Inputs have a deviation of 1, so rows lie about this far apart."""
    return rows.X.shape[1] ** 0.5
