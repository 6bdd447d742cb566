"""The full-batch L-BFGS solver."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from sknest._training.batches import Batches
from sknest._training.torch_engine import TorchEngine

if TYPE_CHECKING:
    from sknest._training.net import Net

_STALL = 1e-9  # A relative fall in the loss that counts as none.


class LBFGSEngine(TorchEngine):
    """An epoch is one iteration on all rows. The batches only bound the memory."""

    def __init__(self, net: "Net") -> None:
        super().__init__(net)
        self.weights = [p for p in net.module_.parameters() if p.requires_grad]
        self.optimizer = torch.optim.LBFGS(
            self.weights,
            max_iter=1,
            max_eval=25,
            tolerance_grad=1e-12,
            tolerance_change=1e-20,
            history_size=20,
            line_search_fn="strong_wolfe",
        )
        self.loss, self.stalls = np.inf, 0
        self.last: tuple[Tensor, Tensor] | None = None

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        loss = float(self.optimizer.step(lambda: self._loss(batches)))
        self.stalls = self.stalls + 1 if self.loss - loss <= _STALL * abs(loss) else 0
        self.loss, self.converged = loss, self.stalls >= 3
        return loss

    def _loss(self, batches: Batches) -> Tensor:
        # An iteration starts where the last line search ended, with the gradients still in place.
        point = torch.nn.utils.parameters_to_vector(self.weights).detach()
        if self.last is not None and torch.equal(point, self.last[0]):
            return self.last[1]
        self.optimizer.zero_grad()
        module, decay = self.net.module_.train(), self.net.settings.weight_decay
        squares = [layer.weight.square().sum() for layer in module.network.linears]
        penalty = decay / 2 * torch.stack(squares).sum()
        penalty.backward()
        total = penalty.detach()
        for X, y in batches:
            self.net.monitor.check()
            loss = self.net.get_loss(self.net.infer(X), y, X) * len(y) / len(batches.order)
            loss.backward()
            total = total + loss.detach()
        self.last = point, total
        return total
