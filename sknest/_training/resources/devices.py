"""Choose the device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch

from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.settings import Settings
from sknest._registry import make_solver
from sknest._training.resources.workers import Workers
from sknest._utils.shapes import count_weights
from sknest._utils.warn import warn

_GPU, _KINDS = "cuda", ("cpu", "cuda", "mps")  # What "auto" may take, and what may be asked for.
# Seconds: for one core to train a weight on a row, and for a GPU to start and to launch a step.
# The last two are estimates, so a GPU has to promise twice the speed.
_PRODUCT, _START, _STEP, _MARGIN = 1e-10, 3.0, 2e-3, 2


class Workload(NamedTuple):
    """The size of a call's work."""

    seconds: float  # On one core.
    n_steps: int  # On a GPU, where the members of a stack take each together.
    full_batch_solver: str | None

    @classmethod
    def of(
        cls, members: Sequence[tuple[Architecture, Settings]], n_rows: int, stacks: bool = True
    ) -> Self:
        products = sum(count_weights(a.layers.sizes) * each.max_iter for a, each in members)
        settings = [each for _, each in members]
        solver = make_solver(settings[0].solver)
        if solver.is_full_batch:
            n_steps = sum(each.max_iter for each in settings)
            return cls(_PRODUCT * products * n_rows, n_steps, solver.name)
        stepping = set(settings) if stacks and solver.can_stack else settings
        n_steps = sum(each.max_iter * math.ceil(n_rows / each.batch_size) for each in stepping)
        return cls(_PRODUCT * products * n_rows, n_steps, None)

    def repays_a_gpu(self, n_threads: int) -> bool:
        return self.seconds / n_threads > _MARGIN * (_START + _STEP * self.n_steps)


def check_name(device: Any) -> None:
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
    if (named := torch.device(device)).type == "cpu":
        return "cpu"
    if (named.index or 0) >= (present := _count(named.type)):
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds {present} "
            f'{named.type.upper()} devices. Use device="cpu" or "auto", or install a build '
            "of torch for this GPU."
        )
    if named.index is None and named.type != "mps":
        return f"{named.type}:{getattr(torch, named.type).current_device()}"
    return str(named)


def _count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    return getattr(torch, kind).device_count() if getattr(torch, kind).is_available() else 0


def intended(device: Any, load: Workload, n_threads: int) -> str:
    """Return the kind of device that `choose` would take, if the machine had every kind."""
    if device != "auto":
        return torch.device(device).type
    return _GPU if load.repays_a_gpu(n_threads) else "cpu"


def choose(device: Any, load: Workload, n_threads: int) -> str:
    """``n_threads`` would share the work on the CPU."""
    check_name(device)
    if (kind := intended(device, load, n_threads)) == "mps" and load.full_batch_solver:
        raise ValueError(
            f'solver={load.full_batch_solver!r} needs float64, which "mps" lacks. Use device="cpu".'
        )
    if device != "auto":
        return find(device)
    if kind == "cpu" or not _count(kind):
        return "cpu"
    try:
        _try_out(name := find(kind))
    except Exception as error:  # Old drivers, missing kernels and forks each fail in their own way.
        warn(
            f'device="auto" found a GPU that does not work, and takes the CPU: {error!s:.200}. '
            'Repair the installation, or set device="cpu".'
        )
        return "cpu"
    return name


def _try_out(device: str) -> None:
    """Take one step of training. A GPU can be listed, and yet be full or too old for this torch."""
    with ordinary_torch():
        weight = torch.ones(1, 8, 8, dtype=torch.float32, device=device, requires_grad=True)
        (weight @ weight).sum().backward()
        torch.optim.AdamW([weight], lr=0.5, weight_decay=0, fused=True).step()
        if not abs((mean := weight.mean().item()) - 0.5) < 1e-3:
            raise ArithmeticError(f"a step that should give 0.5 gave {mean}")
