"""The evaluation of Chebyshev series in floats, against the cosine formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sknest.exact._chebyshev import ChebyshevSeries, sum_on_grid
from sknest.exact._smooth.samples import grid_points


@pytest.mark.parametrize("shape", [(1,), (6,), (3, 5), (4, 1, 3), (2, 3, 4, 2, 3)])
def test_every_layout_gives_the_sum_of_cosines(shape):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=shape)
    degrees = np.array(list(np.ndindex(shape)))
    axes = [rng.random(2 + axis) for axis in range(len(shape))]
    points = grid_points(axes)
    terms = np.cos(np.arccos(2 * points - 1)[:, None] * degrees).prod(axis=2)
    expected = terms @ coefficients.ravel()

    from_terms = ChebyshevSeries.from_terms(degrees, coefficients.ravel())
    assert_allclose(from_terms(points), expected, atol=1e-12)
    assert_allclose(ChebyshevSeries.from_dense(coefficients)(points), expected, atol=1e-12)
    assert_allclose(sum_on_grid(coefficients, axes).ravel(), expected, atol=1e-12)
