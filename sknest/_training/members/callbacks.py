"""What a user's skorch callbacks need, and each member's copies of them."""

import copy
import os
from collections.abc import Iterable
from typing import Any

from skorch.callbacks import Callback, Checkpoint, LoadInitState, LRScheduler, TrainEndCheckpoint

from sknest._solvers.base import Solver


def _callback_of(entry: Any) -> Any:
    """Return the callback of an entry, which may be a (name, callback) pair."""
    return entry[-1] if isinstance(entry, tuple | list) else entry


def _class_of(callback: Any) -> type:
    """skorch takes a class as well as an instance."""
    return callback if isinstance(callback, type) else type(callback)


def _overrides(callback: Any, *hooks: str) -> bool:
    kind = _class_of(callback)
    return any(getattr(kind, hook) is not getattr(Callback, hook) for hook in hooks)


def needs_batches(callback: Any) -> bool:
    """Tell whether a callback (an instance, a class or a named pair) acts inside an epoch."""
    callback = _callback_of(callback)
    if type(callback) is LRScheduler and callback.step_every == "epoch":
        return False
    return _overrides(callback, "on_batch_begin", "on_batch_end", "on_grad_computed")


def check_callbacks(entries: Iterable[Any], solver: Solver) -> None:
    """Refuse what is no callback, and a callback that the solver cannot use."""
    for entry in entries:
        kind = _class_of(_callback_of(entry))
        if not issubclass(kind, Callback):
            raise TypeError(
                "skorch_callbacks takes skorch callbacks, or (name, callback) pairs; "
                f"got {entry!r}. Derive it from skorch.callbacks.Callback."
            )
        changes_steps = issubclass(kind, LRScheduler) or _overrides(kind, "on_grad_computed")
        if changes_steps and solver.is_full_batch:
            raise ValueError(
                f"solver={solver.name!r} chooses its own steps, so it cannot use {entry!r}, "
                'which sets rates or gradients. Remove the callback, or use solver="adamw".'
            )


def copy_for_member(entries: Iterable[Any], file_prefix: str) -> list[Any]:
    """Copy the callbacks for one member.

    The prefix gives it checkpoint files of its own, so that it never loads another member's.
    """
    copies = copy.deepcopy(list(entries))
    if not file_prefix:
        return copies
    checkpoints = set()  # LoadInitState may refer to one that is also in the list.
    for entry in copies:
        callback = _callback_of(entry)
        if isinstance(callback, LoadInitState):
            callback = callback.checkpoint
        if isinstance(callback, Checkpoint | TrainEndCheckpoint):
            checkpoints.add(callback)
    for checkpoint in checkpoints:
        _prefix_files(checkpoint, file_prefix)
    return copies


def _prefix_files(checkpoint: Callback, prefix: str) -> None:
    for name, path in vars(checkpoint).items():
        if name.startswith("f_") and isinstance(path, str | os.PathLike):
            folder, file_name = os.path.split(path)
            setattr(checkpoint, name, os.path.join(folder, prefix + file_name))
