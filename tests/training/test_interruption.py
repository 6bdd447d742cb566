"""Ctrl-C, wherever it falls."""

import _thread
import copy
import inspect
import itertools
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from skorch.callbacks import Callback

from sknest import NestNetRegressor
from sknest._engines.compiled import engine as compiled_engine
from sknest._training.monitor import Monitor
from tests.small import RaiseAt, plane, regressor

X, y = plane(64)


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
    monkeypatch.setattr(compiled_engine, "_WORK_PER_CALL", 1)
    X = np.random.default_rng(0).normal(size=(10_000, 1))
    model = NestNetRegressor(2, batch_size=2, max_iter=1, n_estimators=2, engine=engine)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_jobs=n_jobs).fit(X, X[:, 0])
    assert next(steps) < 4000  # The steps of one member's epoch.
    assert not hasattr(model, "nets_")


def present_and_future(model):
    """What a model is, and what one more pass makes of it."""
    present = model.n_iter_, model.predict(X).tolist()
    model.set_params(n_jobs=1, skorch_callbacks=None).partial_fit(X, -y)
    return present, model.loss_curve_, model.predict(X).tolist()


def interrupt_after_training(model, method, n_calls):
    """Raise KeyboardInterrupt at the start of a function, so many calls after the commit began.

    Tell whether the method was still running then.
    """
    calls, is_counting = itertools.count(), False

    def trace(frame, event, argument):
        nonlocal is_counting
        code = frame.f_code
        is_counting |= code.co_name == "_commit"
        # In a generator, a tracer's error would skip the handlers. In a finalizer, it is dropped.
        is_generator = code.co_flags & inspect.CO_GENERATOR
        is_ours = frame.f_globals.get("__name__", "").startswith(("sknest", "contextlib"))
        if is_counting and is_ours and not is_generator and next(calls) == n_calls:
            raise KeyboardInterrupt

    earlier_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        getattr(model, method)(X, y)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier_trace)
    return False


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_ctrl_c_as_a_call_ends_leaves_none_of_it_or_all_of_it(method):
    start = regressor(n_estimators=2, n_jobs=2, max_iter=2, warm_start=True).fit(X, y)
    before = present_and_future(copy.deepcopy(start))
    after = present_and_future(getattr(copy.deepcopy(start), method)(X, y))
    found = []
    while interrupt_after_training(model := copy.deepcopy(start), method, len(found)):
        found.append(present_and_future(model))
    n_undone = found.count(before)
    assert n_undone > 5
    # The last two come as the lock and the rollback are left, when nothing remains to be done.
    assert found == [before] * n_undone + [after] * (len(found) - n_undone)
    assert len(found) - n_undone <= 2


class PressTwice(Callback):
    """One member presses Ctrl-C twice, and then goes on changing its weights."""

    first = threading.Lock()

    def on_epoch_end(self, net, **kwargs):
        if self.first.acquire(blocking=False):
            for _ in range(2):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
            for weight in net.module_.parameters():
                weight.detach().add_(1)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_a_second_ctrl_c_waits_for_the_members_to_stop(monkeypatch):
    monkeypatch.setattr(PressTwice, "first", threading.Lock())
    model = regressor(n_estimators=2, n_jobs=2, max_iter=2, warm_start=True).fit(X, y)
    before = present_and_future(copy.deepcopy(model))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(skorch_callbacks=[PressTwice()]).fit(X, y)
    time.sleep(0.3)
    assert present_and_future(model) == before


def test_ctrl_c_puts_back_the_state_of_a_users_optimizer():
    models = [regressor(max_iter=2, warm_start=True).fit(X, y) for _ in range(2)]
    for model in models:
        model.nets_[0].set_params(optimizer=torch.optim.SGD, optimizer__momentum=0.9)
        model.fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        models[0].set_params(skorch_callbacks=[RaiseAt(6, KeyboardInterrupt)]).fit(X, y)
    interrupted, untouched = (model.set_params(skorch_callbacks=None) for model in models)
    assert_array_equal(interrupted.fit(X, y).predict(X), untouched.fit(X, y).predict(X))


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
