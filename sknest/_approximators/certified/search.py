"""Search for the smallest network whose error on one output is proved to be within `tol`.

The network grows until one is proved. It then loses a neuron or some spans at a time, for as long
as training restores its accuracy. The work is counted in steps, so the clock only cuts it short.
"""

from collections.abc import Callable

import numpy as np

from sknest._approximators.certified.decoder import BoundedNetwork
from sknest._approximators.certified.minimax import MinimaxTrainer, TrainingGoal
from sknest._approximators.certified.network import SplineNetwork
from sknest._approximators.certified.precision import Precision
from sknest._approximators.certified.resize import grown, smaller_networks, zero_network
from sknest._approximators.certified.sizes import growing_shapes
from sknest._approximators.certified.tasks import OutputTask
from sknest._training.resources.budget import Budget

# At each size, some starts are trained for a few steps, and the best of them in full.
_N_FRESH_STARTS = 3  # Beside the one that grows from the best network so far.
_TRIAL_STEPS_TO_GROW = 25
_N_TRAINED_TO_GROW = 2
_N_SMALLER_STARTS = 8
_TRIAL_STEPS_TO_SHRINK = 8
_N_TRAINED_TO_SHRINK = 4
_EXAMPLES_PER_PARAMETER = 4  # On which other neurons learn to stand in for one that is removed.

_MAX_PROOFS = 10  # Of one network.
_NEAR_MISS = 1.1  # An error within this factor of the limit is no new peak, so the aim is lowered:
_AIM_AFTER_NEAR_MISS = 0.97
_AIM_AFTER_SLOW_PROOF = 0.75  # For a proof that reaches its limits, and finds no failure.
_SUM_ROUNDING = 2.0**-40  # Keeps the sum of the limit and the rounding from passing tol.
# An error above the aim is a failure once it has used up this share of the room below the limit.
_ROOM_SHARE = 2 / 3
_MIN_BOUND_SECONDS = 0.02

_LEAST_ERROR = 1e-11  # In the units of training. A proof's own rounding is not far below.


class NetworkSearch:
    """`report` is called with the size and the worst error of each network that is trained."""

    def __init__(
        self, task: OutputTask, rng: np.random.Generator, report: Callable[[int, float], None]
    ) -> None:
        self._task = task
        self._rng = rng
        self._report = report
        self._trainer = MinimaxTrainer(task.pool, task.checker.ridge)
        self._precision = Precision(task.box, task.tol)
        # The share of the allowed error that training aims at. The rest lets the proof finish.
        self._aim = task.checker.aim

        self._zero = zero_network(len(task.units.scaling.columns))
        self._shapes = list(growing_shapes(self._zero.n_inputs, task.checker.max_parameters))
        self._best = self._zero  # The most accurate so far, and later the smallest that is proved.
        self._linear = self._zero
        self._n_sizes_without_gain = 0
        self._results: list[BoundedNetwork] = []  # Of all proofs, also those that missed tol.
        self.is_proved = False
        self.can_shrink = True

    @property
    def can_grow(self) -> bool:
        has_stalled = self._n_sizes_without_gain >= self._task.checker.patience
        return bool(self._shapes) and not (self.is_proved or has_stalled)

    @property
    def result(self) -> BoundedNetwork:
        """The smallest network that keeps `tol`, or else the one with the lowest bound."""
        if self.is_proved:
            return self._results[-1]
        return min(self._results, key=lambda result: result.error_bound)

    def grow(self, budget: Budget, proof_budget: Budget) -> None:
        """Try the next size."""
        shapes = self._shapes.pop(0)
        starts = [self._best, *[self._zero] * _N_FRESH_STARTS] if shapes else [self._zero]
        networks = [grown(start, shapes, self._rng) for start in starts]
        self._n_sizes_without_gain += 1
        ranked = self._trainer.ranked(networks, self._plain_goal, _TRIAL_STEPS_TO_GROW, budget)
        for network in ranked[:_N_TRAINED_TO_GROW]:
            if self._train_and_prove(network, budget, proof_budget) or budget.is_spent:
                return

    def shrink(self, budget: Budget) -> None:
        """Try to prove a smaller network than the last that was proved."""
        inputs = self._task.pool.training_set(
            self._best.n_parameters, _EXAMPLES_PER_PARAMETER
        ).inputs
        networks = list(smaller_networks(self._best, inputs))
        networks = self._trainer.ranked(networks, self._plain_goal, 0, budget)[:_N_SMALLER_STARTS]
        networks = self._trainer.ranked(networks, self._plain_goal, _TRIAL_STEPS_TO_SHRINK, budget)
        for network in networks[:_N_TRAINED_TO_SHRINK]:
            if budget.is_spent or self._train_and_prove(network, budget, budget):
                return
        self.can_shrink = False

    def bound_most_accurate(self, budget: Budget) -> None:
        """Give a result to a search in which no network kept `tol`."""
        self._add_close_bound(self._best, budget)
        # If time was too short for a large network's bound, a linear one's may be lower.
        if self.result.exact_error > _NEAR_MISS * self._worst_error(self._linear):
            self._add_close_bound(self._linear, budget.share(1, _MIN_BOUND_SECONDS))

    def _add_close_bound(self, network: SplineNetwork, budget: Budget) -> None:
        result = self._precision.with_loose_rounding(
            self._task.units.restore(network), self._rounding_points(), self._worst_error(network)
        )
        bound = self._task.checker.close_bound(result.scaled, budget)
        self._results.append(result._replace(exact_error=bound))

    def _worst_error(self, network: SplineNetwork) -> float:
        """Return the worst error on the examples, in the user's units."""
        return float(abs(self._task.pool.all.errors(network)).max() * self._task.units.spread)

    def _train_and_prove(
        self, network: SplineNetwork, budget: Budget, proof_budget: Budget
    ) -> bool:
        """Train, and train further on the points at which the proof fails, until it holds."""
        task = self._task
        aim = self._aim
        limit = task.tol  # On the exact error. It falls once the rounding is proved.

        def goal_for(network: SplineNetwork) -> TrainingGoal:
            scaled = task.units.restore(network)
            allowed = self._precision.allowed_error(scaled, self._rounding_points())
            return self._goal(aim * min(allowed, limit))

        network, worst_error = self._trainer.train(network, goal_for, budget)
        for _ in range(_MAX_PROOFS):
            self._record(network, worst_error)
            if not worst_error <= goal_for(network).error or proof_budget.is_spent:
                return False
            result = self._precision.with_rounding(task.units.restore(network))
            if not self._precision.is_affordable(result.rounding):
                if not self.is_proved and self._precision.turn_to_float64_after_loss():
                    continue  # The same network gets another try.
                return False

            limit = (task.tol - result.rounding) * (1 - _SUM_ROUNDING)
            max_error = limit * (self._aim + _ROOM_SHARE * (1 - self._aim))
            proof = task.checker.prove(result.scaled, limit, max_error, proof_budget)
            if proof.bound <= limit or not self.is_proved:
                self._results.append(result._replace(exact_error=proof.bound))
            if proof.bound <= limit:
                self._best = network
                self.is_proved = True
                return True

            if len(proof.failures) == 0:
                aim = self._aim = aim * _AIM_AFTER_SLOW_PROOF
            else:
                task.pool.add_failures(network, task.units.scaling(proof.failures))
                if proof.worst_error < _NEAR_MISS * limit:
                    aim *= _AIM_AFTER_NEAR_MISS
            network, worst_error = self._trainer.level_peaks(network, goal_for, budget)
        return False

    def _record(self, network: SplineNetwork, worst_error: float) -> None:
        """Report a trained network. Until one is proved, keep it if it is the most accurate."""
        self._report(network.n_parameters, worst_error * self._task.units.spread)
        if self.is_proved:
            return
        if not network.layers:
            self._linear = network
        # The best network is scored anew, since later examples may show errors that it has.
        if self._best is self._zero or self._score(network) < self._score(self._best):
            self._best = network
            self._n_sizes_without_gain = 0
            self._precision.review(self._task.units.restore(network), self._rounding_points())

    def _score(self, network: SplineNetwork) -> float:
        return self._task.checker.score(self._task.pool.all.errors(network), network.n_parameters)

    @property
    def _plain_goal(self) -> TrainingGoal:
        """The goal before any rounding."""
        return self._goal(self._aim * self._task.tol)

    def _goal(self, error: float) -> TrainingGoal:
        in_training_units = max(error / self._task.units.spread, _LEAST_ERROR)
        return TrainingGoal(in_training_units, self._precision.is_float32)

    def _rounding_points(self) -> np.ndarray:
        inputs = self._task.pool.few().inputs
        return self._task.units.scaling.points(inputs, self._task.box)
