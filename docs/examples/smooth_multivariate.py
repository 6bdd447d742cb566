"""Liang and Srikant's results in several variables, from Theorem 8 to piecewise functions."""

import numpy as np

from sknest import exact

TOL = 1e-8

sine = exact.chebyshev(np.sin, lambda k: 1, tol=TOL / 2, bounds=[(-1, 1)])
decay = exact.chebyshev(lambda t: np.exp(-t), lambda k: 1, tol=TOL / 2, bounds=[(0, 1.5)])
cubic = exact.polynomial({(1, 1, 1): 0.5, (2, 0, 0): -0.25, (0, 0, 3): 0.25}, tol=TOL / 2)
half_norm = exact.polynomial({(2, 0, 0): 0.5, (0, 2, 0): 0.5, (0, 0, 2): 0.5}, tol=TOL / 2)

RESULTS = {
    "Theorem 8, a product of linear forms": (
        exact.linear_product([[0.5, -0.5, 0], [0, 0.25, 0.75], [-1, 0, 0]], tol=TOL),
        lambda x, y, z: (x - y) / 2 * (y + 3 * z) / 4 * -x,
    ),
    "Theorem 9, a polynomial": (cubic, lambda x, y, z: x * y * z / 2 + (z**3 - x**2) / 4),
    "Corollary 10, a smooth function of a polynomial": (
        exact.compose(sine, cubic),
        lambda x, y, z: np.sin(x * y * z / 2 + (z**3 - x**2) / 4),
    ),
    "Corollary 13, the Gaussian": (
        exact.compose(decay, half_norm),
        lambda x, y, z: np.exp(-(x**2 + y**2 + z**2) / 2),
    ),
    # The linear form takes no units, so the size does not depend on the dimension.
    "Corollary 14, a ridge function": (
        exact.compose(sine, exact.linear([0.5, -0.25, 0.25])),
        lambda x, y, z: np.sin(x / 2 - y / 4 + z / 4),
    ),
    "Section 3.2, a jump across a plane": (
        exact.piecewise([cubic, 1 - half_norm], regions=[([[1, 1, -1]], [0.5]), None]),
        lambda x, y, z: (
            x * y * z / 2 + (z**3 - x**2) / 4 if x + y - z <= 0.5 else 1 - (x**2 + y**2 + z**2) / 2
        ),
    ),
}

points = np.random.default_rng(0).random((10, 3))
for name, (approximation, target) in RESULTS.items():
    network, bound = approximation.network, float(approximation.error_bound)
    error = max(abs(float(network(point)) - target(*point)) for point in points)
    print(
        f"{name}: {network.n_step_units + network.n_relu_units} units, {error:.1e} <= {bound:.1e}"
    )
    assert error <= bound <= TOL
