"""L-BFGS on all rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from sknest._model.parts.base import Part
from sknest._model.settings import Settings
from sknest._solvers.base import FullBatchSolver, OptimizerSpec

if TYPE_CHECKING:
    from skorch import NeuralNet
    from torch import Tensor

    from sknest._rows.batches import Batches

_OPTIONS = {
    "max_iter": 1,
    "max_eval": 25,
    "tolerance_grad": 1e-12,
    "tolerance_change": 1e-20,
    "history_size": 20,
    "line_search_fn": "strong_wolfe",
}


class LBFGSSolver(FullBatchSolver):
    name = "lbfgs"

    _previous_loss = math.inf
    _last_evaluation: tuple[Tensor, Tensor] | None = None  # The weights, and the loss there.

    def obstacle(self, net: NeuralNet) -> str | None:
        if not net.uses_solver:
            return f"the optimizer {type(net.optimizer_).__name__}"
        for part in net.architecture.parts:
            if type(part).constrain is not Part.constrain:
                return f"the constraint of {type(part).__name__}"
        return None

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from torch.optim import LBFGS

        return OptimizerSpec(LBFGS, 1.0, _OPTIONS)

    def reset(self) -> None:
        self._last_evaluation = None

    def iterate(
        self, net: NeuralNet, batches: Batches, check_cancelled: Callable[[], None]
    ) -> float:
        loss = float(net.optimizer_.step(lambda: self._evaluate(net, batches, check_cancelled)))
        self.track_progress(self._previous_loss, loss)
        self._previous_loss = loss
        return loss

    def _evaluate(
        self, net: NeuralNet, batches: Batches, check_cancelled: Callable[[], None]
    ) -> Tensor:
        """Return the loss with its penalty, and leave its gradients on the weights."""
        import torch

        # An iteration starts where the last line search ended, with the gradients still in place.
        point = torch.nn.utils.parameters_to_vector(net.module_.parameters()).detach()
        if self._last_evaluation is not None:
            last_point, last_loss = self._last_evaluation
            if torch.equal(point, last_point):
                return last_loss

        net.optimizer_.zero_grad()
        module = net.module_.train()
        linears = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        squares = torch.stack([layer.weight.square().sum() for layer in linears])
        penalty = net.settings.weight_decay / 2 * squares.sum()
        if penalty.requires_grad:
            penalty.backward()

        total = penalty.detach()
        for X, y in batches:
            check_cancelled()
            loss = net.get_loss(net.infer(X), y, X) * len(y) / len(batches.order)
            loss.backward()
            total = total + loss.detach()
        self._last_evaluation = point, total
        return total
