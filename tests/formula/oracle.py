"""Random formulas, which run on NumPy's arrays and on numbers of 300 bits."""

from types import SimpleNamespace

import gmpy2
import numpy as np

PRECISE = SimpleNamespace(
    **{
        name: getattr(gmpy2, name.replace("arc", "a"))
        for name in [
            "sin",
            "cos",
            "tan",
            "exp",
            "expm1",
            "log",
            "log1p",
            "log2",
            "log10",
            "sqrt",
            "cbrt",
            "sinh",
            "cosh",
            "tanh",
            "arcsin",
            "arccos",
            "arctan",
            "arcsinh",
            "arccosh",
            "arctanh",
            "hypot",
            "arctan2",
            "exp2",
        ]
    },
    maximum=max,
    minimum=min,
    clip=lambda x, low, high: min(max(x, low), high),
    where=lambda condition, a, b: a if condition else b,
)

# Each takes the namespace, a constant from 0.1 to 1, and two values. All are defined everywhere.
SMOOTH = [
    lambda xp, c, a, b: a + c * b,
    lambda xp, c, a, b: a - b,
    lambda xp, c, a, b: a * b,
    lambda xp, c, a, b: a / (c + b * b),
    lambda xp, c, a, b: xp.sin(9 * c * a + b),
    lambda xp, c, a, b: xp.cos(a / c),
    lambda xp, c, a, b: xp.tan(xp.tanh(a)),
    lambda xp, c, a, b: xp.exp(xp.sin(a)) - xp.expm1(-b * b),
    lambda xp, c, a, b: xp.exp2(xp.cos(a)),
    lambda xp, c, a, b: xp.log(c + a**2) + xp.log1p(b**4),
    lambda xp, c, a, b: xp.log2(c + a**2) - xp.log10(c + b**2),
    lambda xp, c, a, b: xp.sqrt(c + a * a),
    lambda xp, c, a, b: xp.sinh(xp.arctan(a)) + xp.cosh(xp.tanh(b)),
    lambda xp, c, a, b: xp.arcsin(0.9 * xp.sin(a)) + xp.arccos(0.9 * xp.cos(b)),
    lambda xp, c, a, b: xp.arcsinh(a) + xp.arccosh(1 + c + b * b) + xp.arctanh(0.9 * xp.sin(a)),
    lambda xp, c, a, b: xp.arctan2(a, c + b * b),
    lambda xp, c, a, b: xp.tanh(a) ** 3 + (c + b * b) ** -1.5,
    lambda xp, c, a, b: (c + a * a) ** xp.sin(b),
]
KINKS_AND_NEEDLES = [
    lambda xp, c, a, b: abs(a - c),
    lambda xp, c, a, b: xp.maximum(a, b) - xp.minimum(a, c),
    lambda xp, c, a, b: xp.clip(a, -c, c),
    lambda xp, c, a, b: xp.hypot(a - c, b - c),
    lambda xp, c, a, b: b + xp.exp(-(((a - c) * 1e3) ** 2)),
    lambda xp, c, a, b: b + xp.maximum(1 - 1e4 * abs(a - c), 0.0),
]
JUMPS_AND_CUSPS = [
    lambda xp, c, a, b: xp.where(a < c, b, a * a),
    lambda xp, c, a, b: xp.where(a >= b + c / 7, c + 0 * a, b),
    lambda xp, c, a, b: xp.where(a > c, xp.sqrt(abs(a - c)), xp.log1p((a * b) ** 2)),
    lambda xp, c, a, b: xp.where(a <= b, 1 / (c + a * a), abs(a - b) ** 1.5),
    lambda xp, c, a, b: xp.sqrt(abs(a - c)),
    lambda xp, c, a, b: xp.cbrt(a - c) + abs(b) ** c,
]
EVERYTHING = SMOOTH + KINKS_AND_NEEDLES + JUMPS_AND_CUSPS


class RandomFormula:
    def __init__(self, seed, n_inputs, operations=EVERYTHING, n_steps=5):
        rng = np.random.default_rng(seed)
        self.steps = [
            # Each step reads the one before, so that none is idle.
            (operations[rng.integers(len(operations))], rng.uniform(0.1, 1), rng.integers(count))
            for count in range(n_inputs, n_inputs + n_steps)
        ]

    def run(self, xp, columns):
        values = list(columns)
        for operation, constant, other in self.steps:
            values.append(operation(xp, float(constant), values[-1], values[other]))
        return values[-1] + values[0] ** 2  # So that it is never constant.

    def __call__(self, X):
        return self.run(np, X.T)

    def precise(self, point):
        with gmpy2.context(precision=300):
            return self.run(PRECISE, map(gmpy2.mpfr, map(float, point))) + 0


def terms_at(positions, degree):
    """Return the terms of a `Basis`, for coordinates from -1 to 1 along the last axis."""
    if degree == 1:
        return positions
    first, second = np.triu_indices(positions.shape[-1], 1)
    products = positions[..., first] * positions[..., second]
    return np.concatenate([positions, 2 * positions**2 - 1, products], axis=-1)
