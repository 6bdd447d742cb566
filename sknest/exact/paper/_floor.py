"""Appendix C: networks that compute the floor function, and Proposition B.1."""

from sknest.exact._blocks import ramp
from sknest.exact._builder import Builder, apply, constant, relu
from sknest.exact._checks import MAX_HEIGHT, check_count, check_size
from sknest.exact._network import Network
from sknest.exact._numbers import Number, Rational, power_of_two, rational


def floor(n: int, delta: Number) -> Network:
    """Build a ReLU network of width 4 that computes the floor, one binary digit per layer.

    This is Lemma C.2 of [1]_.

    Parameters
    ----------
    n : int
        The number of digits. The depth is n, where the lemma allows 4n - 1.
    delta : number
        The width of the strip below each integer in which the output is not exact, in (0, 1).

    Returns
    -------
    Network
        Equal to ``l`` on ``[l, l + 1 - delta]``, for ``l = 0, ..., 2**n - 1``.

    See Also
    --------
    nested_floor : Cover far more integers, by nesting.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.floor(4, delta=0.125)(13.7)
    Fraction(13, 1)
    """
    n, _ = check_scale(n, 1)
    width = check_delta(delta) / power_of_two(n)
    builder = Builder(1)
    (x,) = builder.inputs
    total = constant(0)
    for place in map(power_of_two, reversed(range(n))):
        digit, x, total = ramp(builder, x / place, width, x, total)
        x -= digit * place
        total += digit * place
    return builder.build(total)


def raise_floor(g: Network, n: int, s: int) -> Network:
    """Build a floor for ``2**(n**(s + 1))`` integers from one for ``2**(n**s)`` integers.

    This is Lemma C.3 of [1]_. It finds n digits in base ``2**(n**s)``, each with one neuron whose
    activation is `g`.

    Parameters
    ----------
    g : Network
        A floor that equals ``l`` on ``[l, l + 1 - delta]``, for each integer ``l < 2**(n**s)``.
    n : int
        The number of digits.
    s : int
        The exponent that gives the range of `g`.

    Returns
    -------
    Network
        The longer floor. It is one level higher than `g`, with at most 12n - 7 more parameters. Its
        ``delta`` is ``2**(n**(s + 1))`` times that of `g`.

    See Also
    --------
    nested_floor : Apply this step repeatedly.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.raise_floor(paper.floor(2, delta=2**-8), 2, 1)(13.7)
    Fraction(13, 1)
    """
    n, s = check_scale(n, s)
    builder = Builder(1)
    (x,) = builder.inputs
    total = constant(0)
    for j in reversed(range(n)):
        place = power_of_two(j * n**s)
        digit, x, total = builder.layer(apply(g, x / place), x, total)
        x -= digit * place
        total += digit * place
    return builder.build(total)


def nested_floor(n: int, r: int, delta: Number) -> Network:
    """Build a floor for ``2**(n**r)`` integers, with height r and O(n) parameters.

    This is Lemma C.1 of [1]_.

    Parameters
    ----------
    n : int
        The size. The number of parameters grows in proportion to it.
    r : int
        The height of the network.
    delta : number
        The output is not exact in a strip of width ``C * delta`` below each integer, where
        ``C = 2**(n + n**2 + ... + n**r)``. It must be in (0, 1 / C).

    Returns
    -------
    Network
        Equal to ``l`` on ``[l, l + 1 - C * delta]``, with at most (12r + 68) n parameters.

    See Also
    --------
    floor : The case of height 1.
    raise_floor : The step from one height to the next.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> paper.nested_floor(3, 2, delta=2**-16)(500.5)
    Fraction(500, 1)
    """
    n, r = check_scale(n, r)
    check_delta(rational(delta) * _widening(n, r), name="delta * 2**(n + ... + n**r)")
    network = floor(n, delta)
    for s in range(1, r):
        network = raise_floor(network, n, s)
    return network


def capped_floor(n: int, r: int, delta: Number, J: int) -> Network:
    """Build a network that computes the floor below J, and gives J from there on.

    This is Proposition B.1 of [1]_.

    Parameters
    ----------
    n : int
        The size. The number of parameters grows in proportion to it.
    r : int
        The height of the network.
    delta : number
        The width of the strip below each integer in which the output is not exact, in (0, 1).
    J : int
        The cap, from 0 to ``2**(n**r)``.

    Returns
    -------
    Network
        Equal to ``j`` on ``[j, j + 1 - delta]`` for ``j < J``, to 0 below 0 and to J above J,
        with at most 36 (r + 7) n parameters.

    See Also
    --------
    nested_floor : The floor without a cap.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import paper
    >>> network = paper.capped_floor(2, 2, delta=0.125, J=9)
    >>> network(4.5), network(9.99)
    (Fraction(4, 1), Fraction(9, 1))
    """
    n, r = check_scale(n, r)
    delta = check_delta(delta)
    J = check_count("J", J, least=0)
    if power_of_two(n**r) < J:
        raise ValueError(f"J must be at most 2**(n**r) = 2**{n**r}. Raise n or r.")
    builder = Builder(1)
    (x,) = builder.inputs
    level, x = builder.inline(apply(nested_floor(n, r, delta / _widening(n, r)), x), x)
    level, excess = builder.layer(level, relu(x - J + delta))
    # The paper's slope M is a maximum with no recipe. As level >= 0, J / delta is steep enough.
    (shortfall,) = builder.layer(relu(J - level - excess * (J / delta)))
    return builder.build(J - shortfall)


def _widening(n: int, r: int) -> Rational:
    """The paper's C(r, n)."""
    return power_of_two(sum(n**i for i in range(1, r + 1)))


def check_scale(n: int, height: int) -> tuple[int, int]:
    """Check the size and the height of a lemma that has O(n) weights of ``n**height`` bits."""
    n = check_count("n", n)
    height = check_count("The height", height)
    if height > MAX_HEIGHT:
        raise ValueError(f"The height must be at most {MAX_HEIGHT}, but got {height}.")
    check_size(n_weights=10 * n, n_bits=n ** (height + 1), advice="Lower n or the height.")
    return n, height


def check_delta(delta: Number, name: str = "delta") -> Rational:
    if not 0 < delta < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but got {delta}.")
    return rational(delta)
