"""A fitted model's members in both forms: the plain data that predicts, and the nets that train."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from sknest._model.ensemble import Ensemble, MemberState
from sknest._model.isolation import ordinary_torch
from sknest._model.member import InTorch, tensors
from sknest._model.parts import vote
from sknest._training.curves import Curves
from sknest._training.net import Net


class Roster:
    """Nets are built only when needed. Once a user has had them, each use reads them afresh."""

    def __init__(self, ensemble: Ensemble, nets: list[Net] | None = None) -> None:
        self.committed, self._nets = ensemble, nets
        self.device, self.engine = torch.device("cpu"), ensemble.engine
        self.curves, self._training = Curves(), False
        self._lock = threading.RLock()

    @property
    def ensemble(self) -> Ensemble:
        """The model as it is or, while a call is training it, as it was before."""
        with self._lock:
            if not self._training and self._is_exposed():
                self.commit()
            return self.committed

    @property
    def nets(self) -> list[Net]:
        with self._lock:
            if self._nets is None:
                self._nets = [self._revive(member) for member in self.committed.members]
            return self._nets

    def _is_exposed(self) -> bool:
        nets = self._nets  # A list that is empty was emptied by a user.
        return nets is not None and (not nets or any(net.exposed_ for net in nets))

    def lend(self) -> list[Net]:
        for net in self.nets:
            net.exposed_ = True
        return self.nets

    def move(self, device: torch.device) -> None:
        for net in self._nets or ():
            net.move(device)
        self.device = device

    def commit(self, ensemble: Ensemble | None = None) -> None:
        self.committed = ensemble or self.snapshot()

    def snapshot(self, n_members: int | None = None) -> Ensemble:
        """Read the members from the nets. One whose weights have not moved keeps its folding."""
        ensemble, members = self.committed, []
        if not self.nets:
            raise ValueError("A model needs at least one member, but nets_ is empty. Fit it again.")
        for index, net in enumerate(self.nets[:n_members]):
            now, before = self._read(net), ensemble.members[index : index + 1]
            if not (before and before[0].architecture is now.architecture):
                try:
                    now.architecture.check_between(ensemble.encoder, ensemble.targets.n_outputs)
                except ValueError as error:
                    raise ValueError(
                        f"nets_[{index}] was made for other data ({error}). Take it out, and "
                        "combine the estimators with one of scikit-learn's voting ensembles."
                    ) from None
            elif not self._training and _same(before[0], now):
                now = before[0]
            members.append(now)
        return replace(ensemble, members=tuple(members), engine=self.engine)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Put everything back, in place, if the block fails or is interrupted."""
        with self._lock:
            before, nets = (self.ensemble, self.device, self.engine), list(self.nets)
            self._training = True
        try:
            with _undo_on_failure(nets if self.committed.members else []):  # New ones are dropped.
                yield
        except BaseException:
            self.nets[:], (self.committed, self.device, self.engine) = nets, before
            raise
        finally:
            self._training = False

    def _read(self, net: Net) -> MemberState:
        design, named = (net.architecture, net.settings, net.module__seed), tensors(net.module_)
        if change := net.altered_layer():
            step = InTorch(net.module_, self.committed.targets.n_outputs)
            votes = {name: _array(named[name]).copy() for name in vote.NAMES if name in named}
            return MemberState(*design, votes, {}, net.history, change, step)
        found = net.moments()
        weights = {name: _array(tensor).copy() for name, tensor in named.items()}
        # These need no copy, as each call trains with an optimiser of its own.
        moments = {
            name: {key: _array(found[tensor][key]) for key in ("step", "exp_avg", "exp_avg_sq")}
            for name, tensor in named.items()
            if tensor in found
        }
        return MemberState(*design, weights, moments, net.history)

    def _revive(self, member: MemberState) -> Net:
        loss = self.committed.targets.loss
        net = Net.build(member.architecture, loss, member.settings, member.seed)
        with ordinary_torch():
            for name, tensor in tensors(net.module_).items():
                tensor.data = torch.tensor(member.weights[name])
                if moments := member.moments.get(name):
                    net.optimizer_.state[tensor] = {k: torch.tensor(v) for k, v in moments.items()}
                net.exposed_ |= tensor.dtype not in (
                    torch.int64,
                    getattr(torch, net.architecture.dtype),
                )
            net.configure(member.settings, (), "")
        net.history = History(dict(epoch) for epoch in member.history)
        net.module_.eval()
        net.move(self.device)
        return net


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.itemsize < 4 else tensor).numpy(force=True)


def _same(before: MemberState, now: MemberState) -> bool:
    pairs = ((before.weights[name], new) for name, new in now.weights.items())
    alike = before.history is now.history and not (before.change or now.change)
    return alike and all(old.dtype == new.dtype and np.array_equal(old, new) for old, new in pairs)


@contextmanager
def _undo_on_failure(nets: list[Net]) -> Iterator[None]:
    """A callback may have replaced anything, so every attribute is kept beside the weights."""
    owners = [each for net in nets for each in (net, net.optimizer_, *net.module_.modules())]
    dicts = (d for each in owners for d in (vars(each), *vars(each).values()))
    entries = [(each_dict, dict(each_dict)) for each_dict in dicts if isinstance(each_dict, dict)]
    named = (tensor for net in nets for tensor in tensors(net.module_).values())
    with ordinary_torch():
        values = [(tensor, tensor.detach().clone(), tensor.requires_grad) for tensor in named]
    lengths = [len(net.history) for net in nets]
    try:
        yield
    except BaseException:
        for each_dict, kept in entries:
            each_dict.clear()
            each_dict.update(kept)
        for tensor, value, trains in values:
            tensor.data, tensor.grad, tensor.requires_grad = value, None, trains
        for net, n_epochs in zip(nets, lengths, strict=True):
            del net.history[n_epochs:]
        raise
