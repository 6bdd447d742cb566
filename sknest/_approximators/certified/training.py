"""Lower a p-norm of a network's errors, by Levenberg-Marquardt with geodesic acceleration.

At p = 2 this is least squares. As p grows, the norm nears the worst error.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from sknest._approximators.certified.network import SplineNetwork
from sknest._solvers.damping import DampingSchedule, levenberg_marquardt_step
from sknest._training.resources.budget import Budget

_SCHEDULE = DampingSchedule(first_increase=2, acceleration=1.5, least_to_increase=0, least=1e-15)
_PROBE = 0.1  # The share of a step at which the errors' curvature along it is measured.
_LEAST_WEIGHT = 1e-4  # A point with less, as a share of the mean, is left out of a step's system.


class Examples(NamedTuple):
    inputs: np.ndarray  # (n_inputs, n_points)
    targets: np.ndarray  # (n_points,)

    def select(self, points: np.ndarray | slice) -> "Examples":
        return Examples(self.inputs[:, points], self.targets[points])

    def joined(self, other: "Examples") -> "Examples":
        return Examples(*map(np.hstack, zip(self, other, strict=True)))

    def errors(self, network: SplineNetwork) -> np.ndarray:
        return network(self.inputs) - self.targets


def p_norm(errors: np.ndarray, power: int) -> float:
    """Return ``mean(abs(errors) ** power) ** (1 / power)``, without overflow."""
    largest = abs(errors).max()
    if not 0 < largest < math.inf:
        return 0.0 if largest == 0 else math.inf
    return float(largest * np.mean((abs(errors) / largest) ** power) ** (1 / power))


class Penalty(NamedTuple):
    """What each parameter's square adds to the cost."""

    ridge: float  # Times the square of the norm,
    least: float  # but no less than this.
    # Each parameter counts as if it could be off by this share of itself. That steers away from
    # large terms that cancel, whose rounding is large too.
    jitter: float


class NormDescent:
    """Its cost is the square of the norm, plus a penalty that is set anew at each step."""

    def __init__(
        self, network: SplineNetwork, examples: Examples, power: int, penalty: Penalty
    ) -> None:
        self.network = network
        self.errors = examples.errors(network)
        self._examples = examples
        self._power = power
        self._penalty = penalty
        self._damping = max(min(self.norm, 0.1) ** 2, _SCHEDULE.least)

    @property
    def norm(self) -> float:
        return p_norm(self.errors, self._power)

    def run(self, n_steps: int, budget: Budget) -> bool:
        """Return False if a step finds no lower cost, or if time is up."""
        return all(not budget.is_spent and self._step() for _ in range(n_steps))

    def _step(self) -> bool:
        norm = self.norm
        if not 0 < norm < math.inf:
            return False
        # The cost is then near a weighted sum of squares.
        weights = (abs(self.errors) / norm) ** (self._power - 2)
        (points,) = np.nonzero(weights > _LEAST_WEIGHT)
        inputs = self._examples.inputs[:, points]
        factors = np.sqrt(weights[points] * ((self._power - 1) / len(weights)))

        parameters = self.network.parameters()
        forward = self.network.forward(inputs)
        jacobian = self.network.jacobian(forward, factors)
        curvature = jacobian @ jacobian.T
        gradient = jacobian @ (factors * self.errors[points]) / (self._power - 1)
        ridge, least, jitter = self._penalty
        penalties = max(ridge * norm * norm, least)
        penalties += jitter**2 * np.diag(curvature) / (self._power - 1)
        gradient += penalties * parameters

        def cost(errors: np.ndarray, parameters: np.ndarray) -> float:
            return float(np.square(p_norm(errors, self._power)) + penalties @ parameters**2)

        def try_step(damping: float) -> tuple[tuple[SplineNetwork, np.ndarray], float] | None:
            system = curvature + np.diag(damping + penalties)
            try:
                cholesky = cho_factor(system, overwrite_a=True, check_finite=False)
            except LinAlgError:
                return None
            step = -cho_solve(cholesky, gradient, check_finite=False)
            # A second step cancels what the errors gain from their curvature along the first.
            probe = self.network.with_parameters(parameters + _PROBE * step)
            change = factors * (probe(inputs) - forward.output)
            second_order = (change - _PROBE * step @ jacobian) / _PROBE**2
            step -= cho_solve(cholesky, jacobian @ second_order, check_finite=False)

            network = self.network.with_parameters(parameters + step)
            errors = self._examples.errors(network)
            return (network, errors), cost(errors, parameters + step)

        old_cost = cost(self.errors, parameters)
        accepted = levenberg_marquardt_step(try_step, old_cost, self._damping, _SCHEDULE)
        if accepted is not None:
            self.network, self.errors = accepted.point
            self._damping = accepted.next_damping
        return accepted is not None
