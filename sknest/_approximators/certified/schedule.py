"""Share the time among the outputs. All must be proved before any is made smaller."""

from functools import partial

import numpy as np

from sknest._approximators.certified.decoder import BoundedNetwork
from sknest._approximators.certified.search import NetworkSearch
from sknest._approximators.certified.tasks import OutputTask
from sknest._training.resources.budget import Budget
from sknest._utils.blas_threads import one_blas_thread
from sknest._utils.progress import status_line

# Of the time. The rest is kept for a bound on the best networks, in case none is proved by then.
_TRAINING_SHARE = 0.85


def find_networks(
    tasks: list[OutputTask], budget: Budget, rng: np.random.Generator, verbose: bool
) -> list[BoundedNetwork]:
    # A trial step may overflow, and is then rejected.
    with np.errstate(all="ignore"), one_blas_thread(), status_line("Training", verbose) as show:

        def report(output: int, n_parameters: int, error: float) -> None:
            subject = f"output {output}, " if len(tasks) > 1 else ""
            show(f"{subject}{n_parameters} parameters, error {error:.3g}")

        searches = [
            NetworkSearch(task, rng, partial(report, output)) for output, task in enumerate(tasks)
        ]
        _grow_in_turn(searches, budget)
        unproved = [search for search in searches if not search.is_proved]
        for n_done, search in enumerate(unproved):
            search.bound_most_accurate(budget.share(1 / (len(unproved) - n_done)))
        _shrink_in_turn([search for search in searches if search.is_proved], budget)
    return [search.result for search in searches]


def _grow_in_turn(searches: list[NetworkSearch], budget: Budget) -> None:
    training_budget = budget.share(_TRAINING_SHARE)
    while growing := [search for search in searches if search.can_grow]:
        for search in growing:
            if training_budget.is_spent:
                return
            # A proof may use the time that was kept, as it gives a bound even if it is cut short.
            search.grow(training_budget, proof_budget=budget.share(1 / len(growing)))


def _shrink_in_turn(searches: list[NetworkSearch], budget: Budget) -> None:
    while shrinking := [search for search in searches if search.can_shrink]:
        for search in shrinking:
            if budget.is_spent:
                return
            search.shrink(budget)
