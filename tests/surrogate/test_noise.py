"""The parameter ``noise``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sknest._surrogate import noise
from tests.small import regressor
from tests.surrogate.small import NEW, X, coverage, f, rmse, surrogate, tiny

JITTER = np.random.default_rng(3).normal(size=len(X))
TARGETS = {
    "smooth": f(X),
    "a kink": abs(X[:, 0] - X[:, 1]),
    "a step": (X[:, 0] > 0.5) + X[:, 1],
    "nothing but noise": JITTER,
    "far from zero": 1e6 + 1e3 * f(X),
    "two targets": np.column_stack([f(X), JITTER]),
    "a rough curve": abs(X[:, :1] - np.linspace(0, 1, 30)) + X[:, 1:2],
}


def assert_passes_through(model, X, y):
    mean, std = model.predict(X, return_std=True)
    scale = np.std(y, axis=0)
    assert (abs(mean - y) <= 1e-6 * scale).all()
    assert (std <= 1e-5 * scale).all()


@pytest.mark.parametrize("name", TARGETS)
def test_without_noise_it_passes_through_its_points_and_is_sure_there(name):
    y = TARGETS[name]
    model = tiny(noise=0).fit(X, y)
    assert_passes_through(model, X, y)
    assert_allclose(model.sample_y(X, 2)[..., 0], y, atol=1e-4 * np.std(y))
    assert np.all(model.noise_ == 0)


def test_it_is_sure_at_more_points_than_a_very_smooth_function_needs():
    def bump(X):
        return np.exp(-8 * (X[:, 0] - 0.3) ** 2)

    model = tiny(noise=0, max_iter=2).fit(NEW[:100, :1], bump(NEW[:100]))
    assert_passes_through(model, NEW[:100, :1], bump(NEW[:100]))
    assert coverage(model, NEW[100:, :1], bump(NEW[100:])) > 0.8


def test_it_passes_through_points_that_a_search_has_heaped_up():
    rng = np.random.default_rng(0)
    heap = X[0] + np.geomspace(1e-7, 0.1, 30)[:, None] * rng.normal(size=(30, 3))
    rows = np.vstack([X[:30], heap])
    y = f(rows) + abs(rows[:, 1] - 0.3)
    assert_passes_through(tiny(noise=0).fit(rows, y), rows, y)


def test_it_passes_through_points_with_categories_gaps_and_repeats():
    frame = pd.DataFrame({"a": np.where(X[:, 0] < 0.9, X[:, 0], np.nan), "b": X[:, 1]})
    frame["kind"] = np.where(X[:, 2] < 0.5, "low", "high")
    rows = np.r_[:60, :10]
    assert_passes_through(tiny(noise=0).fit(frame.iloc[rows], f(X)[rows]), frame, f(X))


def test_passing_through_the_points_keeps_the_band_honest_between_them():
    def kink(X):
        return abs(X[:, 0] - X[:, 1])

    model = surrogate(noise=0).fit(X, kink(X))
    assert rmse(model.predict(NEW) - kink(NEW)) < 0.03
    assert coverage(model, NEW, kink(NEW)) > 0.8


def test_a_known_noise_is_in_the_units_of_y_and_is_not_followed():
    y = 1e3 * (f(X) + 0.1 * JITTER)
    model = surrogate(noise=100).fit(X, y)
    mean, std = model.predict(NEW, return_std=True)
    assert model.noise_ == pytest.approx(100)
    assert 100 < std.min() < np.median(std) < 140
    assert rmse(mean - 1e3 * f(NEW)) < 90
    assert rmse(model.predict(X) - y) > 60


def test_auto_estimates_the_noise():
    assert surrogate().fit(X, f(X) + 0.1 * JITTER).noise_ == pytest.approx(0.1, rel=0.3)
    assert surrogate().fit(X, f(X)).noise_ < 1e-4


def test_each_target_may_have_its_own():
    y = np.column_stack([abs(X[:, 0] - 0.5), f(X) + 0.1 * JITTER])
    model = tiny(noise=[0, 0.1]).fit(X, y)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean[:, 0], y[:, 0], atol=1e-7)
    assert std[:, 0].max() < 1e-6
    assert rmse(mean - y)[1] > 0.05
    assert_allclose(model.noise_, [0, 0.1])


def test_a_warm_start_may_change_it():
    y = f(X) + 0.1 * JITTER
    model = tiny(warm_start=True).fit(X, y)
    assert_passes_through(model.set_params(noise=0).fit(X, y), X, y)
    assert rmse(model.set_params(noise=0.1).fit(X, y).predict(X) - y) > 0.05


def test_two_values_at_one_point_are_refused_by_row():
    rows = np.vstack([X, X[5]])
    weight = np.append(0, np.ones(60))
    with pytest.raises(ValueError, match="rows 5 and 60 have the same X and another y"):
        tiny(noise=0).fit(rows, np.append(f(X), f(X)[5] + 0.01), weight)


@pytest.mark.parametrize("distance", [1e-15, 1e-7])
def test_a_jump_between_points_that_nearly_coincide_warns_and_does_not_spoil_the_rest(distance):
    rows = np.vstack([X, X[5] + distance])
    with pytest.warns(UserWarning, match="still misses a point"):
        model = surrogate(noise=0).fit(rows, np.append(f(X), f(X)[5] + 0.001))
    assert rmse(model.predict(NEW) - f(NEW)) < 0.002
    assert coverage(model, NEW, f(NEW)) > 0.75


def test_replicated_counts_give_their_means_and_their_noise():
    rows = np.repeat(np.linspace(0, 1, 8), 40)[:, None]
    y = np.random.default_rng(0).poisson(0.2 + rows[:, 0])
    model = tiny().fit(rows, y)
    assert_allclose(model.predict(rows), 0.2 + rows[:, 0], atol=0.25)
    assert model.noise_ == pytest.approx(0.7**0.5, rel=0.15)


def test_without_noise_a_heavy_weight_does_not_widen_the_band():
    weight = np.append(1000, np.ones(59))
    weighted, plain = (tiny(noise=0).fit(X, abs(f(X) - 1), each) for each in (weight, None))
    assert np.median(weighted.predict(NEW, True)[1]) < 2 * np.median(plain.predict(NEW, True)[1])


def test_one_precise_row_does_not_widen_the_band():
    y = f(X) + 0.1 * np.append(0, JITTER[1:])
    model = surrogate().fit(X, y, np.append(1e4, np.ones(59)))
    _, std = model.predict(NEW, return_std=True)
    assert np.median(np.sqrt(std**2 - model.noise_**2)) < 0.15


def test_too_many_points_are_refused(monkeypatch):
    monkeypatch.setattr(noise, "MAX_ROWS", 50)
    with pytest.raises(ValueError, match="at most 50 points; got 60"):
        tiny(noise=0).fit(X, f(X))


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "none", None, [0.1, -1], [[0.1]]])
def test_what_is_no_deviation_is_refused(value):
    with pytest.raises(ValueError, match="'noise' parameter"):
        tiny(noise=value).fit(X, f(X))


def test_the_deviations_must_suit_the_targets():
    with pytest.raises(ValueError, match="one for each of the 1 targets; got 2"):
        tiny(noise=[0, 1]).fit(X, f(X))
    with pytest.raises(ValueError, match="for all of them or for none"):
        tiny(noise=np.arange(30)).fit(X, TARGETS["a rough curve"])


def test_other_solvers_warn_that_they_ignore_it():
    with pytest.warns(UserWarning, match="noise=0 has no effect with solver='auto'"):
        regressor(max_iter=1, noise=0).fit(X, f(X))


def test_the_prediction_meets_the_points_as_closely_as_its_error_bars_claim():
    y = abs(X[:, 0] - 0.5) ** 1.5 + X[:, 1] * X[:, 2]
    mean, std = surrogate().fit(X, y).predict(X, return_std=True)
    assert rmse(mean - y) < 2 * rmse(std) + 1e-8
