"""What a user's skorch callbacks need, and each member's copies of them."""

import copy
import os
from collections.abc import Iterable
from typing import Any

from skorch.callbacks import Callback, Checkpoint, LoadInitState, LRScheduler, TrainEndCheckpoint

from sknest._solvers.base import Solver


def _unnamed(entry: Any) -> Any:
    """Return the callback of an entry, which may be a (name, callback) pair."""
    return entry[-1] if isinstance(entry, tuple | list) else entry


def _overrides(callback: Any, *hooks: str) -> bool:
    kind = callback if isinstance(callback, type) else type(callback)
    return any(getattr(kind, hook) is not getattr(Callback, hook) for hook in hooks)


def needs_batches(callback: Any) -> bool:
    """Tell whether a callback (an instance, a class or a named pair) acts inside an epoch."""
    callback = _unnamed(callback)
    if type(callback) is LRScheduler and callback.step_every == "epoch":
        return False
    return _overrides(callback, "on_batch_begin", "on_batch_end", "on_grad_computed")


def check_callbacks(entries: Iterable[Any], solver: Solver) -> None:
    for entry in entries:
        callback = _unnamed(entry)
        kind = callback if isinstance(callback, type) else type(callback)
        if not issubclass(kind, Callback):
            raise TypeError(
                "skorch_callbacks takes skorch callbacks, or (name, callback) pairs; "
                f"got {entry!r}. Derive it from skorch.callbacks.Callback."
            )
        steers = issubclass(kind, LRScheduler) or _overrides(kind, "on_grad_computed")
        if steers and solver.is_full_batch:
            raise ValueError(
                f"solver={solver.name!r} chooses its own steps, so it cannot use {entry!r}, "
                'which sets rates or gradients. Remove the callback, or use solver="adamw".'
            )


def own_copies(entries: Iterable[Any], file_prefix: str) -> list[Any]:
    """The prefix gives a member checkpoint files of its own, so that it never loads another's."""
    copies = copy.deepcopy(list(entries))
    given = map(_unnamed, copies if file_prefix else ())
    for callback in {c.checkpoint if isinstance(c, LoadInitState) else c for c in given}:
        if isinstance(callback, Checkpoint | TrainEndCheckpoint):
            for name, file in vars(callback).items():
                if name.startswith("f_") and isinstance(file, str | os.PathLike):
                    folder, base = os.path.split(file)
                    setattr(callback, name, os.path.join(folder, file_prefix + base))
    return copies
