"""The epochs of one call, for one member or for several that keep in step."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from skorch.helper import predefined_split

from sknest._engines.base import MultiMemberEngine
from sknest._engines.single import SingleMemberEngine
from sknest._engines.stacked.engine import StackedEngine
from sknest._model.ensemble import MemberState, best_epoch
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.members.snapshots import read_net
from sknest._training.monitor import Monitor
from sknest._training.resources.budget import Allowance, Clock
from sknest._training.resources.cost import cautious_epoch_seconds
from sknest._training.select_engine import select_engine

_SHORTEST_EPOCH = 0.1  # A smaller share of one is not worth the validation that follows it.


class EpochLoop:
    """Unlike skorch's ``fit``, it lets Ctrl-C through. Only a member on its own has callbacks.

    While the engine is open, it may hold the members' tensors in a form of its own. So it is closed
    before a callback runs, and before a member leaves a stack.
    """

    def __init__(
        self,
        members: Sequence[MemberProgress],
        monitor: Monitor,
        clock: Clock | None = None,
        is_stacked: bool = False,
    ) -> None:
        self.members = members
        self.active = list(members)  # Those that early stopping has not ended.
        self.first = members[0]
        self.monitor = monitor
        self.is_stacked = is_stacked
        self.is_open = False

        net = self.first.net
        self.engine: MultiMemberEngine
        self.engine = SingleMemberEngine(self.first.engine.kind(net, monitor.check))

        self.clock = clock or Clock(Allowance())
        n_parameters = len(members) * net.architecture.n_parameters
        seconds = cautious_epoch_seconds(n_parameters, len(self.first.train), net.batch_size)
        self.clock.expect(net.max_epochs, seconds)

    def run(self) -> str:
        """Train, and return the name of the engine that ran last."""
        first = self.first
        first.net.train_split = None if first.valid is None else predefined_split(first.valid)
        try:
            self._run_epochs()
        except KeyboardInterrupt:  # It is also how skorch's EarlyStopping ends a fit.
            if not first.is_stopped_by_a_callback():
                raise
            first.trim_batch_records()
        finally:
            first.net.train_split = None
            self._close_engine()
        for member in self.members:
            member.finish()
            self.monitor.advance(member.net.settings.max_iter - member.n_epochs)
        return self.engine.name

    def _run_epochs(self) -> None:
        if self.first.best and self.first.n_earlier_epochs:  # A warm start must not end any worse.
            for member, outputs in self._validation_outputs():
                self._validate(member, outputs, progress=1, epoch=best_epoch(member.net.history))
        self._notify("on_train_begin")
        while self._has_another_epoch():
            self._drop_stopped_members()
            self.monitor.begin_epoch()
            self._notify("on_epoch_begin")
            self._run_epoch()
            self._notify("on_epoch_end")
            for member in self.active:
                member.trim_batch_records()
                member.n_epochs += 1
                self.monitor.advance(1, loss=member.net.history[-1]["train_loss"])
            if self.monitor.end_epoch():
                break

    def _has_another_epoch(self) -> bool:
        n_done = self.active[0].n_epochs
        self.clock.plan(n_done)
        if n_done and self.clock.affordable_epochs < n_done + _SHORTEST_EPOCH:
            return False
        if n_done >= self.first.net.max_epochs or self.engine.converged:
            return False
        return not all(member.has_stopped for member in self.active)

    def _drop_stopped_members(self) -> None:
        if any(member.has_stopped for member in self.active):
            self._close_engine()
            self.active = [member for member in self.active if not member.has_stopped]

    def _run_epoch(self) -> None:
        self._open_engine()
        lead = self.active[0]
        net = lead.net
        n_done_in_all = len(net.history) - 1
        n_done = n_done_in_all - lead.n_earlier_epochs
        n_planned = min(net.max_epochs, self.clock.affordable_epochs)

        self._update_thresholds()
        for member in self.active:
            member.set_softness(progress=n_done_in_all / n_planned)
        losses, n_steps = self._take_steps(n_done)
        for member in self.active:
            member.clear_softness()
        for member, loss in zip(self.active, losses.tolist(), strict=True):
            member.record_loss("train", loss, n_steps)
        if net.callbacks and not net.history[-1]["batches"]:
            net.history.new_batch()

        if lead.valid is not None:
            progress = min((n_done + 1) / n_planned, 1)
            for member, outputs in self._validation_outputs():
                loss, score = self._validate(member, outputs, progress, epoch=len(net.history))
                member.record_loss("valid", loss, len(member.valid_batches))
                member.net.history.record("valid_score", score)

    def _update_thresholds(self) -> None:
        """For Huber's loss, measure each member's residuals."""
        if self.first.threshold is None:
            return
        batches = [member.threshold_batches for member in self.active]
        all_outputs = self.engine.unreported_outputs(batches)
        for member, outputs in zip(self.active, all_outputs, strict=True):
            assert member.threshold is not None
            if member.threshold.update(outputs):
                self.engine.loss_has_changed()

    def _take_steps(self, n_epochs_done: int) -> tuple[np.ndarray, int]:
        """Take an epoch's steps, or those that there is time for.

        Return each member's mean loss, and the number of steps.
        """
        lead = self.active[0]
        rngs = [member.shuffle() for member in self.active]
        n_steps = len(lead.batches)
        n_taken = 0
        n_rows = np.zeros(len(self.active))
        mean_losses = np.zeros(len(self.active))

        self.clock.plan(n_epochs_done)
        while n_taken < n_steps:
            count = self.clock.next_steps(n_steps)
            if count == 0 and n_taken > 0:
                break
            count = n_steps if lead.is_full_batch else max(count, 1)
            batches = [member.batches.take_batches(n_taken, count) for member in self.active]
            n_new = len(batches[0])
            rate_factors = lead.net.settings.rate_factors(
                n_epochs_done, lead.n_earlier_epochs, n_steps, self.clock.affordable_epochs
            )
            losses = self.engine.train(batches, rate_factors[n_taken : n_taken + n_new], rngs)

            n_taken += n_new
            n_new_rows = np.array([len(each.order) for each in batches])
            n_rows += n_new_rows
            with np.errstate(all="ignore"):  # The caller reports a divergence.
                mean_losses += (losses - mean_losses) * (n_new_rows / n_rows)
            self.clock.plan(n_epochs_done + n_taken / n_steps)
        return mean_losses, n_taken

    def _validation_outputs(self) -> list[tuple[MemberProgress, np.ndarray]]:
        self._open_engine()
        outputs = self.engine.outputs([member.valid_batches for member in self.active])
        return list(zip(self.active, outputs, strict=True))

    def _validate(
        self, member: MemberProgress, outputs: np.ndarray, progress: float, epoch: int
    ) -> tuple[float, float]:
        def read_member() -> MemberState:
            self._close_engine()
            return read_net(member.net, n_outputs=outputs.shape[1])

        with self.monitor.scoring_lock if member.scorer else nullcontext():
            return member.validate(outputs, progress, epoch, read_member)

    def _notify(self, event: str) -> None:
        if self.first.net.callbacks:
            self._close_engine()
        for member in self.active:
            if event == "on_train_begin":
                member.net.notify(event, X=member.train, y=None)
            else:
                member.net.notify(event, dataset_train=member.train, dataset_valid=member.valid)

    def _open_engine(self) -> None:
        if self.is_open:
            return
        if self.is_stacked:
            self.engine = StackedEngine([member.net for member in self.active], self.monitor.check)
        else:
            if self.first.net.exposed_:
                self._follow_edits()
            assert isinstance(self.engine, SingleMemberEngine)
            self.engine.engine.open(self.first.batches)
        self.is_open = True
        for member, named_tensors in zip(self.active, self.engine.tensors(), strict=True):
            if member.best:
                member.best.watch(named_tensors.values())

    def _follow_edits(self) -> None:
        """A user's code has run. After its edits, the member may need another engine."""
        member = self.first
        net = member.net
        net.reconcile()
        member.make_batches()
        net.check_edited_layers_run(member.train.data.dense(member.train.index[:2])[0])
        choice = select_engine(net, member.engine.requested)
        if choice.kind is not member.engine.kind:
            member.engine = choice
            self.engine = SingleMemberEngine(choice.kind(net, self.monitor.check))

    def _close_engine(self) -> None:
        if self.is_open:
            self.is_open = False
            self.engine.close()
