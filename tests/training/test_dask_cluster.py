"""Searches and members on a real cluster of worker processes, against the serial results."""

import os

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback

from sknest import NestNetClassifier, NestNetRegressor

SMALL = {"hidden_layer_sizes": 8, "max_iter": 3, "n_estimators": 3, "random_state": 0}
X = np.random.default_rng(0).normal(size=(300, 4))
y = X[:, 0] * X[:, 1]


@pytest.fixture(scope="module")
def client():
    where = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves its health checks over HTTP even without a dashboard.
    where["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster, Client(cluster) as it:
        yield it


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


def test_partial_fit_streams_an_array_that_the_workers_compute(client, monkeypatch):
    monkeypatch.setattr("sknest._data.blocks.BLOCK_CELLS", 1000)
    lazy = da.from_array(X, chunks=(50, 2)) * 2
    spread = NestNetRegressor(**SMALL).partial_fit(lazy, lazy[:, 0])
    with dask.config.set(scheduler="synchronous"):
        serial = NestNetRegressor(**SMALL).partial_fit(lazy, lazy[:, 0])
    assert_array_equal(spread.predict(X), serial.predict(X))
