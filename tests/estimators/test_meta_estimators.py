"""The estimators inside scikit-learn's other tools."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, KFold, cross_validate
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.small import classifier, halves, plane, regressor

X, y = plane()
LABELS = np.where(y > 0, "up", "down")
WEIGHT = np.where(y > 0, 5.0, 1.0)
TABLE = pd.DataFrame({"x": X[:, 0], "sign": np.where(X[:, 1] > 0, "+", "-"), "noise": X[:, 2]})
TARGET = X[:, 0] + 3 * (X[:, 1] > 0)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_column_transformer_may_pass_strings_through(output):
    columns = ColumnTransformer([("scale", StandardScaler(), ["x"])], remainder="passthrough")
    pipeline = make_pipeline(columns, regressor()).set_output(transform=output).fit(TABLE, TARGET)
    assert pipeline.score(TABLE, TARGET) > 0.97
    assert hasattr(pipeline[-1], "feature_names_in_") == (output != "default")


def test_a_column_transformer_may_hand_on_a_sparse_matrix():
    steps = [("hot", OneHotEncoder(), ["sign"]), ("keep", "passthrough", ["x"])]
    pipeline = make_pipeline(ColumnTransformer(steps, sparse_threshold=1), regressor())
    assert pipeline.fit(TABLE, TARGET).score(TABLE, TARGET) > 0.97


def test_worker_processes_give_the_serial_results():
    """One test for searches and for members, as each process has to import torch."""
    model = regressor(max_iter=3, dropout=0.1, n_estimators=2, early_stopping=True)
    model.set_params(activation_init="auto")
    grid = {"height": [1, 2, 3], "feature_channels": ["auto"], "engine": ["compiled", "torch"]}
    scores = [
        GridSearchCV(model, grid, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(TABLE, TARGET)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    ]
    assert_array_equal(*scores)
    assert len(set(scores[0][:3])) == 3
    serial = model.fit(TABLE, TARGET).predict(TABLE)
    with joblib.parallel_config("loky"):
        assert_array_equal(model.set_params(n_jobs=2).fit(TABLE, TARGET).predict(TABLE), serial)


@pytest.mark.parametrize(
    "budget", [{}, {"resource": "max_iter", "min_resources": 3, "max_resources": 27}], ids=str
)
def test_halving_on_rows_or_epochs_finds_the_rate_that_learns(budget):
    model = classifier(early_stopping=True)
    grid = {"learning_rate_init": [1e-9, 1e-8, 0.03]}
    search = HalvingGridSearchCV(model, grid, cv=2, error_score="raise", random_state=0, **budget)
    assert search.fit(X, LABELS).best_params_["learning_rate_init"] == 0.03


def test_halving_may_begin_with_a_handful_of_rows():
    model, grid = regressor(early_stopping=True, max_iter=2), {"height": [2, 3]}
    search = HalvingGridSearchCV(model, grid, cv=2, min_resources=8, random_state=0).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(classifier(), cv=2),
        ensemble.AdaBoostClassifier(classifier(max_iter=5), n_estimators=3, random_state=0),
        ensemble.BaggingClassifier(classifier(), n_estimators=2, random_state=0),
        ensemble.StackingClassifier([("a", classifier()), ("b", classifier(height=1))], cv=2),
        ensemble.VotingClassifier(
            [("a", classifier()), ("b", classifier(height=3))], voting="soft"
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ensembles_of_classifiers_learn_from_weighted_rows(model):
    X_test, y_test = plane(seed=1)
    model.fit(X, LABELS, sample_weight=np.sqrt(WEIGHT))
    assert model.score(X_test, np.where(y_test > 0, "up", "down")) > 0.9


@pytest.mark.parametrize(
    "model",
    [
        ensemble.StackingRegressor([("net", regressor()), ("line", Ridge())], cv=2),
        ensemble.VotingRegressor([("net", regressor()), ("line", Ridge())]),
        TransformedTargetRegressor(regressor(), transformer=StandardScaler()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_wrapped_regressors_learn(model):
    assert model.fit(X, y).score(*plane(seed=1)) > 0.97


def test_several_multiclass_targets_work_through_multi_output():
    targets = np.digitize(X[:, :2], [-0.5, 0.5])
    assert MultiOutputClassifier(classifier()).fit(X, targets).score(X, targets) > 0.9


def test_permutation_importance_ranks_raw_columns():
    model = regressor().fit(TABLE, TARGET)
    x, sign, noise = permutation_importance(model, TABLE, TARGET, random_state=0).importances_mean
    assert sign > x > 20 * abs(noise)


def test_partial_dependence_recovers_the_effect_of_a_level():
    model = regressor().fit(TABLE, TARGET)
    found = partial_dependence(model, TABLE, ["sign"], categorical_features=["sign"])
    effects = dict(zip(found.grid_values[0], found.average[0], strict=True))
    assert effects["+"] - effects["-"] == pytest.approx(3, abs=0.1)


def test_weights_are_routed_to_each_fold(engine):
    train, _ = next(KFold(2).split(X))
    expected = regressor(max_iter=2, engine=engine).fit(X[train], y[train], WEIGHT[train])
    with sklearn.config_context(enable_metadata_routing=True):
        model = regressor(max_iter=2, engine=engine).set_fit_request(sample_weight="importance")
        model.set_score_request(sample_weight=False)
        params = {"importance": WEIGHT}
        found = cross_validate(model, X, y, cv=2, params=params, return_estimator=True)
    assert_array_equal(found["estimator"][0].predict(X), expected.predict(X))


def test_a_pipeline_routes_and_transforms_validation_data():
    X_val, y_val = halves(seed=1)
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier(max_iter=3).set_fit_request(X_val=True, y_val=True)
        steps = [("scale", StandardScaler()), ("net", model)]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X + 50, halves()[1], X_val=X_val + 50, y_val=y_val)
    assert_allclose(model.validation_scores_[-1], pipeline.score(X_val + 50, y_val))
