"""`certify` with no Lipschitz constant."""

import warnings
from functools import cache

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from sknest import NestNetRegressor, certify, presets
from tests.formula.oracle import RandomFormula
from tests.small import regressor

MODELS = {
    "hinges": lambda: regressor(max_iter=10),
    "splines": lambda: NestNetRegressor(
        **presets.function_fitting(hidden_layer_sizes=(6, 6), max_iter=15, random_state=0)
    ),
    "waves": lambda: NestNetRegressor(**presets.surrogate(n_estimators=1, max_iter=3, noise=0)),
}


def smooth(X):
    return np.sin(3 * X[:, 0]) * X[:, -1]


@cache
def trained(kind, n_inputs):
    X = np.random.default_rng(0).random((40 if kind == "waves" else 300, n_inputs))
    return MODELS[kind]().set_params(random_state=0).fit(X, smooth(X))


def errors(model, f, X):
    return abs(model.predict(X) - f(X))


@pytest.mark.parametrize("seed", range(24))
def test_the_bound_on_a_random_formula_holds_and_is_within_twice_the_error(seed):
    n_inputs = 1 + seed % 2
    f = RandomFormula(seed, n_inputs, n_steps=3)
    X = np.random.default_rng(seed).random((200, n_inputs))
    model = MODELS["splines" if seed % 3 else "hinges"]().fit(X, f(X))
    proof = certify(model, f, bounds=[(0, 1)] * n_inputs, max_evaluations=10**6)
    assert proof.converged
    assert proof.error_bound <= 2 * proof.worst_error
    assert errors(model, f, proof.worst_point[None])[0] == pytest.approx(proof.worst_error)

    rng = np.random.default_rng(seed)
    nearby = proof.worst_point + 10 ** rng.uniform(-9, -1, (20_000, 1)) * rng.normal(size=n_inputs)
    points = np.vstack([rng.random((100_000, n_inputs)), nearby.clip(0, 1)])
    worst = points[errors(model, f, points).argmax()]
    assert abs(model.predict([worst])[0] - f.precise(worst)) <= proof.error_bound


@pytest.mark.parametrize("kind", MODELS)
def test_a_small_tol_brings_the_bound_down_to_the_true_error(kind):
    model = trained(kind, 2)
    grid = np.dstack(np.meshgrid(*[np.linspace(0, 1, 400)] * 2)).reshape(-1, 2)
    on_grid = errors(model, smooth, grid).max()
    proof = certify(model, smooth, bounds=[(0, 1)] * 2, tol=on_grid / 100)
    assert on_grid <= proof.error_bound <= proof.worst_error + on_grid / 100


@pytest.mark.parametrize("kind", MODELS)
def test_a_needle_a_billionth_wide_is_found_in_three_inputs(kind):
    def with_needle(X):
        return smooth(X) + 5 * np.exp(-(((X - [0.3217, 0.71, 0.123]) * 1e9) ** 2).sum(axis=1))

    proof = certify(trained(kind, 3), with_needle, bounds=[(0, 1)] * 3)
    assert proof.error_bound > 4.5
    assert proof.worst_error > 2
    assert proof.n_evaluations < 200_000


def test_a_thin_slanting_ridge_is_found():
    def with_ridge(X):
        return smooth(X) + 5 * np.exp(-((1e7 * (X @ [0.9, 0.7, 0.31] - 1.01)) ** 2))

    proof = certify(trained("splines", 3), with_ridge, bounds=[(0, 1)] * 3, max_evaluations=10**6)
    assert 5 <= proof.error_bound <= 2 * proof.worst_error


def test_two_ways_to_one_value_are_not_taken_to_round_alike():
    def differs(X):
        x = X[:, 0]
        norm = np.linalg.norm(np.column_stack([x, x / 3]), axis=1)
        return smooth(X) + 50 * ((abs(x - 0.4321) < 1e-4) & (np.hypot(x, x / 3) != norm))

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        proof = certify(trained("hinges", 1), differs, bounds=[(0, 1)], max_evaluations=2000)
    assert proof.error_bound > 49


def test_five_inputs_take_few_evaluations():
    proof = certify(trained("splines", 5), smooth, bounds=[(0, 1)] * 5)
    assert proof.converged
    assert proof.n_evaluations < 200_000


def test_units_do_not_matter():
    scales = np.array([1e-6, 1e7])
    X = np.random.default_rng(0).random((300, 2))
    model = MODELS["splines"]().fit((1 + X) * scales, 1e4 * smooth(X))
    proof = certify(model, lambda X: 1e4 * smooth(X / scales - 1), bounds=np.outer(scales, [1, 2]))
    assert proof.converged
    assert proof.n_evaluations < 20_000


@pytest.mark.parametrize(
    "params",
    [{"loss": "poisson"}, {"value_embeddings": True}, {"loss": "quantile", "quantile": (0.2, 0.8)}],
    ids=str,
)
def test_links_codes_and_several_outputs_are_covered(params):
    def f(X):
        values = np.column_stack([1 + smooth(X), 1 + X[:, 0]])
        return np.stack([values] * 2, -1) if "quantile" in params else values

    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(300), rng.integers(4, size=300) / 3])
    model = regressor(**params).fit(X, np.column_stack([1 + smooth(X), 1 + X[:, 0]]))
    proof = certify(model, f, bounds=[(0, 1)] * 2)
    assert errors(model, f, rng.random((50_000, 2))).max() <= proof.error_bound
    assert proof.error_bound <= 2 * proof.worst_error


def test_a_side_or_a_box_may_have_no_width():
    model = trained("splines", 2)
    for bounds in [(0, 1), (0.5, 0.5)], [(0.25, 0.25), (0.5, 0.5)]:
        proof = certify(model, smooth, bounds=bounds)
        assert proof.worst_point[1] == 0.5
        assert proof.worst_error <= proof.error_bound <= 2 * proof.worst_error


@pytest.mark.parametrize("lipschitz", [None, 3])
def test_a_search_that_is_cut_short_warns_and_its_bound_holds(lipschitz):
    model = trained("splines", 2)
    with pytest.warns(ConvergenceWarning, match="The bound is true") as caught:
        proof = certify(model, smooth, bounds=[(0, 1)] * 2, lipschitz=lipschitz, max_evaluations=90)
    assert caught[0].filename == __file__
    assert not proof.converged
    assert proof.n_evaluations <= 90
    assert (
        errors(model, smooth, np.random.default_rng(0).random((9999, 2))).max() < proof.error_bound
    )


def test_a_tol_below_rounding_ends_with_a_warning():
    with pytest.warns(ConvergenceWarning):
        proof = certify(trained("splines", 1), smooth, bounds=[(0, 1)], tol=1e-300)
    assert proof.error_bound - proof.worst_error < 1e-6
    assert proof.n_evaluations < 100_000


@pytest.mark.parametrize("lipschitz", [None, 3])
def test_verbose_shows_the_bound(lipschitz, capsys):
    options = {"bounds": [(0, 1)] * 2, "lipschitz": lipschitz}
    certify(trained("hinges", 2), smooth, **options)
    assert capsys.readouterr().err == ""
    certify(trained("hinges", 2), smooth, **options, verbose=True)
    assert "error from" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda X: np.floor(X[:, 0]), r"np\.floor.*state its lipschitz"),
        (lambda X: 1 / (X[:, 0] - 0.3), r"pole.*near \[0\.3, "),
        (lambda X: X[:, 0] / len(X), "other values on numbers"),
        (lambda X: X, r"to n values.*returned shape \(64, 2\)"),
    ],
)
def test_what_cannot_be_proved_is_refused(f, message):
    with pytest.raises(ValueError, match=message):
        certify(trained("hinges", 2), f, bounds=[(0, 1)] * 2)
