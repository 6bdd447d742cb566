"""Read a net into plain data, build one from such data, and keep nets for a rollback."""

from copy import deepcopy
from functools import partial

import numpy as np

from sknest._model import vote
from sknest._model.ensemble import MemberState
from sknest._model.losses import Loss
from sknest._utils.loading import heavy_imports
from sknest._utils.rollback import Rollback

with heavy_imports():
    import torch
    from skorch.history import History

    from sknest._model.isolation import ordinary_torch
    from sknest._model.member import tensors
    from sknest._training.members.live_edits import EditedMemberStep
    from sknest._training.members.net import Net

    # The first optimiser imports much more of torch, which adds a warning filter.
    torch.optim.AdamW([torch.zeros(1, device="cpu")])


def read_net(net: Net, n_outputs: int) -> MemberState:
    named = tensors(net.module_)
    member = partial(
        MemberState, net.architecture, net.settings, net.module__seed, history=net.history
    )

    edited_layer = net.edited_layer()
    if edited_layer:
        votes = {name: _to_numpy(named[name]).copy() for name in vote.NAMES if name in named}
        step = EditedMemberStep(net.module_, n_outputs)
        return member(weights=votes, optimizer_state={}, edited_layer=edited_layer, torch_step=step)

    weights = {name: _to_numpy(tensor).copy() for name, tensor in named.items()}
    # This needs no copy, as each call trains with an optimiser of its own.
    by_tensor = net.solver_state()
    optimizer_state = {
        name: {key: _to_numpy(values) for key, values in by_tensor[tensor].items()}
        for name, tensor in named.items()
        if tensor in by_tensor
    }
    return member(weights=weights, optimizer_state=optimizer_state)


def build_net(member: MemberState, loss: Loss, device: str) -> Net:
    net = Net.build(member.architecture, loss, member.settings, member.seed)
    usual_dtypes = torch.int64, getattr(torch, net.architecture.dtype)
    with ordinary_torch():
        for name, tensor in tensors(net.module_).items():
            tensor.data = torch.tensor(member.weights[name])
            if state := member.optimizer_state.get(name):
                net.optimizer_.state[tensor] = {k: torch.tensor(v) for k, v in state.items()}
            if tensor.dtype not in usual_dtypes:  # A user had cast it.
                net.exposed_ = True
        net.configure(member.settings, callbacks=(), file_prefix="")
    net.history = History(dict(epoch) for epoch in member.history)
    net.module_.eval()
    net.move(device)
    return net


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.itemsize < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    return tensor.numpy(force=True)


def keep_nets(nets: list[Net], rollback: Rollback) -> None:
    """Register the nets as they are. A callback may replace anything, so all attributes count."""
    for net in nets:
        for owner in net, net.optimizer_, net.criterion_, *net.module_.modules():
            rollback.keep_attributes(owner)
            for value in vars(owner).values():
                if isinstance(value, dict):
                    rollback.keep_dict(value)
        rollback.add(partial(_cut_history, net.history, len(net.history)))

        with ordinary_torch():
            for tensor in tensors(net.module_).values():
                values = tensor.detach().clone()
                rollback.add(partial(_restore_tensor, tensor, values, tensor.requires_grad))
            # A call renews the solver's optimiser, but changes the state of a user's in place.
            if not net.owns_optimizer:
                _keep_optimizer_state(net, rollback)


def keep_training_state(nets: list[Net], rollback: Rollback) -> None:
    """Register nets that are about to take steps with the optimisers and callbacks they have."""
    keep_nets(nets, rollback)
    for net in nets:
        for _, callback in net.callbacks_:
            rollback.keep_containers(vars(callback))  # It may hold a file, which has no copy.
        for group in net.optimizer_.param_groups:
            rollback.keep_dict(group)
        if net.owns_optimizer:
            _keep_optimizer_state(net, rollback)


def _keep_optimizer_state(net: Net, rollback: Rollback) -> None:
    for state in net.optimizer_.state.values():
        rollback.add(partial(state.update, deepcopy(state)))
        rollback.keep_dict(state)


def _cut_history(history: History, n_epochs: int) -> None:
    del history[n_epochs:]


def _restore_tensor(tensor: torch.Tensor, values: torch.Tensor, requires_grad: bool) -> None:
    tensor.data = values
    tensor.grad = None
    tensor.requires_grad = requires_grad
