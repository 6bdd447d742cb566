"""The trainer. It owns the epochs of all members, and tells each net's callbacks of them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import EarlyStopping
from skorch.helper import predefined_split

from sknest._data.sample import Sample
from sknest._engines.batches import Data, Rows
from sknest._engines.compiled import CompiledEngine
from sknest._engines.eager import EagerEngine
from sknest._model.folded import Inputs
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Softmax
from sknest._model.member import InTorch
from sknest._model.settings import Settings
from sknest._training import devices, folds
from sknest._training.crossfit import with_statistics
from sknest._training.lbfgs import LBFGSEngine
from sknest._training.levenberg import LevenbergEngine
from sknest._training.mixture import Opinion, set_votes
from sknest._training.monitor import Monitor
from sknest._training.net import Net
from sknest._training.roster import Roster
from sknest._training.stopping import BestEpoch

_FULL_BATCH_ENGINES: dict[str, type[EagerEngine]] = {"lbfgs": LBFGSEngine, "lm": LevenbergEngine}


@dataclass(frozen=True)
class Trainer:
    settings: list[Settings]  # Of each member.
    validation_fraction: float
    one_pass: bool
    device: Any
    engine: str
    n_jobs: int | None
    callbacks: list[Any]
    verbose: bool

    def train(self, roster: Roster, sample: Sample, valid: Sample | None = None) -> None:
        """Train the roster's nets. They come back as copies if joblib uses other processes."""
        nets = roster.nets
        job = nets[0].architecture, self.settings[0], len(sample.y)
        device = devices.choose_device(self.device, self.engine, *job)
        with ordinary_torch():
            for index, (net, settings) in enumerate(zip(nets, self.settings, strict=True)):
                net.configure(settings, self.callbacks, f"member{index}_" * (len(nets) > 1))
                net.device = device
                choose_engine(net, self.engine)  # A refusal comes before any work.
        shares = self._share_rows(roster, sample, valid)
        roster.move(device)
        with Monitor(sum(each.max_iter for each in self.settings), self.verbose) as monitor:
            results = Parallel(n_jobs=self.n_jobs if len(nets) > 1 else 1, prefer="threads")(
                delayed(_train_member)(
                    net, self.engine, self.one_pass, monitor, *_as_arguments(share)
                )
                for net, share in zip(nets, shares, strict=True)
            )
        nets[:], engines, opinions = zip(*results, strict=True)
        with ordinary_torch():
            set_votes(nets, [held for _, held in shares], list(opinions))
        roster.engine = "compiled" if set(engines) == {"compiled"} else "torch"

    def _share_rows(self, roster: Roster, sample: Sample, valid: Sample | None) -> list[folds.Fold]:
        ensemble, n_members, a = roster.ensemble, len(roster.nets), roster.nets[0].architecture
        rows = folds.encode(ensemble, sample, a.dtype)
        if valid is None and self.settings[0].early_stopping:
            stratify, seed = isinstance(ensemble.targets.loss, Softmax), ensemble.problem.seed
            places = folds.places(self.settings)
            drawn = folds.draw_folds(
                rows.data, stratify, max(places) + 1, self.validation_fraction, seed
            )
            shares = [drawn[place] for place in places]
        else:
            shares = [(rows, folds.encode(ensemble, valid, a.dtype) if valid else None)] * n_members
        if a.layers.batch_norm and min(len(train) for train, _ in shares) < 2:
            raise ValueError(
                "batch_norm=True needs at least 2 rows to train on; got 1 sample. Turn it off."
            )
        return shares


def choose_engine(net: Net, wanted: str) -> type[EagerEngine]:
    """An engine must opt in. What none takes trains in eager torch, if the parameters allow."""
    solver = net.settings.solver
    if wanted != "torch":
        if (obstacle := CompiledEngine.obstacle(net)) is None:
            return CompiledEngine
        if wanted == "compiled":
            raise ValueError(f'engine="compiled" cannot train with {obstacle}. Use engine="auto".')
    kind = _FULL_BATCH_ENGINES.get(solver, EagerEngine)
    if obstacle := kind.obstacle(net):
        raise ValueError(f'solver={solver!r} cannot train with {obstacle}. Use solver="adamw".')
    return kind


def _as_arguments(share: folds.Fold) -> list[Any]:
    """Dask sends a large argument once for all members, but only if it stands on its own."""
    return [part for rows in share if rows is not None for part in (rows.data, rows.index)]


def _train_member(
    net: Net, engine: str, one_pass: bool, monitor: Monitor, data: Data, index: np.ndarray,
    *valid: Any,
) -> tuple[Net, str, Opinion | None]:  # fmt: skip
    with monitor.running(), ordinary_torch():
        given = Rows(data, index), Rows(*valid) if valid else None
        train, held = with_statistics(net, *given, updates_table=not one_pass)
        run = Run(net, train, held, engine, monitor)
        name, outputs = run(), run.best.outputs if run.best else None
        return net, name, None if held is None or outputs is None else Opinion.of(held, outputs)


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
    """One member's epochs in one call. Unlike skorch's ``fit``, it lets Ctrl-C through."""

    def __init__(
        self, net: Net, train: Rows, valid: Rows | None, wanted: str, monitor: Monitor
    ) -> None:
        self.net, self.train, self.valid, self.wanted = net, train, valid, wanted
        self.monitor, self.is_open = monitor, False
        self.engine = EagerEngine(net, monitor.check)
        self.softness = _softness(net, train)
        stops = net.settings.early_stopping and valid is not None
        self.best = BestEpoch(net.settings, net.loss.classifies) if stops else None

    def __call__(self) -> str:
        """Train, and return the name of the engine that ran last."""
        net, datasets = self.net, {"dataset_train": self.train, "dataset_valid": self.valid}
        n_earlier, n_epochs = len(net.history), 0
        net.train_split = None if self.valid is None else predefined_split(self.valid)
        try:
            if self.best and net.history:  # A warm start must not end worse than it began.
                self._open()
                self._assess(progress=1)
            self._notify("on_train_begin", X=self.train, y=None)
            while n_epochs < net.max_epochs and not self._is_over():
                self._notify("on_epoch_begin", **datasets)
                self._epoch(n_earlier)
                self._notify("on_epoch_end", **datasets)
                self.monitor.advance(1, loss=self._trim_batches()["train_loss"])
                n_epochs += 1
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
        self._notify("on_train_end", X=self.train, y=None)
        if net.callbacks:
            net.reconcile()
        if not all(weight.isfinite().all() for weight in net.module_.eval().parameters()):
            raise self._diverged("weights")
        self.monitor.advance(net.settings.max_iter - n_epochs)
        return self.engine.name

    def _is_over(self) -> bool:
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
        factors = net.settings.rate_factors(epoch - n_earlier, n_earlier, len(batches))
        if self.softness:
            net.criterion_.softness = self.softness * max(0, 1 - 2 * epoch / net.max_epochs)
        self._record("train", self.engine.train_epoch(batches, factors, rng), len(batches))
        if self.softness:
            net.criterion_.softness = 0.0
        if not stochastic and self.engine.report_batches:
            # A full-batch solver tries many points. Show the callbacks the one that it took.
            self.engine.outputs(batches, training=True)
        if net.callbacks and not net.history[-1]["batches"]:
            net.history.new_batch()
        if self.valid is not None:
            loss, score = self._assess(progress=(epoch - n_earlier + 1) / net.max_epochs)
            self._record("valid", loss, len(self.valid_batches))
            net.history.record("valid_score", score)

    def _assess(self, progress: float) -> tuple[float, float]:
        """Return the mean validation loss and the accuracy or R^2, and tell early stopping."""
        batches, net = self.valid_batches, self.net
        outputs, data, index = self.engine.outputs(batches), batches.rows.data, batches.order
        y, share = data.y[index], data.weight[index] / data.weight[index].sum(dtype=np.float64)
        rest = torch.from_numpy(y), {"weight": torch.from_numpy(share * len(y))}

        def loss_at(sharpness: float) -> float:
            return net.get_loss(torch.from_numpy(outputs * sharpness), *rest).item()

        loss = loss_at(1)
        if self.best:
            self.best.observe(loss, loss_at, progress, outputs)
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
