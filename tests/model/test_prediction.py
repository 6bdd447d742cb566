"""Prediction, and the fitted model as a torch module."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from torch import nn

from tests.small import classifier, plane, regressor

X, y = plane()
ROWS = np.arange(len(X))
TABLE = pd.DataFrame(
    {
        "colour": np.array(["red", "green", None])[ROWS % 3],
        "wild": np.sinh(4 * X[:, 0]),
        "flag": y > 0,
        "key": [f"row {i}" for i in ROWS],
        "gaps": np.where(ROWS % 5, X[:, 1], np.nan),
        "constant": 2.0,
        "empty": np.nan,
        "town": pd.Categorical(ROWS % 20),
    }
)


def test_a_row_alone_equals_the_same_row_in_a_batch(engine):
    params = {"hidden_layer_sizes": (100, 37), "batch_norm": True, "n_estimators": 2}
    model = classifier(**params, max_iter=2, engine=engine).fit(TABLE, y > 0)
    together = model.predict_proba(TABLE)
    assert together.dtype == np.float64
    for row in 0, 127, 199:
        assert_allclose(model.predict_proba(TABLE[row : row + 1])[0], together[row], atol=1e-13)


def test_rows_keep_their_order_across_chunks(engine):
    model = regressor(hidden_layer_sizes=(4000,), max_iter=1, engine=engine).fit(TABLE, y)
    rows = np.random.default_rng(0).integers(len(X), size=1200)
    assert_allclose(model.predict(TABLE.iloc[rows]), model.predict(TABLE)[rows], atol=1e-12)


def test_no_layer_is_given_all_rows_at_once():
    model = regressor(hidden_layer_sizes=(2000,), max_iter=1, engine="torch").fit(X, y)
    sizes = []
    model.nets_[0].module_.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    model.predict(plane(5000)[0])
    assert sum(sizes) == 5000
    assert max(sizes) <= 1250


def test_a_wide_sparse_table_is_never_made_dense_as_a_whole(engine):
    n_rows, n_columns = 4000, 5000
    columns = np.random.default_rng(0).integers(n_columns, size=n_rows)
    table = sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), columns)), (n_rows, n_columns))
    target = columns % 2
    model = regressor(hidden_layer_sizes=(2,), max_iter=1, early_stopping=True, engine=engine)
    model.fit(table[:50], target[:50]).predict(table[:1])  # Compiling takes memory of its own.
    tracemalloc.start()
    try:
        model.fit(table, target).predict(table)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * n_rows * n_columns  # The bytes of one dense float32 copy.


def as_numbers(table, categories):
    """Follow the description of ``module_``'s input."""
    numbers = table.assign(key=0.0)
    for position, levels in categories.items():
        cells = [None if pd.isna(cell) else cell for cell in table.iloc[:, position]]
        numbers.isetitem(position, [levels.index(c) + 1 if c in levels else 0 for c in cells])
    return torch.tensor(numbers.to_numpy(float))


@pytest.mark.parametrize("scaling", ["robust", "standard"])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (classifier(batch_norm=True), ROWS % 3),
        (classifier(dropout=0.3), X > 0),
        (regressor(height=3), 1e6 + y),
        (regressor(loss="poisson"), np.exp(X)),
    ],
    ids=["multiclass", "multilabel", "one target", "poisson"],
)
def test_the_module_computes_the_predictions(model, target, scaling):
    model.set_params(n_estimators=2, max_iter=2, scaling=scaling).fit(TABLE, target)
    new = TABLE.assign(colour=TABLE.colour.replace("red", "pink"), constant=5.0)
    expected = getattr(model, "predict_proba", model.predict)(new)
    computed = model.module_(as_numbers(new, model.categories_)).detach().numpy()
    assert_allclose(computed, expected, rtol=0, atol=1e-3, strict=True)


def test_the_module_gives_gradients_in_the_users_units():
    model = regressor(max_iter=3).fit(100 * X, 10 * y)
    point = torch.tensor([[12.0, -34.0, 56.0]], dtype=torch.float64, requires_grad=True)
    model.module_(point).backward()
    steps = 1e-4 * np.eye(3)
    above, below = (model.predict(point.detach().numpy() + s) for s in (steps, -steps))
    assert_allclose(point.grad[0], (above - below) / 2e-4, atol=1e-5)


def test_height_1_is_a_plain_relu_network(engine):
    model = regressor(height=1, scaling=None, max_iter=2, engine=engine).fit(X, y)
    first, last = [m for m in model.module_.modules() if isinstance(m, nn.Linear)]
    outputs = last(first(torch.tensor(X).float()).relu()).detach().numpy()[:, 0]
    assert_allclose(model.predict(X), outputs * y.std() + y.mean(), atol=1e-5)


AFFINE = (3 + 1) * 8 + (8 + 1) * 4 + (4 + 1) * 1


@pytest.mark.parametrize(
    ("params", "count"),
    [
        ({"height": 1, "feature_channels": "auto"}, AFFINE),
        ({}, AFFINE + 10),
        ({"batch_norm": True}, AFFINE + 10),
        ({"height": 3}, AFFINE + 2 * 10),
        ({"activation_sharing": "layer"}, AFFINE + 2 * 10),
        ({"activation_sharing": "neuron"}, AFFINE + 12 * 10),
        ({"activation_init": "grid", "activation_layer_sizes": 8}, AFFINE + 9),
        ({"n_estimators": 3}, 3 * (AFFINE + 10)),
    ],
    ids=str,
)
def test_n_parameters_counts_the_trainable_numbers(params, count):
    shape = {"hidden_layer_sizes": (8, 4), "activation_layer_sizes": 3, "feature_channels": 0}
    assert regressor(**shape | params, max_iter=1).fit(X, y).n_parameters_ == count
