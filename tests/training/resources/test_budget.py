"""``max_time``, on a clock that only training steps move."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sknest
from sknest._engines.compiled.engine import CompiledEngine
from sknest._training.resources import budget
from tests.small import LBFGS, plane, regressor

X, y = plane(640)  # 20 steps to an epoch, or 16 with a holdout.


@pytest.fixture
def clock(monkeypatch):
    """Each step takes a second."""
    clock, train = SimpleNamespace(now=0.0, factors=[]), CompiledEngine.train_epoch

    def timed(self, batches, factors, rng):
        if len(batches.order) > 4:  # Not the rehearsal that compiles.
            clock.now += len(batches)
            clock.factors.extend(factors)
        return train(self, batches, factors, rng)

    monkeypatch.setattr(CompiledEngine, "train_epoch", timed)
    monkeypatch.setattr(budget, "perf_counter", lambda: clock.now)
    monkeypatch.setattr("sknest._training.resources.cost._SAFETY_FACTOR", 10_000)
    return clock


@pytest.mark.parametrize("limit", [10, 30, 130, 300])
def test_one_member_ends_its_schedule_in_time(clock, limit):
    regressor(max_time=limit).fit(X, y)
    assert 0.75 * limit <= clock.now <= 1.1 * limit
    assert clock.factors[-1] < 0.1 * max(clock.factors)


@pytest.mark.parametrize("limit", [600, 1500])
def test_the_limit_covers_a_student_too(clock, limit):
    model = regressor(max_time=limit, max_iter=1000, max_parameters=200).fit(X, y)
    assert 0.75 * limit <= clock.now <= 1.1 * limit
    assert clock.factors[-1] < 0.1 * max(clock.factors)
    assert model.n_parameters_ <= 200
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("limit", [20, 200, 1000, 2500])
def test_a_mixture_leaves_out_members_and_is_whole(clock, limit, tmp_path):
    model = sknest.NestNetRegressor(max_time=limit, max_iter=10, batch_size=32, random_state=0)
    model.fit(X, y)
    assert 0.75 * limit <= clock.now <= 1.25 * limit
    assert model.n_estimators_ == len(model.nets_) == len(model.estimator_weights_) < 30
    assert model.score(X, y) > 0.9
    sknest.save(model, tmp_path / "model")
    loaded = sknest.load(tmp_path / "model")
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_further_training_keeps_the_members_that_there_are(clock):
    model = regressor(n_estimators=5, max_time=900, warm_start=True).fit(X, y)
    assert (n_members := model.n_estimators_) < 5
    before, clock.now = [len(net.history) for net in model.nets_], 0
    model.set_params(max_time=200).fit(X, y)
    assert clock.now <= 200
    assert model.n_estimators_ == n_members
    assert np.all(np.greater([len(net.history) for net in model.nets_], before))


@pytest.mark.parametrize("params", [{}, {"engine": "torch"}, LBFGS, {"n_jobs": 2}], ids=str)
def test_a_limit_that_is_not_reached_changes_nothing(params):
    params = {"n_estimators": 3, "max_iter": 3, "dropout": 0.1 * (params != LBFGS), **params}
    free, limited = (regressor(max_time=limit, **params).fit(X, y) for limit in (None, 1e4))
    assert_array_equal(free.predict(X), limited.predict(X))


@pytest.mark.parametrize("params", [{}, {"engine": "torch"}, LBFGS], ids=str)
def test_no_time_at_all_still_gives_a_model(params):
    model = regressor(max_time=1e-9, n_estimators=3, **params).fit(X, y)
    assert (model.n_estimators_, model.n_iter_) == (3 if "engine" in params else 1, 1)  # A stack.
    assert np.isfinite(model.predict(X)).all()


def test_a_total_from_a_sample_follows_the_weights(clock, monkeypatch):
    monkeypatch.setattr("sknest._training.calibration.calibrate._ROWS_WHEN_TIME_IS_SHORT", 200)
    weight, counts = 1 + 1e6 * (np.arange(len(y)) < 4), np.exp(y)
    model = regressor(loss="poisson", max_time=30).fit(X, counts, weight)
    assert weight @ model.predict(X) == pytest.approx(weight @ counts, rel=1e-3)
