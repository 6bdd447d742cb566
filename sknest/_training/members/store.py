"""A fitted model's members in both forms: the plain data that predicts, and the nets that train."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sknest._model.ensemble import Ensemble, Findings, MemberState
from sknest._training.curves import Curves

if TYPE_CHECKING:
    from sknest._training.members.net import Net


class MemberStore:
    """Nets are built only when needed. Once a user has had them, each use reads them afresh.

    Until they are needed, nothing here imports torch.
    """

    def __init__(self, ensemble: Ensemble, nets: list[Net] | None = None) -> None:
        self.committed, self._nets = ensemble, nets
        self.encoder = ensemble.encoder  # While a call is training, it may be an extended one.
        self.device, self.engine = "cpu", ensemble.engine
        self.overridden: str | None = None  # The device parameter, when a user moved the model.
        self.curves, self._training = Curves(), False
        self._lock = threading.RLock()

    @property
    def ensemble(self) -> Ensemble:
        """The model as it is or, while a call is training it, as it was before."""
        if self._is_exposed():  # Asked first, as a forked child may inherit the lock held.
            with self._lock:
                if not self._training:
                    self.commit()
        return self.committed

    @property
    def nets(self) -> list[Net]:
        from sknest._training.members.snapshots import revive

        with self._lock:
            if self._nets is None:
                loss, members = self.committed.targets.loss, self.committed.members
                self._nets = [revive(member, loss, self.device) for member in members]
            return self._nets

    def _is_exposed(self) -> bool:
        nets = self._nets  # A list that is empty was emptied by a user.
        return nets is not None and (not nets or any(net.exposed_ for net in nets))

    def lend(self) -> list[Net]:
        for net in self.nets:
            net.exposed_ = True
        return self.nets

    def move(self, device: str) -> None:
        for net in self._nets or ():
            net.move(device)
        self.device = device

    def commit(self) -> None:
        self.committed = self.snapshot()

    def snapshot(self, indices: Iterable[int] | None = None) -> Ensemble:
        """Read the members from the nets. One whose weights have not moved keeps its folding."""
        from sknest._training.members.snapshots import read

        ensemble, members = self.committed, []
        if not self.nets:
            raise ValueError("A model needs at least one member, but nets_ is empty. Fit it again.")
        for index in range(len(self.nets)) if indices is None else indices:
            now = read(self.nets[index], ensemble.targets.n_outputs)
            before = ensemble.members[index : index + 1]
            if not (before and before[0].architecture is now.architecture):
                try:
                    now.architecture.check_between(self.encoder, ensemble.targets.n_outputs)
                except ValueError as error:
                    raise ValueError(
                        f"nets_[{index}] was made for other data ({error}). Take it out, and "
                        "combine the estimators with one of scikit-learn's voting ensembles."
                    ) from None
            elif not self._training and _same(before[0], now):
                now = before[0]
            members.append(now)
        found, before = ensemble.findings, ensemble.members
        alike = len(members) == len(before)
        if not (self._training or (alike and all(map(_same_values, before, members)))):
            # They were true of the model before a user changed it.
            found = Findings(found.validation_fraction, found.n_planned)
        ensemble = replace(ensemble, encoder=self.encoder, members=tuple(members))
        return replace(ensemble, engine=self.engine, findings=found)

    def begin_training(self, undo_steps: list[Callable[[], None]]) -> None:
        """Add a step to ``undo_steps`` that puts everything back, in place."""
        from sknest._training.members.snapshots import Savepoint

        with self._lock:
            before = self.ensemble, self.device, self.engine, self.overridden
            nets = list(self.nets)
            savepoint = Savepoint(nets if self.committed.members else [])  # New ones are dropped.

            def undo() -> None:
                with self._lock:
                    savepoint.restore()
                    self.nets[:] = nets
                    self.committed, self.device, self.engine, self.overridden = before
                    self.encoder, self.curves = self.committed.encoder, Curves()
                    self._training = False

            undo_steps.append(undo)
            self._training = True

    def end_training(self, ensemble: Ensemble) -> None:
        self.committed, self._training = ensemble, False


def _same_values(before: MemberState, now: MemberState) -> bool:
    if before is now or before.change or now.change:
        return before is now
    return all(np.array_equal(before.weights.get(name, ()), w) for name, w in now.weights.items())


def _same(before: MemberState, now: MemberState) -> bool:
    alike = before.history is now.history and _same_values(before, now)
    return alike and all(before.weights[name].dtype == w.dtype for name, w in now.weights.items())
