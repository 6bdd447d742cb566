"""presets.surrogate() as a user meets it: its precision, its error bars and its refusals."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback, EpochScoring
from threadpoolctl import threadpool_info, threadpool_limits

import sknest
from sknest._surrogate import solver
from tests.small import RaiseAt, goes_far, regressor
from tests.surrogate.small import NEW, X, coverage, f, rmse, surrogate, tiny


@pytest.fixture(scope="module")
def model():
    return surrogate().fit(X, f(X))


@pytest.fixture(scope="module")
def tiny_model():
    return tiny().fit(X, f(X))


def test_sixty_points_give_three_digits_and_error_bars_that_cover(model):
    mean, std = model.predict(NEW, return_std=True)
    assert_array_equal(mean, model.predict(NEW))
    assert rmse(mean - f(NEW)) < 1e-3
    assert np.mean(abs(mean - f(NEW)) < 1.96 * std) > 0.85
    assert np.median(std) < 2e-3


@goes_far
def test_the_error_bars_widen_away_from_the_data(model):
    std = model.predict([[0.5] * 3, [1.3] * 3, [3] * 3], return_std=True)[1]
    assert (std[1:] > 5 * std[:-1]).all()


def test_each_target_has_its_own_noise_and_scale():
    rng = np.random.default_rng(1)
    X = rng.random((150, 3))
    noise = np.array([0.01, 0.2])
    scale = np.array([1, 1e6])
    y = (f(X)[:, None] * [1, -1] + noise * rng.normal(size=(150, 2))) * scale
    mean, std = tiny(max_iter=60).fit(X, y).predict(NEW, return_std=True)
    assert_allclose(np.median(std, axis=0), noise * scale, rtol=0.35)
    assert (rmse(mean / scale - f(NEW)[:, None] * [1, -1]) < 0.8 * noise).all()


def test_pure_noise_is_not_learned():
    y = np.random.default_rng(2).normal(size=len(X))
    mean, std = surrogate().fit(X, y).predict(NEW, return_std=True)
    assert rmse(mean) < 0.5
    assert 0.8 < np.median(std) < 1.3


def test_rows_of_little_weight_count_as_noisy():
    is_wrong = np.arange(60) < 6
    y = np.where(is_wrong, f(X) + 5, f(X))
    weight = np.where(is_wrong, 1e-9, 1)
    assert rmse(tiny(max_iter=60).fit(X, y, weight).predict(NEW) - f(NEW)) < 0.01


def test_a_constant_target_is_predicted_exactly_and_its_error_bars_warn():
    model = tiny(max_iter=3).fit(X, np.column_stack([f(X), np.full(60, 3.0)]))
    with pytest.warns(UserWarning, match="one value in all the training rows"):
        assert (model.predict(NEW, return_std=True)[0][:, 1] == 3).all()


@goes_far
def test_what_training_never_saw_is_as_unsure_as_y_itself():
    table = pd.DataFrame({"x": X[:, 0], "kind": list("ab") * 30, "still": 1.0})
    y = X[:, 0] ** 2 + (table["kind"] == "a")
    model = tiny(max_iter=30).fit(table, y)
    usual = {"x": 0.5, "kind": "a", "still": 1.0}
    changes = [{}, {"x": np.nan}, {"kind": "c"}, {"still": 100.0}, {"x": -3}, {"x": -100}]
    std = model.predict(pd.DataFrame([usual | change for change in changes]), return_std=True)[1]
    assert std[0] < 0.01
    assert (std[1:] >= 0.999 * np.std(y)).all()
    assert std[-1] > 10 * std[-2]


def test_repeating_the_rows_does_not_narrow_the_error_bars():
    rows = np.tile(X[:20], (10, 1))
    mean, std = surrogate().fit(rows, f(rows)).predict(NEW, return_std=True)
    assert np.mean(abs(mean - f(NEW)) < 1.96 * std) > 0.8


def test_a_table_may_have_categories_and_gaps():
    def table(X):
        level = (X[:, 2] * 10).astype(int)
        frame = pd.DataFrame({"a": np.where(X[:, 0] < 0.9, X[:, 0], np.nan), "b": level}).round(3)
        return frame.astype({"b": "category"}), frame["a"].fillna(5) ** 2 + level % 3

    train, y = table(NEW[:150])
    new, truth = table(NEW[150:])
    mean, std = tiny(max_iter=40).fit(train, y).predict(new, return_std=True)
    assert rmse(mean - truth) < 0.03 * truth.std()
    assert np.mean(abs(mean - truth) < 1.96 * std) > 0.85


def test_sparse_rows_and_chunks_give_the_same_error_bars(model, monkeypatch):
    expected = model.predict(NEW[:50], return_std=True)
    monkeypatch.setattr("sknest._surrogate.error_bars.CHUNK_CELLS", 1000)
    in_chunks = copy.deepcopy(model).predict(sparse.csr_array(NEW[:50]), return_std=True)
    assert_allclose(in_chunks, expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_pipeline_passes_the_error_bars_on_in_the_shape_of_y(shape):
    pipeline = make_pipeline(StandardScaler(), tiny(max_iter=1)).fit(X, f(X).reshape(-1, *shape))
    mean, std = pipeline.predict(NEW[:7], return_std=True)
    assert mean.shape == std.shape == (7, *shape)


def test_a_fit_that_is_cut_short_does_not_claim_precision():
    y = np.sin(40 * X.sum(axis=1))
    assert np.median(tiny(max_iter=1).fit(X, y).predict(NEW, return_std=True)[1]) > 0.6


def test_the_error_bars_are_stored_and_need_no_torch(model, tmp_path):
    expected = model.predict(NEW[:3], return_std=True)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(NEW[:3], True), expected)
    path = tmp_path / "model"
    sknest.save(model, path)
    program = (
        f"import sys, sknest; rows = {NEW[:3].tolist()}\n"
        "print(sknest.load(sys.argv[1]).predict(rows, True)[1][0])\n"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert float(printed) == pytest.approx(expected[1][0])


def test_it_can_be_certified(model):
    box = [(0, 1)] * 3
    certificate = sknest.certify(model, f, bounds=box)
    assert abs(model.predict(NEW) - f(NEW)).max() <= certificate.error_bound < 0.01


def test_a_warm_start_or_a_callback_takes_the_same_steps(tiny_model):
    """Few of them, as each step magnifies rounding."""
    watched = tiny(skorch_callbacks=[EpochScoring("r2", on_train=True)]).fit(X, f(X))
    assert_allclose(watched.predict(NEW), tiny_model.predict(NEW), atol=1e-6)
    half = tiny(warm_start=True).fit(X, f(X))
    resumed = pickle.loads(pickle.dumps(half)).fit(X, f(X))
    assert_allclose(resumed.predict(NEW), half.fit(X, f(X)).predict(NEW), atol=1e-6)
    assert resumed.loss_curve_[-1] < tiny_model.loss_curve_[-1] / 4


def test_a_warm_start_recovers_from_a_first_fit_on_few_rows():
    model = surrogate(warm_start=True, n_estimators=2).fit(X[:6], f(X[:6])).fit(X, f(X))
    assert rmse(model.predict(NEW) - f(NEW)) < 5e-3


def test_a_few_more_rows_take_a_few_steps_until_the_rows_have_grown_by_a_quarter():
    model = surrogate(warm_start=True, max_iter="auto", n_estimators=2).fit(X[:40], f(X[:40]))
    limits = []
    for rows in X[:41], X[:50][::-1], X[:51], X[:52]:
        limits.append(model.fit(rows, f(rows)).estimator_params_[0]["max_iter"])
        assert coverage(model, NEW, f(NEW)) > 0.8
    assert limits == [12, 12, 150, 12]
    assert model.fit(X[:53], -f(X[:53])).estimator_params_[0]["max_iter"] == 150


def test_a_very_smooth_function_gets_the_precision_of_a_gaussian_process():
    rows = NEW[:150, :2]
    model = tiny().fit(rows, np.sin(3 * rows[:, 0]) * np.exp(rows[:, 1]))
    new = NEW[150:, :2]
    assert rmse(model.predict(new) - np.sin(3 * new[:, 0]) * np.exp(new[:, 1])) < 1e-6


def test_under_a_time_limit_the_process_fits_a_sample_and_the_band_still_covers():
    y = f(NEW) + abs(NEW[:, 2] - 0.5)
    model = tiny(max_time=2).fit(NEW[:800], y[:800])
    (process,) = model._store.model.results.posterior.processes
    assert len(process.frequencies) < 800
    assert coverage(model, NEW[800:], y[800:]) > 0.8


def test_the_file_of_a_few_inputs_is_under_a_megabyte(tmp_path):
    model = surrogate(effort="normal", max_iter="auto", noise=0).fit(X, f(X))
    sknest.save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 1e6


def test_a_callback_may_change_the_weights(tiny_model):
    class ZeroTheOutputs(Callback):
        def on_epoch_end(self, net, **kwargs):
            if len(net.history) == 9:
                net.module_.network.linears[-1].weight.data.zero_()

    changed = tiny(skorch_callbacks=[ZeroTheOutputs()]).fit(X, f(X))
    assert changed.loss_curve_[9] > 10 * tiny_model.loss_curve_[9]


def test_a_warm_start_blames_a_change_of_solver():
    model = tiny(max_iter=1, warm_start=True).fit(X, f(X))
    with pytest.raises(ValueError, match="solver has changed"):
        model.set_params(solver="lm", effort="normal").fit(X, f(X))


def test_a_failed_warm_start_keeps_the_model_and_its_error_bars():
    model = tiny(warm_start=True).fit(X, f(X))
    before = model.predict(NEW, return_std=True)
    with pytest.raises(ZeroDivisionError):
        model.set_params(skorch_callbacks=[RaiseAt(20, ZeroDivisionError())]).fit(X, -f(X))
    assert_array_equal(model.predict(NEW, return_std=True), before)


def test_fits_side_by_side_leave_the_threads_as_they_were():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        first, *others = pool.map(lambda _: tiny(max_iter=3).fit(X, f(X)).predict(NEW), range(3))
        assert threadpool_info() == before
    assert_allclose(others, [first, first], atol=1e-9)


def test_a_changed_member_has_no_error_bars_until_it_is_refitted(model):
    changed = copy.deepcopy(model).set_params(warm_start=True, max_iter=1)
    changed.nets_[0].module_.network.linears[-1].bias.data += 1e-3
    with pytest.raises(ValueError, match="they have changed"):
        changed.predict(NEW, return_std=True)
    with pytest.raises(ValueError, match="they have changed"):
        changed.predict_interval(NEW)
    assert changed.fit(X, f(X)).predict(NEW, return_std=True)[1].max() < 1


def test_other_solvers_point_to_their_intervals():
    with pytest.raises(ValueError, match=r"fitted with 'adamw'.*predict_interval"):
        regressor(max_iter=1).fit(X, f(X)).predict(X, return_std=True)


@pytest.mark.parametrize(
    "params",
    [
        {"height": 3}, {"loss": "absolute_error"}, {"early_stopping": True}, {"dropout": 0.1},
        {"feature_channels": 2}, {"value_embeddings": True}, {"target_statistics": True},
        {"monotonic_cst": [1, 0, 0]}, {"engine": "compiled"}, {"batch_norm": True},
    ],
    ids=str,
)  # fmt: skip
def test_what_it_cannot_honour_is_refused_by_name(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        tiny(**params).fit(X, f(X))


@pytest.mark.parametrize(
    "params", [{"weight_decay": 0.1}, {"activation_sharing": "layer"}], ids=str
)
def test_what_it_chooses_itself_gets_a_warning(params, tiny_model):
    with pytest.warns(UserWarning, match="has no effect with solver='evidence'"):
        model = tiny(**params).fit(X, f(X))
    assert_array_equal(model.predict(X), tiny_model.predict(X))


def test_layers_that_are_set_hold_for_every_member():
    members = surrogate(hidden_layer_sizes=(3, 2), max_iter=1).fit(X, f(X)).estimator_params_
    assert [params["hidden_layer_sizes"] for params in members] == [(3, 2)] * 4


def test_too_many_inputs_or_rows_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"at most 4,096 unknowns.*1,000 inputs"):
        tiny().fit(np.random.default_rng(0).random((60, 1000)), f(X))
    monkeypatch.setattr(solver, "MAX_DERIVATIVES", 20_000)
    model = tiny(warm_start=True, max_iter=1).fit(X, f(X))
    with pytest.raises(ValueError, match="rows here; got 1,000"):
        model.fit(NEW, f(NEW))
