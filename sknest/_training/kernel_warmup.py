"""Have the kernels ready before a fit that is timed or watched begins."""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import event
from tqdm.auto import tqdm

from sknest._model.isolation import ordinary_torch
from sknest._rows.batches import EncodedData, RowSubset
from sknest._training.crossfit import with_statistics
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor, Observer
from sknest._training.select_engine import EngineChoice

_READY: set[tuple[Any, ...]] = set()
_MESSAGE = "Compiling the kernels, which takes several seconds. They are then cached."


class _Announcer(event.Listener):
    """Speaks up at the first function that this thread compiles, and not for one that is cached."""

    def __init__(self, verbose: bool, observer: Observer | None) -> None:
        self.verbose, self.observer = verbose, observer
        self.thread, self.has_spoken = threading.get_ident(), False

    def on_start(self, event: Any) -> None:
        if self.has_spoken or threading.get_ident() != self.thread:
            return
        self.has_spoken = True
        if self.verbose:
            tqdm.write(_MESSAGE, sys.stderr)
        if self.observer:
            self.observer.begin("compiling kernels", is_extra=True)

    def on_end(self, event: Any) -> None:
        pass


def _needs(net: Net, rows: RowSubset, engine: str) -> tuple[Any, ...]:
    """Return what decides the kernels that a member calls."""
    a, settings, data = net.architecture, net.settings, rows.data
    layers = a.layers.height > 1, a.layers.is_lookup, a.layers.batch_norm, a.layers.sizes[-1] == 2
    steps = settings.solver, settings.dropout > 0, bool(a.directions.numbers), type(net.loss)
    return engine, a.dtype, type(data.X), data.is_thin, *map(type, a.parts), *layers, *steps


def warm_up(
    nets: Sequence[Net],
    engines: Sequence[EngineChoice],
    rows: RowSubset,
    verbose: bool,
    observer: Observer | None,
) -> None:
    """Once in a process for each kind of member, train a spare one on a few rows."""
    data, index = rows.data, np.resize(rows.index, 4)
    if not isinstance(data.X, np.ndarray):  # The rows must be thin if the whole is, and only then.
        n_entries = np.diff(data.X.indptr)
        index[:] = n_entries.argmin() if data.is_thin else n_entries.argmax()
    few = RowSubset(EncodedData(data.X[index], data.y[index], data.weight[index]), np.arange(4))
    announcer = _Announcer(verbose, observer)
    with event.install_listener("numba:compile", announcer), ordinary_torch():
        for net, engine in zip(nets, engines, strict=True):
            if (key := _needs(net, rows, engine.kind.name)) not in _READY:
                _rehearse(net, few, engine)
                _READY.add(key)
    if observer and announcer.has_spoken:
        observer.end(None)


def _rehearse(net: Net, rows: RowSubset, engine: EngineChoice) -> None:
    settings = replace(net.settings, max_iter=1, batch_size=4)
    spare = Net.build(net.architecture, net.loss, settings, seed=0)
    with suppress(ValueError):  # If it diverges, so will the real one, and that will say so.
        member = MemberProgress(spare, engine, *with_statistics(spare, rows, rows))
        EpochLoop([member], Monitor()).run()
