"""The network that multiplies numbers: the digits of one gate the other."""

from collections.abc import Sequence

from sknest.exact._builder import Builder, Expression, apply, relu, step
from sknest.exact._network import Network
from sknest.exact._numbers import Rational, ceil_log2, power_of_two, round_up

WEIGHTS_PER_DIGIT = 12


def product_size(sizes: Sequence[Rational]) -> Rational:
    """The bound on a product that `multiply_all` keeps to, from those on its factors."""
    while len(sizes) > 1:
        sizes = _paired(sizes)
    return sizes[0]


def multiply_all(
    builder: Builder, values: list[Expression], sizes: Sequence[Rational], n_digits: int
) -> Expression:
    """Multiply k values, whose absolute values are at most the positive `sizes`, in pairs.

    With P the `product_size`, the result is at most P in size, and is within
    ``2 * (k - 1) * P / 2**n_digits`` of the product.
    """
    while len(values) > 1:
        # Gathering each value in one neuron saves several units from reading a whole wide layer.
        values = builder.layer(*values)
        calls = [
            apply(_multiplier(sizes[i], sizes[i + 1], n_digits), values[i], values[i + 1])
            for i in range(0, len(values) - 1, 2)
        ]
        values = builder.inline(*calls, *values[2 * len(calls) :])
        sizes = _paired(sizes)
    return values[0]


def _paired(sizes: Sequence[Rational]) -> list[Rational]:
    """Return the sizes after one round of products. An odd last one is carried."""
    products = [round_up(sizes[i] * sizes[i + 1]) for i in range(0, len(sizes) - 1, 2)]
    return [*products, *sizes[2 * len(products) :]]


def _multiplier(size_a: Rational, size_b: Rational, n_digits: int) -> Network:
    """Return b times a, truncated to its digits on ``[-size_a, size_a]``.

    Each digit is spent in the layer that finds the next, so the width is 5 for any number of them.
    """
    C = power_of_two(ceil_log2(size_b))
    place = size_a
    builder = Builder(2)
    a, b = builder.inputs
    bit, remainder, b = builder.layer(step(a), a + size_a, b)
    total = b * -size_a
    for _ in range(n_digits):
        # The signed product with a digit, as in DigitBuilder.multiply.
        gate = relu(b + C * (2 * bit - 1))
        total = total - bit * (C * place)
        remainder = remainder - bit * place
        gated, bit, remainder, b, total = builder.layer(
            gate, step(remainder - place / 2), remainder, b, total
        )
        total = total + gated * place
        place = place / 2
    return builder.build(total)
