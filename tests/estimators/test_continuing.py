"""partial_fit and warm_start."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sknest import NestNetClassifier
from tests.small import LBFGS, classifier, goes_far, halves, noise, plane, regressor

X, y = plane()
STEADY = {"learning_rate": "constant", "n_estimators": 2}


@pytest.mark.parametrize("schedule", ["constant", "step"])
def test_two_warm_fits_equal_one_long_fit(schedule, engine):
    params = {"learning_rate": schedule, "dropout": 0.1, "batch_norm": True, "engine": engine}
    halted = regressor(**params, max_iter=4, warm_start=True).fit(X, y).fit(X, y)
    whole = regressor(**params, max_iter=8).fit(X, y)
    assert halted.loss_curve_ == whole.loss_curve_


def test_a_warm_start_may_change_the_engine():
    model = regressor(**STEADY, max_iter=1, warm_start=True)
    for engine in "compiled", "torch", "compiled":
        assert model.set_params(engine=engine).fit(X, y).engine_ == engine
    assert_allclose(model.loss_curve_, regressor(**STEADY, max_iter=3).fit(X, y).loss_curve_, 1e-3)


def test_a_warm_start_takes_up_a_new_rate():
    model = regressor(max_iter=2, warm_start=True).fit(X, y)
    before = model.predict(X)
    assert_allclose(model.set_params(learning_rate_init=1e-12).fit(X, y).predict(X), before, 1e-5)


def test_a_warm_start_with_early_stopping_never_ends_worse():
    X_val, y_val = plane(seed=1)
    model = regressor(early_stopping=True, warm_start=True).fit(X, y, X_val=X_val, y_val=y_val)
    before = model.predict(X_val)
    assert_array_equal(model.fit(X, -y, X_val=X_val, y_val=y_val).predict(X_val), before)


@pytest.mark.parametrize(
    "change",
    [
        {"n_estimators": 2},
        {"hidden_layer_sizes": (8,)},
        {"height": 3},
        {"batch_norm": True},
        {"solver": "radam"},
        {"scaling": None},
        {"categorical_features": [0]},
        {"categorical_features": None},
        {"loss": "absolute_error"},
    ],
    ids=str,
)
def test_a_warm_start_refuses_other_members(change):
    model = regressor(max_iter=1, warm_start=True, scaling="robust").fit(X, y)
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        model.set_params(**change).fit(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_categorical_features_may_be_respelt_but_not_withdrawn(method):
    table = pd.DataFrame({"size": X[:, 0], "code": np.sign(X[:, 1])})
    model = regressor(max_iter=1, warm_start=True, categorical_features=["code"]).fit(table, y)
    model = pickle.loads(pickle.dumps(model))
    for same in [1], np.array([False, True]):
        getattr(model.set_params(categorical_features=same), method)(table, y)
    with pytest.raises(ValueError, match=r"categorical_features has changed from \[1\] to"):
        getattr(model.set_params(categorical_features="from_dtype"), method)(table, y)
    assert model.n_iter_ == 3


@pytest.mark.parametrize("solver", ["adamw", "radam"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_goes_on_training_exactly_as_the_original(duplicate, solver, engine):
    params = {"dropout": 0.1, "batch_norm": True, "solver": solver, "engine": engine}
    model = regressor(max_iter=2, warm_start=True, **params).fit(X, y)
    twin, before = duplicate(model), model.predict(X)
    assert_array_equal(twin.predict(X), before)
    after = twin.fit(X, y).predict(X)
    assert np.abs(after - before).max() > 1e-3
    assert_array_equal(model.predict(X), before)
    assert_array_equal(model.fit(X, y).predict(X), after)


def test_a_pickle_does_not_grow_with_the_steps():
    few, many = (regressor(max_iter=2, batch_size=size).fit(X, y) for size in (200, 1))
    assert len(pickle.dumps(many)) == pytest.approx(len(pickle.dumps(few)), abs=50)


def test_each_partial_fit_is_one_epoch_of_every_member_at_a_constant_rate(engine):
    streamed = regressor(n_estimators=2, learning_rate="cosine", engine=engine)
    for _ in range(3):
        streamed.partial_fit(X, y)
    whole = regressor(**STEADY, max_iter=3, engine=engine).fit(X, y)
    assert [len(net.history) for net in streamed.nets_] == [3, 3]
    assert streamed.loss_curve_ == whole.loss_curve_


def test_chunks_that_lack_a_class_are_learned_with_the_defaults():
    X, y = halves(2000)
    model = NestNetClassifier(random_state=0).partial_fit(X[y == 0], y[y == 0], classes=[2, 1, 0])
    assert model.classes_.tolist() == [0, 1, 2]
    for rows in np.split(np.tile(np.arange(2000), 2), 8):
        model.partial_fit(X[rows], y[rows])
    assert model.predict_proba(X).shape == (2000, 3)
    assert model.score(X, y) > 0.9


@goes_far
def test_the_first_call_fixes_the_scaling():
    model = regressor(learning_rate_init=1e-12).partial_fit(X, y)
    before = model.predict(X)
    assert_allclose(model.partial_fit(100 * X + 7, 100 * y).predict(X), before, atol=1e-5)


def test_a_stream_may_begin_with_one_row():
    model = regressor().partial_fit(X[:1], y[:1])
    for _ in range(15):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [(pd, "str"), (pd, pd.CategoricalDtype(list("abc"))), (pl, pl.Enum(list("abc")))],
    ids=["strings", "pandas categories", "polars enum"],
)
def test_later_levels_are_told_apart(frame, dtype, engine):
    table = frame.DataFrame({"shop": frame.Series(np.repeat(list("abc"), 30), dtype=dtype)})
    target = np.repeat([0, 1, 2], 30)
    model = classifier(engine=engine).partial_fit(table[:30], target[:30], classes=[0, 1, 2])
    for _ in range(15):
        model.partial_fit(table, target)
    assert pickle.loads(pickle.dumps(model)).score(table, target) == 1


def test_later_chunks_keep_their_weights_relative_to_the_first():
    zeros = np.zeros((32, 1))
    model = regressor().partial_fit(zeros, np.tile([0.0, 1.0], 16))
    for _ in range(60):
        model.partial_fit(zeros, np.zeros(32), np.full(32, 0.1))
        model.partial_fit(zeros, np.ones(32), np.full(32, 0.9))
    assert model.predict(zeros[:1])[0] == pytest.approx(0.9, abs=0.05)


def test_partial_fit_continues_a_fit():
    model = regressor(n_estimators=2, max_iter=2).fit(*noise())
    assert model.partial_fit(*noise(seed=1)).n_iter_ == 3


def test_multilabel_streams_need_no_classes():
    assert classifier().partial_fit(X, X > 0).predict(X).shape == X.shape


def test_classes_come_with_the_first_call_and_cannot_change():
    X, y = halves()
    with pytest.raises(ValueError, match="classes must be passed"):
        classifier().partial_fit(X, y)
    model = classifier().partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="not the same as on the first call"):
        model.partial_fit(X, y, classes=[0, 1, 2])
    with pytest.raises(ValueError, match="not among this model's classes"):
        model.partial_fit(X, y + 1)


@pytest.mark.parametrize("conflict", [{"early_stopping": True}, {"class_weight": "balanced"}])
def test_partial_fit_refuses_what_needs_all_the_data(conflict):
    with pytest.raises(ValueError, match=f"cannot use {next(iter(conflict))}"):
        classifier(**conflict).partial_fit(*halves(), classes=[0, 1])


def test_a_full_batch_solver_has_no_partial_fit():
    assert not hasattr(regressor(**LBFGS), "partial_fit")
