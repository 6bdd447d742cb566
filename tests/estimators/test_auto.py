"""The default settings, on data of unusual size or shape."""

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import log_loss, roc_auc_score

from sknest import NestNetClassifier, NestNetRegressor
from sknest._estimators import auto


def test_thirty_rows_are_enough_for_a_plane():
    X, y = make_regression(300, 5, noise=10, random_state=0)
    assert NestNetRegressor(random_state=0).fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.85


def test_thirty_noisy_rows_breed_no_false_confidence():
    X, y = make_classification(500, 8, flip_y=0.4, random_state=0)
    model = NestNetClassifier(random_state=0).fit(X[:30], y[:30])
    assert log_loss(y[30:], model.predict_proba(X[30:])) < 1.15 * np.log(2)


def test_a_few_useful_columns_are_found_among_two_thousand():
    X, y = make_regression(1500, 2000, n_informative=10, noise=10, random_state=0)
    model = NestNetRegressor(n_estimators=1, random_state=0).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_one_percent_of_positives_are_ranked_and_calibrated():
    X, y = make_classification(20_000, 10, weights=[0.99], flip_y=0, random_state=0)
    proba = NestNetClassifier(random_state=0).fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert roc_auc_score(y[4000:], proba) > 0.9
    assert proba.mean() == pytest.approx(y[:4000].mean(), rel=0.3)


@pytest.mark.parametrize("n_features", [1, 3])
def test_a_linear_trend_goes_on_beyond_the_data(n_features):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1000, n_features))
    model = NestNetRegressor(random_state=0).fit(X, X.sum(axis=1) + rng.normal(0, 0.05, len(X)))
    beyond = np.full((2, n_features), 0.5)
    beyond[:, 0] = -0.2, 1.2
    np.testing.assert_allclose(model.predict(beyond), beyond.sum(axis=1), atol=0.07)


@pytest.mark.parametrize("value", [0.0, 1e-6, -3e9])
def test_a_constant_target_is_predicted_exactly(value):
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = NestNetRegressor(max_iter=3, random_state=0).fit(X, np.full(50, value))
    np.testing.assert_allclose(model.predict(X + 1), value, rtol=1e-12)


@pytest.mark.parametrize("height", [1, 2, 3])
def test_the_count_of_parameters_is_that_of_the_members_less_their_gains(height):
    X, y = make_regression(50, 3, n_targets=2, random_state=0)
    X[:, 0] = np.arange(50) % 10
    model = NestNetRegressor(height=height, max_iter=1, categorical_features=[0]).fit(X, y)
    tensors = [p for name, p in model.module_.named_parameters() if not name.endswith("gain")]
    assert model.n_parameters_ == sum(p.numel() for p in tensors)


def test_a_model_goes_on_training_when_the_network_rules_rules_have_changed(monkeypatch):
    X, y = make_regression(50, 2, random_state=0)
    model, rules = NestNetRegressor(max_iter=1).fit(X, y), auto._network_rules
    changed = {"hidden_layer_sizes": (5,), "feature_channels": 1}
    monkeypatch.setattr(auto, "_network_rules", lambda *args: rules(*args) | changed)
    size = model.n_parameters_
    assert NestNetRegressor(max_iter=1).fit(X, y).n_parameters_ < size
    assert (model.partial_fit(X, y).n_iter_, model.n_parameters_) == (2, size)
