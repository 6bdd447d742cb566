"""Train networks of one size until the worst error meets a goal, or clearly will not.

Least squares comes first, since it is quick and finds the function's shape. Higher norms then level
the peaks of the error. Between the runs, the examples gain the points where the error is largest.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sknest._approximators.certified.examples import ExamplePool
from sknest._approximators.certified.network import SplineNetwork
from sknest._approximators.certified.training import NormDescent, Penalty
from sknest._training.resources.budget import Budget

RIDGE = 1e-5  # For a target without noise, as a share of the squared error.

_STEPS_PER_CHECK = 10
_MAX_CHECKS = 60
_MIN_RATE = 0.002  # The share of its norm that a run must gain between two checks,
_FAST_RATE = 0.03  # and a gain at which it goes on however far it has to go.
_HORIZON = 30  # At a lower rate, it must be on course to reach its target in so many checks.
_HIGH_PEAK = 1.5  # A stage is run again if the examples missed an error this many times their own.
_FLOAT32_JITTER = 5e-6  # About 80 roundings.


class _NormStage(NamedTuple):
    power: int
    examples_per_parameter: int
    max_runs: int
    # As shares of the goal: a norm that is low enough to move on, and one too high to be of use.
    sufficient: float
    hopeless: float


_STAGES = [
    _NormStage(power=2, examples_per_parameter=8, max_runs=2, sufficient=0.38, hopeless=0.59),
    _NormStage(power=8, examples_per_parameter=16, max_runs=3, sufficient=0.64, hopeless=0.77),
]
# It is judged by its worst error, and not by its norm.
_LAST_STAGE = _NormStage(
    power=32, examples_per_parameter=16, max_runs=12, sufficient=0.96, hopeless=1
)


class TrainingGoal(NamedTuple):
    error: float
    is_float32: bool  # Whether the network must bear the rounding of float32.


# A network's goal depends on the network, since its rounding takes a part of tol.
GoalFor = Callable[[SplineNetwork], TrainingGoal]


class TrainedNetwork(NamedTuple):
    network: SplineNetwork
    worst_error: float  # That was found.


class MinimaxTrainer:
    def __init__(self, pool: ExamplePool, ridge: float) -> None:
        self._pool = pool
        self._ridge = ridge

    def ranked(
        self, networks: list[SplineNetwork], goal: TrainingGoal, n_steps: int, budget: Budget
    ) -> list[SplineNetwork]:
        """Train some networks a little by least squares, and return them with the best first."""
        size = max((network.n_parameters for network in networks), default=0)
        runs = [self._start(network, size, _STAGES[0], goal) for network in networks]
        for run in runs:
            run.run(n_steps, budget)
        return [run.network for run in sorted(runs, key=lambda run: run.norm)]

    def train(self, network: SplineNetwork, goal_for: GoalFor, budget: Budget) -> TrainedNetwork:
        goal = goal_for(network)
        for stage in _STAGES:
            for _ in range(stage.max_runs):
                run = self._start(network, network.n_parameters, stage, goal)
                _descend(run, lambda run: run.norm, stage.sufficient * goal.error, budget)
                network = run.network
                worst_error = self._pool.add_peaks(network, level=_worst_error(run))
                goal = goal_for(network)
                is_hopeless = run.norm > stage.hopeless * goal.error
                if is_hopeless or worst_error <= goal.error or budget.is_spent:
                    return TrainedNetwork(network, worst_error)
                if worst_error < _HIGH_PEAK * _worst_error(run):
                    break
        return self.level_peaks(network, goal_for, budget)

    def level_peaks(
        self, network: SplineNetwork, goal_for: GoalFor, budget: Budget
    ) -> TrainedNetwork:
        """Take the last stage alone, for a network that is already near its goal."""
        trained = []
        goal = goal_for(network)
        for _ in range(_LAST_STAGE.max_runs):
            run = self._start(network, network.n_parameters, _LAST_STAGE, goal)
            _descend(run, _worst_error, _LAST_STAGE.sufficient * goal.error, budget)
            network = run.network
            level = min(_worst_error(run), _LAST_STAGE.sufficient * goal.error)
            trained.append(TrainedNetwork(network, self._pool.add_peaks(network, level)))
            is_hopeless = _worst_error(run) > _LAST_STAGE.hopeless * goal.error
            goal = goal_for(network)
            if trained[-1].worst_error <= goal.error:
                return trained[-1]
            if is_hopeless or budget.is_spent:
                break
        return min(trained, key=lambda each: each.worst_error)

    def _start(
        self, network: SplineNetwork, size: int, stage: _NormStage, goal: TrainingGoal
    ) -> NormDescent:
        """The examples are those for a network with `size` parameters."""
        examples = self._pool.training_set(size, stage.examples_per_parameter)
        jitter = _FLOAT32_JITTER if goal.is_float32 else 0.0
        penalty = Penalty(self._ridge, RIDGE * goal.error**2, jitter)
        return NormDescent(network, examples, stage.power, penalty)


def _worst_error(run: NormDescent) -> float:
    return float(np.abs(run.errors).max())


def _descend(
    run: NormDescent, measure: Callable[[NormDescent], float], target: float, budget: Budget
) -> None:
    """Take steps until the measure is down to the target, or falls too slowly to get there."""
    norms = [run.norm]
    for _ in range(_MAX_CHECKS):
        if measure(run) <= target or not run.run(_STEPS_PER_CHECK, budget) or run.norm == 0:
            return
        norms.append(run.norm)
        if len(norms) > 2:
            rate = math.log(norms[-3] / norms[-1]) / 2
            is_too_slow = rate * _HORIZON < math.log(measure(run) / target) and rate < _FAST_RATE
            if is_too_slow or rate < _MIN_RATE:
                return
