"""What an exported approximator says of itself, and the facts about floats behind its bounds."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from sknest._export.box.description import BoxDescription, format_bound
from sknest._export.box.floats import enclosing_box, rounding_error
from sknest.exact._numbers import rational

DESCRIPTION = BoxDescription(
    kind="Model",
    names=["speed"],
    box=np.array([[0.1, 2.0]]),
    limits=np.array([[0.1, 2.0]]),
    float_type=np.float32,
    error_bounds=[0.5],
    rounding_bounds=[1e-30],
    certified=True,
)


def test_a_printed_bound_is_the_next_number_of_three_digits():
    for bound in (10 ** np.random.default_rng(0).uniform(-320, 308, 500)).tolist():
        assert Fraction(bound) <= Fraction(format_bound(bound)) < Fraction(bound) * 101 / 100
    assert [format_bound(bound) for bound in (0.0, 0.125, 9.991)] == ["0", "1.25e-1", "1.00e+1"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "error at most 5.01e-1, proved"),
        ({"certified": False}, "error about 5.01e-1, an estimate"),
        ({"certified": False, "error_bounds": [np.inf]}, "error unknown"),
    ],
)
def test_the_description_says_what_is_proved(changes, words):
    text = "\n".join(replace(DESCRIPTION, **changes).paragraphs("x[{}]", "out[{}]"))
    assert 'x[0]  "speed": 0.1 to 2.0' in text
    assert f"out[0]  {words}" in text


def test_the_enclosing_box_is_the_smallest_of_its_type():
    box = np.array([[0.1, 0.7], [0.5, 0.5], [-1e-60, 1e-60]])
    low, high = enclosing_box(box, np.float32).T
    assert (low <= box[:, 0]).all()
    assert (np.nextafter(low, np.float32(1)) > box[:, 0]).all()
    assert (high >= box[:, 1]).all()
    assert (np.nextafter(high, np.float32(-1)) < box[:, 1]).all()


@pytest.mark.parametrize("magnitude", [1e-42, 0.7, 1.0, 1.5, 3e20])
def test_the_error_of_rounding_is_nearly_reached_but_never_passed(magnitude):
    values = np.random.default_rng(0).uniform(0, magnitude, 5000)
    worst = np.abs(values.astype(np.float32) - values).max()
    assert 0.9 < worst / float(rounding_error(rational(magnitude), np.float32)) <= 1
