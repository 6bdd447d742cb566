"""`CertifiedApproximator`, as its users meet it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import sknest
from sknest import CertifiedApproximator
from sknest._approximators.certified import schedule, search
from sknest.plot import ApproximationDisplay, NestingDisplay
from tests.approximators.certified.networks import random_points
from tests.formula.oracle import RandomFormula

UNIT = [(0, 1)]
LINE = np.linspace(0, 1, 200_001)[:, None]


def fit(f, **params):
    params = {"bounds": UNIT, "random_state": 0, "max_time": None} | params
    return CertifiedApproximator(**params).fit_function(f)


def worst_error(model, f, X=None):
    if X is None:
        X = random_points(np.random.default_rng(1), model.bounds_, 100_000)
    return abs(model.predict(X) - f(X)).max(axis=0)


def wave(X):
    return np.sin(3 * X[:, 0])


def saddle(X):
    return np.exp(X[:, 0] / 300) * np.tanh(X[:, 1])


@pytest.fixture(scope="module")
def named():
    return fit(saddle, tol=0.01, bounds={"heat": (200, 400), "lift": (-1, 2)})


def test_the_bound_is_true_and_most_of_tol_is_used(named):
    assert named.certified_
    assert named.dtype_ == "float32"
    assert 0.005 < worst_error(named, saddle) <= named.error_bound_ <= 0.01
    assert named.n_parameters_ < 60


@pytest.mark.parametrize("seed", range(6))
def test_no_point_refutes_the_bound_on_a_random_formula(seed):
    f = RandomFormula(seed, n_inputs=1, n_steps=4)
    tol = 0.02 * np.ptp(f(LINE))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Some jump.
        model = fit(f, tol=tol, max_time=1)
    errors = abs(model.predict(LINE) - f(LINE))
    worst = LINE[errors.argmax()]
    assert errors.max() <= model.error_bound_ < np.inf
    assert abs(model.predict([worst])[0] - f.precise(worst)) <= model.error_bound_


def test_the_proof_finds_a_needle_that_the_first_examples_miss():
    def f(X):
        return X[:, 0] + np.exp(-(((X[:, 0] - 0.4321) / 1e-7) ** 2))

    model = CertifiedApproximator(tol=0.01, bounds=UNIT, max_time=1.5, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit_function(f)
    assert worst_error(model, f, 0.4321 + 1e-6 * (LINE - 0.5)) <= model.error_bound_


def test_a_narrow_bump_is_learned():
    def f(X):
        return X[:, 0] + 0.3 * np.exp(-(((X[:, 0] - 0.4321) / 0.003) ** 2))

    model = fit(f, tol=0.02)
    assert worst_error(model, f, LINE) <= model.error_bound_ <= 0.02


def test_the_same_seed_gives_the_same_network_and_global_state_is_left_alone():
    state, errors = np.random.get_state()[1].copy(), np.geterr()  # noqa: NPY002
    first, second, fresh = (fit(wave, tol=0.01, random_state=seed) for seed in (3, 3, None))
    assert_array_equal(first.predict(LINE), second.predict(LINE))
    assert fresh.error_bound_ <= 0.01
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert np.geterr() == errors


def test_it_grows_only_if_it_must():
    plane = fit(lambda X: 3 * X[:, 0] - X[:, 2], bounds=UNIT * 3)
    constant = fit(lambda X: 0 * X[:, 0] + 7, tol=1e-5)
    assert plane.n_parameters_ == 3  # It does not read the input that f ignores.
    assert constant.n_parameters_ <= 2
    assert constant.predict([[0.3]]) == pytest.approx(7)
    assert fit(wave, tol=0.6).n_parameters_ == 2
    assert 2 < fit(wave, tol=0.01).n_parameters_ < fit(wave, tol=1e-5).n_parameters_


def test_each_output_keeps_its_own_tol():
    def f(X):
        return np.column_stack([wave(X), 1e6 * np.exp(X[:, 0])])

    model = fit(f, tol=[0.05, 100])
    assert model.n_outputs_ == 2
    assert (worst_error(model, f) <= model.error_bound_).all()
    assert (model.error_bound_ <= [0.05, 100]).all()


@pytest.mark.parametrize(
    ("bounds", "scale", "offset", "dtype"),
    [
        ((1e9, 1e9 + 1), 1, 0, "float64"),
        ((0, 1), 1, 1e8, "float64"),
        ((0, 1e-60), 1, 0, "float64"),
        ((0, 1e60), 1, 0, "float64"),
        ((0, 1), 1e-60, 0, "float64"),
        ((0, 1), 1e200, 0, "float64"),
        ((1e-12, 2e-12), 1e12, 0, "float32"),
        ((273.15, 293.15), 1, 100, "float32"),
    ],
)
def test_any_units_will_do(bounds, scale, offset, dtype):
    def f(X):
        return offset + scale * wave((X - bounds[0]) / (bounds[1] - bounds[0]))

    model = fit(f, tol=0.01 * scale, bounds=[bounds])
    assert worst_error(model, f) <= model.error_bound_ <= 0.01 * scale
    assert model.dtype_ == dtype


def test_a_side_may_have_no_width():
    model = fit(lambda X: wave(X) * X[:, 1], tol=0.01, bounds=[(0, 1), (0.1, 0.1)])
    assert model.predict([[0.5, 0.1]]) == pytest.approx(0.1 * np.sin(1.5), abs=0.01)
    point = fit(wave, bounds=[(0.5, 0.5)])
    assert point.predict([[0.5]]) == pytest.approx(np.sin(1.5), abs=1e-6)


def test_a_black_box_is_proved_from_its_constants():
    def f(X):
        return special.erf(2 * X[:, 0]) * X[:, 1]

    bounds = {"x": (0, 1), "gain": (0, 1), "idle": (0, 1)}
    lipschitz = pd.Series({"idle": 0, "x": 2.26, "gain": 1})
    model = fit(f, tol=0.02, bounds=bounds, lipschitz=lipschitz)
    assert model.certified_
    assert worst_error(model, f) <= model.error_bound_ <= 0.02
    with pytest.raises(ValueError, match=r"formula of f: f uses .*erf.*state its lipschitz"):
        fit(f, bounds=bounds)
    with pytest.raises(ValueError, match=r"contradict lipschitz=0\.5"):
        fit(f, tol=0.02, bounds=bounds, lipschitz=0.5)


@pytest.mark.parametrize(
    ("f", "lipschitz"),
    [
        (lambda X: (X[:, 0] - 0.5) ** 3, 0),
        (lambda X: X.sum(axis=1), [0, 0]),
        (lambda X: X[:, 0] + 0.05 * (X[:, 1] > 0.9999), [100, 0]),
    ],
)
def test_a_constant_that_the_training_points_contradict_is_an_error(f, lipschitz):
    with pytest.raises(ValueError, match="contradict lipschitz"):
        fit(f, tol=0.04, bounds=UNIT * 2, lipschitz=lipschitz, max_time=5)


@pytest.mark.parametrize("tol", [1e-3, 1e200])
def test_an_output_may_be_negligible_beside_tol(tol):
    model = fit(lambda X: np.exp(-(X[:, 0] ** 2)), tol=tol, bounds=[(20, 21)])
    assert model.n_parameters_ == 2
    assert abs(model.predict([[20]])) <= model.error_bound_ <= tol


def test_a_tol_that_no_proof_resolves_ends_the_search_and_names_the_offset():
    with pytest.warns(ConvergenceWarning, match="no proof gets below about 0.03.*large offset"):
        model = fit(lambda X: wave(X) + 1e9)
    assert abs(model.predict(LINE) - 1e9 - wave(LINE)).max() <= model.error_bound_ < 0.03


def test_a_small_table_gets_a_curve():
    X = np.linspace(0, 1, 12)[:, None]
    model = CertifiedApproximator(tol=5e-3, random_state=0).fit(X, wave(X))
    assert worst_error(model, wave, LINE) < 0.01


def test_a_series_of_constants_keeps_its_labels_in_a_file(tmp_path):
    model = fit(wave, tol=0.6, bounds={"x": (0, 1)}, lipschitz=pd.Series({"x": 3}))
    sknest.save(model, tmp_path / "model")
    assert sknest.load(tmp_path / "model").lipschitz == {"x": 3}


@pytest.mark.parametrize("max_time", [1e-6, 0.5])
@pytest.mark.parametrize(
    ("f", "params"),
    [
        (wave, {"tol": 1e-15}),
        (lambda X: np.where(X[:, 0] < 0.3, 0.0, 1.0), {}),
        (wave, {"tol": 1e-12, "lipschitz": 3}),
    ],
    ids=["too fine", "jump", "black box"],
)
def test_out_of_time_it_warns_and_gives_a_true_bound(f, params, max_time):
    with pytest.warns(ConvergenceWarning, match="No network kept tol=.*proved only within") as seen:
        model = fit(f, max_time=max_time, **params)
    assert seen[0].filename == __file__
    assert model.certified_
    assert model.tol < worst_error(model, f, LINE) <= model.error_bound_ < np.inf


def test_after_the_largest_size_it_returns_the_most_accurate(monkeypatch):
    sizes = search.growing_shapes
    monkeypatch.setattr(search, "growing_shapes", lambda n_inputs, _: sizes(n_inputs, 40))
    with pytest.warns(ConvergenceWarning, match="tried the largest network"):
        model = fit(wave, tol=1e-9)
    error = worst_error(model, wave, LINE)
    assert error <= model.error_bound_ < min(1.1 * error, 1e-3)


def test_an_output_that_cannot_be_kept_does_not_spoil_the_others():
    def f(X):
        return np.column_stack([np.sign(X[:, 0] - 0.3), 2 * X[:, 0]])

    with pytest.warns(ConvergenceWarning, match="tol=0.001 for output 0"):
        model = fit(f, max_time=1)
    assert model.error_bound_[1] <= 1e-3 < 1 <= model.error_bound_[0]


def test_predict_goes_by_names_clips_near_points_and_refuses_far_ones(named):
    frame = pd.DataFrame({"heat": [400.0, 405.0], "lift": 1.0})
    at_end, beyond = named.predict(frame)
    assert at_end == beyond == pytest.approx(saddle(np.array([[400, 1]]))[0], abs=0.01)
    with pytest.raises(ValueError, match="must lie within bounds"):
        named.predict(frame + 100)
    with pytest.raises(ValueError, match="lift"):
        named.predict(frame[["lift", "heat"]])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tol": 0}, "'tol' parameter .* above 0"),
        ({"tol": [0.1, np.nan]}, "'tol' parameter"),
        ({"tol": pd.Series({"b": 0.1})}, "'tol' parameter"),
        ({"tol": [0.1, 0.1]}, "one number for each of the 1 outputs, but has 2"),
        ({"max_time": 0}, "'max_time' parameter"),
        ({"bounds": None}, "fit_function needs bounds"),
        ({"bounds": UNIT * 65}, "at most 64 features; got 65"),
        ({"bounds": [(0, 1e305)]}, "must lie within 1e.290"),
        ({"lipschitz": [1, 2]}, "one constant for each of the 1 features"),
        ({"f": lambda X: 1 / (X[:, 0] - 0.3)}, r"may have a pole.* near \[0.3\]"),
        ({"f": lambda X: np.tile(X, 257)}, "at most 256 outputs"),
    ],
)
def test_bad_input_leaves_no_model(params, message):
    params = {"bounds": UNIT} | params
    f = params.pop("f", wave)
    model = CertifiedApproximator(**params)
    with pytest.raises(ValueError, match=message):
        model.fit_function(f)
    with pytest.raises(NotFittedError):
        model.predict([[0]])


def test_an_interrupted_fit_keeps_the_earlier_model(named, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = pickle.loads(pickle.dumps(named))
    monkeypatch.setattr(schedule, "_shrink_in_turn", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(bounds=UNIT, tol=1).fit_function(wave)
    assert_array_equal(model.predict([[300, 1]]), named.predict([[300, 1]]))


def test_verbose_shows_the_sizes(capsys):
    fit(wave, tol=0.6, verbose=True)
    assert "2 parameters, error" in capsys.readouterr().err


def test_a_damaged_state_is_refused(named):
    for change in "columns", "layer":
        state = named.__getstate__()
        scaled = state["fitted"]["outputs"][0]["scaled"]
        if change == "columns":
            scaled["scaling"]["columns"] = np.array([0, 2])
        else:
            scaled["network"]["layers"][0]["weight"] = np.zeros((9, 9))
        with pytest.raises(ValueError, match="damaged"):
            CertifiedApproximator().__setstate__(state)


def test_the_displays_draw_it(named):
    display = ApproximationDisplay.from_estimator(named, saddle, ax=Figure().subplots())
    assert abs(display.target - display.prediction).max() <= display.error_bound
    outer, *activations = NestingDisplay.from_estimator(
        named, ax=Figure().subplots()
    ).networks.values()
    assert len(outer[0]) == 2
    assert len(activations) == len(outer) - 2 > 0


def test_a_table_is_followed_within_tol_but_nothing_is_certified():
    X = np.stack(np.meshgrid(np.linspace(200, 400, 21), np.linspace(-1, 2, 21)), -1).reshape(-1, 2)
    model = CertifiedApproximator(tol=0.01, random_state=0).fit(X, saddle(X))
    assert not model.certified_
    assert worst_error(model, saddle, X) <= model.error_bound_ <= 0.01
    assert worst_error(model, saddle) < 0.015


def test_noise_is_not_followed_and_repeated_rows_change_nothing():
    rng = np.random.default_rng(0)
    X = rng.random((300, 1))
    y = wave(X) + 0.1 * rng.normal(size=300)
    model = CertifiedApproximator(random_state=0)
    with pytest.warns(ConvergenceWarning, match="follows the samples only within.*above any noise"):
        once, twice = (
            model.fit(np.tile(X, (n, 1)), np.tile(y, n)).predict(LINE[::100]) for n in (1, 2)
        )
    assert_allclose(once, wave(LINE[::100]), atol=0.08)
    assert_array_equal(once, twice)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks_pass():
    check_estimator(CertifiedApproximator(max_time=None), on_skip=None)
