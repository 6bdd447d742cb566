"""Read a net into plain data, revive one from it, and undo a failed call."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sknest._loading import heavy_imports
from sknest._model.ensemble import MemberState
from sknest._model.losses import Loss
from sknest._model.parts import vote

with heavy_imports():
    import torch
    from skorch.history import History

    from sknest._model.isolation import ordinary_torch
    from sknest._model.member import InTorch, tensors
    from sknest._training.net import Net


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


@contextmanager
def undo_on_failure(nets: list[Net]) -> Iterator[None]:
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
