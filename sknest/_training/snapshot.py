"""A member's progress as plain arrays: to store it, and to undo a failed call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch import Tensor

from sknest._training.isolation import ordinary_torch
from sknest._training.net import Net

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def _tensors(net: Net) -> dict[str, Tensor]:
    return dict(net.module_.named_parameters()) | dict(net.module_.named_buffers())


def export_tensors(net: Net) -> dict[str, Any]:
    tensors, state = _tensors(net), net.optimizer_.state
    moments = {name: state[tensor] for name, tensor in tensors.items() if state.get(tensor)}
    return {
        "weights": {name: _array(tensor) for name, tensor in tensors.items()},
        "optimizer": {name: {k: _array(m[k]) for k in _MOMENTS} for name, m in moments.items()},
    }


def check_tensors(net: Net, stored: dict[str, Any]) -> None:
    """Raise ValueError unless ``stored`` is what `export_tensors` could return for this net."""

    def check(array: Any, model: np.ndarray, name: str) -> None:
        found = (array.dtype, array.shape) if isinstance(array, np.ndarray) else None
        if found != (model.dtype, model.shape):
            raise ValueError(f"{name} is not a {model.dtype} array of shape {model.shape}")

    tensors, weights, moments = _tensors(net), stored["weights"], stored["optimizer"]
    trained = dict(net.module_.named_parameters())
    if strays := (weights.keys() ^ tensors.keys()) | (moments.keys() - trained.keys()):
        raise ValueError(f"the tensor {strays.pop()!r} is missing, or does not belong")
    for name, tensor in tensors.items():
        check(weights[name], tensor.detach().numpy(), name)
        if name in trained and not np.isfinite(weights[name]).all():
            raise ValueError(f"{name} is not finite")
    for name, kept in moments.items():
        for key in _MOMENTS:
            model = np.zeros((), np.float32) if key == "step" else weights[name]
            check(kept.get(key) if isinstance(kept, dict) else None, model, f"{key} of {name}")


def import_tensors(net: Net, stored: dict[str, Any]) -> None:
    with ordinary_torch(grad=False):
        net.optimizer_.state.clear()
        for name, tensor in _tensors(net).items():
            tensor.copy_(torch.tensor(stored["weights"][name]))
            if moments := stored["optimizer"].get(name):
                net.optimizer_.state[tensor] = {key: torch.tensor(moments[key]) for key in _MOMENTS}
    net.move(torch.device(net.device))


def export_history(net: Net) -> dict[str, list[Any]]:
    """Return a list for each number or string in the history, with None where an epoch has none."""

    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic | Tensor) and not value.ndim else value
        return value if type(value) in (bool, int, float, str) else None

    keys = dict.fromkeys(key for epoch in net.history for key in epoch if key != "batches")
    return {str(key): [plain(epoch.get(key)) for epoch in net.history] for key in keys}


def import_history(net: Net, columns: dict[str, list[Any]]) -> None:
    net.history = History(
        {"batches": []} | {k: v for k, v in zip(columns, epoch, strict=True) if v is not None}
        for epoch in zip(*columns.values(), strict=True)
    )


@contextmanager
def undo_on_failure(nets: list[Net]) -> Iterator[None]:
    before = [(export_tensors(net), len(net.history), net.settings, net.device) for net in nets]
    try:
        yield
    except BaseException:
        for net, (tensors, n_epochs, settings, device) in zip(nets, before, strict=True):
            net.move(torch.device(device))
            net.configure(settings, None)
            import_tensors(net, tensors)
            net.module_.eval()
            del net.history[n_epochs:]
        raise
