"""Sparse rows stay sparse after training, and give what the same rows give when dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sknest._explain import deeplift
from tests.small import classifier, regressor


def table(n_rows, n_columns, n_entries=6):
    rng = np.random.default_rng(0)
    places = np.arange(n_rows).repeat(n_entries), rng.integers(n_columns, size=n_rows * n_entries)
    X = sparse.csr_array((rng.exponential(size=len(places[0])), places), (n_rows, n_columns))
    return X, np.exp(X @ rng.normal(0, 0.2, n_columns))


@pytest.mark.parametrize("n_columns", [40, 1500])
@pytest.mark.parametrize("hidden", [(), (16, 5)])
def test_predictions_intervals_and_totals(n_columns, hidden):
    X, y = table(300, n_columns)
    X.data[::97] = np.nan
    options = {"hidden_layer_sizes": hidden, "early_stopping": True, "n_estimators": 2}
    model = regressor(**options, loss="poisson", max_iter=3).fit(X, y)
    assert model._store.ensemble.reads_sparse
    for rows in slice(None), slice(1):
        assert_allclose(model.predict(X[rows]), model.predict(X[rows].toarray()), rtol=1e-12)
    intervals = model.predict_interval(X, coverage=0.5)
    assert_allclose(intervals, model.predict_interval(X.toarray(), coverage=0.5), rtol=1e-7)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-4)
    assert_array_equal(*model.predict(X[[3] * 70]).reshape(2, -1))


@pytest.mark.parametrize("n_rows", [1, 50])
def test_importances(n_rows):
    X, y = table(100, 30)
    ensemble = classifier(max_iter=2).fit(X, np.digitize(y, [0.8, 1.2]))._store.ensemble
    from_sparse, from_dense = (
        deeplift.importances(ensemble, [rows], 30) for rows in (X[:n_rows], X[:n_rows].toarray())
    )
    assert_allclose(from_sparse, from_dense, atol=1e-12)


def test_a_model_with_feature_activations_makes_them_dense():
    X, y = table(100, 8)
    model = regressor(max_iter=2).fit(X.toarray(), y)
    assert_array_equal(model.predict(X), model.predict(X.toarray()))


def test_the_memory_of_a_prediction_follows_the_entries():
    X, y = table(200, 100_000)
    model = regressor(hidden_layer_sizes=(4,), max_iter=1).fit(X, y)
    model.predict(X[:1])  # It folds the members.
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[1]  # Less than one dense row.
