"""Proved Lipschitz constants, against closed forms and steep pairs of points."""

import numpy as np
import pytest

from sknest import ConstructiveApproximator
from sknest._formula.graph import NotTraceableError
from sknest._formula.lipschitz import prove_lipschitz
from tests.formula.oracle import KINKS_AND_NEEDLES, SMOOTH, RandomFormula

SQUARE = np.array([(0.0, 1.0)] * 2)


@pytest.mark.parametrize(
    ("f", "constant"),
    [
        (lambda X: 3 * X[:, 0] - 4 * X[:, 1], 5),
        (lambda X: np.sin(3 * X[:, 0]) * X[:, 1], 3),
        (lambda X: np.hypot(*(X - 0.37).T), 1),
        (lambda X: np.linalg.norm(X - 0.5, axis=1), 1),
        (lambda X: np.sqrt(np.sum((X - 0.5) ** 2, axis=1)), 1),
        (lambda X: abs(X - 0.3).max(axis=1), 1),
        (lambda X: np.exp(-((1e3 * (X[:, 0] - 0.3217)) ** 2)), 1e3 * (2 / np.e) ** 0.5),
        (lambda X: np.column_stack([np.sin(3 * X[:, 0]) / 1e6, 1 / (1 + X[:, 1]) ** 2]), [3e-6, 2]),
        (lambda X: np.where(X[:, 0] > 2, 9.0, X[:, 1]), 1),
    ],
)
def test_the_constant_is_true_and_within_two_percent(f, constant):
    ratios = prove_lipschitz(f, SQUARE).lipschitz / constant
    assert 1 <= ratios.min() <= ratios.max() <= 1.02


@pytest.mark.parametrize("seed", range(25))
def test_no_pair_of_points_is_steeper_than_the_constant_of_a_random_formula(seed):
    f = RandomFormula(seed, 2, SMOOTH + KINKS_AND_NEEDLES, n_steps=3)
    (constant,), rounding = prove_lipschitz(f, SQUARE)
    rng = np.random.default_rng(seed)
    first = rng.random((50_000, 2))
    second = (first + 1e-5 * rng.normal(size=first.shape)).clip(0, 1)
    distances = np.linalg.norm(first - second, axis=1)
    row = np.argmax(abs(f(first) - f(second)) / distances)
    assert abs(f.precise(first[row]) - f.precise(second[row])) <= constant * distances[row]
    for point, value in zip(first[:50], f(first[:50]), strict=True):
        assert abs(f.precise(point) - value) <= rounding


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda X: np.where(X[:, 0] > 0.3, 1e-9, 0), "may jump"),
        (lambda X: np.sign(X[:, 0]), "may jump"),
        (lambda X: np.sqrt(X[:, 0]), "infinitely steep"),
        (lambda X: np.cbrt(X[:, 0] - 0.3), "infinitely steep"),
    ],
)
def test_a_jump_or_a_cusp_has_no_constant(f, message):
    with pytest.raises(NotTraceableError, match=message):
        prove_lipschitz(f, SQUARE)


def needle(X):
    return np.sin(X[:, 0]) + np.maximum(0.5 - 200 * abs(X[:, 0] - 0.3217), 0)


@pytest.mark.parametrize("size", [{"n": 3}, {"tol": 0.05}])
def test_the_approximator_proves_its_own_constant_and_so_covers_a_needle(size):
    model = ConstructiveApproximator(bounds=[(0, 1)], **size).fit_function(needle)
    X = np.linspace(0, 1, 100_001)[:, None]
    assert model.certified_
    assert abs(model.predict(X) - needle(X)).max() <= model.error_bound_ <= size.get("tol", 10)


@pytest.mark.parametrize("offset", [1e4, 1e5, 1e12])
def test_the_bound_allows_for_the_digits_that_a_formula_loses(offset):
    def f(X):
        return (X[:, 0] + offset) - offset

    model = ConstructiveApproximator(n=3, bounds=[(0, 1)]).fit_function(f)
    edges = np.linspace(0, 1, 28)[:, None]
    X = np.vstack([edges, np.nextafter(edges, -1), edges - 1e-12]).clip(0, 1)
    assert model.certified_
    assert abs(model.predict(X) - [f(X), X[:, 0]]).max() <= model.error_bound_ < 0.04


def test_each_output_has_a_bound_from_its_own_constant():
    model = ConstructiveApproximator(n=5, bounds=[(0, 1)])
    first, second = model.fit_function(lambda X: np.hstack([X, X / 1000])).error_bound_
    assert second == pytest.approx(first / 1000, rel=1e-6)


@pytest.mark.parametrize("size", [{"n": 3}, {"tol": 0.05}])
def test_a_constant_function_is_certified(size, recwarn):
    model = ConstructiveApproximator(bounds=[(0, 1)], **size).fit_function(np.ones_like)
    assert model.certified_
    assert model.error_bound_ < 1e-9


def test_for_a_black_box_the_approximator_estimates_or_says_what_it_could_not_follow():
    def black_box(X):
        return np.sin(np.asarray(X))

    assert not ConstructiveApproximator(n=3, bounds=[(0, 1)]).fit_function(black_box).certified_
    with pytest.raises(ValueError, match=r"np\.asarray.*Pass lipschitz"):
        ConstructiveApproximator(tol=0.1, bounds=[(0, 1)]).fit_function(black_box)
