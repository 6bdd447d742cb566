"""Bagged members, and the rows that each of them sees."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch import NeuralNet
from skorch.callbacks import Callback

from tests.small import classifier, halves, noise, plane, regressor


class RecordRows(Callback):
    def on_epoch_end(self, net, dataset_train, dataset_valid, **kwargs):
        net.history.record("trained", set(dataset_train.index))
        net.history.record("held", set(dataset_valid.index) if dataset_valid else set())


def folds(model, *data, **validation):
    model.set_params(early_stopping=True, max_iter=1, skorch_callbacks=[RecordRows()])
    epochs = [net.history[-1] for net in model.fit(*data, **validation).nets_]
    return [(epoch["trained"], epoch["held"]) for epoch in epochs]


def test_members_hold_out_disjoint_folds_that_cover_the_rows():
    found = folds(regressor(n_estimators=5), *plane(100))
    assert sorted(row for _, held in found for row in held) == list(range(100))
    assert all(len(held) == 20 and trained == set(range(100)) - held for trained, held in found)


@pytest.mark.parametrize("seed", range(8))
def test_holdouts_are_stratified_and_every_class_is_trained_on(seed):
    rng = np.random.default_rng(seed)
    counts, fraction = np.array([1, 2, *rng.integers(3, 60, 3)]), rng.uniform(0.05, 0.9)
    labels = rng.permutation(np.repeat(np.arange(5), counts))
    model = classifier(n_estimators=3, validation_fraction=fraction, random_state=seed)
    for trained, held in folds(model, plane(len(labels))[0], labels):
        assert set(labels[list(trained)]) == set(range(5))
        assert np.abs(np.bincount(labels[list(held)], minlength=5) - fraction * counts).max() <= 1


def test_with_validation_data_every_member_trains_on_all_rows():
    X_val, y_val = plane(30, seed=1)
    found = folds(regressor(n_estimators=2), *plane(100), X_val=X_val, y_val=y_val)
    assert [(len(trained), len(held)) for trained, held in found] == [(100, 30)] * 2


def test_a_warm_start_keeps_the_folds():
    model = regressor(n_estimators=2, warm_start=True, random_state=None)
    assert folds(model, *plane()) == folds(model, *plane())
    assert model.n_iter_ == 2


def test_the_prediction_is_the_mean_of_members_that_differ(engine):
    X, y = plane()
    model = regressor(n_estimators=3, max_iter=2, scaling=None, engine=engine).fit(X, y)
    assert all(isinstance(net, NeuralNet) for net in model.nets_)
    each = np.array([net.predict(X) for net in model.nets_]) * y.std() + y.mean()
    assert np.ptp(each, axis=0).mean() > 0.01
    assert_allclose(model.predict(X), each.mean(axis=0), atol=1e-5)


def test_logits_are_averaged():
    X, y = halves()
    model = classifier(n_estimators=3, max_iter=2, scaling=None).fit(X, y)
    each = [net.module_(torch.tensor(X).float()).detach() for net in model.nets_]
    assert_allclose(model.predict_proba(X), torch.stack(each).mean(0).softmax(dim=1), atol=1e-6)


def test_curves_average_the_members_that_are_still_training():
    model = regressor(n_estimators=4, early_stopping=True, n_iter_no_change=2, max_iter=100)
    own = [net.history[:, "valid_loss"] for net in model.fit(*noise()).nets_]
    assert min(map(len, own)) < max(map(len, own)) == model.n_iter_
    expected = [np.mean([c[i] for c in own if i < len(c)]) for i in range(model.n_iter_)]
    assert_allclose(model.validation_loss_curve_, expected)
