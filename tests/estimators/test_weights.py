"""Sample and class weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import compute_sample_weight

from tests.small import LBFGS, classifier, goes_far, halves, noise, plane, regressor

X, y = plane()
SKEWED = (y > 1).astype(int)
WEIGHT = np.random.default_rng(1).uniform(0.1, 2, len(X))


def probabilities(labels=SKEWED, weight=None, **params):
    return classifier(max_iter=3, **params).fit(X, labels, weight).predict_proba(X)


def test_weights_give_the_weighted_mean_of_each_group(engine):
    groups, target = np.tile([[0], [0], [1], [1]], (50, 1)), np.tile([0, 1, 0, 1], 50)
    model = regressor(engine=engine).fit(groups, target, np.tile([1, 3, 9, 1], 50))
    assert_allclose(model.predict([[0], [1]]), [0.75, 0.1], atol=0.03)


def test_integer_weights_equal_repeated_rows_in_expectation():
    rng = np.random.default_rng(0)
    groups, target = np.arange(120)[:, None] % 3, rng.normal(size=120)
    counts = np.where(target * (groups[:, 0] - 0.5) > 0, 4, 1)

    def mean_prediction(*data):
        models = (regressor(random_state=seed).fit(*data) for seed in range(6))
        return np.mean([model.predict([[0], [1], [2]]) for model in models], axis=0)

    repeated = mean_prediction(groups.repeat(counts, axis=0), target.repeat(counts))
    assert_allclose(mean_prediction(groups, target, counts), repeated, atol=0.04)
    assert np.abs(mean_prediction(groups, target) - repeated).min() > 0.2


def test_integer_weights_equal_repeated_rows_exactly_with_a_full_batch():
    X, y = noise()
    counts = np.arange(len(X)) % 3
    weighted = regressor(**LBFGS, max_iter=5).fit(X, y, counts)
    repeated = regressor(**LBFGS, max_iter=5).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-7)


@goes_far
def test_rows_of_zero_weight_affect_nothing(engine):
    kept = np.arange(len(X)) % 3 > 0
    table = pd.DataFrame({"x": np.where(kept, X[:, 0], 1e9), "gap": np.where(kept, y, np.nan)})
    table["word"] = np.where(kept, np.where(y > 0, "up", "down"), "junk")
    params = {"max_iter": 3, "engine": engine, "early_stopping": True, "n_estimators": 2}
    weighted = regressor(**params).fit(table, np.where(kept, y, 1e9), WEIGHT * kept)
    without = regressor(**params).fit(table[kept], y[kept], WEIGHT[kept])
    assert_array_equal(weighted.predict(table), without.predict(table))


@pytest.mark.parametrize("factor", [2.0**-500, 2.0**500])
def test_only_the_ratios_of_the_weights_matter(factor):
    assert_allclose(probabilities(weight=WEIGHT * factor), probabilities(weight=WEIGHT), atol=1e-6)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (-WEIGHT, "Negative values in sample_weight"),
        (0 * WEIGHT, "All weights are zero"),
        (np.nan * WEIGHT, "NaN"),
        (WEIGHT[1:], "one weight for each row"),
        (X, "one weight for each row"),
    ],
)
def test_bad_weights_are_refused(weight, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, y, weight)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 5}, {1: 3}], ids=str)
def test_class_weights_equal_scikit_learns_sample_weights(class_weight):
    expected = probabilities(weight=compute_sample_weight(class_weight, SKEWED))
    assert_allclose(probabilities(class_weight=class_weight), expected, atol=1e-5)


def test_class_weights_multiply_sample_weights():
    expected = probabilities(weight=WEIGHT * np.where(SKEWED, 5, 1))
    assert_allclose(probabilities(weight=WEIGHT, class_weight={1: 5}), expected, atol=1e-5)


def test_balanced_classes_get_the_same_total_sample_weight():
    expected = probabilities(weight=WEIGHT / np.bincount(SKEWED, WEIGHT)[SKEWED])
    assert_allclose(probabilities(weight=WEIGHT, class_weight="balanced"), expected, atol=1e-5)


def test_multilabel_class_weights_multiply_over_the_labels():
    labels = (X > 0.5).astype(int)
    expected = probabilities(labels, compute_sample_weight("balanced", labels))
    assert_allclose(probabilities(labels, class_weight="balanced"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("class_weight", "message"), [({"1": 2}, "not among the classes"), ({1: -1}, "non-negative")]
)
def test_bad_class_weights_are_refused(class_weight, message):
    with pytest.raises(ValueError, match=message):
        classifier(class_weight=class_weight).fit(*halves())
