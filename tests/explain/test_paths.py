"""The predictions along paths, in NumPy and in Numba, against those for rows that are built."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline

from sknest import explain
from sknest._data.table import Table
from sknest._explain.folded_predictor import FoldedPredictor, PathEnds
from sknest._explain.masked_rows import MaskedRowPredictor
from sknest._explain.shapley import Paths
from sknest._model.compiled import choice
from tests.small import classifier, goes_far, regressor

rng = np.random.default_rng(0)
# Levels that go together, so that some mixed rows have a known pair of them, and others have not.
CITY = rng.integers(40, size=1200)
TABLE = pd.DataFrame(
    {
        "size": np.where(rng.random(1200) < 0.1, np.nan, rng.normal(size=1200)),
        "city": CITY.astype(str),
        "name": [f"row {i}" for i in range(1200)],
        "agent": ((CITY // 10 * 10) + rng.integers(10, size=1200)).astype(str),
        "rooms": rng.integers(1, 4, 1200),
        "firm": ((CITY // 5 * 5) + rng.integers(5, size=1200)).astype(str),
        "day": pd.date_range("2020-01-01", periods=1200),
    }
).astype({"city": "category", "agent": "category", "firm": "category"})
PRICE = (TABLE["rooms"] + (CITY + TABLE["agent"].cat.codes) % 3 + rng.random(1200)).to_numpy()
X = rng.normal(size=(300, 5))


@pytest.fixture(params=["numpy", "numba"])
def engine(request, monkeypatch):
    monkeypatch.setattr(choice.LOADER, "is_worth_using", lambda _: request.param == "numba")


def assert_predicts_paths(model, rows, background, atol=2e-5):
    predict = getattr(model, "predict_proba", model.predict)
    n_rows, n_columns = rows.shape
    rng = np.random.default_rng(0)
    paths = Paths(
        rng.integers(n_rows, size=203),
        rng.integers(background.shape[0], size=203),
        rng.random((203, n_columns)).argsort(),
    )
    expected = MaskedRowPredictor(predict, rows, background, (n_rows, n_columns, 1))(paths)
    ends = [PathEnds(Table(table), predict(table)) for table in (rows, background)]
    assert_allclose(
        FoldedPredictor.of(model._current_ensemble(), *ends)(paths), expected, rtol=0, atol=atol
    )


@pytest.fixture(
    scope="module",
    params=[
        regressor(hidden_layer_sizes=(40, 7, 33), n_estimators=2, value_embeddings=True),
        regressor(hidden_layer_sizes=(), loss="poisson"),
        regressor(height=1, loss="quantile", quantile=[0.2, 0.8]),
        classifier(height=3, activation_sharing="neuron", batch_norm=True),
        classifier(activation_init="grid"),
    ],
)
def paired(request):
    model = request.param.set_params(target_statistics=True, max_iter=2)
    model.fit(TABLE, PRICE.astype(int))
    assert len(model._current_ensemble().encoder.derived.pairs) == 3
    return model


@pytest.mark.usefixtures("engine")
class TestEachEngine:
    def test_paths_through_pairs_of_levels_have_the_predictions_of_built_rows(self, paired):
        assert_predicts_paths(paired, TABLE[:30], TABLE[25:90])

    def test_a_column_with_the_value_of_all_the_background_gets_exactly_zero(self, paired):
        same = TABLE[TABLE["city"] == "7"]
        values = explain(paired, same[:2], same[2:8]).values
        assert not values[:, [1, 2]].any()
        assert values[:, 3].any()

    def test_a_row_gets_nothing_against_itself_and_all_against_one_other_cell(self, paired):
        row = TABLE[:1]
        assert not explain(paired, row, row).values.any()
        values = explain(paired, row, row.assign(size=2.0)).values
        assert values[:, 0].any()
        assert not values[:, 1:].any()

    def test_a_column_without_weights_gets_exactly_zero(self):
        model = regressor(height=1, max_iter=1).fit(X, X.prod(axis=1))
        with torch.no_grad():
            for tensor in model.nets_[0].module_.parameters():
                if tensor.shape[1:] == (5,):
                    tensor[:, 2] = 0
        assert explain(model, X[:2], X[-5:]).values.any(axis=0).tolist() == [1, 1, 0, 1, 1]

    @goes_far
    @pytest.mark.parametrize("far", [1e2, 1e7, 1e25])
    def test_a_far_value_in_the_background_leaves_no_rounding_error_behind(self, far):
        model = classifier(scaling="standard", max_iter=2).fit(X, X[:, 0] * X[:, 1] > 0)
        background = X[-3:].copy()
        background[0, 1] = far
        built = explain(make_pipeline(model), X[:2], background)
        assert_allclose(explain(model, X[:2], background).values, built.values, atol=1e-4)

    def test_a_wide_sparse_table_is_explained_in_bounded_memory(self):
        wide = sparse.random_array((200, 2000), density=0.01, format="csr", random_state=0)
        model = regressor(feature_channels=0, max_iter=1).fit(wide, wide.sum(axis=1))
        explain(model, wide[:1], wide[1:2])  # It may compile.
        tracemalloc.start()
        result = explain(model, wide[:3], wide[100:])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 100e6
        assert_allclose(result.values.sum(axis=1) + result.base_values, model.predict(wide[:3]))
        is_all_zeros = abs(wide[[0, *range(100, 200)]]).sum(axis=0) == 0
        assert not result.values[0, is_all_zeros].any()


def test_the_kernels_give_a_row_the_same_values_in_any_company(paired, monkeypatch):
    monkeypatch.setattr(choice.LOADER, "is_worth_using", lambda _: True)
    together = explain(paired, TABLE[:5], TABLE[-20:]).values
    assert_array_equal(explain(paired, TABLE[:5], TABLE[-20:]).values, together)
    assert_allclose(explain(paired, TABLE[4:5], TABLE[-20:]).values, together[4:], atol=1e-6)
