"""One member in one call: its rows, its records and its best epoch."""

import math
from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping

from sknest._model.member import tensors
from sknest._rows.batches import RowSubset
from sknest._rows.held_out import HeldOutOutputs
from sknest._training.epochs.stopping import BestEpoch
from sknest._training.members.net import Net
from sknest._training.select_engine import EngineChoice


class MemberProgress:
    def __init__(
        self, net: Net, engine: EngineChoice, train: RowSubset, valid: RowSubset | None
    ) -> None:
        self.net = net
        self.engine = engine
        self.train = train
        self.valid = valid
        self.is_full_batch = net.solver.is_full_batch
        self.n_earlier_epochs = len(net.history)
        self.n_epochs = 0
        self.softness = _softness(net, train)
        self.best: BestEpoch | None = None
        if net.settings.early_stopping and valid is not None:
            self.best = BestEpoch(net.settings, net.loss.classifies)
        self._valid_outputs: np.ndarray | None = None  # With the weights that the member has.
        self.make_batches()

    def make_batches(self) -> None:
        self.batches = self.net.get_iterator(self.train, training=True)
        self.valid_batches: Any = None if self.valid is None else self.net.get_iterator(self.valid)

    @property
    def has_stopped(self) -> bool:
        return self.best is not None and self.best.exhausted

    def is_stopped_by_a_callback(self) -> bool:
        return any(
            isinstance(callback, EarlyStopping) and callback.misses_ == callback.patience
            for _, callback in self.net.callbacks_
        )

    def shuffle(self) -> np.random.Generator:
        """Seeding each epoch afresh lets a saved model go on exactly as it would have."""
        rng = np.random.default_rng([self.net.module__seed, len(self.net.history) - 1])
        if not self.is_full_batch:
            self.batches.order = rng.permutation(self.train.index)
        return rng

    def validate(self, outputs: np.ndarray, progress: float, epoch: int) -> tuple[float, float]:
        """Return the mean validation loss and the score, and tell early stopping."""
        data = self.valid_batches.rows.data
        rows = self.valid_batches.order
        y = data.y[rows]
        shares = data.weight[rows] / data.weight[rows].sum(dtype=np.float64)
        y_tensor = torch.from_numpy(y)
        weights = {"weight": torch.from_numpy(shares * len(y))}

        def loss_at(sharpness: float) -> float:
            scaled = torch.from_numpy(outputs * sharpness)
            return self.net.get_loss(scaled, y_tensor, weights).item()

        loss = loss_at(1)
        self._valid_outputs = outputs
        if self.best:
            self.best.observe(loss, loss_at, progress, outputs, epoch)
        with np.errstate(all="ignore"):  # The caller reports a divergence.
            return loss, float(self.net.loss.score(outputs, y, shares))

    def record_loss(self, prefix: str, loss: float, n_batches: int) -> None:
        if not math.isfinite(loss):
            raise self._divergence("training loss" if prefix == "train" else "validation loss")
        self.net.record_loss(prefix, loss, n_batches)

    def trim_batch_records(self) -> None:
        """Batch records would outgrow the weights, but checkpoints expect one in every epoch."""
        epoch = self.net.history[-1]
        epoch["batches"] = epoch["batches"][-1:] or [{}]

    def finish(self) -> None:
        net = self.net
        if self.best:
            self.best.restore(tensors(net.module_).values())
            self._valid_outputs = self.best.outputs
        if net.history and self.valid is not None:
            net.history[-1]["best_epoch"] = self.best.epoch if self.best else len(net.history)
        net.notify("on_train_end", X=self.train, y=None)
        if net.callbacks:
            net.reconcile()
        net.module_.eval()
        if not _has_finite_weights(net.module_):
            raise self._divergence("weights")

    def held_out_outputs(self) -> HeldOutOutputs | None:
        if self.valid is None or self._valid_outputs is None:
            return None
        return HeldOutOutputs.of(self.valid, self._valid_outputs)

    def _divergence(self, what: str) -> ValueError:
        return ValueError(
            f"Training diverged: the {what} became NaN or infinite in epoch "
            f"{len(self.net.history)}, with the learning rate learning_rate_init="
            f"{self.net.settings.learning_rate_init:g}. Lower it, and check that scaling is on."
        )


def _has_finite_weights(module: torch.nn.Module) -> bool:
    # NaN or an infinity times zero is NaN. One sum needs only one wait for a GPU.
    total = sum((0 * weight.detach()).sum().float() for weight in module.parameters())
    return bool(total == 0)


def _softness(net: Net, rows: RowSubset) -> float:
    """Return how far to round a quantile's kink at first. The rounding ends halfway through a fit.

    If most targets are alike, the kink rewards a constant so strongly that the network stays one.
    """
    has_time = not net.solver.is_full_batch and not net.history and net.max_epochs > 1
    if net.loss.level is None or not has_time:
        return 0.0
    y = rows.data.y[rows.index]
    spreads = np.median(np.abs(y - np.median(y, axis=0)), axis=0)
    return 0.5 if spreads.min() < 0.05 else 0.0
