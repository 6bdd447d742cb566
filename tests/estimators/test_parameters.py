"""What the parameters do, and which values are refused."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sknest import NestNetClassifier, NestNetRegressor
from tests.small import LBFGS, classifier, halves, noise, plane, regressor

X, y = plane()


def weights(model):
    return {name: p.detach() for name, p in model.nets_[0].module_.named_parameters()}


def test_numpy_values_from_a_grid_equal_plain_ones(engine):
    plain = {"hidden_layer_sizes": (8, 4), "height": 3, "batch_size": 16, "max_iter": 2}
    plain |= {"n_estimators": 2, "dropout": 0.25, "batch_norm": True, "feature_channels": 1}
    plain |= {"activation_layer_sizes": 2, "early_stopping": True, "random_state": 3}
    from_numpy = {name: np.array([value])[0] for name, value in plain.items()}
    first, second = (regressor(**params, engine=engine).fit(X, y) for params in (plain, from_numpy))
    assert_array_equal(first.predict(X), second.predict(X))


def test_set_params_takes_effect_at_the_next_fit():
    model = regressor(max_iter=2).fit(X, y)
    before = model.predict(X)
    changes = {"hidden_layer_sizes": (4,), "scaling": None, "loss": "absolute_error"}
    assert_array_equal(model.set_params(**changes).predict(X), before)
    fresh = regressor(max_iter=2, **changes)
    assert_array_equal(model.fit(X, y).predict(X), fresh.fit(X, y).predict(X))
    with pytest.raises(ValueError, match="Invalid parameter 'lr'"):
        model.set_params(lr=0.1)


def test_a_second_fit_equals_a_fresh_one_and_leaves_the_parameters():
    model = classifier(hidden_layer_sizes=[8], max_iter=2, class_weight={1: 2}, device="auto")
    params = copy.deepcopy(model.get_params())
    model.fit(noise()[0], np.arange(60) % 3).fit(*halves())
    assert_array_equal(model.predict_proba(X), clone(model).fit(*halves()).predict_proba(X))
    assert model.get_params() == params


@pytest.mark.parametrize(("n_rows", "batch_size"), [(33, 32), (5, 2), (2, 32)])
def test_batch_norm_never_meets_a_lone_row(n_rows, batch_size, engine):
    model = regressor(batch_norm=True, batch_size=batch_size, engine=engine).fit(*plane(n_rows))
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@pytest.mark.parametrize(
    "params",
    [
        {"height": 1},
        {"height": 3, "activation_sharing": "layer"},
        {"height": 4, "activation_init": "zigzag"},
        {"activation_init": "grid", "activation_layer_sizes": 8},
        {"activation_init": "relu", "activation_sharing": "neuron"},
        {"activation_layer_sizes": (3, 2), "solver": "radam", "learning_rate": "step"},
    ],
    ids=str,
)
def test_every_kind_of_network_learns_an_interaction(params, engine):
    target = np.abs(X[:, 0] - X[:, 1])
    assert regressor(**params, max_iter=30, engine=engine).fit(X, target).score(X, target) > 0.85


def test_feature_activations_learn_a_wave_that_the_same_network_misses_without_them():
    wave = np.sin(5 * X[:, 0])
    with_them, without = (regressor(feature_channels=n).fit(X, wave).score(X, wave) for n in (4, 0))
    assert with_them > 0.7 > 0.4 > without


def test_no_hidden_layer_gives_least_squares():
    X, y = noise()
    design = np.c_[X, np.ones(len(X))]
    model = regressor(**LBFGS, hidden_layer_sizes=(), scaling="standard", max_iter=100).fit(X, y)
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-5)
    assert model.n_iter_ < 100


def test_lbfgs_weight_decay_is_a_ridge_penalty():
    X, y = noise()
    centred = X - X.mean(axis=0)
    ridge = np.linalg.solve(centred.T @ centred / 60 + 0.5 * np.eye(5), centred.T @ y / 60)
    model = regressor(**LBFGS, hidden_layer_sizes=(), scaling=None, weight_decay=0.5).fit(X, y)
    assert_allclose(model.predict(X), centred @ ridge + y.mean(), atol=1e-5)


def test_lbfgs_needs_no_other_parameter_changed():
    model = NestNetClassifier(8, solver="lbfgs", max_iter=30, random_state=0).fit(*halves())
    assert model.score(*halves(seed=1)) > 0.95
    assert (np.diff(model.loss_curve_) <= 0).all()


def test_a_zero_activation_rate_fixes_the_activation_alone(engine):
    start = weights(regressor(max_iter=1, learning_rate_init=1e-30, engine=engine).fit(X, y))
    end = weights(regressor(max_iter=1, activation_lr_factor=0, engine=engine).fit(X, y))
    for name, value in end.items():
        assert torch.allclose(value, start[name]) == ("activations" in name), name


def test_weight_decay_shrinks_the_weights(engine):
    free, decayed = (regressor(weight_decay=d, engine=engine).fit(*noise()) for d in (0, 10))
    name = "network.linears.0.weight"
    assert weights(decayed)[name].norm() < weights(free)[name].norm() / 2


def test_dropout_acts_in_training_only(engine):
    # The linear shortcut, which dropout spares, would fit a plane by itself.
    free, dropped = (regressor(dropout=p, engine=engine).fit(X, abs(y)) for p in (0, 0.5))
    assert dropped.loss_curve_[-1] > 3 * free.loss_curve_[-1]
    assert_array_equal(dropped.predict(X), dropped.predict(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"height": 0}, "'height' parameter"),
        ({"height": 30}, "Lower the height"),
        ({"hidden_layer_sizes": (8, 0)}, "Each width in hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "Lower hidden_layer_sizes"),
        ({"activation_layer_sizes": ()}, "at least one hidden layer"),
        ({"quantile": 1.0}, "'quantile' parameter"),
        ({"solver": "lbfgs", "dropout": 0.1}, "cannot use dropout=0.1"),
        ({"solver": "lbfgs", "batch_norm": True}, "cannot use batch_norm=True"),
        ({"solver": "lbfgs", "batch_size": 8}, "cannot use batch_size=8"),
        ({"solver": "lbfgs", "engine": "compiled"}, "cannot train with solver='lbfgs'"),
        ({"batch_norm": True, "batch_size": 1}, "batch_size of at least 2"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused_by_fit(params, message):
    model = NestNetRegressor(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("cause", "idle"),
    [
        *(({"solver": s}, {"activation_lr_factor": 0.1}) for s in ("lbfgs", "lm")),
        ({"solver": "lbfgs"}, {"learning_rate_init": 0.1}),
        ({"solver": "lbfgs"}, {"learning_rate": "step"}),
        ({"height": 1}, {"feature_channels": 2}),
        ({"height": 1}, {"activation_init": "zigzag"}),
        ({"height": 1}, {"activation_layer_sizes": (4, 2)}),
        ({"height": 1}, {"activation_sharing": "layer"}),
        ({"hidden_layer_sizes": ()}, {"dropout": 0.5}),
        ({"hidden_layer_sizes": ()}, {"batch_norm": True}),
        ({"early_stopping": False}, {"n_iter_no_change": 1}),
        ({"loss": "poisson"}, {"quantile": 0.9}),
        *(({"solver": name}, {"noise": 0.1}) for name in ("adamw", "muon", "radam", "lbfgs", "lm")),
    ],
    ids=str,
)
def test_a_setting_that_cannot_act_says_so(cause, idle):
    small = {"hidden_layer_sizes": 4, "max_iter": 2, "n_estimators": 1, "random_state": 0} | cause
    expected = NestNetRegressor(**small).fit(X, abs(y)).predict(X)
    message = f"{next(iter(idle))}=.* has no effect with {next(iter(cause))}="
    with pytest.warns(UserWarning, match=message) as caught:
        model = NestNetRegressor(**small, **idle).fit(X, abs(y))
    assert [each.filename for each in caught] == [__file__]
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"learning_rate": 0.05}, "learning_rate_init"),
        ({"scoring": "AUC"}, "roc_auc"),
        ({"n_estimators": 5000}, "not trees"),
    ],
    ids=str,
)
def test_a_habit_from_gradient_boosting_gets_advice(params, advice):
    with pytest.raises(ValueError, match=advice):
        NestNetRegressor(**params).fit(X, y)
