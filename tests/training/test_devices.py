"""Choosing a device and moving between devices. Only the tests marked gpu need one."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sknest._engines import batches
from sknest._training import devices
from tests.small import LBFGS, classifier, halves, plane, regressor

X, y = plane()


@pytest.fixture
def hardware(monkeypatch):
    """Make torch report the given GPUs."""

    def install(n_cuda=0, mps=False):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: n_cuda > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cuda)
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


def job(width, **params):
    net = regressor(hidden_layer_sizes=(width, width), max_iter=1, **params).fit(X, y).nets_[0]
    return net.module_.architecture, net.settings


@pytest.mark.parametrize(
    ("present", "width", "n_rows", "engine", "expected"),
    [
        ({"n_cuda": 1}, 256, 10_000, "auto", "cuda"),
        ({"n_cuda": 1, "mps": True}, 256, 10_000, "torch", "cuda"),
        ({"mps": True}, 256, 10_000, "auto", "mps"),
        ({}, 256, 10_000, "auto", "cpu"),
        ({"n_cuda": 1}, 256, 9_999, "auto", "cpu"),
        ({"n_cuda": 1}, 128, 10**7, "auto", "cpu"),
        ({"n_cuda": 1}, 256, 10_000, "compiled", "cpu"),
    ],
)
def test_auto_takes_a_gpu_only_for_a_large_job(present, width, n_rows, engine, expected, hardware):
    shape = job(width, batch_size=256)
    hardware(**present)
    assert devices.choose_device("auto", engine, *shape, n_rows) == torch.device(expected)


def test_float64_never_goes_to_mps(hardware):
    shape = job(64, **LBFGS)
    hardware(mps=True)
    assert devices.choose_device("auto", "auto", *shape, 10**6).type == "cpu"
    with pytest.raises(ValueError, match='needs float64, which "mps" lacks'):
        regressor(**LBFGS, device="mps").fit(X, y)


def test_the_compiled_engine_refuses_a_gpu(hardware):
    hardware(n_cuda=1)
    with pytest.raises(ValueError, match="cannot train with device='cuda'"):
        regressor(device="cuda", engine="compiled").fit(X, y)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_data_too_large_for_the_device_is_streamed_with_the_same_result(device, monkeypatch):
    model = regressor(engine="torch", device=device, early_stopping=True, max_iter=2)
    expected, sent, send = model.fit(X, y).predict(X), [], batches._send

    def record(array, *args, **kwargs):
        sent.append(array.shape)
        return send(array, *args, **kwargs)

    monkeypatch.setattr(batches, "_room", lambda device: 0)
    monkeypatch.setattr(batches, "_send", record)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-5)
    assert max(shape[0] for shape in sent if len(shape) == 2) == len(X) // 5


def test_a_pickle_holds_no_tensors_and_opens_without_the_gpu_that_it_names(hardware):
    model = regressor(max_iter=1).fit(X, y).set_params(device="cuda")
    stored = pickle.dumps(model)
    hardware(n_cuda=0)
    assert b"_rebuild_tensor" not in stored
    assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


@pytest.mark.gpu
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("params", [{"batch_norm": True}, {"solver": "radam"}, LBFGS], ids=str)
def test_a_gpu_trains_as_the_cpu_does(params, container):
    table, labels = container(X), halves()[1]
    on_gpu, on_cpu = (
        classifier(**params, device=device, engine="torch", max_iter=2).fit(table, labels)
        for device in ("cuda:0", "cpu")
    )
    assert all(p.is_cuda for p in on_gpu.module_.parameters())
    assert_allclose(on_gpu.predict_proba(table), on_cpu.predict_proba(table), atol=1e-2)


@pytest.mark.gpu
def test_a_model_moves_between_the_gpu_and_the_cpu_and_goes_on_training():
    state = torch.cuda.get_rng_state()
    model = regressor(device="cuda", dropout=0.1, max_iter=2, warm_start=True).fit(X, y)
    expected, stored = model.predict(X), pickle.loads(pickle.dumps(model))
    assert (model.device_, stored.device_) == ("cuda", "cpu")
    assert_allclose(stored.predict(X), expected, atol=1e-9)
    assert_allclose(model.to("cpu").predict(X), expected, atol=1e-9)
    assert (stored.fit(X, y).device_, stored.n_iter_) == ("cuda", 4)
    assert torch.equal(torch.cuda.get_rng_state(), state)
