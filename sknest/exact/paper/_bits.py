"""Appendix D: networks that read bits out of a weight, and Proposition B.2."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sknest.exact._blocks import clamp, ramp
from sknest.exact._builder import Builder, apply, constant, relu, weighted_sum
from sknest.exact._checks import check_positive
from sknest.exact._network import Network
from sknest.exact._numbers import ONE, Number, Rational, pack_digits, power_of_two, rational
from sknest.exact.paper._floor import capped_floor, check_scale


def piecewise_linear(
    knots: Sequence[Number], values: Sequence[Number], end_slopes: tuple[Number, Number] = (0, 0)
) -> Network:
    """Build a network with one hidden layer that equals a continuous piecewise linear function.

    This is Lemma D.1 of [1]_.

    Parameters
    ----------
    knots : sequence of p numbers
        The breakpoints, in increasing order.
    values : sequence of p numbers
        The function's values there.
    end_slopes : pair of numbers, default=(0, 0)
        Its slopes before the first knot and after the last.

    Returns
    -------
    Network
        The function, with at most p + 1 ReLU units.

    See Also
    --------
    sknest.exact.shallow : Approximate a smooth function in this way.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.piecewise_linear([0, 1, 3], [0, 2, 0])(2.5)
    Fraction(1, 2)
    """
    xs = list(map(rational, knots))
    ys = list(map(rational, values))
    if not 0 < len(xs) == len(ys) or any(x0 >= x1 for x0, x1 in pairwise(xs)):
        raise ValueError(
            f"knots must increase strictly and have one value each, but got {len(xs)} knots "
            f"and {len(ys)} values."
        )
    left, right = map(rational, end_slopes)
    inner = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(zip(xs, ys, strict=True))]
    slope_changes = [after - before for before, after in pairwise([0, *inner, right])]
    builder = Builder(1)
    (x,) = builder.inputs
    before_first, *hinges = builder.layer(relu(xs[0] - x), *(relu(x - knot) for knot in xs))
    start = ys[0] - before_first * left if left else ys[0]
    return builder.build(weighted_sum(slope_changes, hinges) + start)


def _staircase(n_steps: int, width: Rational) -> Network:
    """The floor on ``[0, n_steps + 1)`` by Lemma D.1, with two ReLUs for each step."""
    if n_steps == 0:
        return piecewise_linear([0], [0])
    knots = []
    values = []
    for k in range(1, n_steps + 1):
        knots += [k - width, k]
        values += [k - 1, k]
    return piecewise_linear(knots, values)


def bit_sum(n: int) -> Network:
    """Build a ReLU network of width 7 that sums the first k bits of a binary word.

    This is Lemma D.6 of [1]_.

    Parameters
    ----------
    n : int
        The length of the word. The depth is n + 1, where the lemma allows 2n + 1.

    Returns
    -------
    Network
        Maps ``(0.b_1...b_n, k)`` to ``b_1 + ... + b_k``, for ``k = 0, ..., n``.

    See Also
    --------
    packed_bit_sum : The same with one input.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.bit_sum(4)(0b1011 / 16, 3)
    Fraction(2, 1)
    """
    n, _ = check_scale(n, 1)
    builder = Builder(2)
    word, k = builder.inputs
    gated = total = constant(0)
    for _ in range(n):
        bit, word, k, k_after, counted, total = ramp(
            builder, 2 * word, power_of_two(-n), word, relu(k), relu(k - 1), relu(gated), total
        )
        # k - k_after is 1 while bits are still wanted, so relu(gated) is the bit or 0.
        gated = bit + (k - k_after) - 1
        word = 2 * word - bit
        k = k_after
        total += counted
    counted, total = builder.layer(relu(gated), total)
    return builder.build(total + counted)


def packed_bit_sum(n: int) -> Network:
    """Build a network that sums the first k bits of a word, from a single input.

    This is Lemma D.4 of [1]_. It packs the two inputs of `bit_sum` into one number, so that the
    network can be an activation.

    Parameters
    ----------
    n : int
        The length of the word.

    Returns
    -------
    Network
        Maps ``k + 0.b_1...b_n`` to ``b_1 + ... + b_k``, with at most 128n + 294 parameters.

    See Also
    --------
    bit_sum : The version with two inputs.
    raise_bit_sum : Extend it to longer words.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.packed_bit_sum(4)(3 + 0b1011 / 16)
    Fraction(2, 1)
    """
    n, _ = check_scale(n, 1)
    builder = Builder(1)
    (x,) = builder.inputs
    # The paper's staircase stops at n - 1, but k = n occurs.
    k, x = builder.inline(apply(_staircase(n, power_of_two(-n)), x), x)
    # Two identity neurons keep the wide staircase from multiplying the size of the next layer.
    word, k = builder.layer(x - k, k)
    return builder.build(*builder.inline(apply(bit_sum(n), word, k)))


def raise_bit_sum(g: Network, n: int, r: int) -> Network:
    """Build a packed bit sum for ``n**(r + 1)`` bits from one for ``n**r`` bits.

    This is Lemma D.5 of [1]_. It splits the word into n blocks, and passes each block to one neuron
    whose activation is `g`.

    Parameters
    ----------
    g : Network
        A packed bit sum for ``n**r`` bits, of height r.
    n : int
        The number of blocks.
    r : int
        The height of `g`.

    Returns
    -------
    Network
        The longer bit sum. It is one level higher than `g`, with at most 114 (r + 7)(n + 1) more
        parameters.

    See Also
    --------
    nested_bit_sum : Apply this step repeatedly.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.raise_bit_sum(paper.packed_bit_sum(2), 2, 1)(3 + 0b1011 / 16)
    Fraction(2, 1)
    """
    n, r = check_scale(n, r)
    m = n**r
    shift = power_of_two(m)
    floor = capped_floor(2 * n, r, power_of_two(-n * m), int(power_of_two((2 * n) ** r)))
    builder = Builder(1)
    (x,) = builder.inputs
    k, x = builder.layer(apply(floor, x), x)
    word = x - k
    total = constant(0)
    for i in range(n):
        block, word, k, past_start, past_end, total = builder.layer(
            apply(floor, word * shift), word, k, relu(k - i * m), relu(k - (i + 1) * m), total
        )
        word = word * shift - block  # The paper's second form of phi_2 lacks this shift.
        counted, word, k, total = builder.layer(
            apply(g, past_start - past_end + block / shift), word, k, total
        )
        total += counted
    return builder.build(total)


def nested_bit_sum(n: int, s: int) -> Network:
    """Build a packed bit sum for ``n**s`` bits, with height s and O(n) parameters.

    This is Lemma D.2 of [1]_.

    Parameters
    ----------
    n : int
        The size. The number of parameters grows in proportion to it.
    s : int
        The height of the network.

    Returns
    -------
    Network
        Maps ``k + 0.b_1 b_2...`` to ``b_1 + ... + b_k``, with at most 57 (s + 7)^2 (n + 1)
        parameters.

    See Also
    --------
    packed_bit_sum : The case of height 1.
    raise_bit_sum : The step from one height to the next.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.nested_bit_sum(2, 3)(7 + 0b10110111 / 256)
    Fraction(5, 1)
    """
    n, s = check_scale(n, s)
    check_scale(2 * n, max(s - 1, 1))  # The floor that the last step needs.
    network = packed_bit_sum(n)
    for r in range(1, s):
        network = raise_bit_sum(network, n, r)
    return network


def stored_bit_sum(bits: ArrayLike, n: int, s: int) -> Network:
    """Build a network that stores n binary words, and returns running sums of their bits.

    This is Lemma D.3 of [1]_.

    Parameters
    ----------
    bits : array-like of shape (n, n**s)
        Zeros and ones, with one word in each row.
    n : int
        The size. The number of parameters grows in proportion to it.
    s : int
        The height of the network.

    Returns
    -------
    Network
        Maps ``i * n**s + k`` to ``sum(bits[i, :k + 1])``, with at most 58 (s + 7)^2 (n + 1)
        parameters.

    See Also
    --------
    nested_bit_sum : The bit sum that it uses.
    point_fit : Use stored bits to fit a sequence of values.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> network = paper.stored_bit_sum([[1, 0], [1, 1]], 2, 1)
    >>> [int(network(j)) for j in range(4)]
    [1, 1, 1, 2]
    """
    n, s = check_scale(n, s)
    table = np.asarray(bits)
    if table.shape != (n, n**s) or not np.isin(table, (0, 1)).all():
        raise ValueError(
            f"bits must be zeros and ones of shape (n, n**s) = {(n, n**s)}, "
            f"but got an array of shape {table.shape}."
        )
    return _stored_bit_sum(table, nested_bit_sum(n, s))


def _stored_bit_sum(bits: np.ndarray, reader: Network) -> Network:
    n, m = bits.shape
    words = [pack_digits(row, base=2) for row in bits]
    builder = Builder(1)
    (j,) = builder.inputs
    # An identity layer follows each wide one. Merging two wide layers would cost n**2 parameters.
    i, j = builder.inline(apply(_staircase(n - 1, ONE / (2 * m)), j / m), j)
    i, k = builder.layer(i, j - i * m)
    word, k = builder.inline(apply(piecewise_linear(range(n), words), i), k)
    (packed,) = builder.layer(k + 1 + word)
    return builder.build(*builder.inline(apply(reader, packed)))


def point_fit(y: Sequence[Number], eps: Number, n: int, s: int) -> Network:
    """Build a network with O(n) parameters that fits ``n**(s + 1)`` slowly changing values.

    This is Proposition B.2 of [1]_.

    Parameters
    ----------
    y : sequence of number
        At most ``n**(s + 1)`` non-negative values, each within `eps` of the one before.
    eps : number
        The accuracy. Each value is rounded down to a multiple of it.
    n : int
        The size. The number of parameters grows in proportion to it.
    s : int
        The height of the network.

    Returns
    -------
    Network
        Maps j to ``eps * floor(y[j] / eps)``, and every real number into ``[0, max(y)]``, with at
        most 350 (s + 7)^2 (n + 1) parameters.

    See Also
    --------
    grid_fit : Fit a function on a grid with it.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> network = paper.point_fit([0.5, 1.5, 2.25, 1.75], eps=1, n=2, s=1)
    >>> [int(network(j)) for j in range(4)]
    [0, 1, 2, 1]
    """
    n, s = check_scale(n, s)
    eps = check_positive("eps", eps)
    y = list(map(rational, y))
    m = n**s
    if not 0 < len(y) <= n * m:
        raise ValueError(f"y must hold 1 to n**(s + 1) = {n * m} values, but has {len(y)}.")
    if min(y) < 0 or any(abs(y1 - y0) > eps for y0, y1 in pairwise(y)):
        raise ValueError("y must be non-negative, with steps of at most eps. Shift y or raise eps.")
    lowest = min(y) // eps
    levels = np.array([int(value // eps - lowest) for value in y], dtype=np.int32)
    rows = np.pad(levels, (0, n * m - len(y)), mode="edge").reshape(n, m)
    steps = np.diff(rows, axis=1, prepend=rows[:, :1])

    reader = nested_bit_sum(n, s)
    ends = sorted({j for i in range(n) for j in (i * m, i * m + m - 1)})
    first_level = piecewise_linear(ends, [lowest + int(rows[j // m, 0]) for j in ends])
    builder = Builder(1)
    (j,) = builder.inputs
    level = constant(0)
    # The paper adds the sum of the steps down. It must be subtracted.
    for sign, part in (
        (+1, _stored_bit_sum(steps > 0, reader)),
        (+1, first_level),
        (-1, _stored_bit_sum(steps < 0, reader)),
    ):
        change, level, j = builder.inline(apply(part, j), level, j)
        level, j = builder.layer(level + sign * change, j)
    return builder.build(*clamp(builder, level * eps, 0, max(y)))
