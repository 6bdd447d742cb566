"""Liang and Srikant's Corollaries 5 to 7: sums, products and compositions, and then pieces."""

import math

import numpy as np

from sknest import exact

TOL = 1e-9


def report(name, approximation, target):
    network, (low, high) = approximation.network, approximation.bounds[0]
    error = max(abs(float(network(x)) - target(x)) for x in np.linspace(low, high, 13))
    print(
        f"{name}: depth {network.depth}, {network.n_step_units} steps, {network.n_relu_units} "
        f"ReLUs; error {error:.1e}, proved bound {float(approximation.error_bound):.1e}"
    )
    assert error <= approximation.error_bound <= TOL


def smooth(f, tol):
    """Approximate a function on [0, 1], none of whose derivatives exceeds 1 there."""
    return exact.chebyshev(f, lambda k: 1, tol=tol)


def combination(x):
    return 0.5 * np.sin(x) - 0.3 * np.exp(-x) + 0.2 * np.cos(x)


def product(x):
    return np.sin(x) * np.exp(-x) * np.cos(x)


parts = [smooth(f, TOL / 4) for f in (np.sin, lambda x: np.exp(-x), np.cos)]
sine, decay, cosine = parts

# Corollary 5. The weights have 1-norm 1, so the combination has the same derivative bounds as its
# parts. Interpolating it afresh, as the paper does, costs the same for any number of them.
report("combination", 0.5 * sine - 0.3 * decay + 0.2 * cosine, combination)
report("combination, afresh", smooth(combination, TOL), combination)

# Corollary 6. By Leibniz's rule, the product has k-th derivatives up to 3**k.
report("product", exact.multiply(parts, tol=TOL), product)
report("product, afresh", exact.chebyshev(product, lambda k: 3**k, tol=TOL), product)

# Corollary 7. Both maps take [0, 1] into itself with slope at most 1, so their errors just add.
chain = exact.compose(decay, exact.compose(sine, decay))
report("composition", chain, lambda x: math.exp(-math.sin(math.exp(-x))))

# A function with a jump is as cheap as its smooth pieces together.
parabola = exact.polynomial([-1, 0, 1], tol=TOL, bounds=[(-2, 0)])
report(
    "piecewise", exact.piecewise([parabola, decay]), lambda x: x * x - 1 if x < 0 else math.exp(-x)
)
