"""A fitted model's members in both forms: the plain data that predicts, and the nets that train."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sknest._model.ensemble import Ensemble, MemberState
from sknest._model.losses import Loss
from sknest._training.members.curves import LossCurves
from sknest._training.resources.device_lock import exclusive_use
from sknest._training.trained_model import FitResults, TrainedModel
from sknest._utils.rollback import Rollback

if TYPE_CHECKING:
    from sknest._training.members.net import Net


class MemberStore:
    """Nets are built only when needed, and until then nothing here imports torch.

    `committed` is the model as it was last read from the nets. Once a user has accessed them, they
    may be edited at any time, so each use of `model` or `ensemble` reads them into it afresh. Use
    those two for anything that depends on the weights, and `committed` for what no edit changes,
    such as the encoder and the targets.
    """

    def __init__(self, model: TrainedModel, nets: list[Net] | None = None) -> None:
        self.committed = model
        self.encoder = model.ensemble.encoder  # While a call is training, it may be extended.
        self.engine = model.engine
        self.device = "cpu"
        self.device_param_when_moved: str | None = None  # Set by the estimator's ``to``.
        self.curves = LossCurves()
        self._nets = nets
        self._is_training = False
        self._lock = threading.RLock()

    @property
    def model(self) -> TrainedModel:
        """The model as it is or, while a call is training it, as it was before."""
        # These are asked first: a forked child may inherit a lock held, and a fit holds one long.
        if self._is_exposed() and not self._is_training:
            with exclusive_use(self.device), self._lock:
                if not self._is_training:
                    self.committed = self.snapshot()
        return self.committed

    @property
    def ensemble(self) -> Ensemble:
        return self.model.ensemble

    @property
    def ensemble_in_training(self) -> Ensemble:
        """The committed members, with the encoder of the call that is training them."""
        return replace(self.committed.ensemble.without_waves(), encoder=self.encoder)

    @property
    def is_new(self) -> bool:
        """Whether the members have yet to finish their first call."""
        return not self.committed.ensemble.members

    @property
    def nets(self) -> list[Net]:
        from sknest._training.members.snapshots import build_net

        if self._nets is not None:
            return self._nets
        with exclusive_use(self.device), self._lock:
            if self._nets is None:
                ensemble = self.committed.ensemble
                loss = ensemble.targets.loss
                self._nets = [build_net(member, loss, self.device) for member in ensemble.members]
            return self._nets

    def expose(self) -> list[Net]:
        """Return the nets for a user, who may then edit them."""
        for net in self.nets:
            net.exposed_ = True
        return self.nets

    def _is_exposed(self) -> bool:
        nets = self._nets
        if nets is None:
            return False
        return not nets or any(net.exposed_ for net in nets)  # Only a user can empty the list.

    def move(self, device: str) -> None:
        with exclusive_use(self.device, device):
            for net in self._nets or ():
                net.move(device)
        self.device = device

    def begin_training(self, rollback: Rollback) -> None:
        """Freeze `model` until `end_training`, and register all that training may change."""
        from sknest._training.members.snapshots import keep_nets

        with exclusive_use(self.device), self._lock:
            self.committed = self.model
            nets = self.nets
            rollback.keep_attributes(self)
            rollback.keep_list(nets)
            rollback.add(self.curves.clear)
            if not self.is_new:  # New members are simply dropped.
                keep_nets(nets, rollback)
            self._is_training = True

    def replace_loss(self, loss: Loss) -> None:
        """Take a loss with which the members predict just as before."""
        ensemble = self.committed.ensemble
        ensemble = replace(ensemble, targets=replace(ensemble.targets, loss=loss))
        self.committed = replace(self.committed, ensemble=ensemble)
        for net in self.nets:
            net.replace_loss(loss)

    def end_training(self, model: TrainedModel) -> None:
        self.committed = model
        self._is_training = False

    def snapshot(self, indices: Iterable[int] | None = None) -> TrainedModel:
        """Read the model from the nets, or from some of them."""
        if not self.nets:
            raise ValueError("A model needs at least one member, but nets_ is empty. Fit it again.")
        if indices is None:
            indices = range(len(self.nets))
        members = tuple(self._read_member(index) for index in indices)

        before = self.committed
        results = before.results
        if not self._is_training and not _have_same_weights(before.ensemble.members, members):
            # The rest was true of the model before a user changed it.
            results = FitResults(results.validation_fraction, results.n_planned)
        ensemble = self.ensemble_in_training if self._is_training else before.ensemble
        ensemble = replace(ensemble, encoder=self.encoder, members=members)
        return TrainedModel(ensemble, self.engine, results)

    def _read_member(self, index: int) -> MemberState:
        from sknest._training.members.snapshots import read_net

        ensemble = self.committed.ensemble
        n_outputs = ensemble.targets.n_outputs
        member = read_net(self.nets[index], n_outputs)
        before = ensemble.members[index] if index < len(ensemble.members) else None

        if before is None or before.architecture is not member.architecture:
            try:
                member.architecture.check_between(self.encoder, n_outputs)
            except ValueError as error:
                raise ValueError(
                    f"nets_[{index}] was made for other data ({error}). Take it out, and "
                    "combine the estimators with one of scikit-learn's voting ensembles."
                ) from None
        elif not self._is_training and _is_unchanged(before, member):
            return before  # It is folded already.
        return member


def _have_same_weights(before: tuple[MemberState, ...], now: tuple[MemberState, ...]) -> bool:
    return len(before) == len(now) and all(map(_has_same_weights, before, now))


def _has_same_weights(before: MemberState, now: MemberState) -> bool:
    if before is now:
        return True
    if before.edited_layer or now.edited_layer:  # The weights of an edited member are not read.
        return False
    return all(
        np.array_equal(before.weights.get(name, ()), weight) for name, weight in now.weights.items()
    )


def _is_unchanged(before: MemberState, now: MemberState) -> bool:
    if before.history is not now.history or not _has_same_weights(before, now):
        return False
    return all(before.weights[name].dtype == weight.dtype for name, weight in now.weights.items())
