"""The full-batch L-BFGS solver."""

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor

from sknest._engines.batches import Batches
from sknest._engines.eager import EagerEngine, first_present
from sknest._model.parts.base import Part

OPTIONS = {
    "max_iter": 1,
    "max_eval": 25,
    "tolerance_grad": 1e-12,
    "tolerance_change": 1e-20,
    "history_size": 20,
    "line_search_fn": "strong_wolfe",
}
_STALL = 1e-9  # A relative fall in the loss that counts as none.


class LBFGSEngine(EagerEngine):
    """An epoch is one iteration on all rows. The batches only bound the memory."""

    loss, stalls = np.inf, 0

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        found = {f"the optimizer {type(net.optimizer_).__name__}": not net.uses_solver}
        for kind in (type(part) for part in net.architecture.parts):
            found[f"the constraint of {kind.__name__}"] = kind.constrain is not Part.constrain
        return first_present(found)

    def open(self, batches: Batches) -> None:
        self.last: tuple[Tensor, Tensor] | None = None

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        loss = float(self.net.optimizer_.step(lambda: self._loss(batches)))
        self.stalls = self.stalls + 1 if self.loss - loss <= _STALL * abs(loss) else 0
        self.loss, self.converged = loss, self.stalls >= 3
        return loss

    def _loss(self, batches: Batches) -> Tensor:
        # An iteration starts where the last line search ended, with the gradients still in place.
        point = torch.nn.utils.parameters_to_vector(self.net.module_.parameters()).detach()
        if self.last is not None and torch.equal(point, self.last[0]):
            return self.last[1]
        self.net.optimizer_.zero_grad()
        module, decay = self.net.module_.train(), self.net.settings.weight_decay
        layers = (each for each in module.modules() if isinstance(each, torch.nn.Linear))
        penalty = decay / 2 * torch.stack([layer.weight.square().sum() for layer in layers]).sum()
        if penalty.requires_grad:
            penalty.backward()
        total = penalty.detach()
        for X, y in batches:
            self.check_cancelled()
            loss = self.net.get_loss(self.net.infer(X), y, X) * len(y) / len(batches.order)
            loss.backward()
            total = total + loss.detach()
        self.last = point, total
        return total
