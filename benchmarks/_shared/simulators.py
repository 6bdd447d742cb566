"""Standard test functions of computer experiments, each on its usual box.

Surjanovic and Bingham's Virtual Library of Simulation Experiments gives their sources.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy.stats import qmc


class Simulator(NamedTuple):
    formula: Callable[..., np.ndarray]  # It takes one array for each input.
    bounds: list[tuple[float, float]]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.formula(*X.T)

    def design(self, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a Latin hypercube, and the values on it."""
        unit = qmc.LatinHypercube(len(self.bounds), seed=seed).random(n_points)
        X = qmc.scale(unit, *np.transpose(self.bounds))
        return X, self(X)

    def grid(self, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a full factorial design, and the values on it."""
        X = np.array(list(product(*(np.linspace(*ends, n_levels) for ends in self.bounds))))
        return X, self(X)


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = log(r / rw)
    return 2 * pi * tu * (hu - hl) / ratio / (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl)


def circuit(rb1, rb2, rf, rc1, rc2, beta):
    base = 12 * rb2 / (rb1 + rb2)
    gain = beta * (rc2 + 9)
    return ((base + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def piston(mass, area, v0, k, p0, ta, t0):
    force = p0 * area + 19.62 * mass - k * v0 / area
    gas = p0 * v0 * ta / t0
    volume = area / (2 * k) * (sqrt(force**2 + 4 * k * gas) - force)
    return 2 * pi * sqrt(mass / (k + area**2 * gas / volume**2))


def wing(area, fuel, aspect, sweep, q, taper, thickness, load, gross, paint):
    c = cos(np.radians(sweep))
    shape = (aspect / c**2) ** 0.6 * taper**0.04 * (100 * thickness / c) ** -0.3
    frame = 0.036 * area**0.758 * fuel**0.0035 * q**0.006 * shape * (load * gross) ** 0.49
    return frame + area * paint


def arm(*x):
    return abs((np.array(x[4:]) * exp(1j * np.cumsum(x[:4], axis=0))).sum(axis=0))


def friedman(a, b, c, d, e):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def ishigami(a, b, c):
    return sin(a) * (1 + c**4 / 10) + 7 * sin(b) ** 2


def branin(a, b):
    valley = b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def franke(a, b):
    a, b = 9 * a, 9 * b
    return (
        0.75 * exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def sobol_g(*x):
    damping = np.array([0, 1, 4.5, 9, 99])
    return ((abs(4 * np.transpose(x) - 2) + damping) / (1 + damping)).prod(axis=1)


def hartmann(steepness, centres, *x):
    offsets = np.transpose(x)[:, None] - np.array(centres) / 10_000
    return -exp(-(steepness * offsets**2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


hartmann_3 = partial(
    hartmann,
    [[3, 10, 30], [0.1, 10, 35]] * 2,
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
hartmann_6 = partial(
    hartmann,
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14],
     [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]],
    [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991],
     [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]],
)  # fmt: skip


def dette(a, b, *x):
    curved = 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2
    tail = np.arange(4, 9) @ log(1 + np.cumsum(x, axis=0)[1:])
    return curved + 16 * sqrt(x[0] + 1) * (2 * x[0] - 1) ** 2 + tail


@np.errstate(divide="ignore")  # At b = 0, the limit is right.
def currin(a, b):
    return (
        (1 - exp(-0.5 / b))
        * np.polyval([2300, 1900, 2092, 60], a)
        / np.polyval([100, 500, 4, 20], a)
    )


def park(a, b, c, d):
    return (sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * exp(1 + sin(c))


def welch(*inputs):
    x = dict(enumerate(inputs, start=1))
    slopes = {2: 0.05, 3: 0.08, 5: 1, 6: -0.03, 7: 0.03, 9: -0.09, 10: -0.01, 11: -0.07}
    slopes |= {14: -0.04, 15: 0.06, 17: -0.01, 18: -0.03, 19: -5}
    curved = 5 * x[12] / (1 + x[1]) + 5 * (x[4] - x[20]) ** 2 + 40 * x[19] ** 3 + x[13] ** 2 / 4
    return curved + sum(slope * x[j] for j, slope in slopes.items())


def gramacy_lee(a, b, c, d, *unused):
    return exp(sin((0.9 * (a + 0.48)) ** 10)) + b * c + d


def camel(a, b):
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def rosenbrock(*x):
    return sum(100 * (b - a**2) ** 2 + (a - 1) ** 2 for a, b in pairwise(x))


def product_peak(*x):
    return (1 / (5.0**-2 + (np.array(x) - 0.5) ** 2)).prod(axis=0)


def forrester(x):
    return (6 * x - 2) ** 2 * sin(12 * x - 4)


def goldstein_price(a, b):
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return first * (30 + (2 * a - 3 * b) ** 2 * second)


_UNIT = [(0, 1)]
TUNED_ON = {
    "borehole": Simulator(borehole, [
        (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116), (700, 820),
        (1120, 1680), (9855, 12_045),
    ]),
    "OTL circuit": Simulator(circuit, [
        (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300),
    ]),
    "piston": Simulator(piston, [
        (30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90_000, 110_000), (290, 296),
        (340, 360),
    ]),
    "wing weight": Simulator(wing, [
        (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
        (1700, 2500), (0.025, 0.08),
    ]),
    "robot arm": Simulator(arm, [(0, 2 * pi)] * 4 + _UNIT * 4),
    "Friedman": Simulator(friedman, _UNIT * 5),
    "Ishigami": Simulator(ishigami, [(-pi, pi)] * 3),
    "Branin": Simulator(branin, [(-5, 10), (0, 15)]),
    "Franke": Simulator(franke, _UNIT * 2),
    "Sobol's g": Simulator(sobol_g, _UNIT * 5),
    "Hartmann 6": Simulator(hartmann_6, _UNIT * 6),
    "Dette-Pepelyshev": Simulator(dette, _UNIT * 8),
}  # fmt: skip
HELD_OUT = {
    "Hartmann 3": Simulator(hartmann_3, _UNIT * 3),
    "Currin": Simulator(currin, _UNIT * 2),
    "Park": Simulator(park, _UNIT * 4),
    "Welch": Simulator(welch, [(-0.5, 0.5)] * 20),
    "Gramacy-Lee": Simulator(gramacy_lee, _UNIT * 6),
    "six-hump camel": Simulator(camel, [(-2, 2), (-1, 1)]),
    "Rosenbrock": Simulator(rosenbrock, [(-2.048, 2.048)] * 5),
    "product peak": Simulator(product_peak, _UNIT * 4),
}
SIMULATORS = TUNED_ON | HELD_OUT
FORRESTER = Simulator(forrester, _UNIT)
GOLDSTEIN_PRICE = Simulator(goldstein_price, [(-2, 2)] * 2)
