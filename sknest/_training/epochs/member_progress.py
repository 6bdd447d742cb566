"""One member in one call: its rows, its records and its best epoch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping

from sknest._model.ensemble import MemberState
from sknest._model.function_loss import FunctionLoss
from sknest._model.member import Criterion, tensors
from sknest._rows.device_data import send
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.subset import RowSubset
from sknest._training.epochs.scoring import ValidationScorer
from sknest._training.epochs.softness import HuberThreshold, initial_softness
from sknest._training.epochs.stopping import BestEpoch, rank_by_loss, rank_by_score
from sknest._training.members.net import Net
from sknest._training.select_engine import EngineChoice


class MemberProgress:
    def __init__(
        self,
        net: Net,
        engine: EngineChoice,
        train: RowSubset,
        valid: RowSubset | None,
        scorer: ValidationScorer | None = None,
    ) -> None:
        self.net = net
        self.engine = engine
        self.train = train
        self.valid = valid
        self.scorer = scorer
        self.is_full_batch = net.solver.is_full_batch
        self.n_earlier_epochs = len(net.history)
        self.n_epochs = 0
        self.initial_softness = initial_softness(net, train)
        self.threshold = HuberThreshold(net, train) if net.loss.has_threshold else None
        self.best: BestEpoch | None = None
        if net.settings.early_stopping and valid is not None:
            self.best = BestEpoch(net.settings.n_iter_no_change)
        self._valid_outputs: np.ndarray | None = None  # With the weights that the member has.
        self.make_batches()

    def make_batches(self) -> None:
        self.batches = self.net.get_iterator(self.train, training=True)
        self.valid_batches: Any = None if self.valid is None else self.net.get_iterator(self.valid)
        if self.threshold is not None:
            self.threshold_batches = self.net.get_iterator(self.threshold.rows)

    @property
    def has_stopped(self) -> bool:
        return self.best is not None and self.best.is_out_of_patience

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

    def set_softness(self, progress: float) -> None:
        """Round the loss's kink for an epoch, which begins at this share of the member's epochs."""
        softness = self.initial_softness * max(0, 1 - 2 * progress)
        if self.threshold is not None:
            assert self.threshold.values is not None
            by_output = np.maximum(self.threshold.values, softness)
        elif softness:
            by_output = np.full(self.net.architecture.layers.sizes[-1], softness)
        else:
            return
        if isinstance(self.net.criterion_, Criterion):  # A user may have set another.
            by_output = by_output.astype(self.net.architecture.dtype)
            self.net.criterion_.softness = send(by_output, self.batches.device, wait=False)

    def clear_softness(self) -> None:
        if isinstance(self.net.criterion_, Criterion):
            self.net.criterion_.softness = None

    def validate(
        self,
        outputs: np.ndarray,
        progress: float,
        epoch: int,
        read_member: Callable[[], MemberState],
    ) -> tuple[float, float]:
        """Return the mean validation loss and the score, and tell early stopping."""
        assert self.valid is not None
        net = self.net
        data = self.valid.data
        rows = self.valid.index
        y = data.y[rows]
        shares = data.weight[rows] / data.weight[rows].sum(dtype=np.float64)
        y_tensor = torch.from_numpy(y)
        weights = {"weight": torch.from_numpy(shares * len(y))}

        def loss_at(factor: float) -> float:
            return net.get_loss(torch.from_numpy(outputs * factor), y_tensor, weights).item()

        loss = loss_at(1)
        if not math.isfinite(loss):
            raise self._divergence("validation loss")
        self._valid_outputs = outputs

        if self.scorer is None:
            with np.errstate(all="ignore"):  # R^2 is 0 / 0 for a constant y.
                score = float(net.loss.score(outputs, y, shares))
        else:
            score = self.scorer.score(outputs, read_member, self.valid)

        if self.best is not None:
            if self.scorer is None:
                rank = rank_by_loss(loss, loss_at, net.settings, net.loss.classifies, progress)
            else:
                rank = rank_by_score(score, loss)
            self.best.observe(rank, outputs, epoch)
        return loss, score

    def record_loss(self, prefix: str, loss: float, n_batches: int) -> None:
        if not math.isfinite(loss):
            raise self._divergence("training loss")
        if isinstance(self.net.criterion_, Criterion):
            loss = self.net.loss.in_reported_units(loss)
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
        way_out = "Lower it, and check that scaling is on."
        if isinstance(self.net.loss, FunctionLoss):
            way_out = (
                "Lower it, and check that the loss and its slope are finite for any prediction."
            )
        return ValueError(
            f"Training diverged: the {what} became NaN or infinite in epoch "
            f"{len(self.net.history)}, with the learning rate learning_rate_init="
            f"{self.net.settings.learning_rate_init:g}. {way_out}"
        )


def _has_finite_weights(module: torch.nn.Module) -> bool:
    # NaN or an infinity times zero is NaN. One sum needs only one wait for a GPU.
    total = sum((0 * weight.detach()).sum().float() for weight in module.parameters())
    return bool(total == 0)
