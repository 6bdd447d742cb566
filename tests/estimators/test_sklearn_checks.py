"""scikit-learn's own checks of the estimator contract."""

import warnings

import pytest
from sklearn.datasets import load_iris
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_classifiers_train,
    check_dataframe_column_names_consistency,
    check_regressors_train,
    parametrize_with_checks,
)

from sknest import NestNetClassifier, NestNetRegressor

KINDS = [NestNetClassifier, NestNetRegressor]
REASON = "Batches and folds are drawn by row, so weights equal repetition only in expectation."
WAIVED = {
    "check_sample_weight_equivalence_on_dense_data": REASON,
    "check_sample_weight_equivalence_on_sparse_data": REASON,
}
PLAIN = {"hidden_layer_sizes": (16,), "n_estimators": 2, "max_iter": 30}
# All five recipes of the defaults, with few members and epochs.
MIXTURE = {"n_estimators": 9, "max_iter": 4}


@parametrize_with_checks(
    [kind(**params) for params in (PLAIN, MIXTURE) for kind in KINDS],
    expected_failed_checks=lambda _: WAIVED,
)
def test_the_estimators_keep_the_contract(estimator, check):
    with warnings.catch_warnings():
        # The checks themselves warn, about sparse formats that cannot be searched for NaN.
        warnings.filterwarnings("ignore", module="sklearn")
        check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_the_small_mixture_mixes_recipes_and_solvers_and_stops_early(kind):
    model = kind(**MIXTURE).fit(*load_iris(return_X_y=True))
    members = [net.settings for net in model.nets_]
    assert len({member.recipe for member in members}) == 5
    assert {member.solver for member in members} == {"adamw", "muon"}
    assert all(member.early_stopping for member in members)


def test_the_default_classifier_reaches_the_accuracy_that_the_checks_ask_for():
    model = NestNetClassifier()
    assert not get_tags(model).classifier_tags.poor_score  # It would waive the accuracy.
    check_classifiers_train("NestNetClassifier", model)


def test_the_default_regressor_reaches_the_score_that_the_checks_ask_for():
    model = NestNetRegressor()
    assert not get_tags(model).regressor_tags.poor_score  # It would waive the score.
    check_regressors_train("NestNetRegressor", model)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(**MIXTURE))
