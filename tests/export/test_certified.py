"""The exports of a `CertifiedApproximator`, and the bounds that they state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest import CertifiedApproximator
from sknest._approximators.certified.decoder import BoundedNetwork
from sknest._approximators.certified.rounding import RoundingAnalysis
from tests.approximators.certified.networks import random_points, random_scaled_network
from tests.export.compiled import run

DTYPES = ["float32", "float64"]


def fit(f, **params):
    return CertifiedApproximator(random_state=0, max_time=None, **params).fit_function(f)


def gas(X):
    density = X[:, 1] / (287 * X[:, 0])
    return np.column_stack([density, np.sqrt(402 * X[:, 0]), 0 * density + 0.1, 2 * X[:, 0]])


@pytest.fixture(scope="module")
def model():
    bounds = {"kelvin */": (250.1, 320.1), "pascal": (7e4, 1.1e5), "idle": (0, 1)}
    return fit(gas, tol=[1e-3, 1e-2, 1e-6, 1e-3], bounds=bounds)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_code_keeps_the_bounds_that_it_states(model, export_approximator, dtype):
    exported = export_approximator(model, dtype)
    X = random_points(np.random.default_rng(0), model.bounds_, 5000)
    errors = abs(exported(X) - gas(X)).max(axis=0)
    stated = np.array(exported.bounds, dtype=float)
    assert (errors <= np.minimum(stated, model.error_bound_)).all()
    assert (stated <= model.tol).all()
    assert_allclose(exported(X), model.predict(X), rtol=2e-6 if dtype == "float32" else 1e-13)
    assert '"pascal": 70000.0 to 110000.0' in exported.text
    assert exported.text.count("proved (") == 4


def test_far_inputs_are_clipped_and_nan_gives_nan(model, export_approximator):
    exported = export_approximator(model, "float64")
    found = exported([[np.inf, -np.inf, 5], [320.1, 7e4, 1], [300, 8e4, np.nan]])
    assert_array_equal(found[0], found[1])
    assert np.isnan(found[2]).all()


def test_a_clipped_input_keeps_the_bound_of_the_nearest_end(export_approximator):
    model = fit(lambda X: X[:, 0] - 1e4, tol=2e-3, bounds=[(10_000, 10_001.0001)])
    exported = export_approximator(model, "float32")
    assert abs(exported([[10_001.01]]) - 1.0001) <= exported.bounds[0]


@pytest.mark.parametrize("seed", range(8))
def test_float32_rounds_by_less_than_its_bound_at_each_point(seed, export_approximator):
    scaled, box = random_scaled_network(seed)
    model = fit(lambda X: 0 * X[:, 0], bounds=box.tolist())
    model._set_outputs([BoundedNetwork(scaled, 0.0, 0.0, 0.0)], certified=True)
    X = random_points(np.random.default_rng(seed), box, 3000)
    errors = abs(export_approximator(model, "float32")(X)[:, 0] - scaled(X))
    analysis = RoundingAnalysis(scaled, box, np.float32)
    bounds = analysis.at_points(X)
    assert 0.02 < (errors / bounds).max() <= 1
    assert bounds.max() <= analysis.bound(0.1 * bounds.max())


@pytest.mark.parametrize("export", [sknest.to_c, sknest.to_onnx])
def test_a_tol_that_float32_cannot_keep_needs_float64(export, tmp_path):
    model = fit(lambda X: X[:, 0] ** 2, tol=1e-8, bounds=[(1, 2)])
    assert model.dtype_ == "float64"
    with pytest.raises(ValueError, match=r'float32 cannot keep .*Pass dtype="float64"'):
        export(model, tmp_path / "model", dtype="float32")
    assert not list(tmp_path.iterdir())


def test_float64_keeps_a_fine_tol_also_with_one_weight_that_is_nearly_1(export_approximator):
    model = fit(lambda X: (1 + 1e-8) * X[:, 0], tol=1e-10, bounds=[(-1, 1)])
    X = np.linspace(-1, 1, 101)[:, None]
    assert abs(export_approximator(model, "float64")(X) - (1 + 1e-8) * X).max() <= 1e-10


def test_the_c_file_needs_no_library_compiles_as_cpp_and_is_that_of_a_loaded_model(model, tmp_path):
    sknest.to_c(model, tmp_path / "gas.c", name="gas")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    run("gcc", "-Wall", "-Wdouble-promotion", "-Werror", "gas.c", "main.c", folder=tmp_path)
    run("g++", "-x", "c++", "-Wall", "-Wextra", "-Werror", "-c", "gas.c", folder=tmp_path)
    sknest.save(model, tmp_path / "model")
    sknest.to_c(sknest.load(tmp_path / "model"), tmp_path / "again.c", name="gas")
    assert (tmp_path / "again.c").read_text() == (tmp_path / "gas.c").read_text()
