"""Small pieces of wiring that several constructions use."""

from sknest.exact._builder import Builder, Expression, relu
from sknest.exact._numbers import Number, Rational


def clamp(
    builder: Builder, x: Expression, low: Number, high: Number, *carried: Expression
) -> list[Expression]:
    """Return ``min(max(x, low), high)`` and the carried values, after one layer."""
    over_low, over_high, *passed = builder.layer(relu(x - low), relu(x - high), *carried)
    return [over_low - over_high + low, *passed]


def ramp(builder: Builder, x: Expression, width: Rational, *carried: object) -> list[Expression]:
    """Return a bit that is 0 up to ``x = 1 - width`` and 1 from ``x = 1``, and what is carried."""
    start, end, *passed = builder.layer(relu(x - 1 + width), relu(x - 1), *carried)
    return [(start - end) / width, *passed]


def median(builder: Builder, values: list[Expression]) -> Expression:
    """Return the median of an odd number of values, by odd-even transposition sort."""
    count = len(values)
    if count == 1:
        return values[0]
    for turn in range(count):
        pairs = range(turn % 2, count - 1, 2)
        outputs = builder.layer(*values, *(relu(values[i] - values[i + 1]) for i in pairs))
        values = outputs[:count]
        for i, excess in zip(pairs, outputs[count:], strict=True):
            values[i] -= excess
            values[i + 1] += excess
    return values[count // 2]
