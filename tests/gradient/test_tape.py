"""Both modes of the tape, against central differences of the same code in NumPy."""

import numpy as np
import pytest

from sknest._gradient.tape import GradientTape

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4))
MATRICES = RNG.normal(size=(3, 5, 2))
CUBICS = RNG.normal(size=(4, 6))


def piecewise_cubic(xp, x):
    position = (x + 2).clip(0.0, 5.0)
    piece = position.astype(np.int64)
    past_knot = position - piece.astype(np.float64)
    result = xp.take(CUBICS[0], piece)
    for coefficients in CUBICS[1:]:
        result = result * past_knot + xp.take(coefficients, piece)
    return result


def added_in_place(xp, x):
    result = x * 2
    result += x[:1]
    return result


FUNCTIONS = {
    "arithmetic": lambda xp, x: (1 - x) * x / 3 - x[:, :1] / (2 + x * x) + X * x,
    "one operand twice": lambda xp, x: (x + x) * (x * x),
    "in place": added_in_place,
    "sine": lambda xp, x: xp.sin(3 * x),
    "logarithms": lambda xp, x: xp.log1p(abs(x)) * xp.sign(x) + xp.log(1 + xp.exp(x)),
    "clip that broadcasts": lambda xp, x: x.reshape(3, 1, 4).clip(MATRICES[:, :, :1], np.inf),
    "stack of matrices": lambda xp, x: MATRICES @ x[:2],
    "one row of weights": lambda xp, x: X[:1] @ xp.ascontiguousarray(x.T),
    "repeated columns": lambda xp, x: x[:, [2, 0, 2]],
    "where": lambda xp, x: xp.where(x > 0, x * x, xp.where(x < -1, 1.0, -x)),
    "concatenate": lambda xp, x: xp.concatenate([x, X, x[:, 1:] * 2], 1),
    "sum": lambda xp, x: xp.sum(x * x, axis=0, keepdims=False) * xp.sum(x, axis=1, keepdims=True),
    "sort": lambda xp, x: xp.sort(x, 1),
    "piecewise cubic": piecewise_cubic,
}


def unit_arrays(shape):
    return np.eye(np.prod(shape)).reshape(-1, *shape)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_both_modes_give_the_jacobian(function):
    steps = 1e-6 * unit_arrays(X.shape)
    expected = [(function(np, X + step) - function(np, X - step)).ravel() / 2e-6 for step in steps]

    tape = GradientTape()
    output = function(tape, tape.input(X))
    forward = [tape.forward(output, unit).ravel() for unit in unit_arrays(X.shape)]
    backward = [tape.backward(output, unit).ravel() for unit in unit_arrays(output.shape)]

    np.testing.assert_allclose(output.value, function(np, X))
    np.testing.assert_allclose(forward, expected, atol=1e-7)
    np.testing.assert_allclose(np.transpose(backward), expected, atol=1e-7)


@pytest.mark.parametrize("function", [np.sin, np.asarray, bool, lambda x: np.stack([x, x])])
def test_numpy_itself_cannot_drop_a_derivative(function):
    with pytest.raises(TypeError):
        function(GradientTape().input(X))
