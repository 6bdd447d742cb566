"""All that fitting makes, as plain data. It is what is stored, and needs no torch."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sknest._intervals.interval_model import IntervalModel
from sknest._model.ensemble import Ensemble
from sknest._registry import make_solver
from sknest._solvers.base import Solver
from sknest._surrogate.error_bars import ErrorBars
from sknest._surrogate.laplace import LaplacePosterior
from sknest._surrogate.posterior import Posterior


@dataclass(frozen=True, eq=False)
class FitResults:
    """What training measured, beside the weights."""

    validation_fraction: float | None = None  # Of the last call that held out rows.
    n_planned: int | None = None  # The members that were meant, if some were left out.
    holdout: str | None = None  # A checksum of the rows and folds, if every call had the same.
    importances: np.ndarray | None = None
    intervals: IntervalModel | None = None  # For a regression, if rows were held out.
    posterior: Posterior | LaplacePosterior | None = None  # If the solver has error bars.
    fidelity: dict[str, float] | None = None  # How closely a student follows its teacher.


@dataclass(frozen=True, eq=False)
class TrainedModel:
    ensemble: Ensemble
    engine: str = "torch"
    results: FitResults = field(default_factory=FitResults)

    @property
    def solver(self) -> Solver:
        """The first member's solver. Members differ only among the solvers that "auto" takes."""
        return make_solver(self.ensemble.members[0].settings.solver)

    @cached_property
    def error_bars(self) -> ErrorBars | None:
        if self.results.posterior is None:
            return None
        return ErrorBars(self.ensemble, self.results.posterior)
