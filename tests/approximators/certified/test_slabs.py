"""Slabs along a kink: they cover their tile, enclose what is in them, and shorten a proof."""

import numpy as np
import pytest

from sknest._approximators.certified.enclosure import EnclosedNetwork, NetworkEncloser
from sknest._approximators.certified.network import SplineLayer, SplineNetwork
from sknest._approximators.certified.scaled import InputScaling, ScaledNetwork
from sknest._approximators.certified.slabs import Slabs, SlabSearch
from sknest._approximators.certified.spline import coefficient_positions
from sknest._certify.formula_search import FormulaSearch
from sknest._certify.goal import Goal
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.trace import trace
from sknest._utils.affine_form import Basis
from tests.approximators.certified.networks import random_network
from tests.formula.oracle import RandomFormula, terms_at

CUBE = np.array([[-1.0, 1.0]] * 3)
SCALING = InputScaling.of_box(CUBE, np.ones(3, dtype=bool))
BASIS = Basis(3, degree=2)


@pytest.mark.parametrize("seed", range(40))
def test_each_point_of_a_tile_is_in_a_slab_that_encloses_the_values_there(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, 0.5, (1, 3))
    high = low + 10 ** rng.uniform(-2, -0.3, 3)
    normal = rng.permutation([1, *rng.uniform(-1, 1, 2)])
    slabs = Slabs.of_tiles(low, high, normal[None])
    for _ in range(rng.integers(1, 6)):
        slabs = slabs.halves()

    positions = rng.uniform(-1.2, 1.2, (500, 3)).clip(-1, 1)
    X = (low + (positions + 1) / 2 * (high - low)).clip(low, high)
    across = ((positions @ normal)[:, None] - slabs.middle) / slabs.radius
    own = abs(across).argmin(axis=1)
    positions[:, normal.argmax()] = across[np.arange(500), own]
    assert abs(positions).max() <= 1

    f = RandomFormula(seed, n_inputs=3)
    network = ScaledNetwork(SCALING, random_network(rng, 3))
    features = slabs.features(BASIS)
    of_formula = FormulaEncloser(trace(f, 3), BASIS)(slabs.low, slabs.high, features).form
    of_network = NetworkEncloser(network, BASIS).of_features(features)
    for form, values in (of_formula, f(X)), (of_network, network(X)):
        rise = (terms_at(positions, 2) * form.slopes[:, 0, own].T).sum(axis=1)
        gaps = abs(values - form.centre[0, own] - rise)
        assert not (gaps > form.remainder[0, own] + 1e-12 * abs(values).max()).any()
        assert np.isfinite(form.remainder).any()


def test_slabs_prove_a_slanting_kink_with_far_fewer_tiles():
    normal = np.array([1, 0.7, -0.4])

    def f(X):
        return np.maximum(X @ normal, 0)

    # The spline rounds the corner of a ReLU, and is a sixth of a span above it there.
    sharpness = 16
    layer = SplineLayer(
        sharpness * normal[None], np.zeros((1, 1)), coefficient_positions(4).clip(0)
    )
    network = SplineNetwork((layer,), np.array([[0, 0, 0, 1 / sharpness]]), np.zeros((1, 1)))
    model = EnclosedNetwork(ScaledNetwork(SCALING, network), BASIS)
    error = 1 / 6 / sharpness

    counts = []
    for kind in FormulaSearch, SlabSearch:
        search = kind(model, lambda X: f(X)[:, None], trace(f, 3), CUBE, Goal(error / 2), 10**7)
        with np.errstate(all="ignore"):
            assert search.run()
        assert search.worst_error <= error <= search.error_bound <= 1.5 * error
        counts.append(search.n_evaluations)
    assert counts[0] > 20 * counts[1]


def test_the_axis_that_an_earlier_layer_bends_along_is_blamed():
    """The second layer's argument has no slope along the wide side, where the first is even."""
    even = SplineLayer(np.array([[2.0, 0, 0]]), np.zeros((1, 1)), abs(coefficient_positions(8)))
    second = even._replace(weight=np.array([[0, 1.0, 0, 3.0]]), bias=np.full((1, 1), -3.0))
    network = SplineNetwork((even, second), np.array([[0, 0, 0, 0, 1.0]]), np.zeros((1, 1)))
    corner = np.array([[1, 1e-3, 1e-3]])
    _, causes = NetworkEncloser(ScaledNetwork(SCALING, network), BASIS).with_causes(-corner, corner)
    assert causes[0] > 100 * causes[1:].sum()
