"""Try to refute the bounds of `certify`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import sknest
from sknest import certify
from tests.small import classifier, goes_far, may_stop_early, regressor


def wave(X):
    """Its Lipschitz constant is 2."""
    return np.sin(2 * X.sum(axis=1) / X.shape[1] ** 0.5)


@cache
def trained(d, **params):
    X = np.random.default_rng(d).random((300, d))
    return regressor(**{"max_iter": 10} | params).fit(X, wave(X))


def dense_error(model, f, d):
    axes = [np.linspace(0, 1, round(2e5 ** (1 / d)))] * d
    X = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, d)
    return abs(model.predict(X) - f(X)).max()


class Counted:
    def __init__(self, f):
        self.f, self.points = f, []

    def __call__(self, X):
        self.points.append(X)
        return self.f(X)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_bound_is_true_and_within_twice_the_error(d):
    model = trained(d)
    f = Counted(wave)
    proof = certify(model, f, lipschitz=2, bounds=[(0, 1)] * d)
    points = np.vstack(f.points)
    assert proof.converged
    largest = dense_error(model, wave, d)
    assert largest <= proof.error_bound <= 2 * proof.worst_error
    assert proof.worst_error > 0.9 * largest
    at = proof.worst_point[None]
    assert abs(model.predict(at) - wave(at))[0] == pytest.approx(proof.worst_error, rel=1e-9)
    assert proof.n_evaluations == len(points)
    assert 0 <= points.min() < points.max() <= 1


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_tol_is_the_gap_to_the_worst_error(tol):
    proof = certify(trained(1), wave, lipschitz=2, bounds=[(0, 1)], tol=tol)
    assert dense_error(trained(1), wave, 1) <= proof.error_bound <= proof.worst_error + tol


@pytest.mark.parametrize("seed", range(24))
@may_stop_early
def test_a_narrow_spike_is_never_missed(seed):
    """It is as steep as the constant allows, and it may be far too narrow for the budget."""
    rng = np.random.default_rng(seed)
    d = 1 + seed % 3
    model = trained(d)
    centre = rng.random(d).round(rng.choice([0, 9, 9]))  # One in three is at a corner.
    height = rng.choice([-1, 1])
    slope = 10 ** rng.uniform(1, 6 / d)
    budget = int(10 ** rng.uniform(0, 6))

    def f(X):
        return wave(X) + height * (1 - slope * np.linalg.norm(X - centre, axis=1)).clip(min=0)

    proof = certify(model, f, lipschitz=2 + slope, bounds=[(0, 1)] * d, max_evaluations=budget)
    assert abs(model.predict(centre[None]) - f(centre[None]))[0] <= proof.error_bound < np.inf
    assert proof.n_evaluations <= budget
    assert proof.converged == (proof.error_bound <= 2 * proof.worst_error)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("budget", [1, 30, 1000])
@may_stop_early
def test_the_worst_function_that_agrees_with_the_samples_is_within_the_bound(d, budget):
    """McShane's extensions are the highest and the lowest with this constant."""
    model = trained(d)
    f = Counted(wave)
    proof = certify(model, f, lipschitz=9, bounds=[(0, 1)] * d, max_evaluations=budget, tol=1e-9)
    seen = np.vstack(f.points)
    X = np.random.default_rng(0).random((3000, d))
    X[:100] = X[:100].round()
    allowed = 9 * cdist(X, seen)
    extremes = (wave(seen) + allowed).min(axis=1), (wave(seen) - allowed).max(axis=1)
    assert abs(model.predict(X) - extremes).max() <= proof.error_bound
    assert not proof.converged


def test_a_spike_in_the_model_is_found():
    model = regressor(height=1, hidden_layer_sizes=3, scaling=None, max_iter=1)
    first, last = model.fit([[0.0], [1.0]], [-1.0, 1.0]).nets_[0].module_.network.linears
    first.weight.data[:], first.bias.data[:] = 2.0**20, first.bias.new([1, 0, -1]) - 333_333
    last.weight.data[:], last.bias.data[:] = last.bias.new([1, -2, 1]), 0
    proof = certify(model, lambda X: 0 * X[:, 0], lipschitz=0, bounds=[(0, 1)], tol=1e-3)
    assert 0.999 <= proof.worst_error <= 1 <= proof.error_bound <= 1.001
    assert proof.worst_point[0] == pytest.approx(333_333 / 2**20, abs=1e-8)


@may_stop_early
def test_more_evaluations_give_a_tighter_bound():
    claim = {"lipschitz": 2, "bounds": [(0, 1)] * 2, "tol": 1e-9}
    proofs = [certify(trained(2), wave, **claim, max_evaluations=10**k) for k in (1, 3, 5)]
    gaps = [proof.error_bound - proof.worst_error for proof in proofs]
    assert gaps[0] > 3 * gaps[1] > 9 * gaps[2] > 0


@may_stop_early
def test_a_budget_that_is_too_short_goes_on_the_last_round():
    """One even grid of them all would leave lipschitz / sqrt(2 n)."""
    claim, budgets = {"lipschitz": 200, "bounds": [(0, 1)] * 2}, [14_000, 17_000, 20_000]
    proofs = [certify(trained(2), wave, **claim, max_evaluations=n) for n in budgets]
    gaps = np.array([proof.error_bound - proof.worst_error for proof in proofs])
    assert (gaps < 1.5 * 200 / np.sqrt(2 * np.array(budgets))).all()


@may_stop_early
def test_bounds_with_labels_go_by_them():
    X = pd.DataFrame(np.random.default_rng(0).uniform([0, 5], [1, 6], (50, 2)), columns=["a", "b"])
    model, frame = regressor(max_iter=1).fit(X, wave(X.to_numpy())), X.agg(["min", "max"])
    for bounds in frame, frame.T, frame[["b", "a"]], {"b": tuple(frame.b), "a": tuple(frame.a)}:
        f = Counted(wave)
        certify(model, f, lipschitz=2, bounds=bounds, max_evaluations=1)
        assert f.points[0][0] == pytest.approx(frame.mean().to_numpy())
    for bounds in frame.rename(columns=str.upper), {"a": (0, 1)}:
        with pytest.raises(ValueError, match=r"feature names, \['a', 'b'\]; got"):
            certify(model, wave, lipschitz=2, bounds=bounds)
    with pytest.raises(ValueError, match="the features have none"):
        certify(trained(2), wave, lipschitz=2, bounds=frame)
    with pytest.raises(ValueError, match="which of its axes"):
        certify(trained(2), wave, lipschitz=2, bounds=pd.DataFrame([[0, 1], [0, 1]]))


@may_stop_early
def test_bounds_go_by_labels_that_are_not_strings():
    X = pd.DataFrame(np.random.default_rng(0).uniform([0, 5], [1, 6], (50, 2)), columns=[9, 7])
    model, bounds = regressor(max_iter=1).fit(X, wave(X.to_numpy())), {7: (5, 6), 9: (0, 1)}
    f = Counted(wave)
    certify(model, f, lipschitz=2, bounds=bounds, max_evaluations=1)
    assert f.points[0][0] == pytest.approx([0.5, 5.5])


def test_planes_that_overflow_are_cut_and_predictions_that_do_are_an_error():
    """The model is exp(relu(x) - relu(x)), and then exp(relu(x) + relu(x))."""
    model = regressor(height=1, hidden_layer_sizes=2, scaling=None, loss="gamma", max_iter=1)
    first, last = model.fit([[0.0], [1e4]], [1.0, 1.0]).nets_[0].module_.network.linears
    first.weight.data[:], first.bias.data[:], last.bias.data[:] = 1, 0, 0
    last.weight.data[:] = last.bias.new([1, -1])
    claim = {"lipschitz": 0, "bounds": [(-1e4, 1e4)], "max_evaluations": 10**4}
    assert 1 <= certify(model, lambda X: 0 * X[:, 0], **claim).error_bound <= 2
    last.weight.data[:] = 1
    with pytest.raises(ValueError, match=r"needs finite predictions.*Narrow them"):
        certify(model, lambda X: 0 * X[:, 0], **claim)


@may_stop_early
def test_an_exact_model_ends_the_search_at_the_rounding():
    model = regressor(max_iter=1).fit([[0.0], [1.0]], [0.0, 0.0])
    proof = certify(model, lambda X: 0 * X[:, 0], lipschitz=0, bounds=[(0, 1)])
    assert proof.worst_error == 0 < proof.error_bound < 1e-9
    assert proof.n_evaluations < 100


def test_a_model_that_jumps_with_named_columns_two_targets_and_a_flat_axis():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(5, size=300) / 4, "b": rng.random(300), "c": 0.5})

    def f(X):
        return np.column_stack([wave(X), X[:, 0]])

    model = regressor(value_embeddings=True).fit(X, f(X.to_numpy()))
    proof = certify(model, f, lipschitz=2, bounds=[(0, 1), (0, 1), (0.5, 0.5)])
    test = pd.DataFrame(rng.random((10**5, 3)), columns=list(X)).assign(c=0.5)
    error = abs(model.predict(test) - f(test.to_numpy())).max()
    assert error <= proof.error_bound <= 2 * proof.worst_error


@may_stop_early
def test_the_rounding_of_an_f_in_float32_counts():
    def f(X):
        return np.float32(1e6 + X[:, 0] / 100)

    model = regressor(max_iter=1).fit([[0.0], [1.0]], [1e6, 1e6])
    assert f(np.ones((1, 1))) == 1e6
    assert certify(model, f, lipschitz=0.01, bounds=[(0, 1)], tol=1e-4).error_bound >= 0.01


@may_stop_early
def test_float32_values_that_were_cast_to_float64_count_as_float32():
    def f(X):
        return np.float32(1e6 + X[:, 0]).astype(np.float64)

    model = regressor(max_iter=1).fit([[0.0], [1.0]], [1e6, 1e6])
    proof = certify(model, f, lipschitz=1, bounds=[(0, 1.03)], tol=1e-4)
    assert abs(model.predict([[1.03]])[0] - (1e6 + 1.03)) <= proof.error_bound


@may_stop_early
def test_f_may_be_rounded_down_at_every_sample_and_up_between_them():
    def f(X):
        return np.float32(2e6 + np.where(X[:, 0] == 0.123, 0.375, -0.375))  # 2**-22 of it is 0.48.

    model, at = regressor(max_iter=1).fit([[0.0], [1.0]], [2e6 - 0.375] * 2), np.array([[0.123]])
    proof = certify(model, f, lipschitz=0, bounds=[(0, 1)])
    assert abs(model.predict(at) - f(at))[0] <= proof.error_bound


@goes_far
@pytest.mark.parametrize("d", [1, 2])
def test_the_bound_holds_where_the_model_levels_off(d):
    axes = [np.linspace(-3, 4, round(2e5 ** (1 / d)))] * d
    X = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, d)
    proof = certify(trained(d), wave, lipschitz=2, bounds=[(-3, 4)] * d, tol=0.01)
    assert proof.converged
    assert abs(trained(d).predict(X) - wave(X)).max() <= proof.error_bound


@goes_far
@pytest.mark.parametrize("bounds", [(0.3, 0.3), (0.3, np.nextafter(0.3, 1)), (-1e300, 1e300)])
@may_stop_early
def test_extreme_boxes(bounds):
    claim = {"lipschitz": 2, "bounds": [bounds], "max_evaluations": 10**4}
    proof, ends = certify(trained(1), wave, **claim), np.array(bounds)[:, None]
    assert abs(trained(1).predict(ends) - wave(ends)).max() <= proof.error_bound


@pytest.mark.parametrize(
    ("d", "f", "lipschitz"),
    [(1, wave, 1.9), (2, wave, 1.5), (3, wave, 1.3), (1, lambda X: X[:, 0] > 0.4, 50)],
)
def test_samples_that_contradict_the_constant_are_an_error(d, f, lipschitz):
    """In two and three dimensions, no slope along an axis shows it."""
    with pytest.raises(ValueError, match=f"values of f contradict lipschitz={lipschitz}: "):
        certify(trained(d), f, lipschitz=lipschitz, bounds=[(0, 1)] * d, tol=0.02)


@pytest.mark.parametrize("row", [0, 1, 5])
def test_one_sample_beyond_the_bound_is_an_error(row):
    """It is among the last, of which only some are compared in pairs."""
    claim = {"lipschitz": 50, "bounds": [(0, 1)] * 2}
    f = Counted(wave)
    certify(trained(2), f, **claim)
    with pytest.raises(ValueError, match="values of f contradict lipschitz=50: "):
        certify(trained(2), lambda X: wave(X) + (f.points[-1][row] == X).all(axis=1), **claim)


def test_a_constant_that_is_exact_is_not_contradicted():
    claim = {"lipschitz": 0.1 * 2**0.5, "bounds": [(0, 1)] * 2, "tol": 1e-3}
    assert certify(trained(2), lambda X: 1e3 + (X / 10).sum(axis=1), **claim).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lipschitz": -1}, "lipschitz must be a number of at least 0; got -1"),
        ({"tol": 0}, "tol must be"),
        ({"max_evaluations": 0.5}, "max_evaluations must be an integer"),
        ({"bounds": [(0, 1)] * 2}, "each of the 1 features"),
        ({"f": [1]}, "f must be a callable"),
        ({"f": lambda X: X * [1, 2]}, "n values"),
        ({"f": lambda X: X * np.nan}, "no NaN"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        certify(trained(1), **{"f": wave, "lipschitz": 2, "bounds": [(0, 1)]} | change)


def test_models_that_cannot_be_certified():
    claim = {"f": wave, "lipschitz": 2, "bounds": [(0, 1)]}
    for other in classifier(), make_pipeline(trained(1)), sknest.SmoothApproximator():
        with pytest.raises(TypeError, match="takes a NestNetRegressor"):
            certify(other, **claim)
    with pytest.raises(NotFittedError):
        certify(regressor(), **claim)
    colours = pd.DataFrame({"colour": ["red", "blue"] * 9})
    with pytest.raises(ValueError, match="column 'colour' has the kind 'categor"):
        certify(regressor(max_iter=1).fit(colours, np.arange(18)), **claim)
    changed = regressor(max_iter=1).fit([[0], [1], [2]], [0, 1, 2])
    changed.nets_[0].module_.network.register_forward_hook(lambda *arguments: arguments[2] + 1)
    with pytest.raises(ValueError, match="certify takes members as they were built"):
        certify(changed, **claim)
