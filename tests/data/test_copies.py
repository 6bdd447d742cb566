"""Copies of a row stay in one fold. Rows that agree by chance are not copies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from skorch.callbacks import Callback

from sknest._data.copies import find_copies
from sknest._training import encoding
from tests.small import classifier, noise, regressor

rng = np.random.default_rng(0)
N = 300
ROWS = {
    "join": np.repeat(np.arange(N), 3),
    "bootstrap": rng.integers(N, size=N),
    "oversampling": np.r_[np.arange(N), rng.integers(30, size=200)],
}
TABLES = {
    "numbers": rng.normal(size=(N, 3)),
    "gaps": np.where(rng.random((N, 6)) < 0.1, np.nan, rng.normal(size=(N, 6))),
    "many few-valued columns": rng.integers(4, size=(N, 20)),
    "sparse": sparse.random_array((N, 400), density=0.05, format="csr", random_state=rng),
    "frame": pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(N), "D"),
            "town": rng.choice(list("abcde"), N),
            "amount": rng.integers(10_000, size=N),
        }
    ),
}


def take(X, rows):
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


@pytest.fixture
def copies_in(monkeypatch):
    """Fits a model, and returns the number that training gave to each row's set of copies."""
    found = []

    def record(encoder, sample):
        found.append(find_copies(encoder, sample))
        return found[-1]

    def fit(X, y, make=regressor):
        make(max_iter=1, early_stopping=True).fit(X, y)
        return np.arange(len(y)) if found[-1] is None else found[-1]

    monkeypatch.setattr(encoding, "find_copies", record)
    return fit


class KeepHoldout(Callback):
    def on_epoch_begin(self, net, dataset_train, dataset_valid, **kwargs):
        net.held_out = dataset_valid.index


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("source", ROWS)
def test_copies_are_found(table, source, copies_in):
    rows = ROWS[source]
    y = np.random.default_rng(1).integers(2, size=N)
    found = copies_in(take(TABLES[table], rows), y[rows], classifier)
    assert_array_equal(found, pd.factorize(rows)[0])


def test_a_numeric_target_gives_away_the_copies_of_a_few_valued_table(copies_in):
    rng = np.random.default_rng(1)
    rows = ROWS["join"]
    X = rng.integers(6, size=(N, 4))
    y = rng.normal(size=N)
    assert_array_equal(copies_in(X[rows], y[rows]), rows)


def survey(seed):
    """Few-valued columns, in which many rows agree by chance, and a class."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(n_values, size=400) for n_values in (2, 2, 2, 4, 50)])
    return X, rng.random(400) < 0.15 + 0.2 * X[:, 0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", ["nothing", "two", "three", "bootstrap", "minority"])
def test_a_survey_that_was_copied_has_about_as_many_sets_as_originals(source, seed, copies_in):
    X, y = survey(seed)
    rows = {
        "nothing": np.arange(400),
        "two": np.tile(np.arange(400), 2),
        "three": np.repeat(np.arange(400), 3),
        "bootstrap": np.random.default_rng(seed).integers(400, size=400),
        "minority": np.repeat(np.arange(400), 1 + 2 * y),
    }[source]
    n_sets = len(set(copies_in(X[rows], y[rows], classifier)))
    assert n_sets == pytest.approx(len(set(rows)), rel=0.01 if source == "nothing" else 0.2)


def test_an_ignored_identifier_hides_no_copy(copies_in):
    rows = ROWS["join"]
    X = TABLES["frame"].iloc[rows].assign(line=[f"line {i:x}" for i in range(len(rows))])
    assert_array_equal(copies_in(X, np.random.default_rng(1).normal(size=N)[rows]), rows)


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_agree_by_chance_are_not_copies(seed, copies_in):
    rng = np.random.default_rng(seed)
    n_columns = rng.integers(2, 12)
    n_values = rng.integers(2, 5)
    tendency = rng.normal(size=(1500, 1))  # Makes the columns depend on each other.
    X = (tendency + rng.normal(size=(1500, n_columns)) + n_values / 2).clip(0, n_values - 1).round()
    y = X[:, 0] + rng.normal(size=1500) > n_values / 2
    assert len(np.unique(X, axis=0)) < 1500
    assert_array_equal(copies_in(X, y, classifier), np.arange(1500))


@pytest.mark.parametrize("n_values", [(100,), (24,), (2, 2, 2, 2, 2, 2), (12, 7)])
@pytest.mark.parametrize("make", [regressor, classifier])
def test_a_lookup_table_that_lists_every_x_has_no_copies(n_values, make, copies_in):
    cells = np.tile(np.arange(np.prod(n_values)), 10)
    X = np.char.add("level ", np.column_stack(np.unravel_index(cells, n_values)).astype(str))
    y = np.random.default_rng(0).normal(size=len(cells))[cells]
    found = copies_in(X, y if make is regressor else y > 0, make)
    assert_array_equal(found, np.arange(len(cells)))


def test_a_price_list_with_exceptions_keeps_its_levels():
    rng = np.random.default_rng(0)
    products = rng.integers(200, size=1500)
    names = np.where(rng.random(1500) < 0.03, "other", np.char.add("p", products.astype(str)))
    model = regressor(max_iter=1).fit(names[:, None], rng.normal(size=200)[products])
    assert len(model.categories_[0]) > 190


def test_repeated_measurements_are_not_copies(copies_in):
    X = TABLES["numbers"][ROWS["join"]]
    y = np.random.default_rng(1).normal(size=3 * N)
    assert_array_equal(copies_in(X, y), np.arange(3 * N))


def test_a_rare_class_does_not_make_copies_of_repeated_measurements(copies_in):
    X = TABLES["numbers"][ROWS["join"]]
    y = np.random.default_rng(1).random(3 * N) < 0.02
    assert_array_equal(copies_in(X, y, classifier), np.arange(3 * N))


def test_a_few_copies_with_another_label_are_still_copies(copies_in):
    rng = np.random.default_rng(1)
    rows = ROWS["join"]
    y = rng.integers(2, size=N)[rows] ^ (rng.random(3 * N) < 0.04)
    assert_array_equal(copies_in(TABLES["numbers"][rows], y, classifier), rows)


def test_rows_that_differ_in_a_level_too_rare_to_learn_are_not_copies(copies_in):
    rows = np.repeat(np.arange(N), 5)
    items = [f"common {i % 5}" if i % 5 < 3 else f"rare {i:x}" for i in range(5 * N)]
    X = pd.DataFrame(TABLES["numbers"][rows], columns=["a", "b", "c"]).assign(item=items)
    assert_array_equal(copies_in(X, rows % 2, classifier), np.arange(5 * N))


def test_no_held_out_row_has_a_copy_in_training_unless_groups_say_so():
    X, y = noise(N)
    rows = ROWS["join"]
    model = regressor(max_iter=1, early_stopping=True, skorch_callbacks=[KeepHoldout()])

    def held_out_copies(**given):
        held_out = model.fit(X[rows], y[rows], **given).nets_[0].held_out
        return set(np.bincount(rows[held_out])) - {0}

    assert held_out_copies() == {3}
    assert held_out_copies(groups=np.arange(3 * N)) == {1, 2, 3}


@pytest.mark.parametrize("source", ["join", "bootstrap"])
def test_intervals_cover_new_rows(source):
    X, y = noise(N + 3000)
    model = regressor(hidden_layer_sizes=(64,), max_iter=60, early_stopping=True, n_estimators=3)
    low, high = model.fit(X[ROWS[source]], y[ROWS[source]]).predict_interval(X[N:], coverage=0.9).T
    assert np.mean((low <= y[N:]) & (y[N:] <= high)) > 0.85


def test_an_identifier_does_not_become_levels_through_its_copies():
    X, y = noise(N)
    rows = ROWS["join"]
    table = pd.DataFrame({"x": X[:, 0], "customer": [f"c{i:x}" for i in range(N)]})
    model = regressor(max_iter=1).fit(table.iloc[rows], y[rows])
    assert [column["kind"] for column in model.columns_] == ["number", "ignored"]
