"""The check of a Lipschitz constant, and the pairs of samples that it is given."""

import numpy as np
import pytest

from sknest._approximators.constructive.grid import CellGrid
from sknest._approximators.constructive.pairs import grid_pairs, scattered_pairs
from sknest._certify.contradictions import (
    RoundingAllowance,
    all_pairs,
    find_contradiction,
    neighbour_pairs,
)
from sknest._certify.modulus import HolderModulus
from sknest.exact._domain import FLOAT32, FLOAT64

GRID = CellGrid(np.array([[0.0, 3.0], [0.0, 4.0], [0.0, 5.0]]), (3, 4, 5))
POINTS = GRID.points(slice(0, GRID.n_cells))
AXES = [np.unique(x)[None] for x in POINTS.T]
PAIRINGS = {
    "all": lambda y: [all_pairs(POINTS, y[:, None])],
    "neighbours": lambda y: neighbour_pairs(AXES, POINTS[None], y[None, :, None]),
    "scattered": lambda y: scattered_pairs(POINTS, y),
    "grid": lambda y: grid_pairs(GRID, y, anchor=0.5),
}


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_the_worst_pair_is_reported(pairing):
    y = np.zeros(len(POINTS))
    y[[31, 36]] = -1.5, 1.5  # At (1.5, 2.5, 1.5), and one cell further along the second axis.
    pairs = PAIRINGS[pairing](y)
    contradiction = find_contradiction(HolderModulus(1.0), pairs, RoundingAllowance(0, 0))
    assert contradiction.least_noise == pytest.approx(1)
    assert "from [1.5, 2.5, 1.5] they change by 3 over a distance of 1," in contradiction.evidence


@pytest.mark.parametrize("rounding", [FLOAT64, FLOAT32])
def test_both_samples_may_be_off_by_the_allowance_and_no_more(rounding):
    points = np.array([[0.0], [1.0]])
    allowance = RoundingAllowance.of(points.T, 1e6, rounding, shift=np.zeros(1))
    assert allowance.value == pytest.approx(1e6 * max(rounding.relative, 2**-48))

    def contradicts(error):
        pairs = [all_pairs(points, np.array([[-error], [1 + error]]))]
        return find_contradiction(HolderModulus(1.0), pairs, allowance) is not None

    assert not contradicts(0.99 * allowance.value)
    assert contradicts(1.01 * allowance.value)
