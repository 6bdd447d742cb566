"""An X_val that a Pipeline left untransformed is refused, and a later period is not."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

from tests.small import classifier, regressor

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(300, 6))
FLATS = pd.DataFrame(
    {
        "area": RNG.lognormal(4, 0.4, 300),
        "floor": RNG.integers(0, 9, 300),
        "age": RNG.integers(0, 90, 300),
        "district": RNG.choice(["harbour", "centre", "hills"], 300),
    }
)
TABLES = {
    "iris": datasets.load_iris().data,
    "wine": datasets.load_wine().data,
    "cancer": datasets.load_breast_cancer().data,
    "float32": np.float32(datasets.load_breast_cancer().data),
    "unrounded": 200 + 10 * NORMAL,
}
SCALERS = [StandardScaler(), MinMaxScaler(), RobustScaler(), QuantileTransformer(n_quantiles=47)]
pytestmark = pytest.mark.filterwarnings("ignore:.*far outside its training range")


def labels(X):
    """Most of these tests classify, which is faster: a regression also fits its intervals."""
    return np.arange(X.shape[0]) % 3 == 0


def fit_pipeline(step, X, transform_input=None):
    """Every fourth row is for validation."""
    y = labels(X)
    is_valid = np.arange(X.shape[0]) % 4 == 0
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier(max_iter=1).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(sklearn.clone(step), model, transform_input=transform_input)
        pipeline.fit(X[~is_valid], y[~is_valid], X_val=X[is_valid], y_val=y[is_valid])
    return model


def assert_needs_transform_input(step, X):
    with pytest.raises(ValueError, match=r'transform_input=\["X_val"\]'):
        fit_pipeline(step, X)
    assert len(fit_pipeline(step, X, ["X_val"]).validation_scores_) == 1


def assert_passes(X, X_val, make=classifier):
    model = make(max_iter=1).fit(X, labels(X), X_val=X_val, y_val=labels(X_val))
    assert len(model.validation_scores_) == 1


@pytest.mark.parametrize("step", [*SCALERS, PCA()], ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_that_missed_its_scaler_is_refused(name, step):
    assert_needs_transform_input(step, TABLES[name])


def on_columns(step, columns):
    return make_column_transformer((step, columns), remainder="passthrough")


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(lambda rows: rows.assign(area=np.log(rows["area"]))),
        FunctionTransformer(lambda rows: rows.assign(age=np.log1p(rows["age"]))),
        on_columns(StandardScaler(), ["area"]),
        on_columns(StandardScaler(), ["area"]).set_output(transform="pandas"),
        on_columns(OneHotEncoder(), ["district"]),
        on_columns(OrdinalEncoder(), ["district"]),
    ],
    ids=["logarithm", "log1p", "scaler", "other names", "more columns", "text"],
)
def test_one_column_that_missed_its_step_is_enough(step):
    assert_needs_transform_input(step, FLATS)


def test_sparse_counts_that_missed_their_weighting_are_refused():
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.2, (300, 50)))
    assert_needs_transform_input(TfidfTransformer(), counts)
    assert_passes(counts[:200], counts[200:].toarray())


def test_the_error_shows_a_column_and_the_model_stays_as_it_was():
    X = pd.DataFrame({"a": np.linspace(0, 1, 50), "b": np.linspace(-1, 1, 50)})
    model = regressor(max_iter=1, warm_start=True).fit(X, X["a"])
    message = "2 of 2 numeric columns. Column 'a' runs from 0 to 1 in X, but from 5 to 6 in X_val"
    with pytest.raises(ValueError, match=message):
        model.fit(X, X["a"], X_val=X + 5, y_val=X["a"])
    assert model.n_iter_ == 1


@pytest.mark.parametrize("n_drifted", [1, 2, 3])
@pytest.mark.parametrize(("factor", "shift"), [(1, 5), (1, 1000), (10, 0), (5, 50), (0, 7.5)])
@pytest.mark.parametrize("decimals", [2, 15])
def test_a_few_columns_may_drift_far(n_drifted, factor, shift, decimals):
    X = NORMAL.copy()
    X[200:, :n_drifted] = factor * X[200:, :n_drifted] + shift
    assert_passes(X[:200].round(decimals), X[200:].round(decimals))


@pytest.mark.parametrize(
    "X",
    [
        np.exp(np.linspace(0, 5, 300))[:, None] * [1, 2, 3] + NORMAL[:, :3],
        NORMAL.cumsum(axis=0),
        np.c_[np.exp(np.linspace(0, 60, 300)), NORMAL],
        np.r_[0:270, 2000:2030][:, None],
    ],
    ids=["all columns grow", "random walks", "one column explodes", "only a time, after a gap"],
)
def test_the_last_tenth_of_a_series_passes(X):
    assert_passes(X[:270], X[270:], regressor)


@pytest.mark.parametrize("n_rows", [1, 5, 10, 100])
def test_rows_that_were_only_rounded_pass(n_rows):
    assert_passes(NORMAL[:200], NORMAL[200:][:n_rows].round(3), regressor)
