"""The epochs of one call, for one member or for several that keep in step."""

from collections.abc import Sequence

import numpy as np
from skorch.helper import predefined_split
from torch import Tensor

from sknest._engines.batches import Batches
from sknest._engines.eager import EagerEngine
from sknest._engines.stacked.engine import StackedEngine
from sknest._model.ensemble import best_epoch
from sknest._model.folded import Inputs
from sknest._model.member import InTorch, tensors
from sknest._training.member_progress import MemberProgress
from sknest._training.monitor import Monitor
from sknest._training.resources.budget import Allowance, Clock
from sknest._training.select_engine import choose_engine

# A first guess at the pace: a product of a weight and a row, and a step's fixed cost in those.
_SECONDS_PER_PRODUCT, _PRODUCTS_PER_STEP = 2e-10, 10**6
_LEAST_PART = 0.1  # Of an epoch. Less is not worth the validation that follows it.


class _Alone:
    """An engine for one member, with the methods of a `StackedEngine`."""

    def __init__(self, engine: EagerEngine) -> None:
        self.engine, self.name, self.close = engine, engine.name, engine.close

    @property
    def converged(self) -> bool:
        return self.engine.converged

    def tensors(self) -> list[dict[str, Tensor]]:
        return [tensors(self.engine.net.module_)]

    def train(
        self, parts: Sequence[Batches], factors: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[float]:
        loss = self.engine.train_epoch(parts[0], factors, rngs[0])
        if self.engine.report_batches and not self.engine.net.settings.is_stochastic:
            # A full-batch solver tries many points. Show the callbacks the one that it took.
            self.engine.outputs(parts[0], training=True)
        return [loss]

    def outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        return [self.engine.outputs(batches[0])]


class EpochLoop:
    """Unlike skorch's ``fit``, it lets Ctrl-C through. Only a member on its own has callbacks."""

    def __init__(
        self, pupils: Sequence[MemberProgress], wanted: str, monitor: Monitor,
        clock: Clock | None = None, is_stacked: bool = False,
    ) -> None:  # fmt: skip
        self.pupils, self.active, self.is_stacked = pupils, list(pupils), is_stacked
        self.wanted, self.monitor, self.is_open = wanted, monitor, False
        self.first, net = pupils[0], pupils[0].net
        self.engine: StackedEngine | _Alone = _Alone(EagerEngine(net, monitor.check))
        self.clock = clock or Clock(Allowance())
        products = len(pupils) * net.architecture.n_parameters + _PRODUCTS_PER_STEP / net.batch_size
        self.clock.expect(net.max_epochs, len(self.first.train) * products * _SECONDS_PER_PRODUCT)

    def __call__(self) -> str:
        """Train, and return the name of the engine that ran last."""
        first = self.first
        first.net.train_split = None if first.valid is None else predefined_split(first.valid)
        try:
            self._epochs()
        except KeyboardInterrupt:  # It is also how skorch's EarlyStopping ends a fit.
            if not first.is_stopped_by_a_callback():
                raise
            first.trim_batches()
        finally:
            first.net.train_split = None
            self._close()
        for pupil in self.pupils:
            pupil.finish()
            self.monitor.advance(pupil.net.settings.max_iter - pupil.n_epochs)
        return self.engine.name

    def _epochs(self) -> None:
        if self.first.best and self.first.n_earlier:  # A warm start must not end any worse.
            for pupil, outputs in self._validation_outputs():
                pupil.assess(outputs, progress=1, epoch=best_epoch(pupil.net.history))
        self._notify("on_train_begin")
        while self._goes_on():
            self.monitor.before_epoch()
            self._notify("on_epoch_begin")
            self._epoch()
            self._notify("on_epoch_end")
            for pupil in self.active:
                self.monitor.advance(1, loss=pupil.trim_batches()["train_loss"])
                pupil.n_epochs += 1
            if self.monitor.after_epoch():
                break

    def _goes_on(self) -> bool:
        """Tell whether there is another epoch, and leave out of it the members that have ended."""
        n_epochs, going = self.active[0].n_epochs, [p for p in self.active if not p.is_exhausted]
        self.clock.plan(n_epochs)
        is_late = n_epochs and self.clock.horizon < n_epochs + _LEAST_PART
        if is_late or n_epochs >= self.first.net.max_epochs or self.engine.converged or not going:
            return False
        if len(going) < len(self.active):
            self._close()
            self.active = going
        return True

    def _notify(self, event: str) -> None:
        """A callback gets the net free of any engine, and the engine is chosen again after it."""
        if self.first.net.callbacks:
            self._close()
        for pupil in self.active:
            if event == "on_train_begin":
                pupil.net.notify(event, X=pupil.train, y=None)
            else:
                pupil.net.notify(event, dataset_train=pupil.train, dataset_valid=pupil.valid)

    def _open(self) -> None:
        if self.is_open:
            return
        if self.is_stacked:
            self.engine = StackedEngine([pupil.net for pupil in self.active], self.monitor.check)
        else:
            self._open_alone(self.first)
        self.is_open = True
        for pupil, named in zip(self.active, self.engine.tensors(), strict=True):
            if pupil.best:
                pupil.best.watch(named.values())

    def _open_alone(self, pupil: MemberProgress) -> None:
        net = pupil.net
        if net.exposed_:
            net.reconcile()
            pupil.make_batches()
        if net.altered_layer():  # One that fails must do so with a clear message.
            columns = pupil.train.data.dense(pupil.train.index[:2])[0].T
            InTorch(net.module_, len(net.classes_))(None, Inputs(np, columns))
        assert isinstance(self.engine, _Alone)
        if type(self.engine.engine) is not (kind := choose_engine(net, self.wanted)):
            self.engine = _Alone(kind(net, self.monitor.check))
        self.engine.engine.open(pupil.batches)

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.engine.close()

    def _epoch(self) -> None:
        self._open()
        lead, net = self.active[0], self.active[0].net
        done, n_epochs = len(net.history) - 1, min(net.max_epochs, self.clock.horizon)
        if lead.softness:
            net.criterion_.softness = lead.softness * max(0, 1 - 2 * done / n_epochs)
        done -= lead.n_earlier
        losses, n_steps = self._steps(done)
        if lead.softness:
            net.criterion_.softness = 0.0
        for pupil, loss in zip(self.active, losses.tolist(), strict=True):
            pupil.record("train", loss, n_steps)
        if net.callbacks and not net.history[-1]["batches"]:
            net.history.new_batch()
        for pupil, outputs in self._validation_outputs() if lead.valid else ():
            loss, score = pupil.assess(outputs, min((done + 1) / n_epochs, 1), len(net.history))
            pupil.record("valid", loss, len(pupil.valid_batches))
            pupil.net.history.record("valid_score", score)

    def _steps(self, done: int) -> tuple[np.ndarray, int]:
        """Take an epoch's steps, or those that there is time for. Return their losses and count."""
        lead, clock, rngs = self.active[0], self.clock, [each.shuffle() for each in self.active]
        settings, n_steps = lead.net.settings, len(lead.batches)
        first, (n_rows, means) = 0, np.zeros((2, len(self.active)))
        clock.plan(done)
        while first < n_steps and ((count := clock.next_steps(n_steps)) or first == 0):
            count = max(count, 1) if settings.is_stochastic else n_steps
            parts = [pupil.batches.stretch(first, count) for pupil in self.active]
            factors = settings.rate_factors(done, lead.n_earlier, n_steps, clock.horizon)
            losses = self.engine.train(parts, factors[first:][: len(parts[0])], rngs)
            first, sizes = first + len(parts[0]), np.array([len(part.order) for part in parts])
            n_rows += sizes
            with np.errstate(all="ignore"):  # The caller reports a divergence.
                means += (losses - means) * (sizes / n_rows)
            clock.plan(done + first / n_steps)
        return means, first

    def _validation_outputs(self) -> list[tuple[MemberProgress, np.ndarray]]:
        self._open()
        found = self.engine.outputs([pupil.valid_batches for pupil in self.active])
        return list(zip(self.active, found, strict=True))
