"""The orders and their rounds, on products, whose Shapley values have a formula."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sknest._explain import shapley
from sknest._explain.masked_rows import MaskedRowPredictor
from sknest._explain.orders import draw_lone_ranks, draw_ranks


class Product:
    """The product of the first three columns, which counts the paths from each background row."""

    def __init__(self, X, background):
        self.X = X
        self.background = background
        self.shape = (*X.shape, 1)
        self.predictor = MaskedRowPredictor(lambda X: X[:, :3].prod(1), X, background, self.shape)
        self.max_steps = self.predictor.max_steps
        self.n_paths = np.zeros(len(background))

    def __call__(self, paths):
        self.n_paths += np.bincount(paths.background_rows, minlength=len(self.background))
        return self.predictor(paths)

    def values(self, weight):
        return shapley.shapley_values(self, self.shape, weight / weight.sum())[..., 0]

    def errors(self, weight):
        x = self.X[:, None]
        b = self.background
        exact = np.zeros(self.X.shape)
        for i, j, k in (0, 1, 2), (1, 2, 0), (2, 0, 1):
            alike = x[..., j] * x[..., k] + b[:, j] * b[:, k]
            unlike = x[..., j] * b[:, k] + b[:, j] * x[..., k]
            exact[:, i] = (x[..., i] - b[:, i]) * (alike / 3 + unlike / 6) @ weight / weight.sum()
        return abs(self.values(weight) - exact).sum(axis=1) / abs(exact).sum(axis=1)


def product(n_columns, n_background, mean=0.0):
    X = np.random.default_rng(0).normal(mean, size=(10 + n_background, n_columns))
    return Product(X[:10], X[10:])


@pytest.mark.parametrize("index", [0, 1, 70])
def test_every_order_is_equally_likely(index):
    ranks = draw_ranks(np.arange(12_000), np.full(12_000, index), 5)
    counts = Counter(map(tuple, ranks.tolist()))
    assert counts.keys() == set(itertools.permutations(range(5)))
    assert stats.chisquare(list(counts.values())).pvalue > 1e-4


@pytest.mark.parametrize("n_columns", [4, 33])
def test_an_order_does_not_depend_on_those_drawn_with_it(n_columns):
    background_rows, indices = np.random.default_rng(0).integers(200, size=(2, 50))
    together = draw_ranks(background_rows, indices, n_columns)
    assert_array_equal(draw_ranks(background_rows[7:8], indices[7:8], n_columns), together[7:8])
    assert_array_equal(np.sort(together), np.tile(np.arange(n_columns), (50, 1)))


def test_a_sequence_puts_each_of_three_columns_between_the_others_more_evenly_than_chance():
    ranks = draw_ranks(np.zeros(24, int), np.arange(24), 9)
    triples = ranks[:, list(itertools.combinations(range(9), 3))]
    is_between = triples == np.median(triples, axis=2, keepdims=True)
    deviation_by_chance = math.sqrt(1 / 3 * 2 / 3 / 24)
    assert is_between.mean(axis=0).std() < deviation_by_chance / 2


def test_lone_orders_put_each_column_before_another_half_of_the_time():
    ranks = draw_lone_ranks(np.arange(100), 20)
    assert_array_equal((ranks[:, :1] < ranks[:, 1:]).sum(axis=0), 50)


@pytest.mark.parametrize(("n_columns", "n_background"), [(4, 100), (8, 1), (8, 100), (40, 10)])
def test_the_second_round_brings_a_product_near_its_formula(n_columns, n_background):
    assert product(n_columns, n_background).errors(np.ones(n_background)).mean() < 0.065


def test_one_path_for_each_background_row_converges_with_their_number():
    assert product(20, 2000, mean=1).errors(np.ones(2000)).mean() < 0.04


def test_further_orders_go_to_the_background_rows_that_need_them():
    game = product(8, 100)
    game.background[0] *= 10
    game = Product(game.X, game.background)
    weight = np.r_[np.ones(99), 0]
    assert game.errors(weight).mean() < 0.05
    assert game.n_paths[0] > 10 * np.median(game.n_paths)
    assert game.n_paths[-1] == 0


def test_batches_change_nothing():
    game = product(8, 30)
    weight = np.arange(30.0)
    expected = game.values(weight)
    game.max_steps = 1000
    assert_allclose(game.values(weight), expected, atol=1e-12)


def test_a_background_that_is_taken_in_parts_is_about_as_accurate(monkeypatch):
    game = product(8, 100)
    weight = np.arange(100.0)
    whole = game.errors(weight).mean()
    monkeypatch.setattr(shapley, "CHUNK_CELLS", 8 * 30)
    assert game.errors(weight).mean() < 2 * whole
