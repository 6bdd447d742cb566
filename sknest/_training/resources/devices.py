"""Check the ``device`` parameter, and choose the device that a fit runs on."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._training.resources.cost import Workload
from sknest._training.resources.device_lock import allows_threads, exclusive_use
from sknest._training.resources.memory import is_out_of_memory
from sknest._training.resources.workers import Workers
from sknest._utils.warn import warn

_GPU = "cuda"  # The one kind of GPU that "auto" may take.
_KINDS = ("cpu", "cuda", "mps")  # The kinds that a user may ask for.
_MIN_GPU_SPEEDUP = 2  # A GPU's time is only an estimate, so it has to promise this much.


def check_device_name(device: Any) -> None:
    """Raise ValueError unless this names a kind of device, whether or not one is present."""
    try:
        is_known = device == "auto" or torch.device(device).type in _KINDS
    except (RuntimeError, TypeError):
        is_known = False
    if not (is_known and isinstance(device, str | torch.device)):
        raise ValueError(
            'device must be "auto", "cpu", "cuda", "cuda:N", "mps" or a torch.device; '
            f"got {device!r}."
        )


def check_device(device: Any, n_jobs: int | None) -> None:
    """Refuse missing hardware before any work. A remote worker may have what this machine lacks."""
    if device != "auto" and not Workers.of(n_jobs, n_members=2).are_remote:
        find(device)


def device_for(device: Any, ensemble: Ensemble) -> str:
    """Return where a fit like the ensemble's first would run."""
    members = [(member.architecture, member.settings) for member in ensemble.members]
    workload = Workload.of(members, ensemble.problem.n_rows)
    return choose(device, workload, Workers.of(None, len(members)).size)


def find(device: Any) -> str:
    """Return the full name of a device that is present.

    The current GPU differs between threads, so its index is read here, once for a whole fit.
    """
    named = torch.device(device)
    if named.type == "cpu":
        return "cpu"
    n_present = _count(named.type)
    if (named.index or 0) >= n_present:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds {n_present} "
            f'{named.type.upper()} devices. Use device="cpu" or "auto", or install a build '
            "of torch for this GPU."
        )
    if named.index is None and named.type != "mps":
        return f"{named.type}:{getattr(torch, named.type).current_device()}"
    return str(named)


def _count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    backend = getattr(torch, kind)
    return backend.device_count() if backend.is_available() else 0


def intended(device: Any, workload: Workload, n_threads: int) -> str:
    """Return the kind of device that `choose` would take, if the machine had every kind."""
    if device != "auto":
        return torch.device(device).type
    return _GPU if workload.repays_a_gpu(n_threads, _MIN_GPU_SPEEDUP) else "cpu"


def choose(device: Any, workload: Workload, n_threads: int) -> str:
    """Return the full name of the device to train on. ``n_threads`` would share a CPU's work."""
    check_device_name(device)
    kind = intended(device, workload, n_threads)
    if kind == "mps" and workload.full_batch_solver:
        raise ValueError(
            f'solver={workload.full_batch_solver!r} needs float64, which "mps" lacks. '
            'Use device="cpu".'
        )
    if device != "auto":
        return find(device)
    if kind == "cpu" or not _count(kind):
        return "cpu"
    try:
        name = find(kind)
        _try_out(name)
    except Exception as error:  # Old drivers, missing kernels and forks each fail in their own way.
        warn(
            f'device="auto" found a GPU that does not work, and takes the CPU: {error!s:.200}. '
            'Repair the installation, or set device="cpu".'
        )
        return "cpu"
    return name


def exclusive_use_by_caller(used: list[Any], n_jobs: int | None) -> AbstractContextManager[Any]:
    """Like `exclusive_use`, for a whole call that may use any of these devices.

    Remote workers lock their own device. Dask's may be threads of this process, and would wait
    for ever for a lock that the caller holds.
    """
    if all(map(allows_threads, used)) or Workers.of(n_jobs, n_members=2).are_remote:
        return nullcontext()
    return exclusive_use(*used)


def warn_of_move_to_cpu() -> None:
    warn(
        'device="auto" ran out of GPU memory, and goes on with the CPU. To stay on the GPU, '
        'lower batch_size or hidden_layer_sizes. To skip the attempt, set device="cpu".'
    )


def move_or_stay_on_cpu(move: Callable[[str], None], device: str, may_leave_gpu: bool) -> bool:
    """Call ``move(device)``. If a GPU has no room, move to the CPU instead, and return False."""
    try:
        move(device)
    except RuntimeError as error:
        if device == "cpu" or not (may_leave_gpu and is_out_of_memory(error)):
            raise
        warn_of_move_to_cpu()
        move("cpu")
        return False
    return True


def _try_out(device: str) -> None:
    """Take one step of training. A GPU can be listed, and yet be full or too old for this torch."""
    with ordinary_torch():
        weight = torch.ones(1, 8, 8, dtype=torch.float32, device=device, requires_grad=True)
        (weight @ weight).sum().backward()
        torch.optim.AdamW([weight], lr=0.5, weight_decay=0, fused=True).step()
        mean = weight.mean().item()
        if not abs(mean - 0.5) < 1e-3:
            raise ArithmeticError(f"a step that should give 0.5 gave {mean}")
