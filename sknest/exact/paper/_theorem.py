"""Appendices A and B: the two theorems that together give Theorem 2.1."""

from collections.abc import Sequence
from itertools import pairwise

from gmpy2 import iroot

from sknest.exact._blocks import median
from sknest.exact._builder import Builder, apply, weighted_sum
from sknest.exact._checks import check_count, check_positive, check_size
from sknest.exact._network import Network
from sknest.exact._numbers import ONE, Number, Rational, rational
from sknest.exact.paper._bits import point_fit
from sknest.exact.paper._floor import capped_floor


def cells_per_axis(d: int, n: int, s: int) -> int:
    """Return the theorem's ``K = floor(n**((s + 1) / d))``, computed exactly.

    Floating-point arithmetic can get this number wrong.

    Parameters
    ----------
    d : int
        The number of inputs.
    n : int
        The size. The number of parameters grows in proportion to it.
    s : int
        The height of the network.

    Returns
    -------
    int
        The number of cells along each axis.

    See Also
    --------
    grid_fit : Fit a function on this grid.

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.cells_per_axis(3, 8, 1), int(8 ** (2 / 3))
    (4, 3)
    """
    n_cells = check_count("n", n) ** (check_count("s", s) + 1)
    root, _ = iroot(n_cells, check_count("d", d))
    return int(root)


def grid_fit(values: Sequence[Number], d: int, n: int, s: int, delta: Number) -> Network:
    """Build a network that approximates a function on the unit cube, except in thin strips.

    This is Theorem A.1 of [1]_.

    Parameters
    ----------
    values : sequence of ``K**d`` numbers
        The function at the lowest corner ``beta / K`` of each cell, with the last axis running
        fastest. K is ``cells_per_axis(d, n, s)``.
    d : int
        The number of inputs.
    n : int
        The size. The number of parameters grows in proportion to it.
    s : int
        The height of the network.
    delta : number
        The width of the strip under each inner cell edge, in ``(0, 1 / (3K)]``.

    Returns
    -------
    Network
        Proved to be within ``6 sqrt(d) omega(n**(-(s + 1) / d))`` of the function off the strips,
        where omega is its modulus of continuity. It never leaves the range of `values`, and has at
        most 355 d^2 (s + 7)^2 (2n + 1) parameters.

    See Also
    --------
    remove_strips : Extend the error bound to the strips.
    sknest.ConstructiveApproximator : The whole theorem as a scikit-learn estimator.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> network = paper.grid_fit([k / 8 for k in range(8)], d=1, n=2, s=2, delta=0.01)
    >>> network(0.7), network.height
    (Fraction(5, 8), 2)
    """
    K = cells_per_axis(d, n, s)
    delta = check_positive("delta", delta)
    check_theorem_size(d, n, s, everywhere=False, advice="Lower n or s.")
    if len(values) != K**d:
        raise ValueError(f"values must hold K**d = {K**d} numbers, but has {len(values)}.")
    if 3 * K * delta > 1:
        raise ValueError(f"delta must be at most 1 / (3K) = 1/{3 * K}, but got {delta}.")
    y, eps, shift = bridged_rows(values, K)

    builder = Builder(d)
    cell = capped_floor(2 * n, s, K * delta, K - 1)
    beta = builder.inline(*(apply(cell, K * x) for x in builder.inputs))
    strides = [*(2 * K ** (d - i) for i in range(1, d)), 1]
    (j,) = builder.layer(weighted_sum(strides, beta))
    (value,) = builder.inline(apply(point_fit(y, eps, 2 * n, s), j))
    return builder.build(value + shift)


def bridged_rows(values: Sequence[Number], K: int) -> tuple[list[Rational], Rational, Rational]:
    """Lay a grid's rows end to end, with K more values that lead from each row to the next.

    Returns the sequence less its minimum, its largest step, and that minimum. The paper takes the
    last two from the modulus of continuity; those of the data are never worse.
    """
    exact = list(map(rational, values))
    shift = min(exact)
    rows = [[value - shift for value in exact[i : i + K]] for i in range(0, len(exact), K)]
    y = []
    for row, following in pairwise(rows):
        rise = (following[0] - row[-1]) / (K + 1)
        y += row + [row[-1] + k * rise for k in range(1, K + 1)]
    y += rows[-1]
    largest_step = max((abs(after - before) for before, after in pairwise(y)), default=0)
    return y, largest_step or ONE, shift


def remove_strips(g: Network, delta: Number) -> Network:
    """Extend a network's error bound to the whole cube, by taking medians of shifted copies.

    This is Theorem A.2 of [1]_.

    Parameters
    ----------
    g : Network
        A network that is within eps of a function on the unit cube, except in thin strips.
    delta : number
        The width of the strips.

    Returns
    -------
    Network
        Proved to be within ``eps + d * omega(delta)`` of the function on the whole cube. It has
        the height of `g`, and holds ``3**d`` copies of its layers.

    See Also
    --------
    grid_fit : Build the network to extend.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> g = paper.grid_fit([k / 4 for k in range(4)], d=1, n=2, s=1, delta=1 / 16)
    >>> 0.25 <= paper.remove_strips(g, delta=1 / 16)(0.49) <= 0.5
    True
    """
    delta = check_positive("delta", delta)
    d = g.n_inputs
    n_weights = sum(len(neuron._terms) for layer in g.layers for neuron in layer)
    check_size(n_weights=3**d * n_weights, advice="Use fewer inputs or a smaller network.")
    for axis in range(d):
        builder = Builder(d)
        calls = []
        for shift in (-delta, 0, delta):
            point = list(builder.inputs)
            point[axis] += shift
            calls.append(apply(g, *point))
        g = builder.build(median(builder, builder.inline(*calls)))
    return g


def parameter_bound(d: int, n: int, s: int, everywhere: bool) -> int:
    """Theorem 2.1's bound on the size: for the maximum norm if `everywhere`, and else for L^p."""
    return 10 ** (d + 3 if everywhere else 3) * d**2 * (s + 7) ** 2 * (n + 1)


def check_theorem_size(d: int, n: int, s: int, everywhere: bool, advice: str) -> None:
    """Refuse a network that is too large. The constants are fitted to built networks."""
    copies = 3**d if everywhere else 1
    # Beside the stored words, the floors inside Lemma D.5 have weights of (4n)**(s - 1) bits.
    n_bits = copies * (60 + 20 * d) * (2 * n) ** (s + 1) + 80 * (4 * n) ** s
    check_size(n_weights=copies * (n + 1) * (30 * d + 200), n_bits=n_bits, advice=advice)
