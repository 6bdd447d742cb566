"""The compact form of Theorem 2.1: the paper's idea, with far smaller constants.

The cells are visited along a snake, so that each is a neighbour of the one before, and the table
becomes a walk with steps of -1, 0 and +1. The steps are stored as the base-4 digits 0, 1 and 2 of
a few long words. The network finds its cell's place on the snake, looks up the word, and adds up
the digits before that place. Without the digit 3, a word's tail is at most 2/3, so every digit is
read with a fixed margin.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sknest.exact._blocks import clamp, median, ramp
from sknest.exact._builder import Builder, Expression, apply, constant, relu, weighted_sum
from sknest.exact._checks import check_size
from sknest.exact._network import Network
from sknest.exact._numbers import Rational, ceil_log2, pack_digits, power_of_two


class CompactLayout(NamedTuple):
    """All that the wiring needs to know before it sees a value."""

    shape: tuple[int, ...]  # The cells along each axis.
    height: int
    digits_per_cell: int  # Neighbours may differ by this many levels, so more gives finer levels.
    everywhere: bool  # Whether the error is bounded in the strips under the cells' edges too.

    @property
    def n_digits(self) -> int:
        return self.digits_per_cell * (math.prod(self.shape) - 1) + 1

    @property
    def n_copies(self) -> int:
        """Each axis puts at most one shifted copy in a strip, so this leaves a good majority."""
        return 2 * sum(k > 1 for k in self.shape) + 1 if self.everywhere else 1

    @property
    def repeats(self) -> list[int]:
        """How often each level of the nesting uses the one below; their product is a word's length.

        They are chosen from the parameters that one more repeat, or one more word, would cost.
        """
        copies = self.n_copies
        if self.height == 1:
            costs = [56]
            word_cost = 4 * copies**2 + 2 * copies
            width = 7 * copies
        else:
            costs = [80] + [30] * (self.height - 1)
            word_cost = 6
            width = 5 * copies
        if copies > 1:  # The copies lie side by side in the top level, whose maps count as dense.
            costs[-1] = width * (width + 1)
        return _cheapest_factors(self.n_digits, [*costs, word_cost])[:-1]

    def check_size(self, strip_bits: int, advice: str) -> None:
        """Refuse a network that would be too large, first by the test that is quick."""
        # At height 1 nothing can be shared, so every copy stores the words again.
        stored = self.n_copies if self.height == 1 else 1
        n_bits = 16 * stored * self.n_digits
        check_size(n_weights=0, n_bits=n_bits, advice=advice)
        repeats = self.repeats
        n_words = self.n_digits // math.prod(repeats) + 1
        n_ramps = self.n_copies * 3 * self.n_digits.bit_length()
        n_weights = 4 * stored * n_words + 30 * self.n_copies * sum(repeats) + 30 * n_ramps
        check_size(n_weights=n_weights, n_bits=n_bits + 10 * n_ramps * strip_bits, advice=advice)


def _cheapest_factors(total: int, costs: Sequence[int]) -> list[int]:
    """Return factors whose product is at least `total`, with ``sum(costs * factors)`` small.

    Among real numbers the best choice makes all the terms equal. Factors are rounded one at a
    time, and those still to come make up the difference.
    """
    factors = []
    for i, cost in enumerate(costs[:-1]):
        term = (total * math.prod(costs[i:])) ** (1 / (len(costs) - i))
        factors.append(min(max(1, round(term / cost)), total))
        total = (total + factors[-1] - 1) // factors[-1]
    return [*factors, total]


def snake_order(shape: Sequence[int]) -> np.ndarray:
    """List the cells' row-major indices so that each cell is a neighbour of the one before."""
    order = np.zeros(1, dtype=np.int64)
    for k in shape:
        if k > 1:
            rows = order[:, None] * k + np.arange(k)
            rows[1::2] = rows[1::2, ::-1]
            order = rows.ravel()
    return order


def quantise(values: np.ndarray, layout: CompactLayout) -> tuple[np.ndarray, float]:
    """Round a row-major table to ``levels * quantum``, as finely as the layout can store it."""
    largest = float(np.abs(values).max())
    step = float(np.abs(np.diff(values[snake_order(layout.shape)])).max(initial=0))
    # The levels stay under 2**50, so that they are exact as floats.
    quantum = max(step / layout.digits_per_cell * (1 + 2**-50), largest * 2**-50, 2.0**-1000)
    if step == 0:
        quantum = largest or 1.0
    # fmod is exact, where rounding values / quantum could put neighbours a level too far apart.
    remainders = np.fmod(values, quantum)
    levels = np.rint((values - remainders) / quantum).astype(np.int64)
    levels[2 * remainders >= quantum] += 1
    levels[2 * remainders < -quantum] -= 1
    return levels, quantum


class _Modulo(NamedTuple):
    """A way to take fractional parts: with ramps alone, or `n_bits` at a time by a network."""

    ramp_width: Rational
    network: Network | None = None
    n_bits: int = 1

    @classmethod
    def nested(cls, n_bits: int, height: int, ramp_width: Rational) -> "_Modulo":
        """Nest `height` networks, each of which takes off a few blocks with the one below."""
        modulo = cls(ramp_width)
        if height == 0:
            return modulo
        # A bit costs 12 parameters at the bottom, and a block costs 2 at each level above.
        for n_blocks in _cheapest_factors(n_bits, [12] + [2] * (height - 1)):
            level_bits = modulo.n_bits * n_blocks
            builder = Builder(1)
            network = builder.build(*modulo.fraction(builder, builder.inputs[0], level_bits))
            modulo = cls(ramp_width, network, level_bits)
        return modulo

    def fraction(
        self, builder: Builder, x: Expression, n_bits: int, *carried: Expression
    ) -> list[Expression]:
        """Return the fractional part of ``0 <= x < 2**n_bits``, and the carried values."""
        passed = list(carried)
        for place in map(power_of_two, reversed(range(0, n_bits, self.n_bits))):
            if self.network is None:
                bit, x, *passed = ramp(builder, x / place, self.ramp_width, x, *passed)
                x -= bit * place
            else:
                x, *passed = builder.layer(apply(self.network, x / place), *passed)
                x *= place
        return [x, *passed]


def _block_modulo(repeats: Sequence[int], ramp_width: Rational) -> _Modulo:
    """The fractional part that takes a whole block off a word, at the top level of `repeats`."""
    return _Modulo.nested(2 * math.prod(repeats[:-1]), len(repeats) - 1, ramp_width)


def _add_digits(
    builder: Builder, word: Expression, k: Expression, total: Expression, n_digits: int
) -> Expression:
    """Add the first k of a word's digits to `total`, with one layer of ReLUs for each digit."""
    # k - relu(k - word) is the word while k >= 1, and 0 once k has run out.
    masked, k, total = builder.layer(relu(k - word), k, total)
    word = k - masked
    for _ in range(n_digits):
        y = 4 * word
        *corners, masked, k, total = builder.layer(
            *(relu(y - corner) for corner in (0.75, 1, 1.75, 2)),
            relu(4 * (k - 1) - y),
            relu(k - 1),
            total,
        )
        digit = weighted_sum((4, -4, 4, -4), corners)
        word = 4 * k - masked - digit
        total = total + digit
    return total


def _add_blocks(
    builder: Builder,
    word: Expression,
    k: Expression,
    total: Expression,
    repeats: Sequence[int],
    modulo: _Modulo,
) -> Expression:
    """Add the first k of a word's digits to `total`, with one layer for each block of digits."""
    if modulo.network is None:
        return _add_digits(builder, word, k, total, repeats[0])
    length = math.prod(repeats[:-1])
    shift = power_of_two(2 * length)
    block_sum = _block_sum(repeats[:-1], modulo.ramp_width)
    pending: object = 0  # A block is summed in the layer that cuts off the next one.
    for _ in range(repeats[-1]):
        packed, word, k, total, summed = builder.layer(
            word + k, apply(modulo.network, word * shift), relu(k - length), total, pending
        )
        pending = apply(block_sum, packed - word / shift - k)
        total = total + summed
    summed, total = builder.layer(pending, total)
    return total + summed


def _block_sum(repeats: Sequence[int], ramp_width: Rational) -> Network:
    """The activation that maps ``k + word`` to the sum of the word's first k digits."""
    modulo = _block_modulo(repeats, ramp_width)
    builder = Builder(1)
    (z,) = builder.inputs
    word, z = modulo.fraction(builder, z, math.prod(repeats).bit_length(), z)
    return builder.build(_add_blocks(builder, word, z - word, constant(0), repeats, modulo))


def _word_lookup(walk: np.ndarray, digits_per_cell: int, length: int) -> Network:
    """Map the place ``i * length + k`` to ``scale * (word i's first level) + k + (word i)``.

    The scale is the first power of two that is at least `length`.
    """
    # A rise of r between two cells becomes abs(r) unit steps, and then zeros.
    rises = np.diff(walk).astype(np.int8)[:, None]
    flat = np.where(np.arange(digits_per_cell) < np.abs(rises), np.sign(rises), 0).ravel()
    steps = np.pad(flat, (0, length - len(flat) % length)).reshape(-1, length)
    firsts = walk[0] + np.cumsum([0, *steps[:-1].sum(axis=1, dtype=np.int64)])
    scale = power_of_two(ceil_log2(length))
    offsets = [
        scale * first - i * length + pack_digits(row + 1, base=4)
        for i, (first, row) in enumerate(zip(firsts.tolist(), steps, strict=True))
    ]
    builder = Builder(1)
    (j,) = builder.inputs
    starts = range(length, len(offsets) * length, length)
    j, *hinges = builder.layer(j, *(relu(j - start + t) for start in starts for t in (1, 0)))
    jumps = [sign * (after - before) for before, after in pairwise(offsets) for sign in (1, -1)]
    return builder.build(j + offsets[0] + weighted_sum(jumps, hinges))


def _snake_place(builder: Builder, shape: Sequence[int], modulo: _Modulo) -> Expression:
    """Return the place on the snake of the cell that holds the inputs, which count in cells."""
    counts = [k for k in shape if k > 1]
    waiting = [u for u, k in zip(builder.inputs, shape, strict=True) if k > 1]
    place = constant(0)
    n_places = 1
    for k in counts:
        u, place, *waiting = clamp(builder, waiting[0], 0, k - 1, place, *waiting[1:])
        inside, u, place, *waiting = modulo.fraction(builder, u, ceil_log2(k), u, place, *waiting)
        cell = u - inside
        if n_places == 1:
            place = cell
        else:
            half, cell, place, *waiting = modulo.fraction(
                builder, place / 2, ceil_log2(n_places) - 1, cell, place, *waiting
            )
            # Odd rows run backwards, so the offset in the row is abs(t) = 2 relu(t) - t.
            t = cell - half * (2 * (k - 1))
            positive, place, *waiting = builder.layer(relu(t), place * k - t, *waiting)
            place += 2 * positive
        n_places *= k
    return place


def _level_reader(walk: np.ndarray, layout: CompactLayout, strip_bits: int) -> Network:
    """Map a point, counted in cells, to its cell's entry in a walk whose lowest level is 0."""
    repeats = layout.repeats
    top = int(walk.max())
    place_bits = ceil_log2(math.prod(repeats))
    scale = power_of_two(place_bits)
    # One ramp is narrow enough for all three uses: cell edges, packed words and parities.
    finest = max(
        strip_bits + ceil_log2(max(layout.shape)),
        top.bit_length() + place_bits,
        ceil_log2(len(walk)),
    )
    modulo = _block_modulo(repeats, power_of_two(-finest - 3))
    lookup = _word_lookup(walk, layout.digits_per_cell, math.prod(repeats))

    builder = Builder(len(layout.shape))
    j = _snake_place(builder, layout.shape, modulo) * layout.digits_per_cell
    if layout.n_copies > 1 and layout.height > 1:
        (z,) = builder.layer(apply(lookup, j))  # As an activation, all the copies share it.
    else:
        (z,) = builder.layer(*builder.inline(apply(lookup, *builder.layer(j))))
    packed, z = modulo.fraction(builder, z / scale, top.bit_length(), z)
    first = z / scale - packed  # The level at the start of the word.
    packed = packed * scale
    word, packed, first = modulo.fraction(builder, packed, place_bits, packed, first)
    k = packed - word
    # Each digit is its step plus one, so k comes off the sum.
    level = _add_blocks(builder, word, k, first - k, repeats, modulo)
    return builder.build(*clamp(builder, level, 0, top))


def compact_network(
    levels: np.ndarray, quantum: float, layout: CompactLayout, strip_bits: int
) -> Network:
    """Return the network on the unit cube that equals ``levels * quantum`` in each cell.

    It may differ only within ``layout.n_copies * 2**-strip_bits`` of a cell's width under an inner
    edge. With ``layout.everywhere``, it lies between the values of the adjoining cells there.
    """
    lowest = int(levels.min())
    reader = _level_reader(levels[snake_order(layout.shape)] - lowest, layout, strip_bits)
    builder = Builder(len(layout.shape))
    point = [x * k for x, k in zip(builder.inputs, layout.shape, strict=True)]
    shifts = [i * power_of_two(-strip_bits) for i in range(layout.n_copies)]
    copies = builder.inline(*(apply(reader, *(u + shift for u in point)) for shift in shifts))
    return builder.build((median(builder, copies) + lowest) * quantum)
