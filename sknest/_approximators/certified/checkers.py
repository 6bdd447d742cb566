"""Bound one output's error, or find the points at which a network misses its limit.

There is a checker for each thing that may be known of the target: its formula, its Lipschitz
constant, or only samples. Each also says how a search should treat such a target.
"""

import math
from time import perf_counter
from typing import NamedTuple

import numpy as np

from sknest._approximators.certified.enclosure import EnclosedNetwork
from sknest._approximators.certified.minimax import RIDGE
from sknest._approximators.certified.scaled import ScaledNetwork
from sknest._approximators.certified.sizes import MAX_PARAMETERS
from sknest._approximators.certified.slabs import SlabSearch
from sknest._certify.formula_search import FormulaSearch
from sknest._certify.goal import Goal
from sknest._certify.lipschitz import Lipschitz
from sknest._certify.model import MAX_QUADRATIC_FEATURES
from sknest._certify.search import BranchAndBound
from sknest._certify.target import FunctionValues, SampledTarget
from sknest._formula.graph import TracedFormula
from sknest._training.resources.budget import Budget
from sknest._utils.affine_form import Basis

_MAX_FAILURES = 64  # The points that one proof returns.
_FIRST_MAX_TILES = 2**21  # Of one proof from a formula. It doubles whenever it has not sufficed.
_MAX_SAMPLES = 2**30  # Of one proof for a black box,
_MIN_SAMPLES = 8  # even if time is up.
_CLOSE_GAP = 0.05  # Above the worst error, for a bound that only has to be close.
_SAMPLES_PER_PARAMETER = 2
_ALWAYS_ALLOWED = 20  # Parameters, however few the samples. That is one neuron on four features.


class ProofResult(NamedTuple):
    bound: float  # On the error of the exact network. It holds even if it is above the limit.
    worst_error: float
    failures: np.ndarray  # Rows of X at which the error is too large, the worst first.


class Checker:
    aim: float  # The share of the allowed error that training should aim at.
    ridge = RIDGE
    max_parameters = MAX_PARAMETERS
    patience: float = math.inf  # The sizes in a row that may bring no better score.

    def prove(
        self, network: ScaledNetwork, limit: float, max_error: float, budget: Budget
    ) -> ProofResult:
        """Aim at a bound of `limit`. An error above `max_error` counts as a failure."""
        goal = _LimitGoal(limit, max_error, budget)
        search = self._search(network, goal, budget)
        search.run()
        return ProofResult(search.error_bound, search.worst_error, np.array(goal.failures))

    def close_bound(self, network: ScaledNetwork, budget: Budget) -> float:
        """Return as low a bound as the time allows."""
        search = self._search(network, _TimedGoal(budget), budget)
        search.run()
        return search.error_bound

    def score(self, errors: np.ndarray, n_parameters: int) -> float:
        """Compare networks that miss `tol`, from their errors on the examples. Lower is better."""
        return float(abs(errors).max())

    def _search(
        self, network: ScaledNetwork, goal: Goal, budget: Budget
    ) -> FormulaSearch | BranchAndBound:
        raise NotImplementedError


class FormulaChecker(Checker):
    aim = 0.92

    def __init__(self, f: FunctionValues, formula: TracedFormula, box: np.ndarray) -> None:
        self._f = f
        self._formula = formula
        self._box = box
        self._max_tiles = _FIRST_MAX_TILES

    def prove(
        self, network: ScaledNetwork, limit: float, max_error: float, budget: Budget
    ) -> ProofResult:
        proof = super().prove(network, limit, max_error, budget)
        if proof.bound > limit and len(proof.failures) == 0:
            self._max_tiles *= 2
        return proof

    def _search(self, network: ScaledNetwork, goal: Goal, budget: Budget) -> FormulaSearch:
        degree = 2 if len(self._box) <= MAX_QUADRATIC_FEATURES else 1
        model = EnclosedNetwork(network, Basis(len(self._box), degree))
        return SlabSearch(model, self._values, self._formula, self._box, goal, self._max_tiles)

    def _values(self, points: np.ndarray) -> np.ndarray:
        values, _ = self._f(points)
        return values


class BlackBoxChecker(Checker):
    aim = 0.5  # The samples of a proof grow as a power of one over the room that is left.

    def __init__(
        self,
        f: FunctionValues,
        lipschitz: Lipschitz,
        box: np.ndarray,
        samples: tuple[np.ndarray, np.ndarray],
        seconds_per_sample: float,
    ) -> None:
        """`samples` are points and the values there, which could contradict the constant."""
        self._f = f
        self._lipschitz = lipschitz
        self._box = box
        self._samples = samples
        self._seconds_per_sample = seconds_per_sample

    def prove(
        self, network: ScaledNetwork, limit: float, max_error: float, budget: Budget
    ) -> ProofResult:
        proof = super().prove(network, limit, max_error, budget)
        self._check_against_samples(network, proof.bound)
        return proof

    def close_bound(self, network: ScaledNetwork, budget: Budget) -> float:
        bound = super().close_bound(network, budget)
        self._check_against_samples(network, bound)
        return bound

    def _check_against_samples(self, network: ScaledNetwork, bound: float) -> None:
        """A proof may take very few samples of its own, if the constant is far too small."""
        X, y = self._samples
        errors = abs(network(X) - y)
        if errors.max() > bound:
            evidence = f"the one at {X[errors.argmax()].tolist()} is too far from the others"
            raise ValueError(self._lipschitz.contradiction_message(evidence))

    def _search(self, network: ScaledNetwork, goal: Goal, budget: Budget) -> BranchAndBound:
        # A call of f cannot be cut short, so no more samples are planned than there is time for.
        affordable = (budget.deadline - perf_counter()) / self._seconds_per_sample
        n_samples = int(np.clip(affordable, _MIN_SAMPLES, _MAX_SAMPLES))
        model = EnclosedNetwork(network, Basis(len(self._box)))
        target = SampledTarget(self._f, self._lipschitz, self._box)
        return BranchAndBound(model, target, goal, n_samples)


class SampleChecker(Checker):
    """Its bounds are the largest errors on the samples, which may be noisy. They prove nothing."""

    aim = 0.99
    patience = 3

    def __init__(self, X: np.ndarray, y: np.ndarray, n_distinct: int) -> None:
        self._X = X
        self._y = y
        self._n_distinct = n_distinct
        self.ridge = max(1 / n_distinct, RIDGE)  # As for a standard normal prior.
        affordable = n_distinct // _SAMPLES_PER_PARAMETER
        self.max_parameters = min(max(affordable, _ALWAYS_ALLOWED), MAX_PARAMETERS)

    def prove(
        self, network: ScaledNetwork, limit: float, max_error: float, budget: Budget
    ) -> ProofResult:
        worst_error = self.close_bound(network, budget)
        return ProofResult(worst_error, worst_error, failures=self._X[:0])

    def close_bound(self, network: ScaledNetwork, budget: Budget) -> float:
        return float(abs(network(self._X) - self._y).max())

    def score(self, errors: np.ndarray, n_parameters: int) -> float:
        """The Bayesian information criterion. The worst error would reward following the noise."""
        n = self._n_distinct
        return float(np.mean(errors**2) * n ** (n_parameters / n))


class _TimedGoal(Goal):
    """Asks for a bound that is close to the worst error, and stops when time is up."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget

    def allowed_gap(self, worst_error: float) -> float:
        return _CLOSE_GAP * worst_error

    def is_abandoned(self, worst_error: float) -> bool:
        return self._budget.is_spent


class _LimitGoal(_TimedGoal):
    """Asks for a bound of `limit`, and gives up at an error above `max_error`."""

    def __init__(self, limit: float, max_error: float, budget: Budget) -> None:
        super().__init__(budget)
        self._limit = limit
        self._max_error = max_error
        self._worst: list[tuple[float, np.ndarray]] = []

    @property
    def failures(self) -> list[np.ndarray]:
        return [point for _, point in self._worst]

    def allowed_gap(self, worst_error: float) -> float:
        return self._limit - worst_error

    def is_abandoned(self, worst_error: float) -> bool:
        return worst_error > self._max_error or super().is_abandoned(worst_error)

    def observe(self, points: np.ndarray, errors: np.ndarray) -> None:
        has_failed = errors > self._max_error
        self._worst += zip(errors[has_failed].tolist(), points[has_failed], strict=True)
        self._worst = sorted(self._worst, key=lambda pair: -pair[0])[:_MAX_FAILURES]
