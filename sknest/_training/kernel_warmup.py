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
from sknest._rows.encoded_data import EncodedData
from sknest._rows.subset import RowSubset
from sknest._training.crossfit import with_statistics
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor, Observer
from sknest._training.select_engine import EngineChoice

_N_ROWS = 4  # A spare member takes one step on this many rows.
_READY: set[frozenset[Any]] = set()  # Each `_kernel_key` that this process has warmed up.
_MESSAGE = "Compiling the kernels, which takes several seconds. They are then cached."


class _CompilationListener(event.Listener):
    """Reports the first function that this thread compiles. One that is cached does not count."""

    def __init__(self, verbose: bool, observer: Observer | None) -> None:
        self.verbose = verbose
        self.observer = observer
        self.thread = threading.get_ident()
        self.has_reported = False

    def on_start(self, event: Any) -> None:
        if self.has_reported or threading.get_ident() != self.thread:
            return
        self.has_reported = True
        if self.verbose:
            tqdm.write(_MESSAGE, sys.stderr)
        if self.observer:
            self.observer.begin("compiling kernels", is_extra=True)

    def on_end(self, event: Any) -> None:
        pass


def _kernel_key(net: Net, data: EncodedData, engine: EngineChoice) -> frozenset[Any]:
    """Return all that decides which kernels a member calls."""
    architecture = net.architecture
    layers = architecture.layers
    key = {
        "engine": engine.kind.name,
        "dtype": architecture.dtype,
        "matrix": type(data.X),
        "is_thin": data.is_thin,
        "parts": tuple(map(type, architecture.parts)),
        "is_nested": layers.height > 1,
        "is_lookup": layers.is_lookup,
        "is_spline": layers.is_spline,
        "batch_norm": layers.batch_norm,
        "has_two_outputs": layers.sizes[-1] == 2,
        "solver": net.settings.solver,
        "has_dropout": net.settings.dropout > 0,
        "is_monotone": bool(architecture.directions.numbers),
        "loss": type(net.loss),
    }
    return frozenset(key.items())


def warm_up(
    nets: Sequence[Net],
    engines: Sequence[EngineChoice],
    rows: RowSubset,
    verbose: bool,
    observer: Observer | None,
) -> None:
    """Once in a process for each kind of member, train a spare one on a few rows."""
    few_rows = _few_rows(rows)
    listener = _CompilationListener(verbose, observer)
    with event.install_listener("numba:compile", listener), ordinary_torch():
        for net, engine in zip(nets, engines, strict=True):
            key = _kernel_key(net, rows.data, engine)
            if key not in _READY:
                _train_spare_member(net, few_rows, engine)
                _READY.add(key)
    if observer and listener.has_reported:
        observer.end(None)


def _few_rows(rows: RowSubset) -> RowSubset:
    data = rows.data
    index = np.resize(rows.index, _N_ROWS)
    if not isinstance(data.X, np.ndarray):  # The rows must be thin if the whole is, and only then.
        n_entries = np.diff(data.X.indptr)
        index[:] = n_entries.argmin() if data.is_thin else n_entries.argmax()
    copy = EncodedData(data.X[index], data.y[index], data.weight[index])
    return RowSubset(copy, np.arange(_N_ROWS))


def _train_spare_member(net: Net, rows: RowSubset, engine: EngineChoice) -> None:
    settings = replace(net.settings, max_iter=1, batch_size=_N_ROWS)
    spare = Net.build(net.architecture, net.loss, settings, seed=0)
    with suppress(ValueError):  # If it diverges, so will the real one, which then raises.
        train, valid = with_statistics(spare, rows, rows)
        EpochLoop([MemberProgress(spare, engine, train, valid)], Monitor()).run()
