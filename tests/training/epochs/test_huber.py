"""loss="huber", against scipy's formula and the known optimum for a constant."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from skorch.callbacks import Callback

import sknest
from sknest._model.losses import Huber
from sknest._model.member import Criterion
from tests.small import LBFGS, plane, regressor

X, TRUTH = plane(600)
rng = np.random.default_rng(1)


class RecordThreshold(Callback):
    def on_batch_end(self, net, training, **kwargs):
        if training:
            net.threshold = net.criterion_.softness.numpy().copy()


def test_the_loss_is_hubers_over_its_threshold_for_each_target():
    errors = torch.linspace(-3, 3, 25, dtype=torch.float64)[:, None].repeat(1, 3)
    thresholds = np.array([0.5, 2.0, 0.0])
    losses = Criterion(Huber()).of_rows(errors, 0 * errors, torch.tensor(thresholds))
    expected = special.huber(thresholds[:2], errors[:, :2].numpy()) / thresholds[:2]
    assert_allclose(losses, np.c_[expected, errors[:, 2].abs()].mean(axis=1))


def test_the_threshold_follows_each_targets_noise_and_not_its_outliers():
    deviations = np.array([0.2, 0.6])
    y = TRUTH[:, None] + deviations * rng.normal(size=(600, 2))
    y[:12] += 1000
    model = regressor(loss="huber", skorch_callbacks=[RecordThreshold()]).fit(X, y)
    in_units_of_y = model.nets_[0].threshold * model._store.ensemble.targets.spread
    assert_allclose(in_units_of_y, 1.345 * deviations, rtol=0.2)


@pytest.mark.parametrize("params", [{"max_iter": 60}, LBFGS])
def test_with_nothing_to_learn_it_finds_hubers_weighted_location(params):
    y = np.sort(rng.lognormal(size=600))
    weight = np.linspace(1, 3, 600)

    def balance(location):
        sizes = np.abs(y - location)
        threshold = 1.345 * 1.4826 * np.quantile(sizes, 0.5, weights=weight, method="inverted_cdf")
        return weight @ np.clip(y - location, -threshold, threshold)

    location = optimize.brentq(balance, 0, 10)
    median = np.quantile(y, 0.5, weights=weight, method="inverted_cdf")
    model = regressor(loss="huber", **params).fit(np.ones((600, 1)), y, weight)
    assert median + 0.15 < location < np.average(y, weights=weight) - 0.15
    assert model.predict([[1.0]])[0] == pytest.approx(location, abs=0.07)


def test_outliers_barely_matter_with_weights_and_groups_and_in_a_file(tmp_path):
    y = TRUTH + 0.1 * rng.normal(size=600)
    y[rng.random(600) < 0.1] += 50
    fit_params = {"sample_weight": rng.uniform(0.5, 2, 600), "groups": np.arange(600) // 5}
    huber, squared = (
        regressor(loss=loss, early_stopping=True, n_estimators=2).fit(X, y, **fit_params)
        for loss in ("huber", "squared_error")
    )
    assert huber.engine_ == "compiled"
    assert huber.score(X, TRUTH) > 0.98
    assert squared.score(X, TRUTH) < 0

    sknest.save(huber, tmp_path / "model")
    loaded = sknest.load(tmp_path / "model")
    assert_array_equal(loaded.predict_interval(X), huber.predict_interval(X))
    further = [m.set_params(warm_start=True).fit(X, y).predict(X) for m in (huber, loaded)]
    assert_array_equal(*further)


def test_a_stack_keeps_a_threshold_for_each_member():
    y = np.c_[TRUTH + rng.standard_t(2, 600), TRUTH]
    options = {"loss": "huber", "n_estimators": 3, "max_iter": 3}
    stacked, compiled = (regressor(**options, engine=e).fit(X, y) for e in ("torch", "compiled"))
    assert_allclose(stacked.predict(X), compiled.predict(X), atol=2e-3)


def test_a_constant_target_has_a_threshold_of_zero_and_is_predicted(engine):
    model = regressor(loss="huber", max_iter=2, engine=engine).fit(X, np.full(600, 7.0))
    assert_array_equal(model.predict(X), 7.0)
