"""Epochs of a solver that takes its own steps, on all rows at once."""

from collections.abc import Callable

import numpy as np
from skorch import NeuralNet

from sknest._engines.eager import EagerEngine
from sknest._rows.batches import Batches


class FullBatchEngine(EagerEngine):
    """An epoch is one iteration of the solver."""

    def __init__(self, net: NeuralNet, check_cancelled: Callable[[], None]) -> None:
        super().__init__(net, check_cancelled)
        self.solver = net.solver  # This instance keeps its state until the call ends.

    def open(self, batches: Batches) -> None:
        self.solver.reset()

    def loss_has_changed(self) -> None:
        self.solver.loss_has_changed()

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        loss = self.solver.iterate(self.net, batches, self.check_cancelled)
        self.converged = self.solver.converged
        if self.report_batches:
            # The solver has tried many points. Show the callbacks the one that it took.
            self.outputs(batches, training=True)
        return loss
