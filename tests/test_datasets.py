"""The spiral, against its polar equation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sknest.datasets import make_spiral


def polar(X, half_turns):
    """Undo the scaling into the unit square."""
    z = (X[:, 0] - 0.5 + 1j * (X[:, 1] - 0.5)) * (2 * half_turns + 4)
    return np.abs(z), np.angle(z)


@pytest.mark.parametrize("half_turns", [4, 30, 47])
def test_points_fill_a_thin_band_around_their_own_arm(half_turns):
    X, y = make_spiral(5000, half_turns=half_turns, random_state=0)
    radius, angle = polar(X, half_turns)
    offset = (radius - y - angle / np.pi + 1) % 2 - 1  # An arm returns after two units of radius.
    distance = np.abs(offset[radius > 3]) / (2 * half_turns + 4)
    assert 0.0045 < distance.max() < 0.0051
    assert 0 < X.min() < X.max() < 1


def test_points_are_uniform_along_the_arms():
    X, y = make_spiral(20_000, random_state=0)
    radius, _ = polar(X[y == 0], 30)
    levels = np.array([0.1, 0.25, 0.5, 0.9])
    assert_allclose(np.quantile(radius, levels), 30 * np.sqrt(levels), atol=0.4)


@pytest.mark.parametrize("n_samples", [1, 2, 1001])
def test_the_arms_share_the_points_evenly(n_samples):
    X, y = make_spiral(n_samples)
    assert X.shape == (n_samples, 2)
    assert np.bincount(y, minlength=2).tolist() == [(n_samples + 1) // 2, n_samples // 2]


def test_rows_are_shuffled():
    _, y = make_spiral(2000, random_state=0)
    assert 0.45 < np.mean(y[1:] == y[:-1]) < 0.55


def test_only_the_seed_decides_the_sample():
    assert_array_equal(make_spiral(50, random_state=1)[0], make_spiral(50, random_state=1)[0])
    assert not np.array_equal(make_spiral(50)[0], make_spiral(50)[0])


@pytest.mark.parametrize("params", [{"n_samples": 0}, {"n_samples": 10**12}, {"half_turns": 48}])
def test_sizes_out_of_range_are_refused(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make_spiral(**params)
