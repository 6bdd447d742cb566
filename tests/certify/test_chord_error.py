"""Compare the chord errors of piecewise linear functions with those in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from sknest._certify.chord_error import ChordError
from sknest._model.folded import Hinges, Inputs

ROUNDING = 2.0**-42


def true_errors(knots, slope_changes, low, high):
    """Return how far ``sum(slope_changes * relu(z - knots))`` is below its chord, and above."""
    low, high = Fraction(low), Fraction(high)
    hinges = zip(map(Fraction, knots), map(Fraction, slope_changes), strict=True)
    inside = [(knot, change) for knot, change in hinges if low < knot < high]

    def function(z):
        return sum(change * max(z - knot, 0) for knot, change in inside)

    chord_slope = function(high) / (high - low)
    heights = [0, *(function(knot) - chord_slope * (knot - low) for knot, _ in inside)]
    return float(-min(heights)), float(max(heights))


def bounds_and_true_errors(knots, low, high, rng):
    slope_changes = rng.normal(size=(2, len(knots)))
    chord_error = ChordError(knots[None], slope_changes[None], has_few_functions=True)
    bounds = np.array(chord_error(low[None], high[None], ROUNDING))
    true = [
        [true_errors(knots, changes, *interval) for interval in zip(low, high, strict=True)]
        for changes in slope_changes
    ]
    return bounds, np.moveaxis(true, 2, 0)


@pytest.mark.parametrize("n_knots", [1, 4, 5, 30])
def test_visiting_the_knots_gives_the_true_errors(n_knots):
    rng = np.random.default_rng(n_knots)
    knots = rng.normal(size=n_knots)
    low = np.append(rng.normal(size=30), knots[0])
    high = low + 10 ** rng.uniform(-3, 1, 31)
    bounds, true = bounds_and_true_errors(knots, low, high, rng)
    assert true.max() > 0.01
    assert (true <= bounds).all()
    assert (bounds <= true + 1e-9).all()


@pytest.mark.parametrize("n_pairs", [2, 10])
def test_knots_that_nearly_coincide_are_bounded(n_pairs):
    rng = np.random.default_rng(n_pairs)
    first = rng.normal(size=n_pairs)
    knots = np.append(first, first + 10 ** rng.uniform(-9, -6, n_pairs))
    centres = rng.choice(knots, 60)
    low = centres - 10 ** rng.uniform(-12, 0, 60)
    high = centres + 10 ** rng.uniform(-12, 0, 60)
    bounds, true = bounds_and_true_errors(knots, low, high, rng)
    assert (true <= bounds).all()


def test_an_interval_with_too_many_knots_to_visit_is_bounded():
    rng = np.random.default_rng(0)
    low, high = np.array([-1.0, 0.4]), np.array([2.0, 0.5])
    bounds, true = bounds_and_true_errors(rng.random(80), low, high, rng)
    assert (true <= bounds).all()
    assert np.isfinite(bounds).all()


def test_hinges_give_the_same_whether_or_not_they_know_their_identities():
    rng = np.random.default_rng(0)
    knots = rng.normal(size=(5, 6, 1))
    knots[:, 0] = -np.inf
    gains = rng.normal(size=(5, 1, 6))
    gains[:3] = [1, 0, 0, 0, 0, 0]
    plain = Hinges(5, knots, gains, offset=np.array([[0], [0], [0], [1.0], [2.0]]))
    h, x = rng.normal(size=(5, 20)), Inputs(np, None)
    assert np.array_equal(plain._replace(n_identities=3)(h, x), plain(h, x))
