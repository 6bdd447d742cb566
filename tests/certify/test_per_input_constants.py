"""Try to refute the bounds of `certify` with a Lipschitz constant for each input."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from sknest import certify
from sknest._certify.lipschitz import read_lipschitz
from sknest._certify.tiles import TileGrids, Tiles
from sknest.exact._domain import FLOAT64
from tests.certify.test_certify import Counted
from tests.small import may_stop_early, regressor

UNITS = np.array([1e-3, 1e3, 1.0])  # The widths of the box.
SLOPES = np.array([2.0, 1.0, 0.0]) / UNITS  # The constants of `wave`.
NAMES = ["metres", "pascals", "unused"]


def wave(X):
    return np.sin(X @ SLOPES[: X.shape[1]])


def box(d):
    return [(0, width) for width in UNITS[:d]]


@cache
def trained(d, names=None):
    X = np.random.default_rng(d).random((300, d)) * UNITS[:d]
    return regressor(max_iter=10).fit(pd.DataFrame(X, columns=names) if names else X, wave(X))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_bound_is_true_and_within_twice_the_error(d):
    proof = certify(trained(d), wave, lipschitz=SLOPES[:d], bounds=box(d))
    X = np.random.default_rng(0).random((50_000, d)) * UNITS[:d]
    assert proof.converged
    assert abs(trained(d).predict(X) - wave(X)).max() <= proof.error_bound <= 2 * proof.worst_error


@pytest.mark.parametrize("seed", range(30))
@may_stop_early
def test_a_spike_as_steep_as_the_constants_allow_is_never_missed(seed):
    """It has its own width along each input, and is a ridge along those that it ignores."""
    rng = np.random.default_rng(seed)
    d = 1 + seed % 3
    centre = rng.random(d).round(rng.choice([0, 9, 9])) * UNITS[:d]  # One in three is at a corner.
    height = rng.choice([-1, 1])
    slopes = 10 ** rng.uniform(-1, 4, d) / UNITS[:d] * (rng.random(d) < 0.8)
    budget = int(10 ** rng.uniform(0, 5.5))

    def f(X):
        return wave(X) + height * (1 - abs(X - centre) @ slopes).clip(min=0)

    constants = SLOPES[:d] + slopes
    proof = certify(trained(d), f, lipschitz=constants, bounds=box(d), max_evaluations=budget)
    assert abs(trained(d).predict(centre[None]) - f(centre[None]))[0] <= proof.error_bound < np.inf
    assert proof.n_evaluations <= budget


@pytest.mark.parametrize("seed", range(18))
@may_stop_early
def test_a_cone_with_exactly_these_constants_is_bounded_and_not_contradicted(seed):
    rng = np.random.default_rng(seed)
    d = 1 + seed % 3
    tip = rng.random((1, d)) * UNITS[:d]
    slopes = 10 ** rng.uniform(-2, 2, d) / UNITS[:d] * (rng.random(d) < 0.8)
    budget = int(10 ** rng.uniform(0, 4))

    def f(X):
        return 1000 - abs(X - tip) @ slopes  # So high that the error is largest near the tip.

    claim = {"lipschitz": slopes, "bounds": box(d), "tol": 1e-3, "max_evaluations": budget}
    proof = certify(trained(d), f, **claim)
    assert abs(trained(d).predict(tip) - f(tip))[0] <= proof.error_bound


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("budget", [1, 30, 1000])
@may_stop_early
def test_the_worst_function_that_agrees_with_the_samples_is_within_the_bound(d, budget):
    """McShane's extensions are the highest and the lowest with these constants."""
    constants = (SLOPES * [20, 3, 1])[:d]
    f = Counted(wave)
    claim = {"lipschitz": constants, "bounds": box(d), "max_evaluations": budget, "tol": 1e-9}
    proof = certify(trained(d), f, **claim)
    seen = np.vstack(f.points)
    X = np.random.default_rng(0).random((3000, d))
    X[:100] = X[:100].round()
    X *= UNITS[:d]
    allowed = cdist(X * constants, seen * constants, "cityblock")
    extremes = (wave(seen) + allowed).min(axis=1), (wave(seen) - allowed).max(axis=1)
    largest = abs(trained(d).predict(X) - extremes).max()
    assert proof.error_bound / 3 < largest <= proof.error_bound


@pytest.mark.parametrize("seed", range(10))
def test_a_grid_keeps_the_growth_between_its_samples_within_the_slack(seed):
    rng = np.random.default_rng(seed)
    tiles = Tiles.of_box(np.column_stack([np.zeros(4), 10 ** rng.uniform(-2, 0, 4)]))
    tiles.slopes = rng.normal(size=(1, 4, 2)) * 10 ** rng.uniform(-3, 0, (1, 4, 1))
    tiles.remainder = np.zeros((1, 2))
    lipschitz = read_lipschitz([0, *10 ** rng.uniform(-2, 2, 3)], None, 4)
    counts = tiles.sample_counts(np.array([0.1]), lipschitz)[0].astype(int).tolist()
    assert TileGrids(tiles, counts).growth_between_samples(lipschitz).max() <= 0.1
    assert counts[0] <= 2


@may_stop_early
def test_unlike_units_take_far_fewer_evaluations_than_with_one_constant():
    per_input = certify(trained(2), wave, lipschitz=SLOPES[:2], bounds=box(2))
    budget = 100 * per_input.n_evaluations
    one = certify(
        trained(2), wave, lipschitz=np.hypot(*SLOPES[:2]), bounds=box(2), max_evaluations=budget
    )
    assert per_input.converged
    assert one.error_bound > 10 * per_input.error_bound


def test_samples_are_spent_along_the_input_with_the_large_constant():
    f = Counted(wave)
    assert certify(trained(3), f, lipschitz=SLOPES * [1000, 1, 1], bounds=box(3)).converged
    largest_call = max(f.points, key=len)
    steep, gentle, ignored = (len(np.unique(column)) for column in largest_call.T)
    assert steep > 20 * max(gentle, ignored)


@may_stop_early
def test_the_rounding_of_each_input_counts_by_its_own_constant():
    """In float32, the second input loses up to 0.03, and the first hardly anything."""

    def f(X):
        rounded = X.astype(np.float32)
        return 1e4 * rounded[:, 0] + (rounded[:, 1] - 1e6)

    model = regressor(max_iter=1).fit([[0, 1e6], [1e-4, 1e6 + 1]], [0.0, 0.0])
    corner = np.array([[1e-4, 1e6 + 1.03]])
    bounds = [(0, 1e-4), (1e6, 1e6 + 1.03)]
    proof = certify(model, f, lipschitz=[1e4, 1], bounds=bounds, tol=1e-4)
    assert proof.worst_error < abs(model.predict(corner)[0] - 2.03) <= proof.error_bound < 4


@may_stop_early
def test_constants_with_labels_go_by_them():
    model = trained(3, tuple(NAMES))
    claim = {"bounds": box(3), "max_evaluations": 100}
    expected = certify(model, wave, lipschitz=list(SLOPES), **claim).error_bound
    backwards = pd.Series(SLOPES, index=NAMES)[::-1]
    for constants in backwards, backwards.to_dict(), pd.Series(SLOPES), tuple(SLOPES):
        assert certify(model, wave, lipschitz=constants, **claim).error_bound == expected


@pytest.mark.parametrize(
    ("names", "factors", "message"),
    [
        (None, [0.5, 1], "lipschitz=1000 for input 0: "),
        (("a", "b"), [1, 0.5], "lipschitz=0.0005 for input 'b': "),
        (("a", "b"), [1, 0], "lipschitz=0 for input 'b': "),
    ],
)
def test_a_contradiction_names_the_input(names, factors, message):
    with pytest.raises(ValueError, match=f"values of f contradict {message}"):
        certify(trained(2, names), wave, lipschitz=SLOPES[:2] * factors, bounds=box(2), tol=0.02)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ([1.0, 1.0], r"lipschitz=\[1, 2\]: from \[0.0, 0.0\] to \[1.0, 1.0\] .* at most 3 is"),
        ([0.0, 1.0], r"lipschitz=2 for input 'b': from .* change by 3.5, where at most 2 is"),
    ],
)
def test_two_samples_off_a_grid_name_an_input_only_if_they_differ_in_no_other(point, message):
    lipschitz = read_lipschitz([1, 2], ["a", "b"], 2)
    allowance = lipschitz.allowance(np.array([[0.0, 1.0]] * 2), 3.5, FLOAT64)
    with pytest.raises(ValueError, match=message):
        lipschitz.check_all_pairs(np.array([[0, 0], point]), np.array([[0], [3.5]]), allowance)


@pytest.mark.parametrize(
    ("value", "names", "message"),
    [
        ([1], None, r"each of the 2 features, but has 1: \[1\]. Give 0"),
        ([1, -2], None, "at least 0; got -2 for input 1. Give a bound"),
        ([np.nan, 1], ["a", "b"], "got nan for input 'a'"),
        ({"b": np.inf, "a": 1}, ["a", "b"], "got inf for input 'b'"),
        ([1, "2"], None, "got '2' for input 1"),
        ([[1, 2]], None, "or one such number for each feature; got"),
        ({1, 2}, None, "or one such number for each feature; got"),
        ("12", None, "or one such number for each feature; got '12'"),
        ({"a": 1}, ["a", "b"], r"feature names, \['a', 'b'\]; got \['a'\]"),
        ({"a": 1, "b": 2}, None, "the features have none"),
        ({1: 1, 0: 2}, None, "the features have none"),
        (pd.Series([1, 2, 3], ["a", "b", "b"]), ["a", "b"], "must be the feature names"),
    ],
)
def test_bad_constants(value, names, message):
    with pytest.raises(ValueError, match=message):
        read_lipschitz(value, names, n_features=2)
