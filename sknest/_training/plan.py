"""What one call is to do, with no "auto" left."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sknest._model.settings import Settings
from sknest._registry import make_solver
from sknest._solvers.base import Params, Solver


@dataclass(frozen=True)
class Plan:
    member_params: list[Params]  # The estimator's parameters, as resolved for each member.
    validation_fraction: float
    one_pass: bool  # Whether the call is to partial_fit.

    @cached_property
    def settings(self) -> list[Settings]:
        return [Settings.of(params) for params in self.member_params]

    @cached_property
    def solver(self) -> Solver:
        """The first member's solver. Members differ only among the solvers that "auto" takes."""
        return make_solver(self.settings[0].solver)

    @property
    def early_stopping(self) -> bool:
        return self.settings[0].early_stopping

    @property
    def n_tasks(self) -> int:
        """An observer is told of each member or, if there is only one, of each epoch."""
        if len(self.settings) > 1:
            return len(self.settings)
        return self.settings[0].max_iter


@dataclass(frozen=True)
class RunOptions:
    """The estimator's parameters that say where and how a plan is carried out."""

    device: Any
    engine: str
    n_jobs: int | None
    callbacks: list[Any]
    verbose: bool
    shows_epochs: bool = True  # Whether ``verbose`` gives the epochs a progress bar.
