"""The losses with a log link, and several quantiles in one fit."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import d2_pinball_score, mean_tweedie_deviance

import sknest
from sknest._model.losses import Tweedie
from tests.small import LBFGS, goes_far, regressor

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
MEAN = 50 * np.exp(X[:, 0] / 2)
AMOUNTS = rng.gamma(2, MEAN / 2)
CLAIMS = AMOUNTS * (rng.random(600) < 0.3)
LOG_LINKS = {"poisson": CLAIMS, "tweedie": CLAIMS, "gamma": AMOUNTS}


@pytest.mark.parametrize("power", [1, 1 + 1e-9, 1.3, 2 - 1e-9, 2, 3.5])
def test_the_tweedie_loss_is_half_of_scikit_learns_deviance_up_to_a_constant(power):
    y = AMOUNTS / 50
    outputs = X[:, :2].T
    ours = [Tweedie(power).value(torch.tensor(z), torch.tensor(y)).mean() for z in outputs]
    theirs = [mean_tweedie_deviance(y, np.exp(z), power=round(power, 6)) for z in outputs]
    assert 2 * np.diff(ours) == pytest.approx(np.diff(theirs), rel=1e-6)


@pytest.mark.parametrize(("loss", "share"), [("gamma", 1), ("tweedie", 0.3)])
def test_the_mean_is_learned(loss, share, engine):
    model = regressor(loss=loss, engine=engine, early_stopping=True, weight_decay=1.0, max_iter=5)
    errors = np.log(model.fit(X, LOG_LINKS[loss]).predict(X) / (share * MEAN))
    assert np.abs(errors).mean() < 0.6 * np.abs(X[:, 0] / 2).mean()


@pytest.mark.parametrize("loss", LOG_LINKS)
@pytest.mark.parametrize(
    "params",
    [{"dropout": 0.4}, {"effort": "fast", "n_estimators": 6}, LBFGS],
    ids=["dropout", "ensemble", "lbfgs"],
)
def test_no_other_scale_of_the_predictions_has_a_lower_training_loss(loss, params):
    y = np.c_[LOG_LINKS[loss], 1e4 * AMOUNTS**2]
    exposure = np.arange(600) % 5
    model = regressor(loss=loss, max_iter=3, **params).fit(X, y, sample_weight=exposure)
    options = {"sample_weight": exposure, "power": {"poisson": 1, "tweedie": 1.5, "gamma": 2}[loss]}
    for target, predicted in zip(y.T, model.predict(X).T, strict=True):
        lower, as_fitted, higher = (
            mean_tweedie_deviance(target, factor * predicted, **options)
            for factor in (0.9999, 1, 1.0001)
        )
        assert as_fitted < min(lower, higher)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_weighted_poisson_predictions_sum_to_each_target(early_stopping):
    y = np.c_[CLAIMS, 1e4 * AMOUNTS**2]
    exposure = np.arange(600) % 5
    model = regressor(loss="poisson", max_iter=3, dropout=0.4, early_stopping=early_stopping)
    model.fit(X, y, sample_weight=exposure)
    assert_allclose(exposure @ model.predict(X), exposure @ y, rtol=1e-5)


@pytest.mark.parametrize("params", [{"loss": "gamma"}, {"loss": "tweedie", "power": 1.8}], ids=str)
@pytest.mark.parametrize("early_stopping", [False, True])
def test_one_huge_claim_leaves_the_typical_prediction_right(params, early_stopping):
    rows = np.r_[X, [[4, 0, 0]]]
    mean = np.exp(2.5 * rows[:, 0])
    y = mean * np.append(AMOUNTS / MEAN, 5)  # The largest risk has a bad year.
    assert y[-1] > 0.8 * y.sum()
    ratios = regressor(**params, early_stopping=early_stopping).fit(rows, y).predict(rows) / mean
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


def test_fitting_the_noise_of_long_tailed_amounts_does_not_lower_their_total():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 30))
    y = np.exp(0.3 * rows[:, 0]) * rng.gamma(0.3, 1 / 0.3, 2000)
    options = {"hidden_layer_sizes": 64, "early_stopping": True, "n_estimators": 5}
    predicted = regressor(loss="gamma", **options).fit(rows, y).predict(rows)
    assert np.mean(y / predicted) < 0.95  # So the training rows alone would have it lower.
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"loss": "gamma"}, CLAIMS, 'strictly positive y; got 0 in .* use loss="tweedie"'),
        ({"loss": "tweedie", "power": 2}, CLAIMS, "power=2 needs a strictly positive y"),
        ({"loss": "tweedie"}, AMOUNTS - 10, "non-negative y; got -"),
        ({"loss": "tweedie"}, 0 * CLAIMS, "got only zeros"),
        ({"loss": "tweedie", "power": 0.5}, CLAIMS, "power.* from 1 to 5"),
        *(
            ({"loss": "quantile", "quantile": levels}, CLAIMS, "quantile.* all different")
            for levels in ([], [0.5, 0.5], [0.5, 1], [[0.1, 0.9]], ["0.5"], [10, 90])
        ),
    ],
)
def test_what_a_loss_cannot_take_is_refused(params, y, message):
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(X, y)


def test_power_has_no_effect_on_another_loss():
    with pytest.warns(UserWarning, match=r"power=1\.2 has no effect with loss='gamma'"):
        regressor(loss="gamma", power=1.2, max_iter=1).fit(X, AMOUNTS)


def test_each_quantile_has_a_column_in_the_order_given(engine):
    levels = [0.9, 0.1, 0.5]
    model = regressor(loss="quantile", quantile=levels, engine=engine, batch_size=100).fit(
        X, AMOUNTS
    )
    coverage = stats.gamma(2, scale=MEAN[:, None] / 2).cdf(model.predict(X))
    assert_allclose(coverage.mean(axis=0), levels, atol=0.04)
    pairs = zip(model.predict(X).T, levels, strict=True)
    expected = np.mean([d2_pinball_score(AMOUNTS, column, alpha=level) for column, level in pairs])
    assert model.score(X, AMOUNTS) == pytest.approx(expected)


@goes_far
def test_quantiles_never_cross_even_where_the_outputs_do(tmp_path):
    model = regressor(loss="quantile", quantile=np.array([0.49, 0.5, 0.51]), max_iter=2)
    far = 100 * rng.standard_cauchy((500, 3))
    predicted = model.fit(X, np.c_[AMOUNTS, X[:, 1]]).predict(far)
    assert predicted.shape == (500, 2, 3)
    assert np.diff(predicted).min() >= 0
    assert np.diff(model.nets_[0].predict(np.float32(far)).reshape(500, 2, 3)).min() < -0.1
    assert_allclose(model.module_(torch.tensor(far)).detach(), predicted, rtol=1e-3, atol=1e-2)
    sknest.save(model, tmp_path / "model")
    assert_array_equal(sknest.load(tmp_path / "model").predict(far), predicted)


def test_a_list_of_one_quantile_keeps_its_axis():
    listed, bare = (regressor(loss="quantile", quantile=q).fit(X, AMOUNTS) for q in ([0.7], 0.7))
    assert_allclose(listed.predict(X), bare.predict(X)[:, None], strict=True)


def test_quantiles_go_with_target_statistics():
    levels = rng.integers(40, size=600)
    model = regressor(
        loss="quantile", quantile=(0.2, 0.8), target_statistics=True, categorical_features=[0]
    ).fit(levels[:, None], levels % 2 + X[:, 0] / 10)
    assert_allclose(model.predict([[0], [1]]), [[-0.08, 0.08], [0.92, 1.08]], atol=0.1)
