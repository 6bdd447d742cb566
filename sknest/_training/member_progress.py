"""One member in one call: its rows, its records and its best epoch."""

import math
from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping

from sknest._engines.batches import RowSubset
from sknest._model.member import tensors
from sknest._training.members.net import Net
from sknest._training.stopping import BestEpoch


class MemberProgress:
    def __init__(self, net: Net, train: RowSubset, valid: RowSubset | None) -> None:
        self.net, self.train, self.valid = net, train, valid
        self.n_earlier, self.n_epochs = len(net.history), 0
        self.softness = _softness(net, train)
        stops = net.settings.early_stopping and valid is not None
        self.best = BestEpoch(net.settings, net.loss.classifies) if stops else None
        self.outputs: np.ndarray | None = None  # For the validation rows, with the last weights.
        self.make_batches()

    def make_batches(self) -> None:
        self.batches = self.net.get_iterator(self.train, training=True)
        self.valid_batches: Any = self.valid and self.net.get_iterator(self.valid)

    @property
    def is_exhausted(self) -> bool:
        return bool(self.best and self.best.exhausted)

    def is_stopped_by_a_callback(self) -> bool:
        stoppers = [c for _, c in self.net.callbacks_ if isinstance(c, EarlyStopping)]
        return any(stopper.misses_ == stopper.patience for stopper in stoppers)

    def shuffle(self) -> np.random.Generator:
        """Seeding each epoch afresh lets a saved model go on exactly as it would have."""
        rng = np.random.default_rng([self.net.module__seed, len(self.net.history) - 1])
        if self.net.settings.is_stochastic:
            self.batches.order = rng.permutation(self.train.index)
        return rng

    def assess(self, outputs: np.ndarray, progress: float, epoch: int) -> tuple[float, float]:
        """Return the mean validation loss and the accuracy or R^2, and tell early stopping."""
        net, data, index = self.net, self.valid_batches.rows.data, self.valid_batches.order
        y, share = data.y[index], data.weight[index] / data.weight[index].sum(dtype=np.float64)
        rest = torch.from_numpy(y), {"weight": torch.from_numpy(share * len(y))}

        def loss_at(sharpness: float) -> float:
            return net.get_loss(torch.from_numpy(outputs * sharpness), *rest).item()

        loss, self.outputs = loss_at(1), outputs
        if self.best:
            self.best.observe(loss, loss_at, progress, outputs, epoch)
        with np.errstate(all="ignore"):  # The caller reports a divergence.
            return loss, float(net.loss.score(outputs, y, share))

    def record(self, prefix: str, loss: float, n_batches: int) -> None:
        if not math.isfinite(loss):
            raise self._diverged("training loss" if prefix == "train" else "validation loss")
        self.net.record_loss(prefix, loss, n_batches)

    def trim_batches(self) -> dict[str, Any]:
        """Batch records would outgrow the weights, but checkpoints expect one in every epoch."""
        epoch = self.net.history[-1]
        epoch["batches"] = epoch["batches"][-1:] or [{}]
        return epoch

    def finish(self) -> None:
        net = self.net
        if self.best:
            self.best.restore(tensors(net.module_).values())
            self.outputs = self.best.outputs
        if net.history and self.valid is not None:
            net.history[-1]["best_epoch"] = self.best.epoch if self.best else len(net.history)
        net.notify("on_train_end", X=self.train, y=None)
        if net.callbacks:
            net.reconcile()
        # NaN or an infinity times zero is NaN. One sum needs one wait for a GPU.
        if not sum((0 * w.detach()).sum().float() for w in net.module_.eval().parameters()) == 0:
            raise self._diverged("weights")

    def _diverged(self, what: str) -> ValueError:
        return ValueError(
            f"Training diverged: the {what} became NaN or infinite in epoch "
            f"{len(self.net.history)}, with the learning rate learning_rate_init="
            f"{self.net.settings.learning_rate_init:g}. Lower it, and check that scaling is on."
        )


def _softness(net: Net, rows: RowSubset) -> float:
    """Return how far to round a quantile's kink at first. The rounding ends halfway through a fit.

    If most targets are alike, the kink rewards a constant so strongly that the network stays one.
    """
    has_time = net.settings.is_stochastic and not net.history and net.max_epochs > 1
    if net.loss.level is None or not has_time:
        return 0.0
    y = rows.data.y[rows.index]
    return 0.5 if np.median(np.abs(y - np.median(y, axis=0)), axis=0).min() < 0.05 else 0.0
