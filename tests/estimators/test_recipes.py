"""Models whose members differ."""

import copy
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback, GradientNormClipping, LRScheduler

import sknest
from sknest import NestNetClassifier, NestNetRegressor, presets
from sknest._estimators import recipes
from sknest._estimators.recipes import Recipe
from tests.small import goes_far, halves, plane

rng = np.random.default_rng(0)
X = np.c_[rng.integers(40, size=(500, 2)), rng.integers(5, size=500), rng.normal(size=500)]
y = np.sin(X[:, 0]) + X[:, 2] % 2 + X[:, 3]
NEW = np.r_[X[:50], [[99, 1, 2.5, 0], [3, 39, np.nan, 9], [np.nan, 0, -7, np.nan]]]
KINDS = NestNetRegressor, NestNetClassifier


def fitted(kind=NestNetRegressor, **params):
    params = {"n_estimators": 8, "max_iter": 3, "categorical_features": [0, 1]} | params
    return kind(random_state=0, **params).fit(X, target(kind))


def target(kind):
    return y if kind is NestNetRegressor else np.digitize(y, [0, 1])


def outputs(model, rows=NEW):
    return getattr(model, "predict_proba", model.predict)(rows)


def recipes_of(model):
    return [net.settings.recipe for net in model.nets_]


class KeepHeld(Callback):
    def on_epoch_end(self, net, dataset_valid, **kwargs):
        net.held = frozenset(dataset_valid.index)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2, 5, 13])
def test_the_count_of_members_is_the_one_asked_for(kind, count):
    model = fitted(kind, n_estimators=count, max_iter=1)
    assert len(model.nets_) == len(model.estimator_weights_) == count
    assert model.estimator_weights_.sum() == pytest.approx(1)
    assert len(set(recipes_of(model))) == min((count + 1) // 2, 6)


def test_the_presets_differ_in_size_and_take_overrides():
    settings = presets.fast(max_iter=1), {"max_iter": 1}, presets.thorough(max_iter=1)
    models = [NestNetRegressor(**each).fit(*plane(60)) for each in settings]
    assert len(models[0].nets_) < len(models[1].nets_) < len(models[2].nets_)
    assert [model.n_iter_ for model in models] == [1, 1, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_user_sets_holds_for_every_member(kind):
    trained = {"solver": "muon", "dropout": 0.3, "weight_decay": 0.7, "input_sparsity": 0.01}
    trained |= {"learning_rate_init": 0.004, "batch_size": 50, "activation_lr_factor": 0.1}
    built = {"hidden_layer_sizes": (5,), "activation_init": "grid", "feature_knots": 4}
    built |= {"feature_channels": 3, "value_embeddings": False, "target_statistics": False}
    for name, value in (trained | built).items():
        model = fitted(kind, effort="thorough", n_estimators=19, max_iter=1, **{name: value})
        for net in model.nets_:
            member, layers = net.module_, net.architecture.layers
            found = vars(net.settings) | vars(layers)
            found |= {"feature_knots": member.features.weight.shape[2] + 1}
            found |= {"feature_channels": member.features.n_channels}
            found |= {"target_statistics": hasattr(member, "statistics")}
            found |= {
                "value_embeddings": any(len(t) == 5 for t in getattr(member, "embeddings", ()))
            }
            assert found[name] == value


@pytest.mark.parametrize("preset", [presets.paper, presets.function_fitting])
def test_the_members_of_the_older_presets_are_alike_and_count_alike(preset):
    model = NestNetRegressor(**preset(n_estimators=3, max_iter=1)).fit(*plane(40))
    assert len({(net.settings, net.architecture.n_parameters) for net in model.nets_}) == 1
    assert_array_equal(model.estimator_weights_, 1 / 3)


def test_recipes_share_their_folds_and_members_of_one_recipe_do_not():
    model = fitted(n_estimators=12, max_iter=1, skorch_callbacks=[KeepHeld()])
    held = {name: [] for name in recipes_of(model)}
    for net in model.nets_:
        held[net.settings.recipe].append(net.held)
    first, *others = held.values()
    assert all(each == first[: len(each)] for each in others)
    assert len(frozenset.union(*first)) == sum(map(len, first))


@pytest.mark.parametrize(("kind", "share"), [(NestNetRegressor, 1 / 8), (NestNetClassifier, 1 / 6)])
def test_more_folds_leave_a_classifier_enough_rows_to_choose_its_epoch(kind, share):
    model = fitted(kind, effort="fast", n_estimators=24, max_iter=1, skorch_callbacks=[KeepHeld()])
    assert_allclose([len(net.held) for net in model.nets_], share * len(X), atol=3)


def test_dropout_falls_on_a_large_table_unless_the_user_sets_it():
    def dropouts(n_rows, **params):
        model = NestNetClassifier(4, n_estimators=3, max_iter=1, random_state=0, **params)
        return np.array([each["dropout"] for each in model.fit(*halves(n_rows)).estimator_params_])

    usual = dropouts(500)
    assert usual.min() > 0
    assert_allclose(dropouts(80_000), usual / 2)
    assert_array_equal(dropouts(80_000, dropout=0.25), 0.25)


@pytest.mark.parametrize("given", [False, True])
def test_a_recipe_that_learns_nothing_gets_next_to_no_weight(monkeypatch, given):
    for name in list(recipes.REGRESSION):
        monkeypatch.delitem(recipes.REGRESSION, name)
    monkeypatch.setitem(recipes.REGRESSION, "idle", Recipe(rate=1e-9))
    monkeypatch.setitem(recipes.REGRESSION, "able", Recipe())
    valid = dict(zip(("X_val", "y_val"), plane(seed=1), strict=True)) if given else {}
    model = NestNetRegressor(16, n_estimators=3, max_iter=20, random_state=0)
    assert model.fit(*plane(400), **valid).estimator_weights_[1] > 0.95
    assert model.score(*plane(seed=2)) > 0.97
    model.set_params(early_stopping=False).fit(*plane(400), **valid)
    assert_array_equal(model.estimator_weights_, 1 / 3)


def test_the_prediction_is_the_weighted_and_calibrated_mean_of_the_logits():
    rows, labels = halves(2000)
    model = NestNetClassifier(n_estimators=5, max_iter=3, scaling=None, random_state=0)
    members = model.fit(rows, labels).module_.members
    each = np.array([member(torch.tensor(rows).float()).detach().numpy() for member in members])
    mixed = np.tensordot(model.estimator_weights_, each, 1) * members[0].vote.sharpness.item()
    mixed += members[0].vote.shift.numpy()
    assert members[0].vote.sharpness > 1.003
    assert np.ptp(model.estimator_weights_) > 0.01
    assert_allclose(model.predict_proba(rows), torch.tensor(mixed).softmax(dim=1), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@goes_far
def test_every_form_of_a_mixture_predicts_alike_and_goes_on_alike(kind, tmp_path):
    model = fitted(kind, effort="thorough", n_estimators=19, value_embeddings=True)
    expected = outputs(model)
    assert model.engine_ == "compiled"
    assert any(hasattr(net.module_, "statistics") for net in copy.deepcopy(model).nets_)
    assert_allclose(np.concatenate([outputs(model, [row]) for row in NEW]), expected, atol=1e-12)

    sknest.to_onnx(model, tmp_path / "model.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": NEW})[-1]
    assert_allclose(found, expected, atol=1e-9)

    coded = NEW.copy()
    for j, levels in model.categories_.items():
        coded[:, j] = [levels.index(v) + 1 if v in levels else 0 for v in NEW[:, j]]
    assert_allclose(copy.deepcopy(model).module_(torch.tensor(coded)).detach(), expected, atol=1e-4)

    sknest.save(model, tmp_path / "model")
    copies = sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    after = outputs(model.set_params(warm_start=True).fit(X, target(kind)))
    for each in copies:
        assert_array_equal(outputs(each), expected)
        assert_array_equal(outputs(each.set_params(warm_start=True).fit(X, target(kind))), after)


@goes_far
def test_threads_change_nothing():
    assert_array_equal(outputs(fitted(n_jobs=2)), outputs(fitted()))


def test_a_members_weight_goes_where_it_goes():
    model = fitted()
    weights, other = model.estimator_weights_, clone(model).set_params(random_state=1).fit(X, y)
    other.module_.load_state_dict(model.module_.state_dict())
    assert_array_equal(other.estimator_weights_, weights)
    model.nets_[:] = model.nets_[:0:-1]
    assert_allclose(model.estimator_weights_, weights[:0:-1] / weights[1:].sum())
    model.set_params(n_estimators=7)
    assert_allclose(model.partial_fit(X, y).estimator_weights_, weights[:0:-1] / weights[1:].sum())


@pytest.mark.parametrize("change", [{"solver": "muon"}, {"feature_knots": 5}])
def test_a_warm_start_cannot_make_unlike_members_alike(change):
    with pytest.raises(ValueError, match="has changed from 'auto' to"):
        fitted(warm_start=True).set_params(**change).fit(X, y)


def test_muon_is_not_chosen_where_it_would_cost_far_more_than_the_batches():
    solvers = [
        {net.settings.solver for net in fitted(max_iter=1, **params).nets_}
        for params in ({}, {"hidden_layer_sizes": 600}, {"batch_size": 8})
    ]
    assert ["muon" in each for each in solvers] == [True, False, False]


@pytest.mark.parametrize(
    "callback", [GradientNormClipping(1.0), LRScheduler("StepLR", step_size=1)]
)
@goes_far
def test_the_default_solver_takes_callbacks_that_steer_it(callback):
    options = {"n_estimators": 3, "max_iter": 2, "early_stopping": False}
    steered = outputs(fitted(**options, skorch_callbacks=[callback]))
    assert np.abs(steered - outputs(fitted(**options))).max() > 1e-3


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_every_row_is_trained_on_by_some_member(count):
    model = fitted(n_estimators=count, max_iter=1, skorch_callbacks=[KeepHeld()])
    assert not frozenset.intersection(*(net.held for net in model.nets_))


def test_partial_fit_refuses_to_continue_a_full_batch_solver():
    model = NestNetRegressor(4, solver="lbfgs", max_iter=1).fit(*plane())
    with pytest.raises(ValueError, match="cannot continue a model of solver='lbfgs'"):
        model.set_params(solver="auto").partial_fit(*plane())
