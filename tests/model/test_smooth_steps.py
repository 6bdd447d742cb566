"""The folded spline and sine, in all that reads folded steps."""

import numpy as np
import onnxruntime
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from sknest import NestNetRegressor, certify, explain, presets, to_c, to_onnx
from sknest._certify.enclosure import Encloser
from sknest._explain.deeplift import contributions
from sknest._model.compiled.choice import numpy_seconds_per_row
from sknest._model.folded import Affine, EvenPieces, Inputs, Sine
from sknest._model.parts.layers import Layers
from sknest._utils.affine_form import Basis
from sknest.plot import NestingDisplay
from tests.export.compiled import CompiledModel
from tests.members import disturbed
from tests.splines import breakpoints, reference_spline

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (100, 2))
y = X[:, 0] * X[:, 1]
N_SINES = 300
FIRST = Affine(rng.normal(0, 2, (N_SINES, 2)), rng.uniform(0, 2 * np.pi, (N_SINES, 1)))
LAST = Affine(rng.normal(0, N_SINES**-0.5, (1, N_SINES)), np.ones((1, 1)))
TOLERANCES = {"float32": 1e-4, "float64": 1e-10}


def fit(**params):
    model = NestNetRegressor(**presets.function_fitting(max_iter=1, random_state=0, **params))
    return model.fit(X, y)


@pytest.fixture(params=["spline", "sine"])
def model(request, monkeypatch):
    if request.param == "sine":
        monkeypatch.setattr(Layers, "fold", lambda *_: [FIRST, Sine(), LAST])
        return fit(hidden_layer_sizes=2)
    model = fit(hidden_layer_sizes=(5, 4), activation_sharing="neuron", activation_layer_sizes=70)
    disturbed(model.module_, 0.1)
    return model


@pytest.mark.parametrize("n_knots", [33, 70, 4096])
@pytest.mark.parametrize("n_functions", [1, 3])
def test_the_pieces_of_a_spline_are_scipys(n_knots, n_functions):
    ends = breakpoints(n_knots)
    values = np.random.default_rng(0).normal(size=(n_functions, len(ends) + 2))
    z = np.concatenate([ends, np.linspace(-9, 9, 200), [-1e200, 1e200, np.nan]])
    with np.errstate(invalid="ignore"):
        step = EvenPieces.of_spline(ends[0], ends[1] - ends[0], values)
        found = step(np.tile(z, (3, 1)), Inputs(np, None))
    expected = [reference_spline(row, n_knots, z) for row in values]
    assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=1e-11, atol=1e-12)


def test_sines_predict_by_their_formula_and_have_no_kernel(monkeypatch):
    steps = [FIRST, Sine(), LAST]
    monkeypatch.setattr(Layers, "fold", lambda *_: steps)
    model = fit(hidden_layer_sizes=2)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    outputs = LAST.weight[0] @ np.sin(FIRST.weight @ scaled.T + FIRST.bias) + 1
    assert_allclose(model.predict(X), outputs * y.std() + y.mean(), atol=1e-12)
    assert numpy_seconds_per_row(steps) is None


def test_one_row_and_many_rows_agree(model):
    many = model.predict(np.tile(X, (5, 1)))
    assert_allclose([model.predict(X[[row]])[0] for row in range(5)], many[:5], atol=1e-13)


def test_explanations_are_the_shapley_values_of_two_columns(model):
    row, background = X[0], X[1]
    corners = [background, [row[0], background[1]], [background[0], row[1]], row]
    neither, first, second, both = model.predict(np.array(corners))
    expected = [(first - neither + both - second) / 2, (second - neither + both - first) / 2]
    assert_allclose(explain(model, X[:1], X[1:2]).values[0], expected, atol=1e-12)


def test_the_contributions_behind_the_importances_add_up(model):
    ensemble = model._store.ensemble
    outputs = ensemble.in_numpy(X)[:, 0]
    found = contributions(ensemble, X, np.ones((1, len(X))), n_columns=2).sum(axis=0)
    assert_allclose(found, outputs - np.roll(outputs, 1), atol=1e-10)


def test_every_prediction_lies_between_the_planes(model):
    rng = np.random.default_rng(1)
    halves = 10 ** rng.uniform(-9, 0, (len(X), 1))
    centre, slopes, remainder = Encloser(model._store.ensemble, Basis(X.shape[1]))(
        X / 2 - halves, X / 2 + halves
    )
    positions = np.concatenate(
        [rng.uniform(-1, 1, (30, *X.shape)), rng.choice([-1, 1], (9, *X.shape))]
    )
    planes = centre[0] + np.einsum("ab,nba->nb", slopes[:, 0], positions)
    predictions = model.predict((X / 2 + positions * halves).reshape(-1, 2)).reshape(planes.shape)
    assert 0.05 < (abs(predictions - planes) / remainder[0]).max() <= 1


def test_a_certificate_bounds_the_error_closely(model):
    def product(points):
        return points[:, 0] * points[:, 1]

    bound = certify(model, product, lipschitz=1.5, bounds=[(-1, 1)] * 2).error_bound
    points = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    error = abs(model.predict(points) - product(points)).max()
    assert error <= bound < 3 * error


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_both_exports_predict_as_the_model_does(model, dtype, tmp_path):
    rows = 1.5 * X
    to_onnx(model, tmp_path / "model.onnx", dtype=dtype)
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        tmp_path / "model.onnx", threads, providers=["CPUExecutionProvider"]
    )
    (found,) = session.run(None, {"X": rows.astype(dtype)})
    assert_allclose(found, model.predict(rows), rtol=0, atol=TOLERANCES[dtype])
    assert CompiledModel(model, tmp_path, dtype).error(rows) < TOLERANCES[dtype]


def test_an_export_does_not_grow_with_the_knots(tmp_path):
    model = fit(activation_layer_sizes=2**16)
    to_onnx(model, tmp_path / "model.onnx")
    to_c(model, tmp_path / "model.c")
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 30_000


def test_the_diagram_of_a_spline_has_a_cubed_relu_for_each_coefficient():
    display = NestingDisplay.from_estimator(fit(), ax=Figure().subplots())
    _, activation = display.networks.values()
    assert activation == [["identity"], ["cubed relu"] * 35, ["identity"]]
    assert "Cubed ReLU" in [text.get_text() for text in display.ax_.get_legend().get_texts()]
