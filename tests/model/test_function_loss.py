"""A user's function as the regressor's loss."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import sknest
from tests.small import LBFGS, plane, regressor

X, TRUTH = plane(400)
rng = np.random.default_rng(1)
Y = TRUTH + 0.3 * rng.normal(size=400)


def squared(prediction, y):
    return (prediction - y) ** 2


def ninth_decile(prediction, y):
    return torch.maximum(0.9 * (y - prediction), 0.1 * (prediction - y))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (0, 1e-9), (-30, 4), (1.7e9, 60), (0, 1e25)])
def test_the_units_of_y_do_not_matter(offset, scale):
    model = regressor(loss=squared, max_iter=8).fit(X, offset + scale * Y)
    assert model.engine_ == "torch"
    assert model.score(X, offset + scale * TRUTH) > 0.98


@pytest.mark.parametrize("params", [{}, LBFGS | {"max_iter": 15}])
def test_an_asymmetric_function_gives_its_weighted_quantile(params):
    weight = np.where(Y > TRUTH, 4.0, 1.0)
    predictions = regressor(loss=ninth_decile, **params).fit(X, Y, weight).predict(X)
    assert np.average(predictions > Y, weights=weight) == pytest.approx(0.9, abs=0.04)


def test_a_robust_function_is_not_blinded_by_outliers():
    y = Y.copy()
    y[:8] = 1e7
    model = regressor(loss=torch.nn.L1Loss(reduction="none"), max_iter=10).fit(X, y)
    assert model.score(X, TRUTH) > 0.95


def absolute(prediction, y):
    return (prediction - y).abs()


def test_a_small_target_is_learned_beside_a_large_one():
    y = np.c_[1000 * Y, X[:, 2]]
    predictions = regressor(loss=squared, max_iter=10).fit(X, y).predict(X)
    assert (
        r2_score(np.c_[1000 * TRUTH, X[:, 2]], predictions, multioutput="raw_values").min() > 0.97
    )


@pytest.mark.parametrize("mean", [0, 2, 5, 14, 200])
def test_level_statistics_are_as_useful_wherever_y_lies(mean):
    codes = np.random.default_rng(2).integers(40, size=(400, 1))
    y = mean + np.random.default_rng(3).normal(size=40)[codes[:, 0]]
    options = {"target_statistics": True, "categorical_features": [0], "max_iter": 1}
    tables = [
        regressor(loss=loss, feature_channels=0, **options).fit(codes, y).nets_[0].module_
        for loss in (squared, "squared_error")
    ]
    assert_allclose(tables[0].statistics.table, tables[1].statistics.table, atol=1e-4)


@pytest.mark.parametrize(
    "y",
    [100 * np.maximum(TRUTH - 2.2, 0), np.where(X[:, 0] > 0.8, 1e4, 0) + Y],
    ids=["nearly all zeros", "far values that X predicts"],
)
def test_an_absolute_function_copes_where_the_absolute_error_does(y):
    errors = [
        np.abs(regressor(loss=loss, max_iter=40).fit(X, y).predict(X) - y).mean()
        for loss in (absolute, "absolute_error")
    ]
    assert errors[1] < 0.5 * np.abs(y - np.median(y)).mean()
    assert errors[0] < 0.5 * np.abs(y - np.median(y)).mean()


def test_a_warm_start_trains_on_a_function_of_another_size():
    def tiny(prediction, y):
        return 1e-15 * squared(prediction, y)

    model = regressor(loss=squared, max_iter=1, learning_rate_init=1e-6, warm_start=True).fit(X, Y)
    model.set_params(loss=tiny, max_iter=8, learning_rate_init=0.02).fit(X, -Y)
    assert model.score(X, -TRUTH) > 0.9


def test_a_stream_from_a_file_takes_the_function_too(tmp_path):
    on_disk = np.memmap(tmp_path / "X", float, "w+", shape=X.shape)
    on_disk[:] = X
    model = regressor(loss=squared).partial_fit(on_disk, Y)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(*(m.partial_fit(on_disk, Y).predict(X) for m in (model, loaded)))


@pytest.mark.parametrize("shape", [(400,), (400, 2)])
def test_it_gets_y_in_its_own_shape_with_zeros_and_counts_exact(shape):
    counts = rng.poisson(1.3, shape) * 7.0
    seen = []

    def record(prediction, y):
        assert prediction.shape == y.shape
        assert y.shape[1:] == shape[1:]
        seen.append(y.numpy().ravel())
        return squared(prediction, y)

    regressor(loss=record, max_iter=1).fit(X, counts)
    assert_array_equal(np.unique(np.concatenate(seen)), np.unique(counts))


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("n_estimators", [1, 2], ids=["alone", "stacked"])
def test_it_gets_decimals_exact_in_training_and_in_validation(offset, n_estimators):
    prices = offset + rng.choice([0.1, 0.7, 1.3, 19.99], 400)
    seen = []

    def record(prediction, y):
        seen.append(y.numpy().ravel())
        return squared(prediction, y)

    regressor(loss=record, max_iter=1, early_stopping=True, n_estimators=n_estimators).fit(
        X, prices
    )
    assert_array_equal(np.unique(np.concatenate(seen)), np.unique(prices))


def test_the_loss_curves_are_in_the_functions_units():
    y, weight = 100 * Y, rng.uniform(0.5, 2, 100)
    model = regressor(loss=ninth_decile, max_iter=3)
    model.fit(X[100:], y[100:], X_val=X[:100], y_val=y[:100], sample_weight_val=weight)
    losses = ninth_decile(torch.tensor(model.predict(X[:100])), torch.tensor(y[:100]))
    assert model.validation_loss_curve_[-1] == pytest.approx(
        np.average(losses, weights=weight), 1e-4
    )


def test_a_file_drops_the_function_and_predicts_the_same(tmp_path):
    auto = dict.fromkeys(["activation_init", "dropout", "early_stopping"], "auto")
    model = regressor(loss=ninth_decile, effort="fast", n_estimators=4, max_iter=3, **auto)
    fit_params = {"sample_weight": rng.uniform(0.5, 2, 400), "groups": np.arange(400) // 4}
    model.fit(X, Y, **fit_params)
    with pytest.warns(UserWarning, match="'loss' is not saved"):
        sknest.save(model, tmp_path / "model")
    loaded = sknest.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_interval(X, 0.5), model.predict_interval(X, 0.5))
    loaded.module_.load_state_dict(model.module_.state_dict())

    with pytest.raises(ValueError, match="give the function"):
        loaded.set_params(warm_start=True).fit(X, Y)
    others = [loaded.set_params(loss=ninth_decile), pickle.loads(pickle.dumps(model))]
    expected = model.set_params(warm_start=True).fit(X, Y, **fit_params).predict(X)
    for other in others:
        other.set_params(warm_start=True).fit(X, Y, **fit_params)
        assert_allclose(other.predict(X), expected, atol=1e-5)


def test_partial_fit_takes_the_function_that_is_set_now():
    model = regressor(loss=squared).partial_fit(X, Y)
    steered = copy.deepcopy(model).set_params(loss=lambda p, y: (p - y - 1) ** 2)
    for _ in range(5):
        model.partial_fit(X, Y)
        steered.partial_fit(X, Y)
    assert np.mean(steered.predict(X) - model.predict(X)) == pytest.approx(1, abs=0.2)


def test_skorch_can_copy_a_net_whose_loss_is_a_lambda():
    model = regressor(loss=lambda p, y: (p - y).abs(), max_iter=1).fit(X, Y)
    net = pickle.loads(pickle.dumps(model.nets_[0]))
    outputs, y = torch.ones(2, 1), torch.zeros(2)
    assert net.get_loss(outputs, y) == model.nets_[0].get_loss(outputs, y) > 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.nn.MSELoss(), r"for each cell of y, here of shape \(400,\); got shape \(\)"),
        (lambda p, y: p[:, None] - y, r"got shape \(400, 400\)"),
        (lambda p, y: (p.detach() - y) ** 2, "must have a gradient"),
        (lambda p, y: (p > y).double(), "must have a gradient"),
        (lambda p, y: (p.round() - y) ** 2, "must have a gradient"),
        (lambda p, y: np.abs(np.asarray(p) - np.asarray(y)), "torch operations"),
        (lambda p, y: 1.0, "must return a torch tensor"),
        (lambda p, y: (p - y.log()) ** 2, "must be finite"),
    ],
)
def test_a_function_that_cannot_be_trained_on_is_refused_at_once(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(loss=function, max_iter=10**9).fit(X, Y)

    model = regressor(loss=squared, max_iter=1, warm_start=True).fit(X, Y)
    before = model.predict(X)
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(loss=function, max_iter=10**9).fit(X, Y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "function"}, "'loss' parameter"),
        ({"loss": squared, "engine": "compiled"}, "cannot train with the loss"),
        ({"loss": squared, **LBFGS, "solver": "lm"}, "minimises squares"),
    ],
)
def test_what_cannot_take_a_function_says_so(params, message):
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(X, Y)
