"""One member as a skorch net. Its parameters say what ran, and what is set on it counts."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from skorch.callbacks import Callback, EpochTimer, LRScheduler
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sknest._engines.eager import shrink
from sknest._model.architecture import Architecture
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Loss, Softmax
from sknest._model.member import Criterion, Member, tensors
from sknest._model.settings import Settings
from sknest._registry import make_solver
from sknest._rows.batches import Batches
from sknest._rows.subset import RowSubset
from sknest._training.members.callbacks import copy_for_member, needs_batches
from sknest._training.members.live_edits import EditableNet
from sknest._training.members.param_groups import parameter_groups
from sknest.nn._network import _Dropout


class Net(EditableNet):
    """One member of an estimator. It works on encoded tables and standardised targets."""

    device: Any
    best_losses_: Mapping[str, tuple[int, float]] = {}  # With the count of epochs that were read.

    def __init__(self, *args: Any, loss: Loss, settings: Settings, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loss, self.settings = loss, settings

    @classmethod
    def build(cls, architecture: Architecture, loss: Loss, settings: Settings, seed: int) -> Self:
        """Make an untrained member on the CPU."""
        net = cls(
            Member,
            Criterion(loss),
            module__architecture=architecture,
            module__seed=seed,
            loss=loss,
            settings=settings,
            predict_nonlinearity=partial(_link, loss),
            train_split=None,
            verbose=0,
        )
        with ordinary_torch():
            net._apply_settings(settings)
            net._apply_optimizer_settings()
            net.initialize()
            net.record_outline()
        return net

    def _apply_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.max_epochs = settings.max_iter
        self.batch_size = settings.batch_size

    def _apply_optimizer_settings(self) -> None:
        spec = self.solver.optimizer(self.settings)
        self.optimizer = spec.kind
        self.lr = spec.learning_rate
        options = spec.options | self.get_params_for("optimizer")
        if "weight_decay" in options:
            options["weight_decay"] = self.settings.weight_decay
        for name, value in options.items():
            setattr(self, f"optimizer__{name}", value)

    def configure(self, settings: Settings, callbacks: Iterable[Any], file_prefix: str) -> None:
        """Take new settings and fresh callbacks. An optimiser that a user has set stays."""
        self.follow_replaced_components()
        self.warn_of_overruled_edits(make_solver(settings.solver).optimizer(settings))
        owns_optimizer = self.owns_optimizer
        is_as_built = settings == self.settings and not (self.exposed_ or self.optimizer_.state)
        self._apply_settings(settings)
        if owns_optimizer:
            self._apply_optimizer_settings()
            if not is_as_built:
                self.renew_optimizer()

        for module in self.module_.modules():
            if isinstance(module, _Dropout):
                module.p = settings.dropout

        self.callbacks = copy_for_member(callbacks, file_prefix)
        if self.callbacks:
            self.exposed_ = True
        for _, callback in self.initialize_callbacks().callbacks_:
            if isinstance(callback, LRScheduler) and callback.policy_ is not ReduceLROnPlateau:
                vars(callback).setdefault("last_epoch", -1)  # The rates start afresh, so it must.

    def replace_loss(self, loss: Loss) -> None:
        """A criterion that a user has set stays."""
        if type(self.criterion_) is Criterion and self.criterion_.loss == self.loss:
            self.criterion_.loss = loss
        self.loss = loss

    def read_tensors(self) -> dict[str, np.ndarray]:
        """Return the module's tensors by name. On the CPU, the arrays share their memory."""
        return {name: tensor.numpy(force=True) for name, tensor in tensors(self.module_).items()}

    def write_tensors(self, values: Mapping[str, np.ndarray]) -> None:
        self.tensor_writer()(values)

    def tensor_writer(self) -> Callable[[Mapping[str, np.ndarray]], None]:
        """Return a `write_tensors` that looks the tensors up once. It holds until an edit."""
        named = {name: tensor.detach() for name, tensor in tensors(self.module_).items()}

        def write(values: Mapping[str, np.ndarray]) -> None:
            for name, array in values.items():
                named[name].copy_(torch.from_numpy(array))

        return write

    def move(self, name: str) -> None:
        """From the CPU, the net may go on to a machine that lacks the former device."""
        device = torch.device(name)
        stays_on_cpu = torch.device(self.device).type == device.type == "cpu"
        self.device = device
        # A user may have moved the module, and not its optimiser.
        if stays_on_cpu and all(weight.is_cpu for weight in self.module_.parameters()):
            return
        with ordinary_torch():
            self.module_.to(device)
            if isinstance(self.criterion_, torch.nn.Module):
                self.criterion_.to(device)
            if device.type == "cpu":
                for _, callback in self.callbacks_:
                    _move_values(vars(callback), device)  # Such as an average of the weights.
            # Loading puts each part of the state where this optimiser wants it.
            self.optimizer_.load_state_dict(self.optimizer_.state_dict())

    def record_loss(self, prefix: str, loss: float, n_batches: int) -> None:
        """Write an epoch's loss into the history, with skorch's flag for whether it is the best."""
        key = f"{prefix}_loss"
        is_best = loss < self._lowest_earlier_loss(key)
        self.history[-1].update(
            {key: loss, f"{key}_best": is_best, f"{prefix}_batch_count": n_batches}
        )

    def _lowest_earlier_loss(self, key: str) -> float:
        """Only the epochs since the last call are read, so a long history costs nothing."""
        n_earlier = len(self.history) - 1
        n_read, lowest = self.best_losses_.get(key, (0, math.inf))
        if n_read > n_earlier:  # The history was cut.
            n_read, lowest = 0, math.inf
        for index in range(n_read, n_earlier):
            lowest = min(lowest, self.history[index].get(key, math.inf))
        self.best_losses_ = {**self.best_losses_, key: (n_earlier, lowest)}
        return lowest

    def merge_last_epochs(self, block_sizes: list[int]) -> None:
        """Leave one record for a pass whose blocks, of these sizes, were each an epoch."""
        records = self.history[-len(block_sizes) :]
        del self.history[-len(block_sizes) :]
        duration = sum(record["dur"] for record in records)
        n_batches = sum(record["train_batch_count"] for record in records)
        loss = np.average([record["train_loss"] for record in records], weights=block_sizes)
        self.history.append(records[-1] | {"epoch": len(self.history) + 1, "dur": duration})
        self.record_loss("train", float(loss), n_batches)

    def has_batch_callbacks(self) -> bool:
        return any(map(needs_batches, self.callbacks_))

    # What follows are skorch's own hooks.

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint pickles the net in the middle of a fit. Leave out the validation rows."""
        return super().__getstate__() | {"train_split": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # skorch asks torch.load for the weights only, which torch 2.16 refuses for the tensors of
        # a pickle. That pickle could run any code anyway. Checkpoints keep the safe default.
        super().__setstate__(state | {"torch_load_kwargs": {"weights_only": False}})
        self.torch_load_kwargs = state["torch_load_kwargs"]

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def get_params_for_optimizer(self, prefix: str, named_parameters: Any) -> tuple[Any, Any]:
        self.drop_solver_options()
        named = list(named_parameters)
        args, options = super().get_params_for_optimizer(prefix, named)
        if not self.solver.is_full_batch and len(args[0]) == 1:
            args = (parameter_groups(named, self.architecture, self.settings, options),)
        return args, options

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if not isinstance(dataset, RowSubset):
            loader = super().get_iterator(dataset, training)
            if not training:  # Even without shuffling, it would draw from the global generator.
                loader.generator = torch.Generator()
            return loader
        device = torch.device(self.device)
        if training and not self.solver.is_full_batch:
            min_rows = 2 if self.architecture.layers.batch_norm else 1
            return Batches(dataset, self.batch_size, device, min_rows)
        return Batches(dataset, self.architecture.chunk_rows, device)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        x = x["X"] if isinstance(x, Mapping) else x
        return self.module_(x.to(next(self.module_.parameters())))

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        weight = X["weight"] if isinstance(X, Mapping) else None
        if not isinstance(self.criterion_, Criterion):
            return self._loss_of_users_criterion(y_pred, y_true.to(y_pred), weight)
        y = y_true.to(y_pred.device) if self.loss.needs_exact_y else y_true.to(y_pred)
        return self.criterion_(y_pred, y, weight)

    def _loss_of_users_criterion(self, y_pred: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        y = y.flatten().long() if isinstance(self.loss, Softmax) else y.reshape(len(y), -1)
        # Validation scores its rows on the host, but the criterion may have tensors on a GPU.
        device = y_pred.device
        if isinstance(self.criterion_, torch.nn.Module):
            device = next(iter(tensors(self.criterion_).values()), y_pred).device
        losses = self.criterion_(y_pred.to(device), y.to(device)).to(y_pred.device)
        if weight is None:
            return losses.mean()
        if not losses.ndim and (weight != weight[0]).any():
            raise ValueError(
                f"The criterion {type(self.criterion_).__name__} gives one loss for a batch, so it "
                'cannot weigh the rows. Give it reduction="none", or leave out the weights.'
            )
        return (losses.reshape(len(y) if losses.ndim else 1, -1).mean(dim=1) * weight).mean()

    def train_step(self, batch: Any, **fit_params: Any) -> Any:
        step = super().train_step(batch, **fit_params)
        with torch.no_grad():
            shrink(self.optimizer_)
        if isinstance(self.module_, Member):
            self.module_.constrain()
        return step

    # With these, skorch's scoring callbacks see a classifier of class indices, or a regressor.

    def predict(self, X: Any) -> np.ndarray:
        values = self.predict_proba(X)
        if isinstance(self.loss, Softmax):
            return values.argmax(axis=1)
        if self.loss.classifies:
            return (values > 0.5).astype(int)
        return values[:, 0] if values.shape[1] == 1 else values

    def score(self, X: Any, y: Any) -> float:
        return (accuracy_score if self.loss.classifies else r2_score)(y, self.predict(X))

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.architecture.layers.sizes[-1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.loss.classifies else "regressor"
        return tags


def _link(loss: Loss, outputs: Tensor) -> Tensor:
    return loss.link(torch, outputs)


def _move_values(named: dict[Any, Any], device: torch.device) -> None:
    """Move the tensors that no module or optimiser moves, in this dict and in those that it has."""
    inner_dicts = [value for value in named.values() if isinstance(value, dict)]
    for items in [named, *inner_dicts]:
        moved = {key: value.to(device) for key, value in items.items() if type(value) is Tensor}
        items.update(moved)
