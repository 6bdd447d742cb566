"""Epochs in eager torch: the reference for every other engine, and the one that runs anything."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor

from sknest._rows.batches import Batches
from sknest.nn._network import _Dropout


class EagerEngine:
    """Takes skorch's steps. Losses stay on the device, unless a batch-level callback needs them.

    Another engine for one member is a subclass that says in `obstacle` what it cannot do. The net
    may change between `close` and the next `open`.
    """

    name = "torch"
    converged = False
    """Set by a solver that can make no more progress, to end the fit."""

    def __init__(self, net: NeuralNet, check_cancelled: Callable[[], None]) -> None:
        self.net = net
        self.check_cancelled = check_cancelled
        self.report_batches = net.has_batch_callbacks()
        self._epoch_rng: np.random.Generator | None = None  # The one that seeded `_generator`.
        self._generator: torch.Generator | None = None

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        """Name something about the net that this engine would not honour."""
        return None

    def open(self, batches: Batches) -> None:
        """Get ready to train on these batches, with the net as it now is."""

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        """Pass over the batches once, and return the mean loss.

        ``factors`` multiplies the learning rates at each step, and ``rng`` draws the dropout.
        """
        if rng is not self._epoch_rng:  # A time limit may cut an epoch into several calls.
            self._generator = torch.Generator(batches.device).manual_seed(int(rng.integers(2**62)))
            self._epoch_rng = rng
        dropouts = [module for module in self.net.module_.modules() if isinstance(module, _Dropout)]
        for dropout in dropouts:
            dropout.generator = self._generator

        loss_sum: Any = 0.0
        try:
            for batch, factor in zip(batches, factors.tolist(), strict=True):
                self._begin_batch(batch, training=True)
                step = self._train_step(batch, factor)
                loss_sum = loss_sum + step["loss"].detach() * len(batch[1])
                self._end_batch(batch, step, training=True)
        finally:
            for dropout in dropouts:
                dropout.generator = None
        return float(loss_sum) / len(batches.order)

    def _train_step(self, batch: Any, rate_factor: float) -> dict[str, Tensor]:
        """The schedule multiplies the optimiser's rates, which a callback may be setting."""
        groups = self.net.optimizer_.param_groups
        rates = [group["lr"] for group in groups]
        for group in groups:
            group["lr"] *= rate_factor
        try:
            return self.net.train_step(batch)
        finally:
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate

    def outputs(self, batches: Batches, training: bool = False) -> np.ndarray:
        """Return the network's outputs, as it predicts. ``training`` tells callbacks which rows."""
        outputs: list[Tensor] = []
        for batch in batches:
            self._begin_batch(batch, training)
            step = self.net.validation_step(batch)
            outputs.append(step["y_pred"])
            self._end_batch(batch, step, training)
        return torch.cat(outputs).cpu().numpy()

    def loss_has_changed(self) -> None:
        """Forget anything that was learned about the criterion in earlier epochs."""

    def close(self) -> None:
        """Leave the module and the optimiser in a state that any engine can go on from."""
        self.net.optimizer_.zero_grad()
        for state in self.net.optimizer_.state.values():
            if isinstance(state.get("step"), Tensor):  # RAdam counts in the caller's default dtype.
                state["step"] = state["step"].float()

    def _begin_batch(self, batch: Any, training: bool) -> None:
        self.check_cancelled()
        if self.report_batches:
            self.net.notify("on_batch_begin", batch=batch, training=training)

    def _end_batch(self, batch: Any, step: dict[str, Tensor], training: bool) -> None:
        if self.report_batches:
            prefix = "train" if training else "valid"
            self.net.history.record_batch(f"{prefix}_loss", step["loss"].item())
            self.net.history.record_batch(f"{prefix}_batch_size", len(batch[1]))
            self.net.notify("on_batch_end", batch=batch, training=training, **step)


def shrink(optimizer: torch.optim.Optimizer) -> None:
    """Take the proximal step of an L1 penalty, which leaves some weights at exactly zero."""
    for group in optimizer.param_groups:
        if not group.get("shrink"):
            continue
        for tensor in group["params"]:
            if tensor.grad is not None:
                # This is softshrink, with the threshold as a tensor. The rate changes at each
                # step, and MPS would build a new graph for each new number.
                threshold = tensor.new_ones(()) * (group["lr"] * group["shrink"])
                tensor.sub_(tensor.clamp(-threshold, threshold))
