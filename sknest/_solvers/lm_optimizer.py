"""Levenberg-Marquardt as a torch optimiser, which a skorch net needs to have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sknest._solvers.damping import DampingSchedule, levenberg_marquardt_step

_FIRST_DAMPING = 1.0
# The trials multiply the damping by 2^66 in all, which leaves no step worth taking.
_SCHEDULE = DampingSchedule(first_increase=2, acceleration=2, least_to_increase=0.0, least=1e-15)


class LevenbergMarquardt(torch.optim.Optimizer):
    """A step solves ``(curvature + damping * metric) step = -gradient``."""

    def __init__(self, params: Any, lr: float = 1.0) -> None:
        super().__init__(params, {"lr": lr, "damping": _FIRST_DAMPING})

    @property
    def weights(self) -> list[Tensor]:
        return [weight for weight in self.param_groups[0]["params"] if weight.requires_grad]

    @property
    def damping(self) -> float:
        return self.param_groups[0]["damping"]

    def resume(self, damping: float) -> None:
        """Go on with the damping of an earlier call."""
        self.param_groups[0]["damping"] = min(damping, _FIRST_DAMPING)

    def step(self, closure: Any = None) -> Any:
        raise ValueError(
            'solver="lm" needs the Jacobian of all rows, which a net does not make by itself. '
            "To go on training, call the estimator's fit with warm_start=True."
        )

    @torch.no_grad()
    def descend(
        self,
        measure_loss: Callable[[], float],
        loss: float,
        gradient: Tensor,
        curvature: Tensor,
        metric: Tensor,
    ) -> float:
        """Take a step that lowers the loss, if there is one, and return the loss after it."""
        group = self.param_groups[0]
        start = parameters_to_vector(self.weights)

        def try_step(damping: float) -> tuple[Tensor, float] | None:
            # Cholesky reads the lower triangle alone.
            factor, failed = torch.linalg.cholesky_ex(curvature.add(metric, alpha=damping))
            if failed:
                return None
            step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
            point = start - group["lr"] * step
            self._move_to(point)
            return point, measure_loss()

        accepted = levenberg_marquardt_step(try_step, loss, self.damping, _SCHEDULE)
        if accepted is None:
            self._move_to(start)
            return loss
        group["damping"] = accepted.next_damping
        return accepted.cost

    def _move_to(self, point: Tensor) -> None:
        parts = point.split([weight.numel() for weight in self.weights])
        for weight, values in zip(self.weights, parts, strict=True):
            weight.copy_(values.view_as(weight))
