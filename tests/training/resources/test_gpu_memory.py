"""What a fit keeps on a GPU, and what it does when that has too little memory."""

import gc
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from skorch.callbacks import Callback, LRScheduler

from sknest._engines.stacked.engine import StackedEngine
from sknest._rows import device_data
from sknest._training.members.net import Net
from sknest._training.resources import devices
from sknest._training.select_engine import group_into_jobs, select_engine
from tests.small import LBFGS, plane, regressor

X, y = plane(96)
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB."

# Sending the data in batches is always tried first.
pytestmark = pytest.mark.filterwarnings("ignore:.*the data is sent in batches")


@pytest.fixture(autouse=True)
def any_work_repays(monkeypatch):
    monkeypatch.setattr(devices, "_MIN_GPU_SPEEDUP", 0)
    monkeypatch.setattr("sknest.nn._functional._kernels_can_read", lambda *tensors: False)


def test_the_members_copies_of_the_data_share_half_of_the_memory(simulator, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": pd.Categorical(rng.integers(40, size=600))})
    target = rng.normal(size=600)
    model = regressor(device="sim", target_statistics=True, n_estimators=6, max_iter=1)
    sizes, send = [], device_data.send

    def record(array, *args, **kwargs):
        sizes.append(device_data.resident_bytes(torch.device("sim:0")))
        return send(array, *args, **kwargs)

    monkeypatch.setattr(device_data, "send", record)
    gc.collect()
    expected = model.fit(table, target).predict(table)
    one_copy = sorted(set(sizes))[1]

    sizes.clear()
    gc.collect()
    memory = 5 * one_copy
    monkeypatch.setattr(
        device_data, "_free_bytes", lambda device: memory - device_data.resident_bytes(device)
    )
    assert_allclose(model.fit(table, target).predict(table), expected, atol=1e-6)
    assert max(sizes) == 2 * one_copy


@pytest.mark.parametrize(("host_has", "expected"), [(100, 7), (2, 3)])
def test_mps_has_what_neither_its_driver_nor_the_host_uses(host_has, expected, monkeypatch):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 10)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 4)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 3)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=host_has))
    assert device_data._free_bytes(torch.device("mps")) == expected


@pytest.mark.parametrize(("height", "n_units", "expected"), [(2, 3, [6]), (3, 32, [2, 2, 2])])
def test_a_stack_counts_the_units_of_its_activations(height, n_units, expected):
    """At height 3, a batch has 128 * 64 * 32 * 32 = 2**23 values, which is half of the limit."""
    model = regressor(hidden_layer_sizes=64, height=height, activation_layer_sizes=n_units)
    nets = model.set_params(batch_size=128, n_estimators=6, max_iter=1).fit(*plane(256)).nets_
    jobs = group_into_jobs(nets, [select_engine(net, "torch") for net in nets])
    assert [len(job) for job in jobs] == expected


def fail_in_stacks(monkeypatch, max_members):
    """A larger stack on the device runs out of memory in its second epoch."""
    train = StackedEngine.train

    def train_or_fail(self, parts, *args):
        is_too_large = self.device.type != "cpu" and len(parts) > max_members
        if is_too_large and len(self.nets[0].history) % 2 == 0:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return train(self, parts, *args)

    monkeypatch.setattr(StackedEngine, "train", train_or_fail)


@pytest.mark.parametrize("device", ["auto", "sim"])
def test_a_stack_that_runs_out_of_memory_starts_again_in_halves(device, simulator, monkeypatch):
    model = regressor(device=device, n_estimators=5, max_iter=2, warm_start=True)
    expected = clone(model).fit(X, y).fit(X, y)
    fail_in_stacks(monkeypatch, max_members=2)
    for _ in range(2):  # The second call has moments to put back.
        with pytest.warns(UserWarning, match="fewer members train at once"):
            model.fit(X, y)
    assert model.device_ == "sim:0"
    assert_allclose(model.loss_curve_, expected.loss_curve_, rtol=1e-4)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-4)


def test_auto_ends_on_the_cpu_if_one_member_is_too_much(simulator, monkeypatch):
    model = regressor(device="auto", n_estimators=2, max_iter=2)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    fail_in_stacks(monkeypatch, max_members=0)
    with (
        pytest.warns(UserWarning, match="fewer members"),
        pytest.warns(UserWarning, match="goes on with the CPU"),
    ):
        model.fit(X, y)
    assert (model.device_, model.engine_) == ("cpu", "compiled")
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "params",
    [LBFGS, {"skorch_callbacks": [LRScheduler("StepLR", step_size=1)]}],
    ids=["lbfgs", "callback"],
)
def test_a_member_that_trains_alone_starts_again_on_the_cpu(params, simulator, monkeypatch):
    model = regressor(**params, device="auto", max_iter=3)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    infer = Net.infer

    def infer_or_fail(net, x):
        if net.device.type != "cpu" and len(net.history) == 3:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return infer(net, x)

    monkeypatch.setattr(Net, "infer", infer_or_fail)
    with pytest.warns(UserWarning, match="goes on with the CPU"):
        model.fit(X, y)
    assert (model.device_, model.n_iter_) == ("cpu", 3)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


def test_auto_takes_the_cpu_if_the_weights_do_not_fit(simulator, monkeypatch):
    model = regressor(device="auto", n_estimators=3, max_iter=1)
    expected = clone(model).set_params(device="cpu").fit(X, y)
    move, moved = Net.move, []

    def move_or_fail(net, name):
        if name != "cpu" and moved:
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        if name != "cpu":
            moved.append(net)
        move(net, name)

    monkeypatch.setattr(Net, "move", move_or_fail)
    with pytest.warns(UserWarning, match="goes on with the CPU"):
        model.fit(X, y)
    assert model.device_ == "cpu"
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


class EpochList(Callback):
    def initialize(self):
        self.log_ = {"epochs": []}
        self.log_["cycle"] = self.log_
        self.lock_ = threading.Lock()  # Like an open file, it cannot be copied.
        return self

    def on_epoch_end(self, net, **kwargs):
        self.log_["epochs"].append(len(net.history))


def test_the_data_leaves_the_device_first_and_a_callback_forgets_the_attempt(
    simulator, monkeypatch
):
    model = regressor(device="sim", max_iter=3, skorch_callbacks=[("list", EpochList())])
    expected = clone(model).fit(X, y).predict(X)
    gc.collect()
    infer = Net.infer

    def infer_or_fail(net, x):
        if len(net.history) == 3 and device_data.resident_bytes(net.device):
            raise torch.OutOfMemoryError(OUT_OF_MEMORY)
        return infer(net, x)

    monkeypatch.setattr(Net, "infer", infer_or_fail)
    with pytest.warns(UserWarning, match="the data is sent in batches"):
        model.fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-6)
    assert dict(model.nets_[0].callbacks_)["list"].log_["epochs"] == [1, 2, 3]


def test_a_device_that_the_user_named_is_never_left(simulator, monkeypatch):
    fail_in_stacks(monkeypatch, max_members=0)
    model = regressor(device="sim", max_iter=2)
    with pytest.raises(MemoryError, match="Lower hidden_layer_sizes"):
        model.fit(X, y)
    assert not hasattr(model, "device_")
