"""Failed runs are set aside, and real features are kept."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import qmc

from sknest._surrogate.failed_runs import find_failed_runs
from tests.surrogate.small import NEW, X, coverage, f, rmse, tiny


def found(X, y):
    return np.flatnonzero(find_failed_runs(X, y.reshape(len(X), -1), np.ones(len(X)))).tolist()


def with_values(y, rows, values):
    changed = y.copy()
    changed[rows] = values
    return changed


@pytest.mark.parametrize("noise", ["auto", 0])
@pytest.mark.parametrize("value", [3.0, -9999, 1e30])
def test_failed_runs_get_one_warning_and_cost_no_precision(value, noise):
    y = with_values(f(X), [7, 41], value)
    with pytest.warns(UserWarning, match=r"failed runs.*\[7, 41\]") as caught:
        model = tiny(noise=noise).fit(X, y)
    assert len(caught) == 1
    assert rmse(model.predict(NEW) - f(NEW)) < 1e-3
    assert coverage(model, NEW, f(NEW)) > 0.8


def test_rows_are_counted_as_they_were_given():
    weight = with_values(np.ones(60), [0, 1], 0)
    with pytest.warns(UserWarning, match=r"\[7\]"):
        tiny(max_iter=1).fit(X, with_values(f(X), 7, 5), weight, groups=np.arange(60))


def test_a_warm_start_sets_a_new_failure_aside():
    model = tiny(warm_start=True).fit(X[:59], f(X[:59]))
    with pytest.warns(UserWarning, match=r"\[59\]"):
        model.fit(X, with_values(f(X), 59, -1e9))
    assert rmse(model.predict(NEW) - f(NEW)) < 1e-3


def test_a_failure_is_found_among_noise_repeats_and_many_rows():
    rng = np.random.default_rng(1)
    noisy = f(NEW) + rng.normal(0, 0.05, len(NEW))
    assert found(NEW, noisy) == []
    assert found(NEW, with_values(noisy, [3, 500], [4, -2])) == [3, 500]
    assert found(np.tile(X, (2, 1)), np.tile(with_values(f(X), 7, 4), 2)) == [7, 67]


def test_neighbours_with_the_same_placeholder_do_not_support_each_other():
    corner = np.sort(np.argsort(X.sum(axis=1))[:4])
    assert found(X, with_values(f(X), corner, -9999)) == corner.tolist()


@pytest.mark.parametrize("n_outputs", [2, 50])
def test_a_failure_in_one_of_several_targets_or_in_a_curve_is_found(n_outputs):
    y = 2 + np.sin(f(X)[:, None] * np.linspace(1, 2, n_outputs))
    assert found(X, y) == []
    y[9, n_outputs // 2 :] = 0
    assert found(X, y) == [9]


@pytest.mark.parametrize(("n_inputs", "n_points", "width"), [(1, 60, 0.01), (2, 150, 0.04)])
@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_peak_that_its_neighbours_support_is_kept(n_inputs, n_points, width, seed):
    X = qmc.LatinHypercube(n_inputs, seed=seed).random(n_points)
    summit = X[abs(X - 0.5).sum(axis=1).argmin()]
    peak = 3 * np.exp(-((X - summit) ** 2).sum(axis=1) / (2 * width**2))
    assert found(X, np.sin(3 * X[:, 0]) + peak) == []


def test_a_second_run_confirms_a_value_as_the_warning_says():
    y = with_values(f(X), 7, 4)
    assert found(X, y) == [7]
    assert found(np.vstack([X, X[7] + 1e-3]), np.append(y, 3.99)) == []
    assert found(np.vstack([X, X[7]]), np.append(y, 4)) == []


def grid(n_levels):
    return np.dstack(np.meshgrid(*[np.linspace(0, 1, n_levels)] * 2)).reshape(-1, 2)


ONE_AT_A_TIME = np.vstack([np.zeros(12), np.eye(12), -np.eye(12)])


@pytest.mark.parametrize(
    ("X", "formula"),
    [
        (grid(6), lambda a, b: np.sqrt(a + b)),
        (grid(5), lambda a, b: 1 / (0.05 + a + b)),
        (grid(5), lambda a, b: np.log(1e-3 + a + b)),
        (np.random.default_rng(0).random((30, 2)), lambda a, b: 1 / (1.01 - a * (0.8 + 0.2 * b))),
        (np.linspace(0, 1, 15)[:, None], lambda a: a**0.1),
        (ONE_AT_A_TIME, lambda a, *others: np.exp(3 * a) + sum(others)),
    ],
)
def test_a_steep_rise_at_the_edge_of_a_design_is_kept(X, formula):
    assert found(X, formula(*X.T)) == []


def test_a_warm_start_drops_the_scale_that_a_failed_run_had_set():
    y = with_values(f(X), 3, 1e20)
    model = tiny(warm_start=True).fit(X[:12], y[:12])
    with pytest.warns(UserWarning, match=r"\[3\]") as caught:
        model.fit(X, y)
    assert len(caught) == 1
    assert rmse(model.predict(NEW) - f(NEW)) < 1e-3


def test_placeholders_are_found_even_when_the_time_is_up():
    y = with_values(f(NEW), [3, 500, 900], -9999)[:, None]
    has_failed = find_failed_runs(NEW, y, np.ones(1000), is_out_of_time=lambda: True)
    assert_array_equal(np.flatnonzero(has_failed), [3, 500, 900])


@pytest.mark.parametrize(
    "y",
    [
        (X[:, 0] > 0.8) + X[:, 1] / 10,
        np.exp(12 * X[:, 0] * X[:, 1]),
        1 / (X[:, 0] + 0.01),
        np.random.default_rng(0).normal(size=60),
        np.where(X[:, 0] > 0.95, 1.0, 0.0),
        np.ones(60),
    ],
    ids=["a cliff", "decades", "near a pole", "noise", "a rare event", "a constant"],
)
def test_hard_functions_have_no_failed_runs(y):
    assert_array_equal(found(X, y), [])
