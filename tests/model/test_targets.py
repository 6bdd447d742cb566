"""Labels, quantities and the losses of one output."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils import get_tags

from tests.small import classifier, goes_far, halves, plane, regressor

X, y = plane()
THIRDS = np.digitize(y, [-0.6, 0.6])
INDICATORS = X > [0, 0.5, -0.5]


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["low", "mid", "high"]),
        np.array(["low", "mid", "high"], dtype=object),
        np.array([False, True, True]),
        np.array([-1.0, 0.0, 2.0]),
        np.array([1, 2, 3], dtype=np.int32),
        np.array([700, 5, 10**12]),
    ],
    ids=repr,
)
def test_any_labels_come_back_as_they_were_given(labels):
    model = classifier(early_stopping=True).fit(X, labels[THIRDS])
    predicted, probabilities = model.predict(X), model.predict_proba(X)
    assert_array_equal(model.classes_, np.unique(labels), strict=True)
    assert_array_equal(predicted, model.classes_[probabilities.argmax(axis=1)], strict=True)
    assert probabilities.shape == (len(X), len(model.classes_))
    assert np.mean(predicted == labels[THIRDS]) > 0.9


@pytest.mark.parametrize(
    "container",
    [list, pd.Series, pd.Categorical, pl.Series, lambda y: np.array(y, dtype="T")],
    ids=["list", "pandas", "categorical", "polars", "StringDType"],
)
def test_the_container_of_the_labels_does_not_matter(container):
    labels = np.array(["a", "b", "c"])[THIRDS]
    expected = classifier(max_iter=2).fit(X, labels).predict(X)
    model = classifier(max_iter=2).fit(X, container(labels.tolist()))
    assert model.predict(X).tolist() == expected.tolist()


def test_probabilities_match_the_frequencies(engine):
    frequencies = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    labels = np.repeat([0, 1, 2, 0, 1, 2], (200 * frequencies).round().astype(int).ravel())
    model = classifier(engine=engine, batch_size=100).fit(
        np.repeat([[0], [1]], 200, axis=0), labels
    )
    assert_allclose(model.predict_proba([[0], [1]]), frequencies, atol=0.03)
    assert_allclose(np.exp(model.predict_log_proba([[0], [1]])), model.predict_proba([[0], [1]]))


def test_a_single_class_is_predicted_with_certainty():
    model = classifier(max_iter=1).fit(X, ["only"] * len(X))
    assert model.predict(X[:1]).tolist() == ["only"]
    assert model.predict_proba(X[:1]).tolist() == [[1.0]]


def test_multilabel_targets_get_a_sigmoid_each(engine):
    model = classifier(engine=engine, early_stopping=True).fit(X, INDICATORS)
    probabilities = model.predict_proba(X)
    assert get_tags(model).classifier_tags.multi_label
    assert_array_equal(model.predict(X), probabilities > 0.5, strict=True)
    assert np.mean((probabilities > 0.5) == INDICATORS) > 0.95
    assert probabilities.sum(axis=1).max() > 2.5


@pytest.mark.parametrize("container", [sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_indicators_may_come_in_any_container(container):
    wrapped, plain = (classifier(max_iter=1).fit(X, y) for y in (container(INDICATORS), INDICATORS))
    assert_array_equal(wrapped.predict_proba(X), plain.predict_proba(X))


def test_a_column_of_labels_warns_and_is_flattened():
    with pytest.warns(DataConversionWarning):
        assert classifier(max_iter=1).fit(X, THIRDS[:, None]).predict(X).shape == (len(X),)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (y, "continuous"),
        (["a", None] * 100, "missing labels"),
        (["a", np.nan] * 100, "missing labels"),
        (pd.array([1, None] * 100), "missing labels|NaN"),
        (["a", 1] * 100, "mixes strings"),
        (np.c_[THIRDS, THIRDS], "MultiOutputClassifier"),
        (THIRDS[1:], "inconsistent numbers of samples"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X, labels)


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_predictions_have_the_shape_of_y(shape, n_rows):
    model = regressor(max_iter=1).fit(X, np.multiply.outer(y, np.ones(shape)))
    assert model.predict(X[:n_rows]).shape == (n_rows, *shape)


def test_outputs_of_different_scales_are_both_learned(engine):
    targets = np.c_[y, 1e4 * X[:, 2]]
    predicted = regressor(engine=engine, max_iter=12).fit(X, targets).predict(X)
    assert r2_score(targets, predicted, multioutput="raw_values").min() > 0.97


@pytest.mark.parametrize(
    ("params", "statistic"),
    [
        ({"loss": "squared_error"}, np.mean),
        ({"loss": "poisson"}, np.mean),
        ({"loss": "absolute_error"}, np.median),
        ({"loss": "quantile", "quantile": 0.9}, lambda values: np.quantile(values, 0.9)),
        ({"loss": "quantile", "quantile": 0.2}, lambda values: np.quantile(values, 0.2)),
    ],
    ids=["squared", "poisson", "absolute", "upper", "lower"],
)
def test_each_loss_finds_its_statistic_in_each_group_and_output(params, statistic, engine):
    skewed = -np.log(np.arange(0.5, 200) / 200)
    scales = np.array([[1, 300], [3, 100]])
    groups = np.repeat([0, 1], 200)
    targets = np.tile(skewed, 2)[:, None] * scales[groups]
    model = regressor(engine=engine, batch_size=100, max_iter=40, **params)
    model.fit(groups[:, None], targets)
    assert_allclose(model.predict([[0], [1]]) / scales, statistic(skewed), atol=0.08)


@goes_far
def test_poisson_predictions_stay_positive():
    counts = np.random.default_rng(0).poisson(np.exp(y))
    assert regressor(loss="poisson").fit(X, counts).predict(5 * X).min() > 0


@pytest.mark.parametrize(
    ("loss", "target", "message"),
    [
        ("poisson", y, "non-negative y"),
        ("poisson", 0 * y, "some positive y"),
        ("squared_error", np.where(y > 2, np.nan, y), "NaN"),
        ("squared_error", np.where(y > 2, np.inf, y), "infinity"),
        ("squared_error", pd.Series(pd.to_timedelta(y, "D")), "got times"),
        ("squared_error", THIRDS.astype("datetime64[D]"), "got times"),
    ],
)
def test_bad_quantities_are_refused(loss, target, message):
    with pytest.raises(ValueError, match=message):
        regressor(loss=loss).fit(X, target)


def test_validation_targets_must_be_like_the_training_ones():
    X, labels = halves()
    with pytest.raises(ValueError, match=r"labels \[2\] that are not among"):
        classifier().fit(X, labels, X_val=X, y_val=labels + 1)
    with pytest.raises(ValueError, match="y of shape"):
        regressor().fit(X, y, X_val=X, y_val=X)


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_labels_given_to_the_regressor_point_to_the_classifier(container):
    with pytest.raises(ValueError, match=r"'yes'.* use NestNetClassifier"):
        regressor().fit(X, container(["yes"] * len(X)))
