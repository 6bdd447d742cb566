"""Many outputs, which are fitted through their modes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sknest._model.parts.modes import output_importance, principal_modes
from tests.surrogate.small import NEW, X, coverage, rmse, tiny

TIMES = np.linspace(0, 1, 300)


def decay(X, times=TIMES):
    first, second, amount = X.T[:, :, None]
    return (1 + amount) * (np.exp(-(3 + 5 * first) * times) - np.exp(-(20 + 9 * second) * times))


def test_three_hundred_outputs_are_precise_and_their_band_covers():
    model = tiny().fit(X, decay(X))
    assert rmse((model.predict(NEW) - decay(NEW)).ravel()) < 2e-4
    assert coverage(model, NEW, decay(NEW)) > 0.85
    assert (model.predict(NEW)[:, 0] == 0).all()  # The start is fixed, and draws no warning.


def test_a_sampled_curve_is_smooth():
    model = tiny(noise=0).fit(X[:15], decay(X[:15]))
    errors = model.sample_y(NEW[:1], 200)[0] - model.predict(NEW[:1]).T
    assert np.corrcoef(errors[60], errors[61])[0, 1] > 0.95


def test_what_the_modes_leave_is_in_the_error_bars():
    rng = np.random.default_rng(0)
    model = tiny().fit(X, decay(X) + rng.normal(0, 0.02, (60, 300)))
    assert rmse((model.predict(NEW) - decay(NEW)).ravel()) < 0.015
    assert 0.9 < coverage(model, NEW, decay(NEW) + rng.normal(0, 0.02, (1000, 300))) < 0.99


def test_the_noise_at_the_start_of_a_curve_is_not_magnified():
    y = decay(X) + np.random.default_rng(0).normal(0, 0.02, (60, 300))
    spread = y.std(axis=0)
    importance = output_importance((y - y.mean(axis=0)) / spread, np.ones(60), spread)
    assert_allclose(importance / spread, importance[-1] / spread[-1])


def test_unlike_outputs_in_unlike_units_are_each_learned():
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(3, 14))
    units = 10.0 ** rng.integers(-6, 7, 14)
    model = tiny().fit(X, np.sin(X @ directions) * units)
    truth = np.sin(NEW @ directions)
    assert (rmse(model.predict(NEW) / units - truth) < 0.05 * truth.std(axis=0)).all()


def test_outputs_that_never_vary_are_predicted_exactly():
    y = np.tile(np.arange(20.0), (60, 1))
    assert_allclose(
        tiny(max_iter=2).fit(X, y).predict(NEW[:3], return_std=True), [y[:3], 0 * y[:3]]
    )


def test_a_curve_keeps_its_own_sizes_and_another_unit_gets_its_own_scale():
    curve = decay(X, TIMES[20::10])
    y = np.hstack([curve, 1e6 * curve])
    spread = y.std(axis=0)
    importance = output_importance((y - y.mean(axis=0)) / spread, np.ones(60), spread)
    first, second = importance.reshape(2, -1)
    assert_allclose(first, second)
    assert_allclose(first / first.max(), curve.std(axis=0) / curve.std(axis=0).max())


@pytest.mark.parametrize("n_rows", [5, 60])
def test_all_the_modes_give_back_the_outputs(n_rows):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(n_rows, 12))
    weight = rng.uniform(1, 2, n_rows)
    loadings, projection = principal_modes(y, weight, rng.uniform(0.1, 1, 12))
    scores = y @ projection.T
    assert_allclose(scores @ loadings.T, y, atol=1e-12)
    assert_allclose(scores.T * weight @ scores / weight.sum(), np.eye(len(projection)), atol=1e-12)
