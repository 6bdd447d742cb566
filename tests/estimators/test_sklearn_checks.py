"""scikit-learn's own checks of the estimator contract."""

import warnings

import pytest
from sklearn.exceptions import SkipTestWarning
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    parametrize_with_checks,
)

from sknest import NestNetClassifier, NestNetRegressor

KINDS = [NestNetClassifier, NestNetRegressor]
REASON = "Batches and folds are drawn by row, so weights equal repetition only in expectation."
WAIVED = {
    "check_sample_weight_equivalence_on_dense_data": REASON,
    "check_sample_weight_equivalence_on_sparse_data": REASON,
}


@parametrize_with_checks(
    [kind((16,), n_estimators=2, max_iter=30) for kind in KINDS],
    expected_failed_checks=lambda _: WAIVED,
)
def test_small_estimators_keep_the_contract(estimator, check):
    with warnings.catch_warnings():
        # The checks themselves warn, about sparse formats that cannot be searched for NaN.
        warnings.filterwarnings("ignore", module="sklearn")
        check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_default_estimators_keep_the_contract(kind):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")
        warnings.simplefilter("ignore", SkipTestWarning)
        check_estimator(kind(), expected_failed_checks=WAIVED)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))


def test_no_poor_score_is_excused():
    assert not get_tags(NestNetClassifier()).classifier_tags.poor_score
    assert not get_tags(NestNetRegressor()).regressor_tags.poor_score
