"""``max_parameters``: the budget, what is pruned, and each loss and argument of ``fit``."""

import re
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknest._distill import compress, training
from sknest._training import steps
from tests.distill.students import classifier, curves, r2, regressor, shops, used_columns
from tests.small import goes_far


def mixture_of(model):
    """The same seed gives the same members, with a budget or without."""
    return clone(model).set_params(max_parameters=None)


@pytest.mark.parametrize("budget", [60, 250, 3000])
def test_the_count_is_that_of_the_tensors_and_nearly_fills_the_budget(budget):
    model = regressor(budget).fit(*curves())
    assert model.n_estimators_ == 1
    assert model.n_parameters_ == sum(p.numel() for p in model.module_.parameters())
    assert 0.75 * budget < model.n_parameters_ <= budget


@pytest.mark.parametrize("height", [1, 2, 3])
def test_it_follows_the_mixture_on_new_rows_as_closely_as_it_reports(height):
    X, y = curves()
    new, _ = curves(seed=1)
    model = regressor(height=height).fit(X, y)
    expected = mixture_of(model).fit(X, y).predict(new)
    assert model.nets_[0].architecture.layers.height == height
    assert r2(model.predict(new), expected) > 0.998
    difference = np.abs(model.predict(new) - expected).mean()
    assert difference / 2 < model.fidelity_["mean_absolute_difference"] < 2 * difference


@pytest.mark.parametrize("labels", ["two", "four", "multilabel"])
def test_a_classifier_follows_the_probabilities(labels):
    X, y = curves()
    y = {
        "two": np.where(y > 0.5, "high", "low"),
        "four": np.digitize(y, [-1, 0, 1]),
        "multilabel": np.column_stack([y > 0, X[:, 2] > 1]).astype(int),
    }[labels]
    new, _ = curves(seed=1)
    model = classifier().fit(X, y)
    mixture = mixture_of(model).fit(X, y)
    assert r2(model.predict_proba(new), mixture.predict_proba(new)) > 0.99
    assert np.mean(model.predict(new) == mixture.predict(new)) > 0.97
    assert model.fidelity_["agreement"] >= 0.9


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "absolute_error"},
        {"loss": "huber"},
        {"loss": "quantile", "quantile": (0.9, 0.1, 0.5)},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "tweedie"},
        {"loss": lambda prediction, y: (prediction - y) ** 2, "max_iter": 3},
    ],
    ids=lambda params: getattr(params["loss"], "__name__", params["loss"]),
)
def test_every_loss(params):
    X, y = curves()
    y = 1e4 * np.exp(y) * np.random.default_rng(0).gamma(20, 1 / 20, len(y))
    new, _ = curves(seed=1)
    model = regressor(**params).fit(X, y)
    assert r2(model.predict(new), mixture_of(model).fit(X, y).predict(new)) > 0.99


def test_poisson_predictions_still_sum_to_the_weighted_y():
    X, y = curves()
    rng = np.random.default_rng(0)
    counts, weight = rng.poisson(np.exp(y)), rng.uniform(0, 3, len(y))
    model = regressor(100, loss="poisson").fit(X, counts, weight)
    assert weight @ model.predict(X) == pytest.approx(weight @ counts, rel=1e-5)


def test_several_targets_keep_their_scales_and_a_constant_stays_exact():
    X, y = curves()
    targets = np.column_stack([1e9 + y, 1e-6 * X[:, 2], np.full(len(y), 7.0)])
    predictions = regressor().fit(X, targets).predict(X)
    assert min(r2(predictions[:, j], targets[:, j]) for j in (0, 1)) > 0.97
    assert_array_equal(predictions[:, 2], 7.0)


def test_the_budget_goes_where_the_weight_is_and_a_row_without_any_is_ignored():
    X, _ = curves(1200, n_columns=2)
    is_left = X[:, 1] < 0
    y = np.where(is_left, np.sin(5 * X[:, 0]), np.cos(4 * X[:, 0]))
    errors = []
    for weight in np.where(is_left, 1, 0.02), np.where(is_left, 0.02, 1):
        model = regressor(45, max_iter=40).fit(X, y, weight)
        errors.append(np.mean((model.predict(X) - y)[is_left] ** 2))
    assert errors[0] < errors[1] / 3

    junk = np.full((50, 2), 1e6)
    weight = np.append(np.ones(len(y)), np.zeros(50))
    padded = regressor(100).fit(np.vstack([X, junk]), np.append(y, junk[:, 0]), weight)
    assert_array_equal(padded.predict(X), regressor(100).fit(X, y).predict(X))


def test_useless_columns_are_dropped_and_never_read_again():
    X, y = shops()
    model = regressor(100, max_iter=30).fit(X, y)
    assert used_columns(model) == ["size", "town", "day", "staff", "is_open"]
    assert "max_parameters" in model.columns_[0]["detail"]
    assert_array_equal(model.feature_importances_[[0, 2, 5]], 0)
    new, expected = shops(seed=1)
    assert r2(model.predict(new), expected) > 0.97
    changed = new.assign(useless_number="?", useless_date=None, useless_word="z")
    assert_array_equal(model.predict(changed), model.predict(new))


def test_a_column_that_does_nothing_is_dropped_though_there_is_room():
    X, y = curves(2000, n_columns=6)
    # A mixture's terms lean a little on any column, and then there is something to imitate.
    assert used_columns(regressor(5000, effort="plain", max_iter=100).fit(X, y)) == ["x0", "x1"]


def test_knots_go_to_the_column_that_bends():
    X, _ = curves(2000)
    y = np.sin(6 * X[:, 0]) + X[:, 1] + X[:, 2]
    model = regressor(70, max_iter=30).fit(X, y)
    features = model.nets_[0].architecture.parts[0]
    assert model._store.encoder.sources[0, 0] == 0
    assert features.n_ramps[0] > 3 * features.n_ramps[1:].sum()
    assert model.score(X, y) > 0.97


def test_the_levels_that_matter_stay_and_the_others_count_as_unknown():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=6000)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes]})
    y = np.where(codes < 20, 5.0, 0.0) + rng.normal(0, 0.3, len(codes))
    model = regressor(150, max_iter=8).fit(X, y)
    assert {f"s{code}" for code in range(20)} <= set(model.categories_[0])
    assert len(model.categories_[0]) < 130
    assert model.score(X, y) > 0.9
    assert abs(model.predict([{"shop": "new"}])[0]) < 0.2


@goes_far
@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_constraints_hold_for_every_row_against_the_data(kind):
    X, y = curves(n_columns=4)
    directions = [1, -1, 0, 0]  # The target waves in the first, and rises with the second.
    y = y + X[:, 0] - X[:, 1] ** 3 / 4 + X[:, 2] * X[:, 0]
    if kind == "regressor":
        predict = regressor(200, monotonic_cst=directions).fit(X, y).predict
    else:
        model = classifier(200, monotonic_cst=directions).fit(X, y > 0)
        predict = lambda X: model.predict_proba(X)[:, 1]  # noqa: E731
    rng = np.random.default_rng(1)
    rows = rng.normal(0, 3, (3000, 4))
    for j in 0, 1:
        moved = rows + np.outer(rng.exponential(0.3, len(rows)), np.eye(4)[j])
        changes = directions[j] * (predict(moved) - predict(rows))
        assert changes.min() > -1e-12
        assert changes.max() > 0.01


def test_a_trend_goes_on_after_the_last_date_as_in_the_mixture():
    days = np.arange(900)
    X = pd.DataFrame({"day": pd.Timestamp("2021-01-04") + pd.to_timedelta(days, unit="D")})
    y = days / 100 + (days % 7 == 6) + np.random.default_rng(0).normal(0, 0.1, len(days))
    model = regressor().fit(X[:700], y[:700])
    expected = mixture_of(model).fit(X[:700], y[:700]).predict(X[700:])
    assert np.abs(model.predict(X[700:]) - expected).mean() < 0.06
    assert expected[-7:].mean() - expected[:7].mean() > 1


def test_a_wide_sparse_table_keeps_its_few_useful_columns():
    useful = sparse.random_array((1500, 3), density=0.4, random_state=0)
    useless = sparse.random_array((1500, 3000), density=0.003, random_state=1)
    X = sparse.hstack([useless, useful]).tocsr()
    y = useful @ [3.0, -2.0, 2.0]
    model = regressor(200, n_estimators=1, effort="plain").fit(X, y)
    assert {"x3000", "x3001", "x3002"} <= set(used_columns(model))
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict(X[:50].toarray()), model.predict(X[:50]))
    assert model.predict_interval(X[:5]).shape == (5, 2)


@pytest.mark.parametrize(
    "X",
    [
        curves(60)[0],
        shops(60)[0],
        shops(300)[0][["day"]],
        pd.DataFrame({"code": [f"c{i % 150}" for i in range(450)]}),
        np.ones((30, 2)),
    ],
    ids=["numbers", "all kinds", "a date", "many levels", "constant"],
)
@pytest.mark.filterwarnings("ignore:The small network follows its teacher poorly")
def test_too_small_a_budget_is_refused_at_once_with_the_least_that_works(X, monkeypatch):
    y = np.arange(len(X)) % 3
    with monkeypatch.context() as patch:
        patch.setattr(steps, "train_members", None)
        with pytest.raises(ValueError, match=r"at least \d+ for this table; got 5") as error:
            classifier(5).fit(X, y)
        least = int(re.search(r"at least (\d+)", str(error.value))[1])
        with pytest.raises(ValueError, match=f"at least {least} for"):
            classifier(least - 1).fit(X, y)
    assert classifier(least, max_iter=2).fit(X, y).n_parameters_ <= least


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_few_rows_are_enough(n_rows):
    X, y = curves(n_rows)
    model = regressor(100).fit(X, y)
    assert np.isfinite(model.predict(X)).all()
    assert model.fidelity_["r2"] > 0.9


def test_fidelity_counts_only_new_rows_unless_the_table_allows_none():
    rng = np.random.default_rng(0)
    many = rng.integers(300, size=(400, 2))
    few = rng.integers(2, size=(400, 2))
    counts = [regressor(100).fit(X, X.sum(axis=1)).fidelity_["n_rows"] for X in (many, few)]
    assert 100 < counts[0] < 600  # Of 1,000, half have both cells from one row.
    assert counts[1] == 1000


def test_one_seed_gives_one_model_for_every_type_of_table(frame):
    X, y = shops(200)
    expected = regressor(200, max_iter=2).fit(X, y).predict(X)
    assert_allclose(regressor(200, max_iter=2).fit(frame(X), y).predict(X), expected, atol=1e-3)


def test_an_array_gives_the_same_student_as_a_frame_and_it_follows_beyond_the_rows():
    X, y = curves()
    model = regressor().fit(X, y)
    of_frame = regressor().fit(pd.DataFrame(X), y)
    beyond = X + np.array([0, 3, 0])
    assert_allclose(model.predict(beyond), of_frame.predict(beyond), atol=1e-6)
    assert r2(model.predict(beyond), mixture_of(model).fit(X, y).predict(beyond)) > 0.98


def test_a_table_may_be_dicts_or_lists_or_have_any_index_and_labels():
    X, y = shops(200)
    X = X[["size", "town", "staff"]]
    expected = regressor(200, max_iter=2).fit(X, y).predict(X)
    relabelled = X.set_axis([7, 0, 3], axis=1).set_axis(["same"] * len(X))
    for table in X.to_dict("records"), X.to_numpy().tolist(), relabelled:
        assert_allclose(regressor(200, max_iter=2).fit(table, y).predict(table), expected)


def test_a_search_over_budgets_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), regressor(max_iter=40))
    search = GridSearchCV(pipeline, {"nestnetregressor__max_parameters": [50, 500]}, cv=2)
    X, y = curves()
    search.fit(X, y + X[:, 1] * X[:, 2])
    assert search.best_params_ == {"nestnetregressor__max_parameters": 500}


def test_the_student_trains_even_if_labelling_has_used_up_the_time(monkeypatch):
    lost_seconds = []
    make_transfer_set = compress.make_transfer_set

    def slow_transfer_set(*args):
        transfer = make_transfer_set(*args)
        lost_seconds.append(1000)
        return transfer

    monkeypatch.setattr(compress, "make_transfer_set", slow_transfer_set)
    clock = "sknest._training.resources.budget.perf_counter"
    monkeypatch.setattr(clock, lambda: time.perf_counter() + sum(lost_seconds))
    X, y = curves()
    assert regressor(max_time=1000).fit(X, y).score(X, y) > 0.9


def test_an_interrupted_student_leaves_the_model_as_it_was(monkeypatch):
    X, y = curves()
    model = regressor(100).fit(X, y)
    before = model.predict(X)

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "prune", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], -y)
    assert_array_equal(model.predict(X), before)


def test_only_a_model_without_a_budget_trains_further():
    X, y = curves()
    model = regressor(300, n_estimators="auto").fit(X, y)
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ValueError, match="set max_parameters=None"):
        model.set_params(warm_start=True).fit(X, y)

    n_parameters = model.n_parameters_
    model.set_params(max_parameters=None, max_iter=40).fit(X, y + 1)
    assert model.n_parameters_ == n_parameters
    assert model.score(X, y + 1) > 0.95
    assert not hasattr(model, "fidelity_")
    assert model.partial_fit(X, y + 1).n_parameters_ == n_parameters
