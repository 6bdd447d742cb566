"""Have the kernels ready before a fit that is timed or watched begins."""

import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import event
from tqdm.auto import tqdm

from sknest._engines.batches import Data, Rows
from sknest._model.isolation import ordinary_torch
from sknest._training.choice import choose_engine
from sknest._training.crossfit import with_statistics
from sknest._training.monitor import Monitor, Observer
from sknest._training.net import Net
from sknest._training.pupil import Pupil
from sknest._training.run import Run

_READY: set[tuple[Any, ...]] = set()
_MESSAGE = "Compiling the kernels, which takes 10 to 30 seconds. They are then cached."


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


def warm_up(net: Net, rows: Rows, wanted: str, verbose: bool, observer: Observer | None) -> None:
    """Once in a process, train a spare member like this one on a few rows."""
    a, engine = net.architecture, choose_engine(net, wanted).name
    if (key := (engine, a.dtype, a.layers.height > 1, a.layers.is_lookup)) in _READY:
        return
    X, y, weight = rows.data.dense(np.resize(rows.index, 4))
    few = Rows(Data(X, y, weight), np.arange(4))
    spare = Net.build(a, net.loss, replace(net.settings, max_iter=1, batch_size=4), seed=0)
    announcer = _Announcer(verbose, observer)
    # If it diverges, so will the real one, and that will say so.
    with event.install_listener("numba:compile", announcer), ordinary_torch(), suppress(ValueError):
        pupil = Pupil(spare, *with_statistics(spare, few, few, updates_table=True))
        Run([pupil], engine, Monitor())()
    _READY.add(key)
    if observer and announcer.has_spoken:
        observer.end(None)
