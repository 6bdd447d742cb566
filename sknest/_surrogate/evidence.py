"""Levenberg-Marquardt under a prior whose precisions, and the noise, are chosen by the evidence.

The updates are MacKay's ("Bayesian interpolation", 1992), and the steps have Transtrum and Sethna's
geodesic acceleration (2012). The matrices are small, so all of it runs in NumPy on the CPU.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.linalg import blas, lapack

from sknest._solvers.damping import DampingSchedule, levenberg_marquardt_step
from sknest._surrogate.linearization import Linearization

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.batches import RowSubset

FIRST_DAMPING = 1e3
_PROBE = 0.1  # The bend of a step is measured this far along it.
_PRECISIONS, _LEAST_NOISE = (1e-3, 1e8), 1e-13
# A faint prior on the precisions: each group counts this many unknowns more, of this total square.
_COUNT, _SQUARE = 0.05, 1e-6
# Leverage misses what the bends and the precisions learn. Counted at face value, it lets a member
# follow the noise, find none left, and follow it further.
_CAUTION = 1.3
_SCHEDULE = DampingSchedule(
    first_increase=3, acceleration=1, least_to_increase=_PRECISIONS[0], least=0.0
)
_ROUNDING = 1e-15  # Of the curvature's trace. Added to its diagonal, it keeps it positive.


class EvidenceMaximizer:
    """One member's unknowns, given some rows. Costs are twice the negative log-probability."""

    def __init__(
        self, tangent: Linearization, X: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> None:
        self.tangent, self.given, self.y = tangent, tangent.given(X), y.T
        self.weight, self.groups = weight / weight.mean(), np.array(tangent.prior.groups)
        self.point, self.damping = tangent.start, FIRST_DAMPING
        self.precisions = tangent.weights["prior.precisions"]
        self.noise = tangent.weights["prior.noise"]

    @classmethod
    def of(cls, net: NeuralNet, rows: RowSubset) -> Self:
        linearization = Linearization(net.architecture, net.read_tensors())
        return cls(linearization, *rows.data.dense(rows.index))

    def tensors(self) -> dict[str, np.ndarray]:
        """Return the member's tensors, as far as training changes them."""
        variances = {"prior.precisions": self.precisions, "prior.noise": self.noise}
        return self.tangent.tensors(self.point) | variances

    def training_loss(self) -> float:
        return float(np.mean((self.outputs - self.y) ** 2 * self.weight)) / 2

    @property
    def scale(self) -> np.ndarray:
        """What turns an error into deviations of its noise."""
        return np.sqrt(self.weight / self.noise[:, None])

    def linearise(self) -> None:
        self.outputs, jacobian = self.tangent.linearised(self.point, self.given)
        jacobian *= self.scale
        self.jacobian = jacobian.reshape(len(jacobian), -1)
        self.curvature = blas.dsyrk(1.0, self.jacobian.T, trans=True, lower=True)
        self.rounding = _ROUNDING * np.trace(self.curvature)

    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a root ``R`` of the covariance ``R.T @ R``, and the leverage of each target."""
        root = lapack.dtrtri(self._factor(0.0), lower=True, overwrite_c=True)[0]
        whitened = blas.dtrmm(1.0, root, self.jacobian.T, side=True, lower=True, trans_a=True)
        return root, np.einsum("ru,ru->r", whitened, whitened).reshape(self.y.shape)

    def reweigh(self) -> None:
        """Share the rows' degrees of freedom between the groups of unknowns and the noise."""
        root, leverage = self.spread()
        fixed = 1 - (self.precisions + self.rounding) * np.einsum("ij,ij->j", root, root)
        counts, squares = (np.bincount(self.groups, w) for w in (fixed.clip(0), self.point**2))
        self.precisions = ((counts + _COUNT) / (squares + _SQUARE)).clip(*_PRECISIONS)[self.groups]
        noise = self.likeliest_noise(leverage)
        self.damping *= np.median(self.noise / noise)
        self.noise = noise

    def likeliest_noise(self, leverage: np.ndarray) -> np.ndarray:
        spare = (1 - _CAUTION * leverage).sum(axis=1).clip(1)
        return ((self.outputs - self.y) ** 2 @ self.weight / spare).clip(_LEAST_NOISE)

    def descend(self) -> float:
        """Take a step that lowers the cost, if there is one, and return by how much."""
        scale, before = self.scale, self._cost(self.point, self.outputs)
        gradient = self.jacobian @ ((self.outputs - self.y) * scale).ravel()
        gradient += self.precisions * self.point

        def try_step(damping: float) -> tuple[tuple[np.ndarray, np.ndarray], float]:
            factor = self._factor(damping)
            step = -_solve(factor, gradient)
            moved = self.tangent.outputs(self.point + _PROBE * step, self.given) - self.outputs
            bend = ((moved * scale).ravel() / _PROBE - step @ self.jacobian) / _PROBE
            point = self.point + step - _solve(factor, self.jacobian @ bend)
            outputs = self.tangent.outputs(point, self.given)
            return (point, outputs), self._cost(point, outputs)

        accepted = levenberg_marquardt_step(try_step, before, self.damping, _SCHEDULE)
        if accepted is None:
            self.damping = 1.0
            return 0.0
        self.point, self.outputs = accepted.point
        self.damping = accepted.next_damping
        return before - accepted.cost

    def _cost(self, point: np.ndarray, outputs: np.ndarray) -> float:
        return (outputs - self.y) ** 2 @ self.weight @ (1 / self.noise) + self.precisions @ point**2

    def _factor(self, damping: float) -> np.ndarray:
        matrix = self.curvature.copy(order="F")
        np.einsum("ii->i", matrix)[:] += self.precisions + self.rounding + damping
        factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            raise ValueError(
                'solver="evidence" met numbers too large to work with. Check that scaling is on.'
            )
        return factor


def _solve(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return lapack.dpotrs(factor, vector, lower=True)[0]
