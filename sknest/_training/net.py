"""One member's net. skorch runs the loop and the callbacks, and an engine each epoch."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochTimer,
    LoadInitState,
    LRScheduler,
    TrainEndCheckpoint,
)
from skorch.helper import predefined_split
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sknest._training.batches import Batches, Rows, chunk_rows
from sknest._training.compiled_engine import CompiledEngine
from sknest._training.isolation import ordinary_torch
from sknest._training.lbfgs import LBFGSEngine
from sknest._training.levenberg import LevenbergEngine
from sknest._training.member import Architecture, Member
from sknest._training.monitor import Monitor
from sknest._training.objective import Objective
from sknest._training.optimizers import make_optimizer
from sknest._training.settings import CLASS_LOSSES, STOCHASTIC_SOLVERS, Settings
from sknest._training.stopping import BestEpoch, StopTraining
from sknest._training.torch_engine import TorchEngine

_FULL_BATCH_ENGINES: dict[str, type[TorchEngine]] = {"lbfgs": LBFGSEngine, "lm": LevenbergEngine}


def unnamed(entry: Any) -> Any:
    """Return the callback of an entry, which may be a (name, callback) pair."""
    return entry[-1] if isinstance(entry, tuple | list) else entry


def _overrides(callback: Any, *hooks: str) -> bool:
    kind = callback if isinstance(callback, type) else type(callback)
    return any(getattr(kind, hook) is not getattr(Callback, hook) for hook in hooks)


def needs_batches(callback: Any) -> bool:
    """Tell whether a callback (an instance, a class or a named pair) acts inside an epoch."""
    callback = unnamed(callback)
    if type(callback) is LRScheduler and callback.step_every == "epoch":
        return False
    return _overrides(callback, "on_batch_begin", "on_batch_end", "on_grad_computed")


def steers_steps(callback: Any) -> bool:
    """Tell whether a callback (an instance or a class) sets the steps' rates or gradients."""
    schedules = callback is LRScheduler or isinstance(callback, LRScheduler)
    return schedules or _overrides(callback, "on_grad_computed")


def _keep_last_batch(epoch: dict[str, Any]) -> None:
    """Batch records would outgrow the weights, but checkpoints expect one in every epoch."""
    epoch["batches"] = epoch["batches"][-1:] or [{}]


def _prefix_files(callbacks: list[Any], prefix: str) -> None:
    """Give a member checkpoint files of its own, so that it never loads another's weights."""
    given = map(unnamed, callbacks)
    for callback in {c.checkpoint if isinstance(c, LoadInitState) else c for c in given}:
        if isinstance(callback, Checkpoint | TrainEndCheckpoint):
            for name, file in vars(callback).items():
                if name.startswith("f_") and isinstance(file, str | os.PathLike):
                    folder, base = os.path.split(file)
                    setattr(callback, name, os.path.join(folder, prefix + base))


class Net(NeuralNet):
    """One member of an estimator. It works on encoded tables and standardised targets."""

    def __init__(self, *args: Any, settings: Settings, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.settings = settings

    @classmethod
    def build(cls, architecture: Architecture, settings: Settings, seed: int) -> Self:
        """Make an untrained member on the CPU."""
        with ordinary_torch():
            return cls(
                Member,
                Objective,
                module__architecture=architecture,
                module__seed=seed,
                criterion__loss=settings.loss,
                criterion__quantile=settings.quantile,
                settings=settings,
                train_split=None,
                verbose=0,
            ).initialize()

    def configure(
        self, settings: Settings, callbacks: Iterable[Any] | None, file_prefix: str = ""
    ) -> None:
        """Take new settings and fresh copies of the callbacks. The optimiser keeps its moments."""
        self.settings, state = settings, self.optimizer_.state
        self.initialize_optimizer().optimizer_.state.update(state)
        self.callbacks = copy.deepcopy(list(callbacks or ()))
        if file_prefix:
            _prefix_files(self.callbacks, file_prefix)
        for _, callback in self.initialize_callbacks().callbacks_:
            if isinstance(callback, LRScheduler) and callback.policy_ is not ReduceLROnPlateau:
                vars(callback).setdefault("last_epoch", -1)  # The rates start afresh, so it must.

    def move(self, device: torch.device) -> None:
        with ordinary_torch():
            self.device = device
            self.module_.to(device)
            # Loading puts each part of the state where this optimiser wants it.
            self.optimizer_.load_state_dict(self.optimizer_.state_dict())

    def train_on(self, train: Rows, valid: Rows | None, engine: str, monitor: Monitor) -> Self:
        """Train as the settings say. Unlike skorch's ``fit``, this lets Ctrl-C through."""
        settings = self.settings
        self.monitor, self._earlier_epochs = monitor, len(self.history)
        self.train_split = None if valid is None else predefined_split(valid)
        with ordinary_torch():
            kind = _FULL_BATCH_ENGINES.get(settings.solver, TorchEngine)
            self._engine = CompiledEngine(self) if engine == "compiled" else kind(self)
            self._best = None
            try:
                if settings.early_stopping and valid is not None:
                    self._best = BestEpoch(self.module_, settings.n_iter_no_change)
                    if self.history:  # A warm start must not end worse than it began.
                        self._best.observe(self._assess(self.get_iterator(valid))[0])
                self._loop(train)
            finally:
                self._engine.close()
                self.train_split = None
                del self._engine, self._best, self.monitor
        monitor.advance(settings.max_iter - (len(self.history) - self._earlier_epochs))
        return self

    def _loop(self, train: Rows) -> None:
        if self.callbacks:  # A stored history comes back with no batch records.
            for epoch in self.history:
                _keep_last_batch(epoch)
        self.notify("on_train_begin", X=train, y=None)
        try:
            self.fit_loop(train)
        except StopTraining:
            pass
        except KeyboardInterrupt:
            stoppers = [c for _, c in self.callbacks_ if isinstance(c, EarlyStopping)]
            if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
                raise
        _keep_last_batch(self.history[-1])
        if self._best is not None:
            self._best.restore()
        self.notify("on_train_end", X=train, y=None)
        self.module_.eval()
        if not all(p.isfinite().all() for p in self.module_.parameters()):
            raise self._diverged("weights")

    def run_single_epoch(self, iterator: Any, training: bool, *args: Any, **kwargs: Any) -> None:
        if iterator is None:
            return
        if not hasattr(self, "_engine"):  # Someone is using this net as a plain skorch net.
            super().run_single_epoch(iterator, training, *args, **kwargs)
        elif training:
            epoch = len(self.history) - 1
            # Seeding each epoch afresh lets a saved model go on exactly as it would have.
            rng = np.random.default_rng([self.module__seed, epoch])
            if self.settings.solver in STOCHASTIC_SOLVERS:
                iterator.order = rng.permutation(iterator.rows.index)
            earlier = self._earlier_epochs
            factors = self.settings.rate_factors(epoch - earlier, earlier, len(iterator))
            self._record("train", self._engine.train_epoch(iterator, factors, rng), len(iterator))
            if self.settings.solver not in STOCHASTIC_SOLVERS and self.has_batch_callbacks():
                # A full-batch solver tries many points. Show the callbacks the one that it took.
                TorchEngine(self).outputs(iterator, training=True)
            if not self.history[-1]["batches"]:
                self.history.new_batch()
        else:
            loss, score = self._assess(iterator)
            self._record("valid", loss, len(iterator))
            self.history.record("valid_score", score)
            if self._best is not None:
                self._best.observe(loss)

    def _assess(self, batches: Batches) -> tuple[float, float]:
        data, index = batches.rows.data, batches.rows.index
        return self.criterion_.assess(
            self._engine.outputs(batches), data.y[index], data.weight[index]
        )

    def _record(self, prefix: str, loss: float, n_batches: int) -> None:
        if not math.isfinite(loss):
            raise self._diverged("training loss" if prefix == "train" else "validation loss")
        key = f"{prefix}_loss"
        lowest = next((e[key] for e in reversed(self.history) if e.get(f"{key}_best")), math.inf)
        self.history[-1].update(
            {key: loss, f"{key}_best": loss < lowest, f"{prefix}_batch_count": n_batches}
        )

    def _diverged(self, what: str) -> ValueError:
        return ValueError(
            f"Training diverged: the {what} became NaN or infinite in epoch {len(self.history)}, "
            f"with the learning rate learning_rate_init={self.settings.learning_rate_init:g}. "
            "Lower it, and check that scaling is on."
        )

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        super().notify(method_name, **cb_kwargs)
        if method_name == "on_epoch_end" and hasattr(self, "_engine"):
            epoch = self.history[-1]
            _keep_last_batch(epoch)
            self.monitor.advance(1, loss=epoch["train_loss"])
            if self._engine.converged or (self._best is not None and self._best.exhausted):
                raise StopTraining

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint pickles the net in the middle of a fit. Leave out the fit and its data."""
        state = super().__getstate__() | {"train_split": None}
        return {k: v for k, v in state.items() if k not in ("_engine", "_best", "monitor")}

    def has_batch_callbacks(self) -> bool:
        return any(map(needs_batches, self.callbacks_))

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        """Make the optimiser, and bring skorch's own parameters in line with the settings."""
        settings = self.settings
        self.optimizer_ = make_optimizer(self.module_, settings)
        self.module_.network.dropout.p = settings.dropout
        self.lr, self.max_epochs = settings.learning_rate_init, settings.max_iter
        self.batch_size = settings.batch_size
        return self

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if not isinstance(dataset, Rows):
            loader = super().get_iterator(dataset, training)
            if not training:  # Even without shuffling, it would draw from the global generator.
                loader.generator = torch.Generator()
            return loader
        architecture, device = self.module_.architecture, torch.device(self.device)
        if training and self.settings.solver in STOCHASTIC_SOLVERS:
            return Batches(dataset, self.batch_size, device, 2 if architecture.batch_norm else 1)
        return Batches(dataset, chunk_rows(architecture), device)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        x = x["X"] if isinstance(x, Mapping) else x
        dtype = getattr(torch, self.module_.architecture.dtype)
        return self.module_(x.to(self.device, dtype))

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        weight = X["weight"] if isinstance(X, Mapping) else None
        return self.criterion_(y_pred, y_true.to(y_pred), weight)

    # With these, skorch's scoring callbacks see a classifier of class indices, or a regressor.

    def _get_predict_nonlinearity(self) -> Any:
        return self.criterion_.link

    def predict(self, X: Any) -> np.ndarray:
        values = self.predict_proba(X)
        if self.settings.loss == "softmax":
            return values.argmax(axis=1)
        if self.settings.loss == "sigmoid":
            return (values > 0.5).astype(int)
        return values[:, 0] if values.shape[1] == 1 else values

    def score(self, X: Any, y: Any) -> float:
        metric = accuracy_score if self.settings.loss in CLASS_LOSSES else r2_score
        return metric(y, self.predict(X))

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(len(self.module_.architecture.output_bias))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        classifies = self.settings.loss in CLASS_LOSSES
        tags.estimator_type = "classifier" if classifies else "regressor"
        return tags
