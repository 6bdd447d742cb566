"""Ctrl-C in the middle of an epoch."""

import _thread
import itertools
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from sknest import NestNetRegressor
from sknest._engines import compiled
from sknest._training.monitor import Monitor


@pytest.fixture(autouse=True)
def listening():
    """A job in the background of a shell starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_signal_stops_every_member_inside_its_epoch(monkeypatch, engine, n_jobs):
    steps, check = itertools.count(), Monitor.check

    def interrupt_soon(self):
        if next(steps) == 6:
            _thread.interrupt_main()
        time.sleep(0.01)  # Makes the epoch as long as a huge one, at no cost.
        check(self)

    monkeypatch.setattr(Monitor, "check", interrupt_soon)
    monkeypatch.setattr(compiled, "_WORK_PER_CALL", 1)
    X = np.random.default_rng(0).normal(size=(10_000, 1))
    model = NestNetRegressor(2, batch_size=2, max_iter=1, n_estimators=2, engine=engine)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_jobs=n_jobs).fit(X, X[:, 0])
    assert next(steps) < 4000  # The steps of one member's epoch.
    assert not hasattr(model, "nets_")


def test_a_signal_while_torch_is_imported_leaves_it_whole():
    code = """
import signal, sys, pytest, sknest
model, X, y = sknest.NestNetRegressor(4, n_estimators=1, max_iter=1), [[0], [1]], [0, 1]
once = iter([signal.SIGINT])
def press(event, args):
    if event == "import" and args[0].startswith("torch.nn.") and next(once, None):
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(press)
with pytest.raises(KeyboardInterrupt):
    model.fit(X, y)
assert model.fit(X, y).n_iter_ == 1
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
    subprocess.run([sys.executable, "-c", code], check=True)
