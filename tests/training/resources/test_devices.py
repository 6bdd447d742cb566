"""Choosing a device. What happens on a GPU is in test_gpu.py."""

import pickle
from dataclasses import replace

import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from sknest._training.resources import devices
from tests.small import LBFGS, plane, regressor

X, y = plane()


@pytest.fixture
def hardware(monkeypatch):
    """Make torch report the given GPUs, of which the last is the current one."""

    def install(n_cuda=0, mps=False):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: n_cuda > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cuda)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: n_cuda - 1)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return install


@pytest.mark.parametrize("device", ["auto", "cpu", "cpu:0", torch.device("cpu")], ids=repr)
def test_fit_resolves_the_device_and_leaves_the_parameter(device):
    model = regressor(device=device, max_iter=1).fit(X, y)
    assert (model.device, model.device_) == (device, "cpu")


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:x", "cuda:-1", "meta", ""])
def test_a_misspelt_device_is_refused(device):
    with pytest.raises(ValueError, match=r'device must be "auto", "cpu"'):
        regressor(device=device).fit(X, y)


@pytest.mark.parametrize(
    ("device", "n_cuda"), [("cuda", 0), (torch.device("cuda"), 0), ("cuda:2", 2), ("mps", 1)]
)
def test_missing_hardware_is_refused_by_fit_and_to(device, n_cuda, hardware):
    model = regressor(max_iter=1).fit(X, y)
    hardware(n_cuda)
    with pytest.raises(ValueError, match="is not available"):
        model.to(device)
    with pytest.raises(ValueError, match="is not available"):
        model.set_params(device=device).fit(X, y)
    assert model.device_ == "cpu"


def test_to_returns_the_model_and_keeps_its_predictions(engine):
    model = regressor(device="auto", max_iter=1, engine=engine).fit(X, y)
    before = model.predict(X)
    assert_array_equal(model.to("auto").to(torch.device("cpu")).predict(X), before)
    assert (model.device, model.device_) == ("auto", "cpu")


def load(width, n_rows, **params):
    net = regressor(hidden_layer_sizes=(width, width), max_iter=1, **params).fit(X, y).nets_[0]
    return devices.Workload.of([(net.architecture, replace(net.settings, max_iter=20))] * 6, n_rows)


@pytest.mark.parametrize(
    ("present", "width", "batch_size", "n_rows", "n_threads", "expected"),
    [
        ({"n_cuda": 2}, 512, 1024, 10**6, 1, "cuda:1"),
        ({"n_cuda": 1, "mps": True}, 512, 1024, 10**6, 6, "cuda:0"),
        ({"mps": True}, 512, 1024, 10**6, 1, "cpu"),
        ({}, 512, 1024, 10**6, 1, "cpu"),
        ({"n_cuda": 1}, 512, 1024, 1000, 1, "cpu"),
        ({"n_cuda": 1}, 16, 1024, 10**8, 1, "cpu"),
        ({"n_cuda": 1}, 512, 64, 10**6, 1, "cuda:0"),
        ({"n_cuda": 1}, 512, 64, 10**6, 6, "cpu"),
    ],
)
def test_auto_takes_cuda_alone_and_only_for_large_work(
    present, width, batch_size, n_rows, n_threads, expected, hardware, monkeypatch
):
    work, tried = load(width, n_rows, batch_size=batch_size), []
    hardware(**present)
    monkeypatch.setattr(devices, "_try_out", tried.append)
    assert devices.choose("auto", work, n_threads) == expected
    assert tried == [expected] * (expected != "cpu")


def test_an_iteration_of_lbfgs_must_repay_more_than_a_step():
    """The products take 8 ms in each: over twice the launches of a step, but not of L-BFGS."""
    repays = {}
    for name, params in {
        "step": {"batch_size": 4096, "feature_channels": 0},
        "iteration": LBFGS,
    }.items():
        model = regressor(hidden_layer_sizes=(140, 140), max_iter=1, **params)
        net = model.fit(X, y).nets_[0]
        members = [(net.architecture, replace(net.settings, max_iter=10_000))]
        repays[name] = devices.Workload.of(members, n_rows=4000).repays_a_gpu(1, min_speedup=2)
    assert repays == {"step": True, "iteration": False}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch whose CUDA fails")
def test_auto_warns_of_a_gpu_that_is_listed_but_fails(hardware, monkeypatch):
    expected = regressor(max_iter=1).fit(X, y).predict(X)
    hardware(n_cuda=1)
    monkeypatch.setattr(devices.Workload, "repays_a_gpu", lambda *_: True)
    with pytest.warns(UserWarning, match="found a GPU that does not work"):
        model = regressor(device="auto", max_iter=1).fit(X, y)
    assert (model.device_, model.engine_) == ("cpu", "compiled")
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(("table", "engine"), [(X, "compiled"), (sparse.csr_array(X), "auto")])
def test_auto_leaves_the_compiled_engine_and_sparse_input_on_the_cpu(
    table, engine, hardware, monkeypatch
):
    hardware(n_cuda=1)
    monkeypatch.setattr(devices, "_MIN_GPU_SPEEDUP", 0)
    assert regressor(device="auto", engine=engine, max_iter=1).fit(table, y).device_ == "cpu"


def test_float64_never_goes_to_mps(hardware):
    hardware(mps=True)
    with pytest.raises(ValueError, match='needs float64, which "mps" lacks'):
        regressor(**LBFGS, device="mps").fit(X, y)


def test_the_compiled_engine_refuses_a_gpu(hardware):
    hardware(n_cuda=1)
    with pytest.raises(ValueError, match="cannot train with device='cuda"):
        regressor(device="cuda", engine="compiled").fit(X, y)


def test_a_pickle_holds_no_tensors_and_opens_without_the_gpu_that_it_names(hardware):
    model = regressor(max_iter=1).fit(X, y).set_params(device="cuda")
    stored = pickle.dumps(model)
    hardware(n_cuda=0)
    assert b"_rebuild_tensor" not in stored
    assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))
