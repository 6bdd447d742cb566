"""A surrogate's error bars on small designs, and its joint posterior."""

import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.stats import qmc

import sknest
from sknest._surrogate import error_bars
from tests.processes import ROOT
from tests.small import goes_far, regressor
from tests.surrogate.small import NEW, X, coverage, f, surrogate, tiny


def forrester(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def test_twelve_points_of_forresters_function_give_a_band_that_covers():
    covered = []
    for seed in range(4):
        X = qmc.LatinHypercube(1, seed=seed).random(12)
        model = surrogate(effort="normal", max_iter="auto").fit(X, forrester(X))
        new = np.linspace(X.min(), X.max(), 500)[:, None]
        covered.append(coverage(model, new, forrester(new)))
    assert min(covered) >= 0.75
    assert np.mean(covered) >= 0.9


def test_the_band_covers_between_the_levels_of_a_grid_and_is_narrow_on_them():
    def bowl(X):
        return np.sin(3 * X[:, 0]) + 3 * (X[:, 1] - 0.4) ** 2 + X[:, 0] * X[:, 2]

    grid = np.array(list(itertools.product(np.linspace(0, 1, 4), repeat=3)))
    model = surrogate(effort="normal").fit(grid, bowl(grid))
    assert coverage(model, NEW, bowl(NEW)) > 0.85
    on_levels, between = (model.predict(rows, return_std=True)[1] for rows in (grid, NEW))
    assert on_levels.max() < np.median(between) / 10


def test_the_band_covers_a_wavy_function_that_looks_like_a_parabola_on_four_levels():
    def wavy(X):
        return 2 * (X[:, 0] - 0.5) ** 2 + 0.15 * np.sin(3 * np.pi * X[:, 0]) + X[:, 1]

    grid = np.array(list(itertools.product(np.linspace(0, 1, 4), repeat=2)))
    assert coverage(surrogate().fit(grid, wavy(grid)), NEW[:, :2], wavy(NEW)) > 0.75


def test_twelve_points_in_six_inputs_give_a_band_that_covers():
    def product(X):
        return np.exp(X[:, 0] * X[:, 1]) + np.sin(4 * X[:, 2]) * X[:, 3] + X[:, 4]

    X, new = (qmc.LatinHypercube(6, seed=0).random(n_points) for n_points in (12, 1000))
    assert coverage(surrogate().fit(X, product(X)), new, product(new)) > 0.75


@pytest.fixture(scope="module", params=["one target", "two targets", "a curve", "release 0.2"])
def model_and_rows(request):
    """The last rows lie outside the box."""
    rows = np.vstack([NEW[:8], [[1.4, 0.5, 0.5], [1.5, 0.5, 0.5], [-0.5, 0.5, 0.5]]])
    if request.param == "release 0.2":
        path = ROOT / "tests/fixtures/format_2/regressor_surrogate.safetensors"
        return sknest.load(path), 4 * rows[:, :1] - 2
    y = {
        "one target": f(X),
        "two targets": np.column_stack([f(X), 1e3 * X[:, 0] ** 2 + X[:, 1] % 0.1]),
        "a curve": np.sin(f(X)[:, None] * np.linspace(0, 2, 12)),
    }[request.param]
    return tiny().fit(X[:20], y[:20]), rows


@goes_far
def test_the_covariance_is_positive_and_holds_the_squared_deviations(model_and_rows):
    model, rows = model_and_rows
    mean, std = model.predict(rows, return_std=True)
    same_mean, covariance = model.predict(rows, return_cov=True)
    assert_array_equal(same_mean, mean)
    assert covariance.shape == (len(rows), *mean.shape)
    assert_allclose(np.einsum("ii...->i...", covariance), std**2, rtol=1e-9)
    for matrix in np.moveaxis(covariance.reshape(len(rows), len(rows), -1), -1, 0):
        assert_allclose(matrix, matrix.T, rtol=1e-12)
        assert np.linalg.eigvalsh(matrix).min() >= -1e-12 * matrix.max()


@goes_far
def test_samples_have_the_mean_and_the_covariance_of_predict(model_and_rows):
    model, rows = model_and_rows
    mean, covariance = model.predict(rows, return_cov=True)
    samples = model.sample_y(rows, 20_000)
    assert samples.shape == (*mean.shape, 20_000)
    errors = (samples - mean[..., None]).reshape(len(rows), -1, 20_000)[:, -1]
    expected = covariance.reshape(len(rows), len(rows), -1)[..., -1]
    std = np.sqrt(expected.diagonal())
    assert (abs(errors.mean(axis=1)) < 0.04 * std).all()
    assert (abs(np.cov(errors) - expected) < 0.05 * np.outer(std, std)).all()


@pytest.fixture(scope="module")
def exact():
    return surrogate(noise=0).fit(X[:25], f(X[:25]))


def test_a_seed_draws_the_same_functions_in_any_chunks_and_calls(exact, monkeypatch):
    samples = exact.sample_y(NEW[:50], 3, random_state=1)
    assert_allclose(exact.sample_y(NEW[7:9], 3, random_state=1), samples[7:9], rtol=1e-9)
    assert not np.allclose(exact.sample_y(NEW[:50], 3, random_state=2), samples, rtol=1e-6)
    monkeypatch.setattr(error_bars, "CHUNK_CELLS", 5000)
    in_chunks = copy.deepcopy(exact)
    assert_allclose(in_chunks.sample_y(NEW[:50], 3, random_state=1), samples, rtol=1e-9)
    assert_allclose(
        *(each.predict(NEW[:50], return_cov=True)[1] for each in (in_chunks, exact)), atol=1e-12
    )


def test_close_rows_err_together(exact):
    _, covariance = exact.predict(NEW[0] + [[0, 0, 0], [1e-3, 0, 0]], return_cov=True)
    assert covariance[0, 1] > 0.99 * np.sqrt(covariance[0, 0] * covariance[1, 1])


def test_the_covariance_gives_an_integral_an_error_bar_that_holds(exact):
    rows = qmc.Sobol(3, seed=0).random(512)
    mean, covariance = exact.predict(rows, return_cov=True)
    deviation = np.sqrt(covariance.mean())
    assert abs(mean.mean() - f(rows).mean()) < 3 * deviation
    assert deviation < np.sqrt(covariance.diagonal().mean())


def test_an_interval_is_the_normal_one(exact):
    expected = stats.norm(*exact.predict(NEW[:9], return_std=True)).interval(0.8)
    assert_allclose(exact.predict_interval(NEW[:9], 0.8).T, expected, rtol=1e-12)


def test_sampling_leaves_the_global_generator_alone(exact):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (exact.sample_y(NEW[:2], random_state=None) for _ in range(2))
    assert (first != second).all()
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_bad_requests_are_refused_before_anything_is_allocated(exact):
    with pytest.raises(ValueError, match="At most one of return_std and return_cov"):
        exact.predict(NEW, return_std=True, return_cov=True)
    with pytest.raises(ValueError, match="return_cov must be a boolean"):
        exact.predict(NEW, return_cov="yes")
    with pytest.raises(ValueError, match="n_samples must be"):
        exact.sample_y(NEW, 0)
    with pytest.raises(ValueError, match=r"at most 268,435,456 values.*\(20000, 20000\)"):
        exact.predict(np.tile(NEW, (20, 1)), return_cov=True)
    with pytest.raises(ValueError, match="fewer samples"):
        exact.sample_y(NEW, 10**12)


def test_other_solvers_have_no_posterior():
    model = regressor(max_iter=1).fit(X, f(X))
    with pytest.raises(ValueError, match='sample_y needs solver="evidence"'):
        model.sample_y(X)
    with pytest.raises(ValueError, match='return_cov=True needs solver="evidence"'):
        model.predict(X, return_cov=True)
    assert not hasattr(model, "noise_")
