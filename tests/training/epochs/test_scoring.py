"""``scoring`` decides early stopping, and fills ``validation_scores_``."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import sknest
from tests.small import classifier, noise, regressor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("abc"), index=rng.permutation(240))
X["shop"] = rng.choice(["north", "south"], 240)
PRICE = 5000 + 300 * (X["a"] + rng.normal(size=240)).to_numpy()
LABEL = np.where(PRICE > 5000, "dear", "cheap")
WEIGHT = rng.uniform(0.5, 3, 240)
TRAIN, VALID = slice(160), slice(160, None)


def fit_with_validation(make, y, **params):
    model = make(max_iter=8, early_stopping=True, **params)
    validation = {"X_val": X[VALID], "y_val": y[VALID], "sample_weight_val": WEIGHT[VALID]}
    return model.fit(X[TRAIN], y[TRAIN], **validation)


@pytest.mark.parametrize(
    ("make", "y", "scoring"),
    [
        (regressor, PRICE, "neg_mean_absolute_error"),
        (regressor, PRICE, None),
        (regressor, np.c_[PRICE, -PRICE / 100], "neg_root_mean_squared_error"),
        (classifier, LABEL, "roc_auc"),
        (classifier, LABEL, "neg_log_loss"),
        (classifier, LABEL, metrics.make_scorer(metrics.f1_score, pos_label="cheap")),
        (classifier, np.c_[PRICE > 5000, PRICE > 5200, X["b"] > 0].astype(int), "hamming"),
    ],
)
def test_the_kept_epoch_has_the_best_score_which_scikit_learn_confirms(make, y, scoring):
    if scoring == "hamming":
        scoring = metrics.make_scorer(metrics.hamming_loss, greater_is_better=False)
    model = fit_with_validation(make, y, scoring=scoring)
    scorer = metrics.check_scoring(model, scoring)
    expected = scorer(model, X[VALID], y[VALID], sample_weight=WEIGHT[VALID])
    assert model.engine_ == "compiled"
    assert max(model.validation_scores_) == pytest.approx(expected, rel=1e-4)
    assert model.validation_scores_[model.best_epochs_[0] - 1] == max(model.validation_scores_)


def test_the_score_and_not_the_loss_stops_training(engine):
    scores = iter([1, 2, 5, 3, 4, 0, 9, 9])
    model = regressor(
        scoring=lambda estimator, X, y: next(scores),
        early_stopping=True,
        n_iter_no_change=3,
        engine=engine,
    ).fit(X, PRICE)
    assert model.validation_scores_ == [1, 2, 5, 3, 4, 0]
    assert model.best_epochs_.tolist() == [3]


@pytest.mark.parametrize("score", [0.5, np.nan])
@pytest.mark.filterwarnings("ignore:.* is undefined on the validation rows")
def test_the_loss_decides_between_equal_or_undefined_scores(score):
    options = {"early_stopping": True, "n_iter_no_change": 5}
    by_loss = regressor(**options).fit(*noise())
    by_score = regressor(**options, scoring=lambda *_: score).fit(*noise())
    assert by_score.best_epochs_ == by_loss.best_epochs_ < by_loss.n_iter_
    assert_array_equal(by_score.predict(noise()[0]), by_loss.predict(noise()[0]))


def test_a_scorer_gets_the_users_own_rows_in_whole_groups_and_no_row_of_zero_weight():
    groups = np.arange(240) // 6
    weight = np.where(np.arange(240) % 7 == 0, 0, WEIGHT)
    seen = []

    def scorer(estimator, rows, y, sample_weight):
        seen.append((X.index.get_indexer(rows.index), rows, y, sample_weight))
        return 0.0

    model = classifier(scoring=scorer, early_stopping=True, n_estimators=2, max_iter=1)
    model.fit(X, LABEL, weight, groups=groups)
    assert len(seen) == 2
    for positions, rows, y, sample_weight in seen:
        pd.testing.assert_frame_equal(rows, X.iloc[positions])
        assert_array_equal(y, LABEL[positions])
        assert_array_equal(sample_weight, weight[positions])
        whole_groups = np.flatnonzero(np.isin(groups, groups[positions]) & (weight > 0))
        assert_array_equal(positions, whole_groups)


def test_a_scorer_may_predict_some_of_its_rows_and_sees_no_leak(engine):
    table = X.assign(town=rng.integers(40, size=240).astype(str).astype(object) + " town")
    gaps = []

    def scorer(estimator, rows, y):
        is_north = (rows["shop"] == "north").to_numpy()
        gaps.append(estimator.predict(rows[is_north]) - estimator.predict(rows)[is_north])
        return estimator.score(rows, y)

    options = {"early_stopping": True, "target_statistics": True, "n_estimators": 2, "max_iter": 3}
    model = regressor(scoring=scorer, engine=engine, **options).fit(table, PRICE)
    assert_allclose(np.concatenate(gaps), 0, atol=0.01)
    undisturbed = regressor(scoring="r2", engine=engine, **options).fit(table, PRICE)
    assert_allclose(model.predict(table), undisturbed.predict(table), rtol=1e-6)


def test_a_class_that_is_never_held_out_does_not_break_the_log_loss():
    y = LABEL.astype(object)
    y[0] = "free"
    model = classifier(scoring="neg_log_loss", early_stopping=True, max_iter=3).fit(X, y)
    assert_allclose(model.validation_scores_, np.negative(model.validation_loss_curve_), rtol=1e-4)


@pytest.mark.parametrize("scoring", ["roc_auc_ovr", "roc_auc_ovo_weighted", "f1_macro"])
@pytest.mark.parametrize("n_common", [2, 3])
def test_other_named_scorers_go_by_the_classes_that_the_rows_have(scoring, n_common):
    y = np.digitize(PRICE, [4900, 5100][: n_common - 1])
    y[0] = -1
    model = classifier(scoring=scoring, early_stopping=True, max_iter=1)
    model.fit(X[TRAIN], y[TRAIN], X_val=X[VALID], y_val=y[VALID])
    common = model.predict_proba(X[VALID])[:, 1:]
    common /= common.sum(axis=1, keepdims=True)
    if scoring == "f1_macro":
        expected = metrics.f1_score(y[VALID], model.predict(X[VALID]), average="macro")
    elif n_common == 2:
        expected = metrics.roc_auc_score(y[VALID], common[:, 1])
    else:
        options = {"ovr": {}, "ovo": {"average": "weighted"}}[scoring[8:11]]
        expected = metrics.roc_auc_score(y[VALID], common, multi_class=scoring[8:11], **options)
    assert model.validation_scores_ == pytest.approx([expected])


def test_members_without_a_score_are_left_out_of_the_mean_with_one_warning():
    model = classifier(scoring="roc_auc", early_stopping=True, n_estimators=5, max_iter=3)
    with pytest.warns(UserWarning, match="validation rows of 2 of the 5 members") as caught:
        model.fit(X, np.arange(240) < 3)
    assert len(caught) == 1
    scores = [net.history[:, "valid_score"] for net in model.nets_]
    assert_allclose(model.validation_scores_, np.nanmean(scores, axis=0))


def test_class_weights_do_not_change_the_metric():
    y = PRICE > 5400
    model = classifier(scoring="precision", class_weight="balanced", max_iter=3)
    model.fit(X[TRAIN], y[TRAIN], X_val=X[VALID], y_val=y[VALID])
    expected = metrics.precision_score(y[VALID], model.predict(X[VALID]))
    assert 0 < model.validation_scores_[-1] == pytest.approx(expected)


def test_threads_change_neither_the_model_nor_the_warning_filters():
    options = {"scoring": "roc_auc", "early_stopping": True, "n_estimators": 4, "max_iter": 3}
    filters = list(warnings.filters)
    alone, together = (classifier(**options, n_jobs=n).fit(X, LABEL) for n in (1, 2))
    assert_array_equal(alone.predict_proba(X), together.predict_proba(X))
    assert warnings.filters == filters


def test_a_name_is_saved_and_a_callable_is_left_out(tmp_path):
    model = fit_with_validation(regressor, PRICE, scoring="neg_median_absolute_error")
    sknest.save(model, tmp_path / "model")
    loaded = sknest.load(tmp_path / "model")
    assert (loaded.scoring, loaded.validation_scores_) == (model.scoring, model.validation_scores_)

    with pytest.warns(UserWarning, match="'scoring' is not saved"):
        sknest.save(model.set_params(scoring=lambda *_: 0.0), tmp_path / "model")
    assert_array_equal(sknest.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("scoring", "weight", "message"),
    [
        ("auc", None, "get_scorer_names"),
        ("accuracy", None, "suits the task"),
        ("neg_log_loss", None, "suits the task"),
        (metrics.mean_absolute_error, None, r"scorer\(estimator, X, y\)"),
        (lambda estimator, X, y: 0.0, WEIGHT, r"sample_weight=\.\.\."),
        (lambda estimator, X, y: estimator.predict(X) - y, None, "one number"),
        (lambda estimator, X, y: estimator.predict(X[["b", "a", "c", "shop"]])[0], None, "columns"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused_and_nothing_is_fitted(scoring, weight, message):
    model = regressor(scoring=scoring, early_stopping=True)
    with pytest.raises(ValueError, match=message):
        model.fit(X, PRICE, weight)
    assert not hasattr(model, "n_iter_")


def test_a_scorer_with_no_rows_to_score_draws_a_warning():
    with pytest.warns(UserWarning, match="no effect without validation rows"):
        regressor(scoring="r2", max_iter=1).fit(X, PRICE)
