"""Levenberg-Marquardt under a prior whose precisions, and the noise, are chosen by the evidence.

The updates are MacKay's ("Bayesian interpolation", 1992), and the steps have Transtrum and Sethna's
geodesic acceleration (2012). The matrices are small, so all of it runs in NumPy on the CPU.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.linalg import blas, lapack

from sknest._model.parts.modes import OutputModes
from sknest._solvers.damping import DampingSchedule, levenberg_marquardt_step
from sknest._surrogate.linearization import Linearization

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.subset import RowSubset

_INITIAL_DAMPING = 1e3
_FINITE_STEP = 0.1  # The second derivative along a step is measured over this fraction of it.
_MIN_PRECISION = 1e-3
_MAX_PRECISION = 1e8
_MIN_NOISE = 1e-13
_VARIANCE_ROWS = 250  # A mean variance is measured on so many.
# A faint prior on the precisions: each group counts this many unknowns more, of this total square.
_HYPERPRIOR_COUNT = 0.05
_HYPERPRIOR_SQUARE = 1e-6
# Leverage leaves out what the nonlinearity and the precisions learn. Counted at face value, it lets
# a member follow the noise, find none left, and follow it further.
_LEVERAGE_FACTOR = 1.3
_RELATIVE_JITTER = 1e-15  # This share of the trace, on the diagonal, outweighs rounding.
_SCHEDULE = DampingSchedule(
    first_increase=3, acceleration=1, least_to_increase=_MIN_PRECISION, least=0.0
)


class EvidenceMaximizer:
    """Fits one member to some rows. A cost is twice the negative log-probability.

    The targets, outputs and residuals have the shape (n_targets, n_rows). Steps and updates use the
    Jacobian from the last call to `linearize`.
    """

    def __init__(
        self,
        member: Linearization,
        X: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        noise_range: tuple[Any, Any] = (0.0, np.inf),
    ) -> None:
        self.member = member
        self.inputs = member.prepare(X)
        self.y = y.T
        self.weight = weight / weight.mean()
        self.groups = np.array(member.prior.groups)

        self.point = member.stored_point  # All the unknowns, in one vector.
        self.precisions = member.weights["prior.precisions"]  # Of each unknown's prior.
        self.least_noise, self.most_noise = np.maximum(noise_range, _MIN_NOISE)
        # Each target's variance. It includes whatever the member cannot fit.
        self.noise = np.maximum(member.weights["prior.noise"], self.least_noise)
        self.damping = _INITIAL_DAMPING

    @classmethod
    def of(cls, net: NeuralNet, rows: RowSubset) -> Self:
        X, y, weight = rows.data.dense(rows.index)
        modes = net.architecture.find(OutputModes)
        if modes is not None:  # The layers predict their scores.
            y = y @ modes.projection.T
        least, most = np.transpose(net.settings.noise_ranges)
        return cls(Linearization(net.architecture, net.read_tensors()), X, y, weight, (least, most))

    def tensors(self) -> dict[str, np.ndarray]:
        """Return the member's tensors, as far as training changes them."""
        hyperparameters = {"prior.precisions": self.precisions, "prior.noise": self.noise}
        return self.member.tensors(self.point) | hyperparameters

    def predict_with_variance(
        self, X: np.ndarray, covariance_factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs for other encoded rows, and each one's mean posterior variance."""
        few_rows = self.member.prepare(X[:_VARIANCE_ROWS])
        _, jacobian = self.member.outputs_and_jacobian(self.point, few_rows)
        whitened = np.tensordot(covariance_factor, jacobian, axes=1)
        variance = np.square(whitened).sum(axis=0).mean(axis=1)
        return self.member.outputs(self.point, self.member.prepare(X)), variance

    def training_loss(self) -> float:
        return float(np.mean(self._residuals**2 * self.weight)) / 2

    def leave_one_out_error(self, leverage: np.ndarray) -> np.ndarray:
        """Return each target's mean squared error, as if each row had been left out of the fit."""
        residuals = self._residuals / (1 - leverage).clip(min=1e-6)
        return residuals**2 @ self.weight / len(self.weight)

    def linearize(self) -> None:
        """Compute the outputs, the whitened Jacobian and the Gauss-Newton matrix at the point."""
        self.outputs, jacobian = self.member.outputs_and_jacobian(self.point, self.inputs)
        jacobian *= self._whitening
        self.jacobian = jacobian.reshape(len(jacobian), -1)  # (n_unknowns, n_targets * n_rows)
        self.gauss_newton = blas.dsyrk(1.0, self.jacobian.T, trans=True, lower=True)
        self.jitter = _RELATIVE_JITTER * np.trace(self.gauss_newton)

    def take_step(self) -> float:
        """Take a step that lowers the cost, if there is one, and return by how much."""
        whitening = self._whitening
        cost = self._cost(self.point, self.outputs)
        gradient = self.jacobian @ (self._residuals * whitening).ravel()
        gradient += self.precisions * self.point

        def try_step(damping: float) -> tuple[tuple[np.ndarray, np.ndarray], float]:
            cholesky = self._cholesky(damping)
            step = -_solve(cholesky, gradient)
            # Geodesic acceleration: correct the step for the outputs' curvature along it.
            nearby_outputs = self.member.outputs(self.point + _FINITE_STEP * step, self.inputs)
            secant = ((nearby_outputs - self.outputs) * whitening).ravel() / _FINITE_STEP
            second_order = (secant - step @ self.jacobian) / _FINITE_STEP
            point = self.point + step - _solve(cholesky, self.jacobian @ second_order)
            outputs = self.member.outputs(point, self.inputs)
            return (point, outputs), self._cost(point, outputs)

        accepted = levenberg_marquardt_step(try_step, cost, self.damping, _SCHEDULE)
        if accepted is None:
            self.damping = 1.0
            return 0.0
        self.point, self.outputs = accepted.point
        self.damping = accepted.next_damping
        return cost - accepted.cost

    def update_hyperparameters(self) -> None:
        """Set the precisions and the noise, from the degrees of freedom that each group takes."""
        factor, leverage = self.covariance_factor_and_leverage()
        posterior_variances = np.einsum("ij,ij->j", factor, factor)
        # MacKay's gamma: how far the rows determine each unknown, and not its prior.
        determined = (1 - (self.precisions + self.jitter) * posterior_variances).clip(min=0)
        counts = np.bincount(self.groups, determined) + _HYPERPRIOR_COUNT
        squares = np.bincount(self.groups, self.point**2) + _HYPERPRIOR_SQUARE
        self.precisions = (counts / squares).clip(_MIN_PRECISION, _MAX_PRECISION)[self.groups]

        noise = self._likeliest_noise(leverage)
        self.damping *= np.median(self.noise / noise)  # It grows as the Gauss-Newton matrix does.
        self.noise = noise

    def update_noise(self) -> None:
        """Set the noise alone, from a fresh linearization."""
        self.linearize()
        _, leverage = self.covariance_factor_and_leverage()
        self.noise = self._likeliest_noise(leverage)

    def covariance_factor_and_leverage(self) -> tuple[np.ndarray, np.ndarray]:
        """Return R, where ``R.T @ R`` is the unknowns' covariance, and each residual's leverage."""
        factor, _ = lapack.dtrtri(self._cholesky(damping=0.0), lower=True, overwrite_c=True)
        whitened = blas.dtrmm(1.0, factor, self.jacobian.T, side=True, lower=True, trans_a=True)
        leverage = np.einsum("ru,ru->r", whitened, whitened)
        return factor, leverage.reshape(self.y.shape)

    @property
    def _residuals(self) -> np.ndarray:
        return self.outputs - self.y

    @property
    def _whitening(self) -> np.ndarray:
        """The factors that turn the residuals into standard deviations of their noise."""
        return np.sqrt(self.weight / self.noise[:, None])

    def _likeliest_noise(self, leverage: np.ndarray) -> np.ndarray:
        degrees_of_freedom = (1 - _LEVERAGE_FACTOR * leverage).sum(axis=1).clip(min=1)
        noise = self._residuals**2 @ self.weight / degrees_of_freedom
        return noise.clip(self.least_noise, self.most_noise)

    def _cost(self, point: np.ndarray, outputs: np.ndarray) -> float:
        misfit = (outputs - self.y) ** 2 @ self.weight @ (1 / self.noise)
        return misfit + self.precisions @ point**2

    def _cholesky(self, damping: float) -> np.ndarray:
        """Return the lower Cholesky factor of the damped posterior precision matrix."""
        matrix = self.gauss_newton.copy(order="F")
        diagonal = np.einsum("ii->i", matrix)  # A view.
        diagonal += self.precisions + self.jitter + damping
        cholesky, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            raise ValueError(
                'solver="evidence" met numbers too large to work with. Check that scaling is on.'
            )
        return cholesky


def _solve(cholesky: np.ndarray, vector: np.ndarray) -> np.ndarray:
    solution, _ = lapack.dpotrs(cholesky, vector, lower=True)
    return solution
