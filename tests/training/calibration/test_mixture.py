"""The weights of the recipes, and the calibration of their mixture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sknest._model import losses
from sknest._training.calibration.mixture import fit_mixture


def two_guesses(n_rows, scale=1.0, seed=0):
    """Independent errors of variance 1 and 4, which are best mixed four to one."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(n_rows, 1))
    outputs = y + rng.normal(size=(2, n_rows, 1)) * [[[1]], [[2]]]
    return scale * outputs, scale * y, np.ones(n_rows)


@pytest.mark.parametrize(
    "loss", [losses.SquaredError(), losses.AbsoluteError(), losses.Quantile(0.3)]
)
def test_many_rows_give_the_weights_of_least_variance(loss):
    shares, sharpness, shift = fit_mixture(loss, *two_guesses(20_000))
    assert_allclose(shares, [0.8, 0.2], atol=0.02)
    assert (sharpness, shift.tolist()) == (1, [0])


def test_few_rows_leave_the_weights_near_even():
    found = [fit_mixture(losses.SquaredError(), *two_guesses(4, seed=s))[0][0] for s in range(20)]
    assert 0.5 < np.mean(found) < 0.72
    assert min(found) > 0.25


def test_neither_the_unit_of_the_loss_nor_that_of_the_weights_matters():
    outputs, y, weight = two_guesses(30, scale=1e-4)
    expected = fit_mixture(losses.SquaredError(), *two_guesses(30))[0]
    assert_allclose(fit_mixture(losses.SquaredError(), outputs, y, 50 * weight)[0], expected, 1e-3)


def test_heavy_rows_decide():
    outputs, y, _ = two_guesses(4000)
    outputs[:, 2000:] = outputs[::-1, 2000:].copy()
    shares, *_ = fit_mixture(losses.SquaredError(), outputs, y, np.repeat([1e-3, 1], 2000))
    assert_allclose(shares, [0.2, 0.8], atol=0.04)


def test_recipes_that_agree_share_alike():
    shares, sharpness, _ = fit_mixture(
        losses.SquaredError(), np.ones((3, 9, 1)), *two_guesses(9)[1:]
    )
    assert (shares.tolist(), sharpness) == ([1 / 3] * 3, 1)


@pytest.mark.parametrize("loss", [losses.Softmax(), losses.Sigmoid()])
@pytest.mark.parametrize("boldness", [0.5, 2.0])
def test_the_sharpness_undoes_timid_and_bold_logits(loss, boldness):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, size=(20_000, 3))
    if isinstance(loss, losses.Softmax):
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1, keepdims=True)
    else:
        y = rng.random(logits.shape) < special.expit(logits)
    outputs = boldness * logits + rng.normal(0, 0.02, (2, *logits.shape))
    assert fit_mixture(loss, outputs, y, np.ones(len(y)))[1] == pytest.approx(1 / boldness, 0.06)


def test_the_shift_restores_the_rate_of_a_rare_class():
    rng = np.random.default_rng(0)
    logits = rng.normal(-4, 1, size=(30_000, 1))
    y = rng.random(logits.shape) < special.expit(logits)
    outputs = logits - 1 + rng.normal(0, 0.1, (2, *logits.shape))
    _, sharpness, shift = fit_mixture(losses.Sigmoid(), outputs, y, np.ones(len(y)))
    rate = special.expit(sharpness * (logits - 1) + shift).mean()
    assert rate == pytest.approx(y.mean(), rel=0.02)


def test_a_useless_recipe_costs_an_exact_one_next_to_nothing():
    y = np.random.default_rng(0).normal(size=(80, 1))
    assert fit_mixture(losses.SquaredError(), np.array([y, 0 * y]), y, np.ones(80))[0][1] < 0.01
