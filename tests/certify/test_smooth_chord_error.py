"""Try to find a point of a spline or a sine that is further from a chord than its bound."""

import numpy as np
import pytest

from sknest._certify.smooth_chord_error import SineChordError, SplineChordError
from sknest._model.folded import EvenPieces, Inputs
from tests.splines import breakpoints, reference_spline

ROUNDING = 2.0**-45  # Less than an `Encloser` allows for any network with such a spline.
SHARES = np.linspace(0, 1, 65)[:, None, None]


def shares_of_bounds(function, chord_error, low, high):
    """Return, for each interval, the largest distance from the chord as a share of its bound."""
    points = (low + SHARES * (high - low)).clip(low, high)
    values = np.array([function(row) for row in points])
    off = values - values[0] - (points - low) / (high - low) * (values[-1] - values[0])
    below, above = chord_error(low, high, ROUNDING)
    return np.maximum(off / above, -off / below).max(axis=0)


def intervals(rng, landmarks, shape):
    """Draw intervals of every width. Many start or end within rounding of a landmark."""
    offsets = rng.normal(size=shape) * 10 ** rng.uniform(-17, 1, shape)
    anchors = rng.choice(landmarks, shape) + np.where(rng.random(shape) < 0.5, offsets, 0)
    anchors += np.where(rng.random(shape) < 0.4, rng.normal(size=shape), 0)
    others = anchors + rng.choice([-1, 1], shape) * 10 ** rng.uniform(-11, 4, shape)
    return np.minimum(anchors, others), np.maximum(anchors, others)


def spline_step(values, n_knots):
    ends = breakpoints(n_knots)
    return EvenPieces.of_spline(ends[0], ends[1] - ends[0], values)


@pytest.mark.parametrize("seed", range(24))
def test_no_point_of_a_spline_is_beyond_its_bound(seed):
    rng = np.random.default_rng(seed)
    n_knots = int(rng.choice([33, 70, 101, 4096]))
    ends = breakpoints(n_knots)
    shape = int(rng.choice([1, 3])), len(ends) + 2
    rough = rng.normal(size=shape)
    kinds = [rough, rough.cumsum(axis=1).cumsum(axis=1), rough * (abs(rough) > 1.5), 1e6 + rough]
    values = kinds[seed % 4] * 10 ** rng.uniform(-6, 6)
    step = spline_step(values, n_knots)

    def folded(z):
        return step(z, Inputs(np, None))

    def from_scipy(z):
        functions = np.broadcast_to(values, (3, shape[1]))
        return [reference_spline(f, n_knots, row) for f, row in zip(functions, z, strict=True)]

    low, high = intervals(rng, ends, (3, 1000))
    for function in folded, from_scipy:
        shares = shares_of_bounds(function, SplineChordError(step), low, high)
        assert 0.9 < shares.max() <= 1


def test_the_bound_of_a_spline_is_nearly_reached_on_a_narrow_interval():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1, 35))
    low = rng.uniform(-4, 3.99, (1, 500))
    chord_error = SplineChordError(spline_step(values, 4096))
    shares = shares_of_bounds(
        lambda z: reference_spline(values[0], 4096, z), chord_error, low, low + 1e-3
    )
    assert np.median(shares) > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_no_point_of_a_sine_is_beyond_its_bound(seed):
    rng = np.random.default_rng(seed)
    landmarks = np.pi / 2 * np.arange(-4, 5) * 10**seed
    low, high = intervals(rng, landmarks, (3, 2000))
    assert 0.99 < shares_of_bounds(np.sin, SineChordError(), low, high).max() <= 1
