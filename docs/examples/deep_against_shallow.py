"""Liang and Srikant's Theorem 11 and Corollary 12: depth saves exponentially many units."""

import math

import numpy as np

from sknest import exact

# On [0, 1], exp(-x) is smooth, and strongly convex because its second derivative is at least 1/e.
print("tol      deep  least at depth 1  at depth 2  at any depth")
for tol in (1e-3, 1e-6, 1e-9, 1e-12):
    network = exact.chebyshev(lambda x: np.exp(-x), lambda k: 1, tol=tol).network
    units = network.n_relu_units + network.n_step_units
    one, two, best = (exact.size_lower_bound(1 / math.e, tol=tol, depth=L) for L in (1, 2, None))
    print(f"{tol:.0e}  {units:6}  {one:16,}  {two:10,}  {best:12}")
