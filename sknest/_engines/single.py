"""An engine for one member, with the methods of an engine for several."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from sknest._engines.base import MultiMemberEngine
from sknest._engines.eager import EagerEngine
from sknest._model.member import tensors
from sknest._rows.batches import Batches


class SingleMemberEngine(MultiMemberEngine):
    """Wraps an `EagerEngine`, or a subclass of it. The caller opens the wrapped engine."""

    def __init__(self, engine: EagerEngine) -> None:
        self.engine = engine
        self.name = engine.name

    @property
    def converged(self) -> bool:
        return self.engine.converged

    def tensors(self) -> list[dict[str, Tensor]]:
        return [tensors(self.engine.net.module_)]

    def train(
        self, parts: Sequence[Batches], factors: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[float]:
        return [self.engine.train_epoch(parts[0], factors, rngs[0])]

    def outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        return [self.engine.outputs(batches[0])]

    def unreported_outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        report_batches = self.engine.report_batches
        self.engine.report_batches = False
        try:
            return self.outputs(batches)
        finally:
            self.engine.report_batches = report_batches

    def loss_has_changed(self) -> None:
        self.engine.loss_has_changed()

    def close(self) -> None:
        self.engine.close()
