"""Nothing that is stored comes from fewer than three different rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sknest._model.parts.statistics import LevelStatistics
from tests.small import regressor

rng = np.random.default_rng(0)
STAFF = pd.DataFrame(
    {
        "town": [f"town {i}" for i in rng.zipf(1.3, 1500) % 300],
        "job": [f"job {i}" for i in rng.zipf(1.3, 1500) % 200],
    }
)
SALARY = rng.lognormal(11, 0.5, 1500)
ROWS = {
    "as they are": np.arange(1500),
    "each three times": np.repeat(np.arange(1500), 3),
    "a few three times": np.r_[np.arange(1500), np.repeat(np.arange(8), 2)],
    "a few many times": np.r_[np.arange(1500), np.repeat(np.arange(8), 20)],
}


@pytest.fixture(scope="module", params=ROWS)
def model(request):
    rows = ROWS[request.param]
    model = regressor(target_statistics=True, early_stopping=True, n_estimators=3, max_iter=1)
    return model.fit(STAFF.iloc[rows], SALARY[rows])


def tables(model):
    return [net.module_.statistics.table.numpy() for net in model.nets_]


def rows_of_each_entry(model):
    """Return a matrix with a row for each entry of the table, and a 1 for each person in it."""
    ensemble = model._current_ensemble()
    part = ensemble.members[0].architecture.find(LevelStatistics)
    codes = ensemble.encoder.dense(model._read_table(STAFF), slice(None))[:, list(part.columns)]
    people = np.zeros((part.starts[-1], len(STAFF)), dtype=int)
    for start, column in zip(part.starts, codes.T.astype(int), strict=False):
        people[start + column, np.arange(len(STAFF))] = 1
    return part, people


def test_an_entry_of_fewer_than_three_people_says_nothing(model):
    part, people = rows_of_each_entry(model)
    table = tables(model)[0]
    sizes = people.sum(axis=1)
    unknown = np.repeat(table[part.starts[:-1]], np.diff(part.starts), axis=0)
    assert (sizes < 3).sum() > 50
    assert_array_equal(table[sizes < 3], unknown[sizes < 3])
    assert (table[sizes >= 3] != unknown[sizes >= 3]).any(axis=1).mean() > 0.9


def test_no_combination_is_named_or_left_over_for_fewer_than_three_people(model):
    part, people = rows_of_each_entry(model)
    pairs = people[part.starts[2] + 1 :]
    assert len(pairs) > 20
    assert pairs.sum(axis=1).min() >= 3
    levels = np.delete(people[: part.starts[2]], part.starts[:2], axis=0)
    unnamed = levels @ (1 - pairs.sum(axis=0))
    has_pairs = unnamed < levels.sum(axis=1)
    assert not np.isin(unnamed[has_pairs], [1, 2]).any()


def test_the_members_tables_do_not_differ_by_their_held_out_rows(model):
    first, *others = tables(model)
    for other in others:
        assert_array_equal(other, first)
