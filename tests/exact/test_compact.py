import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from sknest.exact._compact import CompactLayout, compact_network, quantise, snake_order

SHAPES = [(1,), (2,), (37,), (1, 5), (6, 7), (3, 4, 5), (2, 2, 1, 3, 2)]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_snake_visits_every_cell_by_single_steps(shape):
    order = snake_order(shape)
    assert sorted(order) == list(range(math.prod(shape)))
    moves = np.diff(np.unravel_index(order, shape), axis=1)
    assert (np.abs(moves).sum(axis=0) == 1).all()


@pytest.mark.parametrize("digits", [1, 3, 8])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1e-3), (-1e15, 1), (0, 1e-310)])
def test_levels_are_nearest_and_walk_within_their_digits(digits, offset, scale):
    rng = np.random.default_rng(0)
    values = offset + scale * np.cumsum(rng.choice([-1, 0, 0.5, 1], 300))
    levels, quantum = quantise(values, CompactLayout((300,), 2, digits, everywhere=False))
    assert np.abs(np.diff(levels)).max() <= digits
    for level, value in zip(levels.tolist(), values, strict=True):
        assert 2 * abs(level * Fraction(quantum) - Fraction(value)) <= Fraction(quantum)


@pytest.mark.parametrize(("height", "digits"), [(1, 1), (2, 1), (3, 1), (1, 3), (2, 3), (5, 2)])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_cell_of_any_table_is_read_back(shape, height, digits):
    layout = CompactLayout(shape, height, digits, everywhere=False)
    values = np.random.default_rng(height).normal(size=math.prod(shape))
    levels, quantum = quantise(values, layout)
    network = compact_network(levels, quantum, layout, strip_bits=4)
    assert network.height == height
    for j, cell in enumerate(itertools.product(*map(range, shape))):
        inside = Fraction(15, 16) * (j % 2)  # The two ends of what the strips leave of a cell.
        x = [(k + inside) / count for k, count in zip(cell, shape, strict=True)]
        assert network(x) == int(levels[j]) * Fraction(quantum)


@pytest.mark.parametrize("height", [1, 2, 3, 4])
def test_long_words_are_read_back(height):
    rng = np.random.default_rng(0)
    layout = CompactLayout((6000,), height, 1, everywhere=False)
    levels = np.cumsum(rng.integers(-1, 2, 6000))
    network = compact_network(levels, 1.0, layout, strip_bits=4)
    length = math.prod(layout.repeats)
    for j in (0, 1, length - 1, length, length + 1, 5999, *rng.integers(6000, size=10).tolist()):
        assert network(Fraction(j, 6000)) == levels[j]


def test_the_size_does_not_depend_on_the_stored_digits():
    layout = CompactLayout((200,), 2, 1, everywhere=False)
    walks = (np.minimum(np.arange(200), 5), np.abs(np.arange(200) % 10 - 5))
    assert len({compact_network(walk, 1.0, layout, 4).n_parameters for walk in walks}) == 1
