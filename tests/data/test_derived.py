"""Codes for numbers with few values, and for pairs of levels."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from sknest._data import derived
from sknest._data.derived import DerivedCodes, choose_pairs
from tests.small import regressor


def test_only_columns_with_a_few_well_filled_values_get_codes():
    counts = np.array([2, 3, 32, 33])
    assert DerivedCodes().with_values(np.arange(400.0)[:, None] % counts).n_values == (3, 32)
    assert DerivedCodes().with_values(np.arange(100.0)[:, None] % counts).value_columns == (1,)
    assert not DerivedCodes().with_values(np.arange(400.0)[:, None] % np.full(129, 3)).n_values


def test_a_value_takes_the_code_of_the_nearest_one_in_training():
    coder = DerivedCodes().with_values(np.tile([[0.1, 1], [0.7, 2], [5, 3], [0.1, 4]], (20, 1)))
    new = np.array([[-1e300, 2.2], [np.float32(0.1), 2.8], [0.7 - 1e-9, 4], [1e300, 9]])
    assert_array_equal(coder.append(np, new)[:, 2:], [[1, 2], [1, 3], [2, 4], [3, 4]])


@pytest.mark.parametrize("seed", range(5))
def test_a_pair_has_a_code_of_its_own_if_training_saw_it_in_three_rows(seed):
    rng = np.random.default_rng(seed)
    n_levels = (int(rng.integers(32, 50)), 5, int(rng.integers(32, 50)))
    old, new = rng.integers(np.add(n_levels, 1), size=(2, 900, 3)).astype(float)
    coder = DerivedCodes().with_pairs(np.tile(old, (3, 1)), choose_pairs(0, n_levels))
    seen = sorted({(a, b) for a, _, b in old.tolist() if a and b})
    expected = [seen.index((a, b)) + 1 if (a, b) in seen else 0 for a, _, b in new.tolist()]
    assert_array_equal(coder.append(np, new)[:, 3:], np.c_[expected])


def test_pairs_are_limited_to_the_largest_columns_and_the_commonest_keys(monkeypatch):
    pairs = choose_pairs(2, tuple(range(40, 50)))
    assert (len(pairs), min(pairs)) == (28, (4, 5, 43))
    monkeypatch.setattr(derived, "_MAX_KEYS", 2)
    X = np.array([[1.0, 1], [2, 2], [3, 1]])
    coder = DerivedCodes().with_pairs(X.repeat([3, 4, 5], axis=0), [(0, 1, 2)])
    assert coder.append(np, X)[:, 2].tolist() == [0, 1, 2]


def test_an_embedding_of_values_learns_what_a_few_knots_cannot():
    rng = np.random.default_rng(0)
    X = rng.integers(30, size=(600, 1))
    y = rng.normal(size=30)[X[:, 0]]
    options = {"feature_knots": 3, "max_iter": 10}
    assert regressor(**options, value_embeddings=True).fit(X, y).score(X, y) > 0.99
    assert regressor(**options).fit(X, y).score(X, y) < 0.6


@pytest.mark.parametrize("count", [2, 5, 33, 193])
def test_knots_lie_at_even_quantiles(count):
    x = np.random.default_rng(0).uniform(size=1920)
    model = regressor(feature_knots=count, scaling=None, max_iter=1).fit(x[:, None], x)
    slopes, intercepts = model.nets_[0].module_.features.lines[:, 0]
    starts = (-0.5 - intercepts) / slopes
    expected = np.quantile(x, np.arange(count - 1) / (count - 1), method="inverted_cdf")
    torch.testing.assert_close(starts.double(), torch.tensor(expected), atol=3e-3, rtol=0)
