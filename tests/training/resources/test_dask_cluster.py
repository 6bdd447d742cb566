"""Searches and members on a real cluster of worker processes, against the serial results."""

import os
from contextlib import contextmanager

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EarlyStopping

from benchmarks import _simulated_device
from sknest import NestNetClassifier, NestNetRegressor
from sknest._training.resources import devices

SMALL = {"hidden_layer_sizes": 8, "max_iter": 3, "n_estimators": 3, "random_state": 0}
X = np.random.default_rng(0).normal(size=(300, 4))
y = X[:, 0] * X[:, 1]


@contextmanager
def local_client(**size):
    where = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves its health checks over HTTP even without a dashboard.
    where["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(**size, **where) as cluster, Client(cluster) as it:
        yield it


@pytest.fixture(scope="module")
def client():
    with local_client(n_workers=2, threads_per_worker=1) as it:
        yield it


def test_one_job_stays_in_this_process(client):
    """It was placed on this machine's devices, and may hold the lock of one."""

    class RecordProcess(Callback):
        def on_epoch_end(self, net, **kwargs):
            net.history.record("process", os.getpid())

    with joblib.parallel_config(backend="dask"):
        model = NestNetRegressor(**SMALL, n_jobs=1, skorch_callbacks=[RecordProcess()]).fit(X, y)
    assert {net.history[-1, "process"] for net in model.nets_} == {os.getpid()}


def test_members_train_on_the_workers_as_they_do_here(client):
    class RecordProcess(Callback):
        def on_epoch_end(self, net, **kwargs):
            net.history.record("process", os.getpid())

    serial = NestNetRegressor(**SMALL, skorch_callbacks=[RecordProcess()]).fit(X, y)
    with joblib.parallel_config(backend="dask"):
        spread = clone(serial).set_params(n_jobs=-1).fit(X, y)
    assert {net.history[-1, "process"] for net in spread.nets_} <= {*client.run(os.getpid).values()}
    assert spread.validation_scores_ == serial.validation_scores_
    assert_array_equal(spread.predict(X), serial.predict(X))

    with joblib.parallel_config(backend="dask"):
        spread.partial_fit(X, y)
    assert_array_equal(spread.predict(X), serial.partial_fit(X, y).predict(X))


def test_a_grid_search_finds_what_it_finds_here(client):
    serial = GridSearchCV(NestNetClassifier(**SMALL), {"height": [1, 2]}, scoring="neg_log_loss")
    serial.set_params(cv=2).fit(X, y > 0)
    with joblib.parallel_config(backend="dask"):
        spread = clone(serial).set_params(n_jobs=-1).fit(X, y > 0)
    assert_array_equal(spread.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert_array_equal(spread.predict_proba(X), serial.predict_proba(X))


def test_large_data_is_scattered_and_not_put_in_the_graph(client, recwarn):
    rows = np.random.default_rng(0).normal(size=(30_000, 100))
    model = NestNetRegressor(2, feature_channels=0, max_iter=1, n_estimators=2, n_jobs=-1)
    with joblib.parallel_config(backend="dask"):
        model.fit(rows, rows[:, 0])
    assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")  # As it is meant to.
def test_partial_fit_streams_an_array_that_the_workers_compute(client, monkeypatch):
    monkeypatch.setattr("sknest._data.blocks.BLOCK_CELLS", 1000)
    lazy = da.from_array(X, chunks=(50, 2)) * 2
    spread = NestNetRegressor(**SMALL).partial_fit(lazy, lazy[:, 0])
    with dask.config.set(scheduler="synchronous"):
        serial = NestNetRegressor(**SMALL).partial_fit(lazy, lazy[:, 0])
    assert_array_equal(spread.predict(X), serial.predict(X))


def test_a_worker_without_a_gpu_takes_its_cpu_for_work_that_would_repay_one(client, monkeypatch):
    def lose_the_gpus():
        from sknest._training.resources import devices

        devices._MIN_GPU_SPEEDUP, devices._count = 0, lambda kind: 0

    serial = NestNetRegressor(**SMALL, device="cpu").fit(X, y)
    client.run(lose_the_gpus)
    monkeypatch.setattr(devices, "_MIN_GPU_SPEEDUP", 0)
    with joblib.parallel_config(backend="dask"):
        spread = NestNetRegressor(**SMALL, n_jobs=-1).fit(X, y)
        with pytest.raises(ValueError, match="is not available"):
            NestNetRegressor(**SMALL, n_jobs=-1, device="cuda").fit(X, y)
    assert (spread.device_, spread.engine_) == ("cpu", "compiled")
    assert_array_equal(spread.predict(X), serial.predict(X))


@pytest.mark.skipif(bool(why := _simulated_device.obstacle()), reason=str(why))
def test_a_worker_chooses_its_own_gpu_and_the_members_come_back_on_the_cpu():
    """This process knows no such device, so it could not even unpickle a tensor of it."""

    def get_a_gpu():
        from sknest._training.resources import devices

        _simulated_device.install()
        devices._MIN_GPU_SPEEDUP = 0

    class RecordDevice(Callback):
        def on_epoch_end(self, net, **kwargs):
            self.weight_ = next(net.module_.parameters()).detach().clone()
            self.state_ = {name: t.clone() for name, t in net.module_.state_dict().items()}
            net.history.record("device", str(self.weight_.device))

    callbacks = [RecordDevice(), EarlyStopping(load_best=True)]
    params = SMALL | {"monotonic_cst": [1, 0, 0, 0], "dropout": 0.0, "early_stopping": True}
    models = [NestNetRegressor(**params, skorch_callbacks=each) for each in (None, callbacks)]
    with local_client(n_workers=1, threads_per_worker=2) as own:
        own.run(get_a_gpu)
        with joblib.parallel_config(backend="dask"):
            spread = [clone(model).set_params(n_jobs=2).fit(X, y) for model in models]
    assert {net.history[-1, "device"] for net in spread[1].nets_} == {"sim:0"}
    for there, here in zip(spread, models, strict=True):
        assert (there.device_, there.engine_) == ("cpu", "torch")
        assert all(weight.is_cpu for weight in there.module_.parameters())
        assert_allclose(
            there.predict(X), here.set_params(device="cpu").fit(X, y).predict(X), 0, 0.01
        )
