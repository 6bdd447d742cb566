"""skorch's callbacks, and the progress bar."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch import callbacks

from tests.small import LBFGS, classifier, halves, noise, plane, regressor

X, y = plane()
X_VAL, Y_VAL = noise(seed=1)


def overfit(*given, **params):
    model = regressor(skorch_callbacks=list(given), **params)
    return model.fit(*noise(), X_val=X_VAL, y_val=Y_VAL)


class CountEpochs(callbacks.Callback):
    count = 0

    def on_epoch_end(self, net, **kwargs):
        self.count += 1
        net.history.record("count", self.count)


def test_each_member_and_call_gets_its_own_copy_of_a_callback(engine):
    given = [("counter", counter := CountEpochs())]
    model = regressor(skorch_callbacks=given, n_estimators=2, max_iter=2, engine=engine)
    model.set_params(warm_start=True).fit(X, y).fit(X, y)
    assert [net.history[:, "count"] for net in model.nets_] == [[1, 2, 1, 2]] * 2
    assert given == [("counter", counter)]
    assert counter.count == 0


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("use_caching", [True, False])
@pytest.mark.parametrize(
    ("make", "data", "metric"),
    [
        (classifier, halves(), "accuracy"),
        (classifier, (X, X > 0), None),
        (regressor, (X, y), "r2"),
        (regressor, (X, X), None),
    ],
    ids=["binary", "multilabel", "one target", "three targets"],
)
def test_epoch_scoring_agrees_with_validation_scores(make, data, metric, use_caching, container):
    scoring = callbacks.EpochScoring(metric, name="mine", use_caching=use_caching)
    model = make(skorch_callbacks=[scoring], early_stopping=True, max_iter=2)
    history = model.fit(container(data[0]), data[1]).nets_[0].history
    assert_allclose(history[:, "mine"], model.validation_scores_, atol=1e-5)


def test_epoch_scoring_sees_probabilities():
    scoring = callbacks.EpochScoring("neg_log_loss", name="mine")
    model = classifier(skorch_callbacks=[scoring], early_stopping=True, max_iter=2).fit(*halves())
    assert_allclose(
        model.nets_[0].history[:, "mine"], np.negative(model.validation_loss_curve_), 1e-5
    )


def test_a_full_batch_solver_scores_its_training_rows():
    scoring = callbacks.EpochScoring("r2", on_train=True)
    model = regressor(**LBFGS, skorch_callbacks=[scoring], max_iter=3).fit(X, y)
    assert model.nets_[0].history[-1, "r2"] == pytest.approx(model.score(X, y))


def test_batch_records_do_not_pile_up():
    scoring = callbacks.BatchScoring("r2", on_train=True)
    history = regressor(skorch_callbacks=[scoring], max_iter=2).fit(X, y).nets_[0].history
    assert [len(epoch["batches"]) for epoch in history] == [1, 1]
    assert history[0, "r2"] < history[1, "r2"]


def test_skorchs_early_stopping_ends_each_member_and_loads_its_best(engine):
    stopper = callbacks.EarlyStopping(patience=2, threshold=0, load_best=True)
    model = overfit(stopper, max_iter=100, engine=engine)
    assert model.n_iter_ == np.argmin(model.validation_loss_curve_) + 3
    assert model.score(X_VAL, Y_VAL) == pytest.approx(max(model.validation_scores_), abs=1e-4)
    assert all(
        len(net.history) < 100 for net in overfit(stopper, max_iter=100, n_estimators=3).nets_
    )


def test_a_scheduler_can_reproduce_the_step_schedule(engine):
    scheduler = callbacks.LRScheduler("StepLR", step_size=5, gamma=0.9)
    params = {"max_iter": 11, "engine": engine}
    scheduled = overfit(scheduler, learning_rate="constant", **params)
    assert_allclose(
        scheduled.loss_curve_, overfit(learning_rate="step", **params).loss_curve_, 1e-4
    )


@pytest.mark.parametrize("policy", ["ExponentialLR", "ReduceLROnPlateau"])
def test_a_scheduler_starts_afresh_with_each_call(policy, engine):
    decay = {"gamma": 0.5} if policy == "ExponentialLR" else {}
    scheduler = callbacks.LRScheduler(policy, **decay)
    model = overfit(scheduler, max_iter=2, warm_start=True, engine=engine).fit(*noise())
    assert_allclose(model.nets_[0].history[:, "event_lr"], [0.02, 0.01 if decay else 0.02] * 2)


def test_a_scheduler_may_step_every_batch():
    scheduler = callbacks.LRScheduler("ExponentialLR", gamma=0.5, step_every="batch")
    model = overfit(scheduler, max_iter=2, batch_size=20)
    assert model.nets_[0].optimizer_.param_groups[0]["lr"] == pytest.approx(0.02 / 2**6)


def test_a_checkpoint_saves_and_loads_the_best_epoch(tmp_path, engine):
    checkpoint = callbacks.Checkpoint(dirname=str(tmp_path), load_best=True)
    model, unchecked = overfit(checkpoint, engine=engine), overfit(engine=engine)
    best = max(unchecked.validation_scores_)
    assert model.score(X_VAL, Y_VAL) == pytest.approx(best, abs=1e-4)
    assert best > unchecked.score(X_VAL, Y_VAL) + 0.1
    torch.testing.assert_close(
        torch.load(tmp_path / "params.pt"), model.nets_[0].module_.state_dict()
    )


def test_a_checkpoint_from_an_earlier_call_is_loaded_after_unpickling(tmp_path):
    checkpoint = callbacks.Checkpoint(dirname=str(tmp_path), load_best=True)
    model = overfit(checkpoint, warm_start=True, learning_rate="constant")
    resumed = pickle.loads(pickle.dumps(model)).fit(*noise(), X_val=X_VAL, y_val=Y_VAL)
    assert_array_equal(resumed.predict(X_VAL), model.predict(X_VAL))


def test_members_have_checkpoints_of_their_own(tmp_path):
    last = callbacks.Checkpoint(monitor=None, dirname=str(tmp_path))
    model = overfit(last, n_estimators=2, n_jobs=2, max_iter=2)
    for index, net in enumerate(model.nets_):
        stored = torch.load(tmp_path / f"member{index}_params.pt")
        torch.testing.assert_close(stored, net.module_.state_dict())


def test_a_new_fit_can_resume_from_the_members_checkpoints(tmp_path, engine):
    last = callbacks.Checkpoint(monitor=None, dirname=str(tmp_path))
    params = {"n_estimators": 2, "learning_rate": "constant", "engine": engine}
    overfit(last, max_iter=2, **params)
    resumed = overfit(callbacks.LoadInitState(last), max_iter=2, **params)
    assert resumed.loss_curve_ == overfit(callbacks.Callback(), max_iter=4, **params).loss_curve_


def test_a_checkpoints_pickle_is_a_working_net_without_the_data(tmp_path, engine):
    checkpoint = callbacks.Checkpoint(monitor=None, f_pickle="net.pkl", dirname=str(tmp_path))
    model = regressor(skorch_callbacks=[checkpoint], max_iter=1, batch_size=5000, engine=engine)
    X_big, y_big = plane(20_000)
    model.fit(X_big, y_big, X_val=X_big, y_val=y_big)
    stored = (tmp_path / "net.pkl").read_bytes()
    assert len(stored) < X_big.nbytes / 10
    assert_array_equal(pickle.loads(stored).predict(X), model.nets_[0].predict(X))


class RecordNorm(callbacks.Callback):
    def on_grad_computed(self, net, named_parameters, **kwargs):
        norm = torch.cat([p.grad.flatten() for _, p in named_parameters]).norm()
        net.history.record("norm", max(float(norm), net.history[-1].get("norm", 0)))


def test_gradients_are_clipped():
    clipped = overfit(callbacks.GradientNormClipping(0.01), RecordNorm(), max_iter=2)
    assert clipped.engine_ == "torch"
    assert_allclose(clipped.nets_[0].history[:, "norm"], 0.01, rtol=1e-3)


def test_frozen_parameters_stay_and_the_others_train(engine):
    params = {"max_iter": 2, "weight_decay": 0.1, "engine": engine}
    frozen = overfit(callbacks.Freezer("network.linears.0.*"), **params).nets_[0].module_
    start = overfit(learning_rate_init=1e-30, **params).nets_[0].module_.state_dict()
    same = {name for name, p in frozen.named_parameters() if torch.equal(p, start[name])}
    assert same == {"network.linears.0.weight", "network.linears.0.bias"}


def test_the_compiled_engine_refuses_a_callback_that_it_would_skip():
    with pytest.raises(ValueError, match="a callback that acts on batches"):
        overfit(callbacks.GradientNormClipping(1), engine="compiled")


@pytest.mark.parametrize("callback", [callbacks.GradientNormClipping(1), callbacks.LRScheduler()])
def test_a_full_batch_solver_refuses_a_callback_that_it_would_ignore(callback):
    with pytest.raises(ValueError, match="chooses its own steps"):
        overfit(callback, **LBFGS)


@pytest.mark.parametrize("entry", [print, "EarlyStopping", ("name", 3)], ids=repr)
def test_other_things_are_refused_as_callbacks(entry):
    with pytest.raises(TypeError, match="takes skorch callbacks"):
        overfit(entry)


def test_fitting_is_silent_and_writes_no_files(capfd, tmp_path, monkeypatch, engine):
    monkeypatch.chdir(tmp_path)
    overfit(early_stopping=True, n_iter_no_change=1, engine=engine).predict(X_VAL)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_verbose_shows_one_bar_that_fills_even_if_members_stop_early(capsys, n_jobs):
    stop = {"early_stopping": True, "n_iter_no_change": 1, "max_iter": 50}
    assert overfit(verbose=1, n_estimators=3, n_jobs=n_jobs, **stop).n_iter_ < 50
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("\n") == 1
    assert "150/150" in err.split("\r")[-1]
