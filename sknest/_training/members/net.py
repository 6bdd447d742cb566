"""One member as a skorch net. Its parameters say what ran, and what is set on it counts."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score, r2_score
from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer, LRScheduler
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sknest._engines.batches import Batches, RowSubset
from sknest._engines.eager import first_present, shrink
from sknest._model.architecture import Architecture
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Loss, Softmax
from sknest._model.member import Criterion, Member, describe_change, outline, tensors
from sknest._model.settings import Settings
from sknest._training.members.callbacks import needs_batches, own_copies
from sknest._training.members.param_groups import choose_optimizer, parameter_groups
from sknest._utils.warn import warn
from sknest.nn._network import _Dropout


class Net(NeuralNet):
    """One member of an estimator. It works on encoded tables and standardised targets."""

    callbacks: Any
    criterion: Any
    device: Any
    criterion_made_: type
    exposed_ = False
    """Whether a user's code has had it in hand. Until then, nothing in it can have changed."""
    outline_: Mapping[str, Any] = {"": (None, {})}  # Of the module that `build` made.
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
            net._apply_settings(settings, to_optimizer=True)
            net.outline_ = outline(net.initialize().module_)
        return net

    def _apply_settings(self, settings: Settings, to_optimizer: bool) -> None:
        if to_optimizer:
            self.optimizer, self.lr, options = choose_optimizer(settings)
            options = options | self.get_params_for("optimizer")
            if "weight_decay" in options:
                options["weight_decay"] = settings.weight_decay
            for name, value in options.items():
                setattr(self, f"optimizer__{name}", value)
        self.settings = settings
        self.max_epochs, self.batch_size = settings.max_iter, settings.batch_size

    @property
    def uses_solver(self) -> bool:
        """Whether the optimiser is of the class that ``solver`` names."""
        return type(self.optimizer_) is choose_optimizer(self.settings)[0]

    @property
    def owns_optimizer(self) -> bool:
        return self.uses_solver and self.optimizer_ in self.optimizer_made_

    def configure(self, settings: Settings, callbacks: Iterable[Any], file_prefix: str) -> None:
        """Take new settings and fresh callbacks. An optimiser that a user has set stays."""
        self._agree_with_parameters()
        before, owned = choose_optimizer(self.settings), self.owns_optimizer
        # What the last call's callbacks did to the rate was for that call alone.
        moved = self.lr != before[1] and not self.callbacks
        if owned and moved:
            warn(
                f"learning_rate_init replaces the lr={self.lr} that was set on a net. Set the "
                "estimator's parameter instead."
            )
        elif not owned and choose_optimizer(settings) != before:
            warn(
                "learning_rate_init and weight_decay have no effect on an optimizer that was "
                "set on a net. Set that net's lr and optimizer__weight_decay instead."
            )
        is_new = settings == self.settings and not (self.exposed_ or self.optimizer_.state)
        self._apply_settings(settings, to_optimizer=owned)
        if owned and not is_new:
            self._renew_optimizer()
        for each in self.module_.modules():
            if isinstance(each, _Dropout):
                each.p = settings.dropout
        self.callbacks = own_copies(callbacks, file_prefix)
        self.exposed_ |= bool(self.callbacks)
        for _, callback in self.initialize_callbacks().callbacks_:
            if isinstance(callback, LRScheduler) and callback.policy_ is not ReduceLROnPlateau:
                vars(callback).setdefault("last_epoch", -1)  # The rates start afresh, so it must.

    def _renew_optimizer(self) -> None:
        moments, state = self.moments(), self.initialize_optimizer().optimizer_.state
        for p, kept in moments.items():
            state[p] = {k: t.to(t if k == "step" else p, copy=True) for k, t in kept.items()}

    def moments(self) -> dict[Tensor, dict[str, Tensor]]:
        """Return what the solver has learned of the tensors that are still here."""
        state = self.optimizer_.state if self.uses_solver else {}
        found = ((p, state.get(p, {})) for p in self.module_.parameters())
        return {p: m for p, m in found if "exp_avg" in m and m["exp_avg"].shape == p.shape}

    def reconcile(self) -> None:
        """Make the parameters, the module and the optimiser agree, after a user's code has run.

        torch's fused step checks no sizes, so a moment of another shape would crash the process.
        """
        self._agree_with_parameters()
        optimizer, present = self.optimizer_, {p for _, p in self.get_all_learnable_params()}
        held = {p for group in optimizer.param_groups for p in group["params"]}
        if self.owns_optimizer and held != present:
            self._renew_optimizer()
        elif not held <= present:
            raise ValueError(
                f"The optimizer {type(optimizer).__name__} holds weights that the module no longer "
                "has. Make it again after changing the layers, as net.initialize_optimizer() does."
            )
        for p, state in list(self.optimizer_.state.items()) if self.settings.is_stochastic else ():
            moments = {k: t for k, t in state.items() if isinstance(t, Tensor) and t.ndim}
            state.update({key: moment.to(p) for key, moment in moments.items()})
            if self.uses_solver and any(moment.shape != p.shape for moment in moments.values()):
                state.clear()

    def _agree_with_parameters(self) -> None:
        """Follow whichever a user has set: ``criterion`` or ``criterion_``, and so on."""
        named = self.criterion if isinstance(self.criterion, type) else type(self.criterion)
        if named is not type(self.criterion_) and named is not self.criterion_made_:
            self.initialize_criterion()
        elif self.criterion is not type(self.criterion_):
            self.criterion, self.criterion_made_ = self.criterion_, type(self.criterion_)
        if self.optimizer_ in self.optimizer_made_:
            if self.optimizer is not type(self.optimizer_):
                self.initialize_optimizer()
        else:
            self.optimizer, self.lr = type(self.optimizer_), self.optimizer_.param_groups[0]["lr"]
            for name in self.get_params_for("optimizer"):
                delattr(self, f"optimizer__{name}")

    def move(self, name: str) -> None:
        """From the CPU, the net may go on to a machine that lacks the former device."""
        before, device = torch.device(self.device), torch.device(name)
        self.device = device
        # A user may have moved the module, and not its optimiser.
        if before.type == device.type == "cpu" and all(p.is_cpu for p in self.module_.parameters()):
            return
        with ordinary_torch():
            self.module_.to(device)
            if isinstance(self.criterion_, torch.nn.Module):
                self.criterion_.to(device)
            for _, callback in self.callbacks_ if device.type == "cpu" else ():
                _move_values(vars(callback), device)  # Such as an average of the weights.
            # Loading puts each part of the state where this optimiser wants it.
            self.optimizer_.load_state_dict(self.optimizer_.state_dict())

    def altered_layer(self) -> str | None:
        """Name a submodule that is not as it was built."""
        return describe_change(self.outline_, self.module_) if self.exposed_ else None

    def customisation(self) -> str | None:
        """Name anything that a user has set which only torch's own steps would honour."""
        if not self.exposed_:
            return None
        criterion, optimizer = self.criterion_, self.optimizer_
        weights = [weight for weight in self.module_.parameters() if weight.requires_grad]
        dtypes = {w.dtype for w in weights} - {getattr(torch, self.architecture.dtype)}
        own_criterion = type(criterion) is Criterion and criterion.loss == self.loss
        methods = [
            k for o in (self, criterion) for k in vars(o) if callable(getattr(type(o), k, 0))
        ]
        hooks = [criterion.register_forward_hook, criterion.register_forward_pre_hook]
        hooks += optimizer.register_step_pre_hook, optimizer.register_step_post_hook
        for weight in weights:
            hooks += weight.register_hook, weight.register_post_accumulate_grad_hook
        found = {
            f"the criterion {type(criterion).__name__}": not own_criterion,
            f"the optimizer {type(optimizer).__name__}": not self.uses_solver,
            f"a change to {(layer := self.altered_layer())}": layer,
            f"weights of dtype {dtypes}": dtypes,
            f"other methods in place of {methods}": methods,
            "a hook on a gradient, the criterion or the optimizer": any(map(_has_hooks, hooks)),
        }
        return first_present(found)

    def _drop_solver_options(self) -> None:
        kind, _, options = choose_optimizer(self.settings)
        for name, value in options.items() if self.optimizer is not kind else ():
            if vars(self).get(f"optimizer__{name}") == value:
                delattr(self, f"optimizer__{name}")

    def record_loss(self, prefix: str, loss: float, n_batches: int) -> None:
        """Only the epochs since the last call are read, so a long history costs nothing."""
        key, n_earlier = f"{prefix}_loss", len(self.history) - 1
        n_read, lowest = self.best_losses_.get(key, (0, math.inf))
        if n_read > n_earlier:  # The history was cut.
            n_read, lowest = 0, math.inf
        *unread, last = self.history[n_read:]
        lowest = min([lowest, *(epoch.get(key, math.inf) for epoch in unread)])
        self.best_losses_ = {**self.best_losses_, key: (n_earlier, lowest)}
        last.update({key: loss, f"{key}_best": loss < lowest, f"{prefix}_batch_count": n_batches})

    def merge_last_epochs(self, sizes: list[int]) -> None:
        """Leave one record for a pass whose blocks, of these sizes, were each an epoch."""
        parts = self.history[-len(sizes) :]
        del self.history[-len(sizes) :]
        duration, n_batches = (sum(p[key] for p in parts) for key in ("dur", "train_batch_count"))
        self.history.append(parts[-1] | {"epoch": len(self.history) + 1, "dur": duration})
        loss = float(np.average([part["train_loss"] for part in parts], weights=sizes))
        self.record_loss("train", loss, n_batches)

    def has_batch_callbacks(self) -> bool:
        return any(map(needs_batches, self.callbacks_))

    @property
    def architecture(self) -> Architecture:
        return self.module__architecture

    # What follows are skorch's own hooks.

    def initialize_criterion(self) -> Self:
        self.criterion_made_ = type(super().initialize_criterion().criterion_)
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        self.optimizer_made_ = [super().initialize_optimizer().optimizer_]  # Hidden from skorch.
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint pickles the net in the middle of a fit. Leave out the validation rows."""
        return super().__getstate__() | {"train_split": None}

    def set_params(self, **params: Any) -> Self:
        if "optimizer" in params and self.initialized_:  # skorch itself fails on this.
            self.optimizer = params.pop("optimizer")
            self.initialize_optimizer()
        return super().set_params(**params)

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def get_params_for_optimizer(self, prefix: str, named_parameters: Any) -> tuple[Any, Any]:
        self._drop_solver_options()
        named = list(named_parameters)
        args, options = super().get_params_for_optimizer(prefix, named)
        if self.settings.is_stochastic and len(args[0]) == 1:
            args = (parameter_groups(named, self.architecture, self.settings, options),)
        return args, options

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        if not isinstance(dataset, RowSubset):
            loader = super().get_iterator(dataset, training)
            if not training:  # Even without shuffling, it would draw from the global generator.
                loader.generator = torch.Generator()
            return loader
        a, device = self.architecture, torch.device(self.device)
        if training and self.settings.is_stochastic:
            return Batches(dataset, self.batch_size, device, 2 if a.layers.batch_norm else 1)
        return Batches(dataset, a.chunk_rows, device)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        x = x["X"] if isinstance(x, Mapping) else x
        return self.module_(x.to(next(self.module_.parameters())))

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        weight, y = X["weight"] if isinstance(X, Mapping) else None, y_true.to(y_pred)
        if isinstance(self.criterion_, Criterion):
            return self.criterion_(y_pred, y, weight)
        y = y.flatten().long() if isinstance(self.loss, Softmax) else y.reshape(len(y), -1)
        # Validation scores its rows on the host, but the criterion may have tensors on a GPU.
        own = tensors(self.criterion_) if isinstance(self.criterion_, torch.nn.Module) else {}
        device = next(iter(own.values()), y_pred).device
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
    for each in named, *(value for value in named.values() if isinstance(value, dict)):
        each.update({key: t.to(device) for key, t in each.items() if type(t) is Tensor})


def _has_hooks(register: Callable[..., Any]) -> bool:
    """torch shows the hooks of one kind only through the handle of another."""
    with register(print) as handle:
        return len(handle.hooks_dict_ref()) > 1
