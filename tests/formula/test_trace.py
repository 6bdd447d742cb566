"""What a function may do, and what is refused by name."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sknest._formula import graph
from sknest._formula.domain import cover
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.graph import NotTraceableError
from sknest._formula.trace import check_formula, trace
from sknest._utils.affine_form import Basis

rng = np.random.default_rng(0)
X = rng.uniform(0.1, 1, (40, 3))
MATRIX = rng.normal(size=(3, 3))
UNIT_CUBE = np.array([(0.0, 1.0)] * 3)


def accumulating(X):
    total = np.zeros_like(X[:, 0])
    for j in range(X.shape[1]):
        total += X[:, j] ** (j + 1)
    return total


def writing_through_a_view(X):
    out = np.zeros_like(X)
    first = out[:, 0]
    out[:, 1:] = X[:, :2]
    first += X[:, 2]
    out *= 2
    return out


def changing_its_input(X):
    X[:, 0] -= 0.5
    a, b, c = X.T
    return a * b + c


def changing_a_scalar(X):
    results = []
    for row in X:
        first = second = row[0] * row[1]
        second *= 0
        results.append(first + second)
    return np.stack(results)


ALLOWED = {
    "changing a scalar": changing_a_scalar,
    "floats like a mask": lambda X: np.full_like(X > 0.5, 50, dtype=float) + np.ones_like(X > 0),
    "integers": lambda X: (2 * (X > 0.5) - 1) * X + np.where(X > 0.3, 2, 1) / 3 + X / 10**20,
    "guarded branches": lambda X: np.where(X <= 0.5, (1 - X) ** 0.5, np.log(X + 0.5)),
    "sums": lambda X: X.sum(axis=1) + np.mean(X, 1) + np.cumsum(X, axis=1)[:, 1] + sum(X.T),
    "products": lambda X: np.prod(X, axis=-1) + X.prod(1, keepdims=True)[:, 0],
    "norms": lambda X: sum(np.linalg.norm(X - 0.5, ord, axis=1) for ord in (None, 1, 2, np.inf)),
    "extremes": lambda X: X.max(axis=1) - np.min(X, axis=1),
    "matrices": lambda X: X @ MATRIX + (MATRIX @ X.T).T,
    "dot": lambda X: np.dot(X, MATRIX) + X.dot([1, 2, 3])[:, None],
    "einsum": lambda X: np.einsum("ni,ij,nj->n", X, MATRIX, X) + np.vecdot(X, X),
    "stacking": lambda X: np.column_stack([X[:, 0], np.ones(len(X)), np.stack([X[:, 1]] * 2, 1)]),
    "joining": lambda X: np.hstack([X, np.concatenate([X[:, ::-1], X[:, [2, 0]]], axis=1)]),
    "shapes": lambda X: np.atleast_2d(X).reshape(-1, 3, 1).squeeze(-1).astype(float).copy(),
    "splitting": lambda X: np.multiply(*np.hsplit(np.diff(X, axis=1), 2)),
    "transposing a list": lambda X: np.transpose(np.stack([X[:, 0], X[:, 1]])),
    "a list of rows": lambda X: [np.sin(row[0]) * row[1] for row in X],
    "clip": lambda X: np.clip(X, 0.3, 0.6) + X.clip(min=0.5) + np.clip(X, -np.inf, 0.5),
    "where": lambda X: np.where((X > 0.3) & ~(X >= 0.7) | (X == 2), X, -1),
    "truth values": lambda X: (X > 0.5) * X + ((X > 0.3) + (X > 0.6)) + (X > 0.5).sum(1)[:, None],
    "any and all": lambda X: np.where((X > 0.8).any(1) & np.all(X != 0.2, axis=1), 1, 2),
    "sign": lambda X: np.sign(X - 0.5) + (X >= X),
    "powers": lambda X: 2**X + X**X + np.power(-X, 3) + X**-0.3 + np.reciprocal(X) + X**0,
    "polynomials": lambda X: np.polyval([2, -1, 0.5], X),
    "angles": lambda X: np.tan(np.radians(50 * X)) + np.degrees(np.arctan2(X, -X[:, :1])),
    "float32 constants": lambda X: X * np.float32(0.1) + np.array([1, 2, 3], np.int8),
    "a constant": lambda X: np.full(len(X), 3.0),
    "accumulating": accumulating,
    "writing through a view": writing_through_a_view,
    "changing its input": changing_its_input,
}  # fmt: skip


@pytest.mark.parametrize("name", ALLOWED)
def test_the_formula_gives_the_values_of_the_function(name):
    f = ALLOWED[name]
    values = np.reshape(f(X.copy()), (len(X), -1))
    low, high = FormulaEncloser(trace(f, 3), Basis(3))(X, X).range
    assert ((low <= values.T) & (high >= values.T)).all()
    assert_allclose(low, high, rtol=1e-10, atol=1e-11)


def branching(X):
    return X[:, 0] if X[0, 0] > 0 else X[:, 1]


def catching_the_refusal(X):
    try:
        return np.floor(X[:, 0])
    except ValueError:
        return X[:, 0]


def filling_a_plain_array(X):
    out = np.empty(len(X))
    out[:] = X[:, 0]
    return out


def masking(X):
    y = X[:, 0].copy()
    y[y < 0.5] = 0
    return y


def accumulating_in_a_plain_array(X):
    total = np.zeros(len(X))
    total += X[:, 0]
    return total


REFUSED = [
    (accumulating_in_a_plain_array, "total = total"),
    (lambda X: np.clip(X, 0, 0.9, X), "np.clip with arguments"),
    (lambda X: np.where(X > 0.5, 4_000_000_000, 0) * 4_000_000_000, "may overflow"),
    (lambda X: np.reciprocal(np.where(X > 0.5, 2, 1)), "reciprocal on integers"),
    (lambda X: (X > 0.5) ** 2, "power on integers"),
    (lambda X: np.diff(X > 0.5, axis=1), "np.diff"),
    (lambda X: np.full_like(np.where(X > 0.5, 2, 1), 0.5), "an array of integers"),
    (lambda X: (X > 0.5) @ np.ones(3, bool), "products in bool"),
    (lambda X: np.hypot(X > 0.5, X > 0.2), "arithmetic in float16"),
    (lambda X: np.linalg.solve(MATRIX, X.T), "np.linalg.solve"),
    (branching, "`if`"),
    (catching_the_refusal, "np.floor"),
    (filling_a_plain_array, "writing into a plain array"),
    (masking, "a mask that depends on X.*np.where"),
    (lambda X: [math.sin(x) for x in X[:, 0]], r"float\(\)"),
    (lambda X: [max(row) for row in X], "`max`"),
    (lambda X: np.asarray(X)[:, 0], "np.asarray"),
    (lambda X: special.erf(X), "compiled routine erf"),
    (lambda X: special.expm1(X), "compiled routine expm1"),
    (lambda X: np.sort(X, axis=1), "np.sort"),
    (lambda X: np.interp(X[:, 0], [0, 1], [1, 2]), "np.interp"),
    (lambda X: X % 0.5, "np.remainder"),
    (lambda X: X.round(2), "round"),
    (lambda X: X.astype(np.float32), r"astype\(float32\)"),
    (lambda X: np.sin(X, dtype=np.float32), "sin with dtype="),
    (lambda X: X.sum(axis=1, dtype=np.float32), "dtype="),
    (lambda X: np.sin((X > 0.5) * np.float32(0.1)), "arithmetic in float32"),
    (lambda X: np.where(X > 0.5, np.float32(0.1), 2.0), "arithmetic in float32"),
    (lambda X: np.exp(X > 0.5), "in float16"),
    (lambda X: np.exp(1j * X), "complex"),
    (lambda X: X * np.ma.array([1.0, 2, 3], mask=[0, 1, 0]), "MaskedArray"),
    (lambda X: np.add.reduce(X, axis=1), "add.reduce"),
    (lambda X: np.linalg.norm(X, 3, axis=1), "ord=3"),
    (lambda X: X - X.mean(axis=0), "several rows"),
    (lambda X: X[::-1], "each row alike"),
    (lambda X: X[:, 0] + np.arange(len(X)), "each row alike"),
    (lambda X: X[:, 0] + rng.normal(size=len(X)), "each row alike"),
    (lambda X: X[0], "returned the shape"),
    (lambda X: X[:, 7], "raised IndexError"),
]


@pytest.mark.parametrize(("f", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_anything_else_is_refused_by_name(f, message):
    with pytest.raises(NotTraceableError, match=message):
        trace(f, 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda X: X[:, 0] / len(X),
        lambda X: X[:, 0] + rng.normal(),
        lambda X: X[:, 0] * (2 if isinstance(X, np.ndarray) else 1),
    ],
    ids=["the number of rows", "chance", "the type"],
)
def test_a_function_that_is_not_its_formula_is_found_out(f):
    def check():
        formula = trace(f, 3)
        cover(FormulaEncloser(formula, Basis(3)), UNIT_CUBE)
        check_formula(formula, X, f(X)[:, None])

    with pytest.raises(NotTraceableError):
        check()


def test_too_long_a_formula_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_OPERATIONS", 10)
    with pytest.raises(NotTraceableError, match="more than 10 operations"):
        trace(lambda X: X @ MATRIX, 3)


def tiles_of(f):
    return cover(FormulaEncloser(trace(lambda X: f(*X.T), 3), Basis(3)), UNIT_CUBE)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a, b, c: 1 / (a - 0.3217) + b, r"near \[0.3217, .*a division"),
        (lambda a, b, c: 1 / (a + b + c - 1.1), "a division"),
        (lambda a, b, c: np.tanh(1 / a), "a division"),
        (lambda a, b, c: np.minimum((a - 0.3) ** -2, 5), "a power"),
        (lambda a, b, c: np.tan(2 * a), r"near \[0.785398"),
        (lambda a, b, c: np.log(a * b), "from a logarithm"),
        (lambda a, b, c: np.sqrt(abs(a - 0.3) - 1e-9), "from sqrt"),
        (lambda a, b, c: np.arcsin(a + b), "from arcsin"),
        (lambda a, b, c: np.exp(1000 * a), "from exp"),
        (lambda a, b, c: np.where(a > 0.3, np.sqrt(a - 0.31), 0), "from sqrt"),
        (lambda a, b, c: np.where(a > 0.3, 0, np.sqrt(a - 0.3)), "from sqrt"),
        (lambda a, b, c: a + np.nan, "a constant"),
    ],
)
def test_a_pole_or_a_gap_in_the_domain_is_refused_with_its_place(f, message):
    with pytest.raises(NotTraceableError, match=message):
        tiles_of(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, c: np.sqrt(a) + b**0.3 + np.sqrt(a * a + c**2),
        lambda a, b, c: np.sqrt(1 - a**2) + np.sqrt(1 - b**4) + np.sqrt(9 - (3 * c) ** 2),
        lambda a, b, c: np.arccos(2 * a - 1) + np.arcsin(3 * b / 3) + np.arccosh(1 + c),
        lambda a, b, c: np.sqrt(1 - np.exp(-a)) + np.sqrt(np.sin(b)) + np.sqrt(np.log(1 + c)),
        lambda a, b, c: 1 / (a * a - a + 0.2501),
        lambda a, b, c: np.where(a > 0.5, 1 / a, 2.0),
        lambda a, b, c: np.sqrt(np.maximum(a - b, 0)),
        lambda a, b, c: np.where(a > 0.3, (a - 0.3) ** 1.5, 0),
        lambda a, b, c: np.where(a <= b, 0, np.sqrt(a - b)) + np.where(c < 0.1, 10, 1 / c),
    ],
)
def test_a_formula_may_reach_the_edge_of_its_domain(f):
    low, high = tiles_of(f)
    assert (high - low).prod(axis=1).sum() == pytest.approx(1)
