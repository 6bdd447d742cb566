"""A call that fails or is interrupted leaves the model as it was."""

import copy

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EarlyStopping

from tests.small import RaiseAt, classifier, halves, plane, regressor

X, y = plane()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_reaches_the_caller_and_leaves_no_model(n_jobs, engine):
    given = [EarlyStopping("train_loss"), RaiseAt(2, KeyboardInterrupt)]
    model = regressor(skorch_callbacks=given, n_estimators=3, n_jobs=n_jobs, engine=engine)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert vars(model).keys() == model.get_params().keys()
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_ctrl_c_ends_a_search():
    grid = {"skorch_callbacks": [None, [RaiseAt(1, KeyboardInterrupt)]]}
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(regressor(max_iter=2), grid, cv=2).fit(X, y)


@pytest.mark.parametrize("make", [classifier, regressor])
def test_divergence_names_the_learning_rate(make, engine):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init=1e\+20"):
        make(learning_rate_init=1e20, engine=engine).fit(*halves())


def test_a_search_scores_a_diverged_fit_as_an_error():
    grid = {"learning_rate_init": [0.02, 1e20]}
    search = GridSearchCV(classifier(max_iter=3), grid, cv=2, error_score=-1)
    with pytest.warns(FitFailedWarning):
        search.fit(*halves())
    assert search.cv_results_["mean_test_score"][1] == -1


def test_a_failed_refit_keeps_the_earlier_model():
    table = pd.DataFrame(X, columns=list("abc"))
    model = classifier(max_iter=2).fit(table, y > 0)
    before = model.predict_proba(table)
    with pytest.raises(RuntimeError):
        model.set_params(skorch_callbacks=[RaiseAt(1, RuntimeError)]).fit(
            X[:, :2], ["a", "b"] * 100
        )
    assert model.classes_.tolist() == [False, True]
    assert_array_equal(model.predict_proba(table), before)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("failure", "exception"),
    [
        ({"skorch_callbacks": [RaiseAt(3, KeyboardInterrupt)], "n_jobs": 2}, KeyboardInterrupt),
        ({"learning_rate_init": 1e20}, ValueError),
    ],
    ids=["interrupted", "diverged"],
)
def test_a_failed_continuation_leaves_no_trace(method, failure, exception, engine):
    model = regressor(n_estimators=2, max_iter=2, warm_start=True, batch_norm=True, engine=engine)
    untouched, params = copy.deepcopy(model.fit(X, y)), model.get_params()
    with pytest.raises(exception):
        getattr(model.set_params(**failure), method)(X, -y)
    model.set_params(**params)
    assert_array_equal(model.predict(X), untouched.predict(X))
    assert model.fit(X, y).loss_curve_ == untouched.fit(X, y).loss_curve_
