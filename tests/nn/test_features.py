"""FeatureActivation, against NumPy's interpolation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sknest.nn import FeatureActivation


def make(knots, n_channels=2, **params):
    return FeatureActivation(
        knots, n_channels, generator=torch.Generator().manual_seed(0), **params
    )


@pytest.mark.parametrize("seed", range(5))
def test_each_channel_interpolates_the_running_sum_of_its_weights(seed):
    rng = np.random.default_rng(seed)
    knots, x = np.sort(rng.normal(size=(3, 2 + 3 * seed))), 2 * rng.normal(size=(40, 3))
    module = make(knots, dtype=torch.float64)
    expected = [
        np.interp(x[:, feature], knots[feature], np.r_[0, steps.cumsum()] - steps.sum() / 2)
        for feature, channels in enumerate(module.weight.detach().numpy())
        for steps in channels
    ]
    assert_allclose(module(torch.tensor(x)).detach(), np.transpose(expected), atol=1e-10)


def test_equal_knots_make_no_ramp():
    module, x = make([[0.0, 1.0, 1.0, 2.0]], 1), torch.linspace(-1, 3, 9)[:, None]
    module(x).sum().backward()
    assert module(x).isfinite().all()
    assert module.weight.grad[0, 0, 1] == 0


def test_leading_axes_are_batch_axes():
    module, x = make([[0, 1], [0, 2]], 3), torch.linspace(0, 2, 24).reshape(3, 4, 2)
    torch.testing.assert_close(module(x), module(x.flatten(0, 1)).reshape(3, 4, 6))


@pytest.mark.parametrize(
    ("knots", "message"),
    [([0, 1], "shape"), ([[0]], "shape"), ([[1, 0]], "in order"), ([[0, np.inf]], "finite")],
)
def test_bad_knots_are_refused(knots, message):
    with pytest.raises(ValueError, match=message):
        make(knots)


def test_another_number_of_features_is_refused():
    with pytest.raises(ValueError, match="knots for 2 features, but got 1"):
        make([[0, 1], [0, 1]])(torch.zeros(5, 1))
