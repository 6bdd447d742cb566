"""Epochs in plain torch: the reference for the compiled engine, and the path for GPUs."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sknest._training.batches import Batches

if TYPE_CHECKING:
    from sknest._training.net import Net


class TorchEngine:
    """Takes skorch's steps. Losses stay on the device, unless a batch-level callback needs them."""

    converged = False
    """Set by a solver that can make no more progress, to end the fit."""

    def __init__(self, net: "Net") -> None:
        self.net, self.report_batches = net, net.has_batch_callbacks()

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        """Pass over the batches once, and return the mean loss."""
        groups, dropout = self.net.optimizer_.param_groups, self.net.module_.network.dropout
        dropout.generator = torch.Generator(batches.device).manual_seed(int(rng.integers(2**62)))
        total: Any = 0.0
        try:
            for batch, factor in zip(batches, factors.tolist(), strict=True):
                self._begin(batch, training=True)
                # The schedule multiplies the optimiser's rates, which a callback may be setting.
                rates = [group["lr"] for group in groups]
                for group in groups:
                    group["lr"] *= factor
                try:
                    step = self.net.train_step(batch)
                finally:
                    for group, rate in zip(groups, rates, strict=True):
                        group["lr"] = rate
                total = total + step["loss"].detach() * len(batch[1])
                self._end(batch, step, training=True)
        finally:
            dropout.generator = None
        return float(total) / len(batches.order)

    def outputs(self, batches: Batches, training: bool = False) -> np.ndarray:
        """Return the network's outputs, as it predicts. ``training`` tells callbacks which rows."""
        parts: list[Tensor] = []
        for batch in batches:
            self._begin(batch, training)
            step = self.net.validation_step(batch)
            parts.append(step["y_pred"])
            self._end(batch, step, training)
        return torch.cat(parts).cpu().numpy()

    def close(self) -> None:
        self.net.optimizer_.zero_grad()
        for state in self.net.optimizer_.state.values():
            if "step" in state:  # RAdam counts in whatever default dtype the caller has set.
                state["step"] = state["step"].float()

    def _begin(self, batch: Any, training: bool) -> None:
        self.net.monitor.check()
        if self.report_batches:
            self.net.notify("on_batch_begin", batch=batch, training=training)

    def _end(self, batch: Any, step: dict[str, Tensor], training: bool) -> None:
        if self.report_batches:
            prefix = "train" if training else "valid"
            self.net.history.record_batch(f"{prefix}_loss", step["loss"].item())
            self.net.history.record_batch(f"{prefix}_batch_size", len(batch[1]))
            self.net.notify("on_batch_end", batch=batch, training=training, **step)
