"""Read a net into plain data, revive one from it, and undo a failed call."""

from copy import deepcopy

import numpy as np

from sknest._model.ensemble import MemberState
from sknest._model.losses import Loss
from sknest._model.parts import vote
from sknest._utils.loading import heavy_imports

with heavy_imports():
    import torch
    from skorch.history import History

    from sknest._model.isolation import ordinary_torch
    from sknest._model.member import InTorch, tensors
    from sknest._training.members.net import Net


def read(net: Net, n_outputs: int) -> MemberState:
    design, named = (net.architecture, net.settings, net.module__seed), tensors(net.module_)
    if change := net.altered_layer():
        votes = {name: _array(named[name]).copy() for name in vote.NAMES if name in named}
        return MemberState(*design, votes, {}, net.history, change, InTorch(net.module_, n_outputs))
    found = net.moments()
    weights = {name: _array(tensor).copy() for name, tensor in named.items()}
    # These need no copy, as each call trains with an optimiser of its own.
    moments = {
        name: {key: _array(found[tensor][key]) for key in ("step", "exp_avg", "exp_avg_sq")}
        for name, tensor in named.items()
        if tensor in found
    }
    return MemberState(*design, weights, moments, net.history)


def revive(member: MemberState, loss: Loss, device: str) -> Net:
    net = Net.build(member.architecture, loss, member.settings, member.seed)
    usual = torch.int64, getattr(torch, net.architecture.dtype)
    with ordinary_torch():
        for name, tensor in tensors(net.module_).items():
            tensor.data = torch.tensor(member.weights[name])
            if moments := member.moments.get(name):
                net.optimizer_.state[tensor] = {k: torch.tensor(v) for k, v in moments.items()}
            net.exposed_ |= tensor.dtype not in usual
        net.configure(member.settings, (), "")
    net.history = History(dict(epoch) for epoch in member.history)
    net.module_.eval()
    net.move(device)
    return net


def _array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.itemsize < 4 else tensor).numpy(force=True)


class Savepoint:
    """The nets as they are now.

    A callback may replace anything, so every attribute is kept beside the weights.
    """

    def __init__(self, nets: list[Net]) -> None:
        owners = [each for net in nets for each in (net, net.optimizer_, *net.module_.modules())]
        dicts = (d for each in owners for d in (vars(each), *vars(each).values()))
        self._dicts = [(each, dict(each)) for each in dicts if isinstance(each, dict)]
        weights = (tensor for net in nets for tensor in tensors(net.module_).values())
        # A call renews the solver's optimiser, but changes the state of a user's in place.
        states = [net.optimizer_.state for net in nets if not net.owns_optimizer]
        with ordinary_torch():
            self._weights = [(w, w.detach().clone(), w.requires_grad) for w in weights]
            self._dicts += [(each, deepcopy(each)) for state in states for each in state.values()]
        self._histories = [(net.history, len(net.history)) for net in nets]

    def restore(self) -> None:
        for each, kept in self._dicts:
            each.clear()
            each.update(kept)
        for tensor, value, trains in self._weights:
            tensor.data, tensor.grad, tensor.requires_grad = value, None, trains
        for history, n_epochs in self._histories:
            del history[n_epochs:]
