"""Try to refute the enclosure of a network, and the bound on its rounding, in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from sknest._approximators.certified.enclosure import NetworkEncloser
from sknest._approximators.certified.rounding import RoundingAnalysis
from sknest._utils.affine_form import Basis
from tests.approximators.certified.networks import (
    exact_output,
    fractions,
    random_points,
    random_scaled_network,
)
from tests.formula.oracle import terms_at


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_the_exact_values_lie_within_the_enclosure(seed, degree):
    scaled, box = random_scaled_network(seed)
    rng = np.random.default_rng(seed)
    shares = np.array([1, 0.3, 0.1, 0.01, 1e-4, 1e-8, 1e-13])[:, None]
    low = random_points(rng, box, len(shares))
    high = low + shares * np.ptp(box, axis=1)
    form = NetworkEncloser(scaled, Basis(len(box), degree))(low, high)
    for tile, (start, end) in enumerate(zip(low, high, strict=True)):
        for point in random_points(rng, np.column_stack([start, end]), 3):
            widths = np.where(start < end, fractions(end) - fractions(start), 1)
            positions = 2 * (fractions(point) - fractions(start)) / widths - 1
            rise = terms_at(positions, degree) @ fractions(form.slopes[:, 0, tile])
            gap = exact_output(scaled, point) - Fraction(form.centre[0, tile]) - rise
            assert abs(gap) <= form.remainder[0, tile]


@pytest.mark.parametrize("seed", range(30))
def test_dense_samples_stay_within_the_enclosure(seed):
    scaled, box = random_scaled_network(seed)
    rng = np.random.default_rng(seed)
    low = random_points(rng, box, 100)
    high = low + 10 ** rng.uniform(-2.5, 0, low.shape) * np.ptp(box, axis=1)
    form = NetworkEncloser(scaled, Basis(len(box), 2))(low, high)
    positions = rng.uniform(-1.2, 1.2, (200, *low.shape)).clip(-1, 1)
    points = low + (positions + 1) / 2 * (high - low)
    values = scaled(points.reshape(-1, len(box))).reshape(200, -1)
    surface = form.centre[0] + np.einsum("ptk,kt->pt", terms_at(positions, 2), form.slopes[:, 0])
    assert (abs(values - surface) <= form.remainder[0] + 1e-9 * abs(values).max()).all()


def test_the_remainder_falls_as_the_cube_of_the_width():
    scaled, box = random_scaled_network(2)
    enclose = NetworkEncloser(scaled, Basis(len(box), 2))
    low = random_points(np.random.default_rng(0), box, 100)
    wide, narrow = (enclose(low, low + s * np.ptp(box, axis=1)).remainder for s in (2e-3, 1e-3))
    assert np.median(wide / narrow) == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_predict_rounds_by_less_than_the_bound_for_float64(seed):
    scaled, box = random_scaled_network(seed)
    X = random_points(np.random.default_rng(seed), box, 8)
    analysis = RoundingAnalysis(scaled, box, np.float64)
    at_points = analysis.at_points(X)
    for x, found, bound in zip(X, scaled(X), at_points, strict=True):
        assert abs(Fraction(found) - exact_output(scaled, x)) <= bound
    assert at_points.max() <= analysis.bound(0.1 * at_points.max()) < 1e-9 * (1 + abs(found))


def test_float32_has_no_bound_for_constants_that_it_lacks_or_values_that_overflow():
    scaled, box = random_scaled_network(0)
    network = scaled.network
    assert np.isfinite(RoundingAnalysis(scaled, box, np.float32).bound(1))
    for changed in network.bias + 1e-12, np.full((1, 1), 2.0**127):
        spoilt = scaled._replace(network=network._replace(bias=changed))
        assert RoundingAnalysis(spoilt, box, np.float32).bound(1) == np.inf
        assert np.isfinite(RoundingAnalysis(spoilt, box, np.float64).bound(1))
