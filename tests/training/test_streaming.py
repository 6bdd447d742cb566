"""partial_fit on a Dask array or a memory-mapped file. Blocks are made small for the tests."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch.callbacks import Callback

from sknest import NestNetClassifier, NestNetRegressor
from sknest._data import blocks

N_ROWS, BLOCK_ROWS = 6000, 500
SMALL = {"hidden_layer_sizes": 16, "batch_size": 32, "random_state": 0}
X = np.random.default_rng(0).normal(size=(N_ROWS, 2))
y = X[:, 0] - X[:, 1]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", BLOCK_ROWS * (2 + blocks._ROW_OVERHEAD))


@pytest.fixture
def mapped(tmp_path):
    def on_disk(array):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", array)
        return np.load(path, mmap_mode="r")

    return on_disk


def chunked(array):
    return da.from_array(array, chunks=(170, *array.shape[1:]))


@pytest.fixture(params=["dask", "memmap"])
def lazy(request, mapped):
    return chunked if request.param == "dask" else mapped


def test_a_pass_trains_on_every_row_once_in_a_new_order(lazy):
    seen = []

    class Spy(Callback):
        def on_train_begin(self, net, X, y):
            seen.append(X.X[:, 0])

    numbered = np.column_stack([np.arange(N_ROWS), X[:, 0]])
    model = NestNetRegressor(**SMALL, scaling=None, skorch_callbacks=[Spy()])
    orders = []
    for _ in range(2):
        model.partial_fit(lazy(numbered), y)
        assert BLOCK_ROWS / 2 <= min(map(len, seen)) <= max(map(len, seen)) < 2 * BLOCK_ROWS
        orders.append(np.concatenate(seen))
        assert_array_equal(np.sort(orders[-1]), np.arange(N_ROWS))
        seen.clear()
    assert not np.array_equal(*orders)


def test_a_call_is_one_iteration_with_the_mean_loss_of_its_rows(lazy):
    frozen = {"learning_rate_init": 1e-12, "dropout": 0.0, "n_estimators": 2}
    model = NestNetRegressor(**SMALL | frozen).fit(X, y)
    lengths = [len(net.history) for net in model.nets_]
    streamed, whole = pickle.loads(pickle.dumps(model)).partial_fit(lazy(X), y), model
    whole.partial_fit(X, y)
    assert streamed.n_iter_ == whole.n_iter_ == max(lengths) + 1
    assert_allclose(streamed.loss_curve_, whole.loss_curve_, rtol=1e-5)
    assert [net.history[-1, "epoch"] for net in streamed.nets_] == [n + 1 for n in lengths]


def test_rows_sorted_by_class_are_learned(lazy):
    ordered = X[np.argsort(X[:, 0])]
    labels = np.where(ordered[:, 0] > 0, "up", "down")
    model = NestNetClassifier(**SMALL).partial_fit(lazy(ordered), lazy(labels), ["down", "up"])
    assert model.score(ordered, labels) > 0.9


@pytest.mark.parametrize("chunk_rows", [50, 400, 1500])
def test_every_block_of_a_sorted_array_holds_every_class(chunk_rows):
    labels = np.repeat(np.arange(4), N_ROWS // 4)
    source = blocks.RowBlocks(da.from_array(X, (chunk_rows, 2)), labels, None)
    for block in source.plan(np.random.default_rng(0)):
        found = source.read(block)[1]
        assert set(found) == {0, 1, 2, 3}
        assert len(found) < 2 * max(BLOCK_ROWS, chunk_rows)


def test_the_first_call_learns_a_level_that_its_sample_missed():
    table = np.column_stack([np.repeat(list("ab"), N_ROWS // 2).astype(object), X[:, 0]])
    table[:200:2, 0] = np.repeat([f"rare {i}" for i in range(10)], 10)
    model = NestNetRegressor(**SMALL).partial_fit(chunked(table), y)
    assert len(model.categories_[0]) == 12


def test_the_first_call_learns_the_categories_of_every_block():
    table = np.column_stack([np.repeat(list("abcd"), N_ROWS // 4).astype(object), X[:, 0]])
    model = NestNetRegressor(**SMALL).partial_fit(chunked(table), y)
    assert sorted(model.categories_[0]) == list("abcd")


def test_y_and_the_weights_may_be_of_any_kind(lazy, mapped):
    weight = np.arange(N_ROWS) % 3 + 1.0
    kinds = [(np.array, np.array), (chunked, mapped), (mapped, chunked), (pd.Series, list)]
    models = [NestNetRegressor(**SMALL).partial_fit(lazy(X), a(y), b(weight)) for a, b in kinds]
    for model in models[1:]:
        assert_array_equal(model.predict(X), models[0].predict(X))


def test_data_within_one_block_is_treated_as_if_in_memory(lazy):
    head = X[:BLOCK_ROWS], y[:BLOCK_ROWS], np.arange(BLOCK_ROWS)
    expected = NestNetRegressor(**SMALL).partial_fit(*head).predict(X)
    assert_array_equal(NestNetRegressor(**SMALL).partial_fit(*map(lazy, head)).predict(X), expected)


def test_sparse_chunks_and_several_labels():
    labels = (X > 0).astype(int)
    model = NestNetClassifier(**SMALL)
    model.partial_fit(chunked(X).map_blocks(sparse.csr_matrix), chunked(labels))
    assert model.score(X, labels) > 0.8


def test_blocks_of_zero_weight_have_no_influence():
    weight, chunks = np.arange(N_ROWS) >= 2 * BLOCK_ROWS, (BLOCK_ROWS, 2)
    spoiled = np.where(weight[:, None], X, 1e6)
    a, b = (
        NestNetRegressor(**SMALL).partial_fit(da.from_array(rows, chunks), y, weight)
        for rows in (X, spoiled)
    )
    assert_array_equal(a.predict(X), b.predict(X))
    for model in a, NestNetRegressor():
        with pytest.raises(ValueError, match="All weights are zero"):
            model.partial_fit(chunked(X), y, 0)


def test_a_bad_block_undoes_the_whole_call(lazy):
    model = NestNetRegressor(**SMALL).partial_fit(lazy(X), y)
    twin, fresh = pickle.loads(pickle.dumps(model)), NestNetRegressor(**SMALL)
    for row in 0, N_ROWS // 2, -1:  # Whatever the order, one of these is met after some training.
        spoiled = X.copy()
        spoiled[row] = np.inf
        for each in model, fresh:
            with pytest.raises(ValueError, match="infinity"):
                each.partial_fit(lazy(spoiled), y)
    assert vars(fresh) == vars(NestNetRegressor(**SMALL))
    assert model.loss_curve_ == twin.loss_curve_
    assert_array_equal(model.partial_fit(X, y).predict(X), twin.partial_fit(X, y).predict(X))


def test_wrong_and_unknown_lengths_are_refused(lazy):
    with pytest.raises(ValueError, match="y needs an entry for each of the 6,000 rows"):
        NestNetRegressor().partial_fit(lazy(X), y[1:])
    with pytest.raises(ValueError, match=r"X\.compute_chunk_sizes"):
        NestNetRegressor().partial_fit(chunked(X)[chunked(y) > 0], y)


def test_memory_stays_far_below_the_size_of_the_data(mapped, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2**16)
    wide = np.random.default_rng(0).normal(size=(100_000, 50))
    model = NestNetRegressor(4, feature_channels=0)
    NestNetRegressor(4, feature_channels=0).partial_fit(wide[:50], wide[:50, 0])  # Loads kernels.
    data = mapped(wide), mapped(wide[:, 0])
    tracemalloc.start()
    try:
        model.partial_fit(*data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < wide.nbytes / 6


def test_progress_is_shown_by_block(capsys):
    NestNetRegressor(**SMALL, verbose=1).partial_fit(chunked(X), y)
    shown = capsys.readouterr().err
    assert "block" in shown
    assert "epoch" not in shown
