"""Early stopping, validation data and the curves."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from sknest._training.epochs.stopping import BestEpoch, rank_by_loss
from tests.small import classifier, goes_far, halves, noise, plane, regressor

X, y = noise()
X_VAL, Y_VAL = noise(seed=1)
VALIDATION = {"X_val": X_VAL, "y_val": Y_VAL}


def test_the_best_epoch_is_restored(engine):
    model = regressor(early_stopping=True, n_iter_no_change=100, max_iter=40, engine=engine)
    scores = model.fit(X, y, **VALIDATION).validation_scores_
    best = np.argmin(model.validation_loss_curve_)
    assert scores[best] > scores[-1] + 0.1
    assert model.score(X_VAL, Y_VAL) == pytest.approx(scores[best], abs=1e-4)


def test_the_best_epochs_batch_statistics_are_restored_too(engine):
    model = regressor(early_stopping=True, batch_norm=True, engine=engine).fit(X, y, **VALIDATION)
    assert model.score(X_VAL, Y_VAL) == pytest.approx(max(model.validation_scores_), abs=1e-4)


def test_training_stops_when_patience_runs_out(engine):
    model = regressor(early_stopping=True, n_iter_no_change=3, max_iter=200, engine=engine)
    model.fit(X, y)
    assert model.n_iter_ == np.argmin(model.validation_loss_curve_) + 1 + 3 < 200
    curves = model.loss_curve_, model.validation_loss_curve_, model.validation_scores_
    assert [len(curve) for curve in curves] == [model.n_iter_] * 3


def test_without_validation_every_epoch_runs_and_there_are_no_validation_curves():
    with pytest.warns(UserWarning, match="n_iter_no_change=1 has no effect"):
        model = regressor(n_iter_no_change=1).fit(X, y)
    assert model.n_iter_ == len(model.loss_curve_) == model.max_iter
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert model.validation_loss_curve_ is model.validation_scores_ is None


def test_validation_data_is_recorded_but_not_trained_on(engine):
    watched = regressor(engine=engine, dropout=0.2).fit(X, y, **VALIDATION)
    alone = regressor(engine=engine, dropout=0.2).fit(X, y)
    assert len(watched.validation_loss_curve_) == watched.max_iter
    assert_array_equal(watched.predict(X), alone.predict(X))


def test_the_validation_curves_are_the_weighted_log_loss_and_accuracy(engine):
    X_val, y_val = halves(seed=1)
    weight = np.arange(len(X_val)) % 4
    model = classifier(max_iter=2, engine=engine)
    model.fit(*halves(), X_val=X_val, y_val=y_val, sample_weight_val=weight)
    loss = log_loss(y_val, model.predict_proba(X_val), sample_weight=weight)
    assert model.validation_loss_curve_[-1] == pytest.approx(loss, rel=1e-4)
    assert model.validation_scores_[-1] == pytest.approx(model.score(X_val, y_val, weight))


def test_the_training_loss_is_half_the_squared_error_of_the_scaled_target(engine):
    model = regressor(max_iter=1, learning_rate_init=1e-12, engine=engine).fit(X, 1000 * y)
    assert_allclose(model.loss_curve_, [(1 - model.score(X, 1000 * y)) / 2], rtol=1e-5)


@pytest.mark.parametrize("given", [{"X_val": X}, {"y_val": y}, {"sample_weight_val": y}])
def test_half_of_the_validation_data_is_refused(given):
    with pytest.raises(ValueError, match="X_val and y_val go together"):
        regressor().fit(X, y, **given)


@pytest.mark.parametrize("n_rows", [1, 2, 4])
@pytest.mark.parametrize("make", [classifier, regressor])
@goes_far
def test_a_few_rows_are_enough_to_fit(make, n_rows, engine):
    model = make(early_stopping=True, n_estimators=3, max_iter=2, engine=engine)
    assert set(model.fit(X[:n_rows], [0, 1, 0, 1][:n_rows]).predict(X).shape) == {len(X)}


def test_rows_sorted_by_target_are_learned_as_well(engine):
    X, y = plane(400)
    order = np.argsort(y)
    model = regressor(early_stopping=True, max_iter=10, engine=engine).fit(X[order], y[order])
    assert model.score(*plane(seed=1)) > 0.97
    assert max(model.validation_scores_) > 0.97


def test_a_repeated_truth_table_is_learned_exactly():
    patterns = np.array(list(itertools.product([0, 1], repeat=3)))
    parity = patterns.sum(axis=1) % 2
    model = classifier(hidden_layer_sizes=(32, 32), early_stopping=True, max_iter=40)
    model.fit(np.tile(patterns, (40, 1)), np.tile(parity, 40))
    assert_array_equal(model.predict(patterns), parity)


def epoch_kept(leniency, classifies, losses_at):
    settings = SimpleNamespace(leniency=leniency)
    best = BestEpoch(patience=9)
    best.watch([])
    for epoch, loss_at in enumerate(losses_at, start=1):
        rank = rank_by_loss(loss_at(1), loss_at, settings, classifies, epoch / len(losses_at))
        best.observe(rank, outputs=epoch, epoch=epoch)
    return best.outputs


@pytest.mark.parametrize(("leniency", "expected"), [(0.0, 1), (0.04, 2), (0.9, 4)])
@pytest.mark.parametrize("offset", [0, -2])
def test_leniency_forgives_later_epochs_a_little(leniency, expected, offset):
    losses = [lambda _, loss=loss: loss + offset for loss in (1.0, 1.005, 1.1, 1.2)]
    assert epoch_kept(leniency, False, losses) == expected


def test_a_lenient_classifier_is_not_blamed_for_overconfidence():
    losses = [lambda s: 1 + (s - 1) ** 2, lambda s: 0.8 + (s - 0.4) ** 2]
    assert [epoch_kept(each, True, losses) for each in (0, 1e-6)] == [1, 2]
