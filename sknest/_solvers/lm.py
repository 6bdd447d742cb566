"""Levenberg-Marquardt, for the squared error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from sknest._model.architecture import Architecture
from sknest._model.settings import Settings
from sknest._solvers.base import FullBatchSolver, OptimizerSpec, Params, ProblemSize
from sknest._utils.shapes import count_weights

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.batches import Batches

MAX_UNKNOWNS = 4096
"""The most numbers that one member may train. Each of its square matrices then takes 128 MiB."""


class LevenbergMarquardtSolver(FullBatchSolver):
    """The history keeps the damping, so that a warm start goes on with it."""

    name = "lm"
    needs_squared_error = True
    operations_per_iteration = 270
    waits_per_iteration = 6

    _has_started = False

    def check_params(self, user_params: Params) -> None:
        super().check_params(user_params)
        if user_params.get("target_statistics"):
            raise ValueError(
                'target_statistics=True needs a solver other than "lm". Leave it at "auto".'
            )

    def check_size(self, architectures: list[Architecture], n_rows: int) -> None:
        n_parameters = max(architecture.n_parameters for architecture in architectures)
        if n_parameters > MAX_UNKNOWNS:
            raise ValueError(
                f'solver="lm" trains at most {MAX_UNKNOWNS:,} parameters in a member, as its '
                f"memory grows with their square; this one has {n_parameters:,}. Lower "
                "hidden_layer_sizes, activation_layer_sizes or feature_channels, or use "
                'solver="lbfgs".'
            )

    def obstacle(self, net: NeuralNet) -> str | None:
        from sknest._solvers.jacobian import PARTS

        if edit := net.user_edit():
            return edit
        for part in net.architecture.parts:
            if type(part) not in PARTS:
                return f"the part {type(part).__name__}"
        return None

    def auto_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        width = _layer_width(size)
        usual = super().auto_values(user_params, recipe, size)
        return usual | {"hidden_layer_sizes": (width, width), "max_iter": 100}

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from sknest._solvers.lm_optimizer import LevenbergMarquardt

        return OptimizerSpec(LevenbergMarquardt, 1, {})

    def iterate(
        self, net: NeuralNet, batches: Batches, check_cancelled: Callable[[], None]
    ) -> float:
        from sknest._solvers.least_squares import LeastSquaresProblem

        optimizer = net.optimizer_
        if not self._has_started and len(net.history) > 1:
            optimizer.resume(net.history[-2].get("damping", math.inf))
        self._has_started = True

        problem = LeastSquaresProblem(net, optimizer.weights, batches, check_cancelled)
        loss_before, gradient, curvature = problem.linearize()
        if not math.isfinite(loss_before):
            return loss_before
        loss = optimizer.descend(problem.loss, loss_before, gradient, curvature, problem.metric())
        self.track_progress(loss_before, loss)
        if loss == loss_before:  # No step helped, and the next iteration would try the same ones.
            self.converged = True
        net.history.record("damping", optimizer.damping)
        return loss


def _layer_width(size: ProblemSize) -> int:
    """Return the width of two layers with a weight for every four rows, and 1,000 at most.

    This solver fits noise as readily as signal, and its cost grows as the weights squared.
    """
    max_weights = min(size.n_rows / 4, 1000)
    for width in range(16, 4, -1):
        if count_weights((size.n_inputs, width, width, size.n_outputs)) <= max_weights:
            return width
    return 4
