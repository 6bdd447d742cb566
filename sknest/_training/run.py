"""One member's epochs in one call."""

import math
from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping
from skorch.helper import predefined_split

from sknest._engines.batches import Rows
from sknest._engines.compiled import CompiledEngine
from sknest._engines.eager import EagerEngine
from sknest._model.ensemble import best_epoch
from sknest._model.folded import Inputs
from sknest._model.member import InTorch
from sknest._training.budget import Allowance, Clock
from sknest._training.lbfgs import LBFGSEngine
from sknest._training.levenberg import LevenbergEngine
from sknest._training.monitor import Monitor
from sknest._training.net import Net
from sknest._training.stopping import BestEpoch

_FULL_BATCH_ENGINES: dict[str, type[EagerEngine]] = {"lbfgs": LBFGSEngine, "lm": LevenbergEngine}
# A first guess at the pace: a product of a weight and a row, and a step's fixed cost in those.
_SECONDS_PER_PRODUCT, _PRODUCTS_PER_STEP = 2e-10, 10**6
_LEAST_PART = 0.1  # Of an epoch. Less is not worth the validation that follows it.


def choose_engine(net: Net, wanted: str) -> type[EagerEngine]:
    """An engine must opt in. What none takes trains in eager torch, if the parameters allow."""
    solver = net.settings.solver
    if net.architecture.directions.numbers and (layer := net.altered_layer()):
        raise ValueError(
            f"monotonic_cst holds for members as they were built, but {layer} has other layers, "
            "options or hooks. Undo that change, or fit afresh without the constraint."
        )
    if wanted != "torch":
        if (obstacle := CompiledEngine.obstacle(net)) is None:
            return CompiledEngine
        if wanted == "compiled":
            raise ValueError(f'engine="compiled" cannot train with {obstacle}. Use engine="auto".')
    kind = _FULL_BATCH_ENGINES.get(solver, EagerEngine)
    if obstacle := kind.obstacle(net):
        raise ValueError(f'solver={solver!r} cannot train with {obstacle}. Use solver="adamw".')
    return kind


def _softness(net: Net, rows: Rows) -> float:
    """Return how far to round a quantile's kink at first. The rounding ends halfway through a fit.

    If most targets are alike, the kink rewards a constant so strongly that the network stays one.
    """
    has_time = net.settings.is_stochastic and not net.history and net.max_epochs > 1
    if net.loss.level is None or not has_time:
        return 0.0
    y = rows.data.y[rows.index]
    return 0.5 if np.median(np.abs(y - np.median(y, axis=0)), axis=0).min() < 0.05 else 0.0


class Run:
    """Unlike skorch's ``fit``, it lets Ctrl-C through."""

    def __init__(
        self, net: Net, train: Rows, valid: Rows | None, wanted: str, monitor: Monitor,
        clock: Clock | None = None,
    ) -> None:  # fmt: skip
        self.net, self.train, self.valid, self.wanted = net, train, valid, wanted
        self.monitor, self.is_open = monitor, False
        self.engine = EagerEngine(net, monitor.check)
        self.softness = _softness(net, train)
        stops = net.settings.early_stopping and valid is not None
        self.best = BestEpoch(net.settings, net.loss.classifies) if stops else None
        self.outputs: np.ndarray | None = None  # For the validation rows, with the last weights.
        self.clock = clock or Clock(Allowance())
        work = len(train) * (net.architecture.n_parameters + _PRODUCTS_PER_STEP / net.batch_size)
        self.clock.expect(net.max_epochs, work * _SECONDS_PER_PRODUCT)

    def __call__(self) -> str:
        """Train, and return the name of the engine that ran last."""
        net, datasets = self.net, {"dataset_train": self.train, "dataset_valid": self.valid}
        n_earlier, n_epochs = len(net.history), 0
        net.train_split = None if self.valid is None else predefined_split(self.valid)
        try:
            if self.best and net.history:  # A warm start must not end worse than it began.
                self._open()
                self._assess(progress=1, epoch=best_epoch(net.history))
            self._notify("on_train_begin", X=self.train, y=None)
            while n_epochs < net.max_epochs and not self._is_over(n_epochs):
                self.monitor.before_epoch()
                self._notify("on_epoch_begin", **datasets)
                self._epoch(n_earlier)
                self._notify("on_epoch_end", **datasets)
                self.monitor.advance(1, loss=self._trim_batches()["train_loss"])
                n_epochs += 1
                if self.monitor.after_epoch():
                    break
        except KeyboardInterrupt:  # It is also how skorch's EarlyStopping ends a fit.
            stoppers = [c for _, c in net.callbacks_ if isinstance(c, EarlyStopping)]
            if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
                raise
            self._trim_batches()
        finally:
            net.train_split = None
            self._close()
        if self.best:
            self.best.restore(net.module_)
            self.outputs = self.best.outputs
        if net.history and self.valid is not None:
            net.history[-1]["best_epoch"] = self.best.epoch if self.best else len(net.history)
        self._notify("on_train_end", X=self.train, y=None)
        if net.callbacks:
            net.reconcile()
        if not all(weight.isfinite().all() for weight in net.module_.eval().parameters()):
            raise self._diverged("weights")
        self.monitor.advance(net.settings.max_iter - n_epochs)
        return self.engine.name

    def _is_over(self, n_epochs: int) -> bool:
        self.clock.plan(n_epochs)
        if n_epochs and self.clock.horizon < n_epochs + _LEAST_PART:
            return True
        return self.engine.converged or bool(self.best and self.best.exhausted)

    def _notify(self, event: str, **arguments: Any) -> None:
        """A callback gets the net free of any engine, and the engine is chosen again after it."""
        if self.net.callbacks:
            self._close()
        self.net.notify(event, **arguments)

    def _open(self) -> None:
        if self.is_open:
            return
        net = self.net
        if net.exposed_:
            net.reconcile()
        if net.altered_layer():  # One that fails must do so with a clear message.
            columns = self.train.data.dense(self.train.index[:2])[0].T
            InTorch(net.module_, len(net.classes_))(None, Inputs(np, columns))
        if type(self.engine) is not (kind := choose_engine(net, self.wanted)):
            self.engine = kind(net, self.monitor.check)
        self.batches = net.get_iterator(self.train, training=True)
        self.valid_batches: Any = self.valid and net.get_iterator(self.valid)
        self.engine.open(self.batches)
        self.is_open = True
        if self.best:
            self.best.watch(net.module_)

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.engine.close()

    def _epoch(self, n_earlier: int) -> None:
        self._open()
        net, batches, epoch = self.net, self.batches, len(self.net.history) - 1
        # Seeding each epoch afresh lets a saved model go on exactly as it would have.
        rng = np.random.default_rng([net.module__seed, epoch])
        if stochastic := net.settings.is_stochastic:
            batches.order = rng.permutation(self.train.index)
        done, n_epochs = epoch - n_earlier, min(net.max_epochs, self.clock.horizon)
        if self.softness:
            net.criterion_.softness = self.softness * max(0, 1 - 2 * epoch / n_epochs)
        self._record("train", *self._steps(done, n_earlier, rng))
        if self.softness:
            net.criterion_.softness = 0.0
        if not stochastic and self.engine.report_batches:
            # A full-batch solver tries many points. Show the callbacks the one that it took.
            self.engine.outputs(batches, training=True)
        if net.callbacks and not net.history[-1]["batches"]:
            net.history.new_batch()
        if self.valid is not None:
            loss, score = self._assess(min((done + 1) / n_epochs, 1), epoch + 1)
            self._record("valid", loss, len(self.valid_batches))
            net.history.record("valid_score", score)

    def _steps(self, done: int, n_earlier: int, rng: np.random.Generator) -> tuple[float, int]:
        """Take an epoch's steps, or those that there is time for. Return their loss and count."""
        settings, clock, n_steps = self.net.settings, self.clock, len(self.batches)
        first, n_rows, mean = 0, 0, 0.0
        clock.plan(done)
        while first < n_steps and (count := max(clock.next_steps(n_steps), not first)):
            part = self.batches.stretch(first, count if settings.is_stochastic else n_steps)
            factors = settings.rate_factors(done, n_earlier, n_steps, clock.horizon)
            loss = self.engine.train_epoch(part, factors[first:][: len(part)], rng)
            first, n_rows = first + len(part), n_rows + len(part.order)
            mean += (loss - mean) * (len(part.order) / n_rows)
            clock.plan(done + first / n_steps)
        return mean, first

    def _assess(self, progress: float, epoch: int) -> tuple[float, float]:
        """Return the mean validation loss and the accuracy or R^2, and tell early stopping."""
        batches, net = self.valid_batches, self.net
        outputs, data, index = self.engine.outputs(batches), batches.rows.data, batches.order
        y, share = data.y[index], data.weight[index] / data.weight[index].sum(dtype=np.float64)
        rest = torch.from_numpy(y), {"weight": torch.from_numpy(share * len(y))}

        def loss_at(sharpness: float) -> float:
            return net.get_loss(torch.from_numpy(outputs * sharpness), *rest).item()

        loss, self.outputs = loss_at(1), outputs
        if self.best:
            self.best.observe(loss, loss_at, progress, outputs, epoch)
        with np.errstate(all="ignore"):  # The caller reports a divergence.
            return loss, float(net.loss.score(outputs, y, share))

    def _record(self, prefix: str, loss: float, n_batches: int) -> None:
        if not math.isfinite(loss):
            raise self._diverged("training loss" if prefix == "train" else "validation loss")
        self.net.record_loss(prefix, loss, n_batches)

    def _trim_batches(self) -> dict[str, Any]:
        """Batch records would outgrow the weights, but checkpoints expect one in every epoch."""
        epoch = self.net.history[-1]
        epoch["batches"] = epoch["batches"][-1:] or [{}]
        return epoch

    def _diverged(self, what: str) -> ValueError:
        return ValueError(
            f"Training diverged: the {what} became NaN or infinite in epoch "
            f"{len(self.net.history)}, with the learning rate learning_rate_init="
            f"{self.net.settings.learning_rate_init:g}. Lower it, and check that scaling is on."
        )
