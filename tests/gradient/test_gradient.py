"""``predict_gradient``, against finite differences of ``predict`` and against torch's autograd."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError

from sknest import NestNetRegressor, presets
from sknest._gradient import gradient as gradient_module
from sknest._gradient.tape import GradientTape
from sknest._model.parts.terms import TermActivations
from tests.migrations.stored_models import MODEL_FILES, open_model, read_record, short_name
from tests.small import goes_far, plane, regressor

UNITS = np.array([1, 1e3, 1e-3])


def sample(n_rows, seed):
    """Three columns in unlike units, one with a long tail, and a positive target."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=n_rows), rng.lognormal(size=n_rows), rng.uniform(1, 2, size=n_rows)
    return np.column_stack([a, b, c]) * UNITS, 50 * np.exp(np.sin(a) + np.log1p(b) * c / 3)


def differences(model, X, j, below, above):
    """Return the slope of the predictions from ``below`` to ``above`` the values of one column."""
    predictions = []
    for step in above, -below:
        moved = X.copy()
        if isinstance(X, pd.DataFrame):
            moved[X.columns[j]] = X.iloc[:, j] + step
        else:
            moved[:, j] += step
        predictions.append(model.predict(moved))
    return (predictions[0] - predictions[1]) / (above + below)


def central_differences(model, X, units):
    slopes = [differences(model, X, j, 1e-7 * unit, 1e-7 * unit) for j, unit in enumerate(units)]
    return np.stack(slopes, axis=-1)


def autograd(model, X):
    module = copy.deepcopy(model).module_.double()
    x = torch.tensor(X, requires_grad=True)
    predictions = module(x)
    totals = predictions.sum(dim=0).ravel()
    by_output = [torch.autograd.grad(total, x, retain_graph=True)[0] for total in totals]
    return torch.stack(by_output, dim=1).reshape(*predictions.shape, -1).numpy()


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def fast(**params):
    return regressor(**{"max_iter": 3, "engine": "torch"} | params)


@pytest.fixture(scope="module")
def model():
    return fast().fit(*sample(200, 0))


@pytest.fixture(scope="module")
def mixture():
    """The default recipes, on a table whose last column is a count."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=(600, 2)), rng.integers(7, size=600)])
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 0]
    model = NestNetRegressor(hidden_layer_sizes=(8,), max_iter=3, engine="torch", random_state=0)
    return model.fit(X, y), X


MODELS = {
    "height 1": fast(height=1),
    "height 3": fast(height=3, activation_sharing="neuron", hidden_layer_sizes=(4, 3)),
    "no hidden layer": fast(hidden_layer_sizes=()),
    "no scaling": fast(scaling=None),
    "huber": fast(loss="huber"),
    "poisson": fast(loss="poisson", n_estimators=2),
    "tweedie": fast(loss="tweedie"),
    "function": fast(loss=lambda prediction, y: (prediction - y) ** 2),
    "quantiles": fast(loss="quantile", quantile=[0.51, 0.49, 0.5]),
    "constrained": fast(monotonic_cst=[0, 1, -1], activation_init="auto"),
    "student": fast(max_parameters=60),
    "paper": NestNetRegressor(**presets.paper(max_iter=2, engine="torch", random_state=0)),
    "function_fitting": NestNetRegressor(**presets.function_fitting(max_iter=2, random_state=0)),
    "surrogate": NestNetRegressor(**presets.surrogate(n_estimators=3, max_iter=5, random_state=0)),
}


@pytest.mark.parametrize("estimator", MODELS.values(), ids=MODELS)
def test_it_agrees_with_finite_differences_and_autograd(estimator):
    fitted = copy.deepcopy(estimator).fit(*sample(100, 0))
    X, _ = sample(12, 1)
    gradient = fitted.predict_gradient(X)
    assert_close(gradient * UNITS, central_differences(fitted, X, UNITS) * UNITS)
    assert_close(gradient * UNITS, autograd(fitted, X) * UNITS)


def test_the_default_mixture_agrees_with_finite_differences_and_autograd(mixture):
    model, X = mixture
    ensemble = model._current_ensemble()
    assert any(member.architecture.find(TermActivations) for member in ensemble.members)
    assert ensemble.encoder.derived.value_columns == (2,)
    X = X[:30] + np.array([0.0123, 0.0345, 0.0567])  # Training rows lie on kinks.
    gradient = model.predict_gradient(X)
    assert_close(gradient, central_differences(model, X, np.ones(3)))
    assert_close(gradient, autograd(model, X))


@pytest.mark.parametrize("n_targets", [1, 2, 5])
@pytest.mark.parametrize("quantile", [0.5, [0.51, 0.5]])
def test_the_columns_follow_the_axes_of_the_predictions(n_targets, quantile):
    X, _ = plane()
    y = X @ np.random.default_rng(1).normal(size=(3, n_targets)) * np.arange(1, n_targets + 1)
    model = fast(loss="quantile", quantile=quantile).fit(X, y)
    X, _ = plane(10, seed=2)
    assert_close(model.predict_gradient(X), central_differences(model, X, np.ones(3)))


STORED_REGRESSORS = [path for path in MODEL_FILES if path.name.startswith("regressor")]


@goes_far
@pytest.mark.parametrize("path", STORED_REGRESSORS, ids=short_name)
def test_a_stored_model_has_a_gradient(path):
    model = open_model(path)
    X, _ = read_record(path)
    X = pd.DataFrame(X)[1:] if isinstance(X, pd.DataFrame) else X
    is_number = [column["kind"] == "number" for column in model.columns_]
    if isinstance(X, pd.DataFrame):
        for name in X.columns[is_number]:
            numbers = X[name].replace("[$,]", "", regex=True).astype(float)
            X[name] = numbers.fillna(0) + 0.0123
    gradient = model.predict_gradient(X)
    has_none = [column["kind"] in ("category", "date", "text") for column in model.columns_]
    assert np.isnan(gradient[..., has_none]).all()
    for j in np.flatnonzero(is_number):
        assert_close(gradient[..., j], differences(model, X, j, 1e-7, 1e-7), 1e-4)


# Kinks and tails


def test_on_a_knot_it_is_the_slope_towards_the_middle_of_the_range(mixture):
    model, X = mixture
    X = X[:60] + np.array([0.0123, 0.0345, 0])
    X = X[X[:, 2] != 3]
    # The differences begin beside the knot, where rounding has no say.
    rightwards = differences(model, X, 2, -1e-5, 1.1e-5)
    leftwards = differences(model, X, 2, 1.1e-5, -1e-5)
    assert not np.allclose(leftwards, rightwards, atol=1e-3)
    expected = np.where(X[:, 2] < 3, rightwards, leftwards)
    assert_close(model.predict_gradient(X)[:, 2], expected, 1e-3)


def test_a_constraint_holds_on_the_training_rows():
    X, y = sample(200, 0)
    gradient = (
        fast(monotonic_cst=[0, 1, -1], activation_init="auto").fit(X, y).predict_gradient(X) * UNITS
    )
    assert gradient[:, 1].min() > -1e-9
    assert gradient[:, 2].max() < 1e-9


def test_the_slope_goes_on_where_the_compression_begins():
    x = np.append(np.arange(-20.0, 21), 500)[:, None]
    model = fast(feature_channels=0).fit(x, x[:, 0])
    numbers = model._current_ensemble().encoder.groups[0]
    start = numbers.centre + numbers.linear_range / numbers.multiplier
    X = np.array([np.nextafter(start, 0), start, np.nextafter(start, np.inf), start + 100])
    assert_close(model.predict_gradient(X), central_differences(model, X, [100]))


@goes_far
def test_it_is_zero_where_the_prediction_has_levelled_off(model):
    gradient = model.predict_gradient([[1e300, 1e3, 1.5e-3]])
    assert gradient[0, 0] == 0
    assert gradient[0, 1:].all()


# Columns and containers


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    n_rows = 120
    X = pd.DataFrame(
        {
            "colour": rng.choice(["red", "blue"], n_rows),
            "size": rng.normal(size=n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=120), "D"),
            "gaps": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "note": [f"{word} order {i}" for i, word in enumerate(["late", "early"] * 60)],
            "constant": 2.5,
            "id": np.arange(n_rows),
            "key": [f"k{i}x" for i in range(n_rows)],
            "price": [f"${value:,.2f}" for value in rng.uniform(500, 2000, n_rows)],
        }
    )
    y = X["size"] + (X["colour"] == "red") + np.arange(n_rows) % 2
    model = fast(text_features=["note"]).fit(X, y)
    return model, X[:15].assign(size=X["size"] + 0.0123, gaps=X["gaps"] + 0.0123)


def test_a_mixed_table_has_derivatives_by_its_numbers_alone(mixed):
    model, X = mixed
    gradient = pd.DataFrame(model.predict_gradient(X), columns=X.columns)
    assert gradient[["colour", "day", "note", "key"]].isna().all(axis=None)
    assert (gradient[["constant", "id"]] == 0).all(axis=None)
    assert_close(gradient["size"].to_numpy(), differences(model, X, 1, 1e-7, 1e-7))


def test_a_missing_value_has_no_derivative(mixed):
    model, X = mixed
    is_missing = X["gaps"].isna().to_numpy()
    gradient = model.predict_gradient(X)[:, 3]
    assert is_missing.any()
    assert (np.isnan(gradient) == is_missing).all()
    assert_close(gradient[~is_missing], differences(model, X, 3, 1e-7, 1e-7)[~is_missing])


def test_a_number_in_text_has_the_derivative_by_that_number(mixed):
    model, X = mixed
    low, high = (model.predict(X.assign(price=text)) for text in ("$999.9999", "$1,000.0001"))
    gradient = model.predict_gradient(X.assign(price="$1,000.00"))
    assert_close(gradient[:, -1], (high - low) / 2e-4)


def test_dicts_and_all_frames_give_the_same(mixed, frame):
    model, X = mixed
    expected = model.predict_gradient(X)
    np.testing.assert_allclose(model.predict_gradient(frame(X)), expected)
    np.testing.assert_allclose(model.predict_gradient(X[:1].to_dict("records")), expected[:1])


def test_integers_that_are_read_as_categories_have_no_derivative(mixture):
    _, X = mixture
    gradient = fast(categorical_features=[2]).fit(X[:100], X[:100, 0]).predict_gradient(X[:5])
    assert np.isnan(gradient).tolist() == [[False, False, True]] * 5


def test_a_sparse_matrix_has_derivatives_at_its_zeros_too():
    rng = np.random.default_rng(0)
    X = rng.random((100, 8)) * (rng.random((100, 8)) < 0.3)
    model = fast(feature_channels=0).fit(sparse.csr_array(X), X.sum(axis=1))
    gradient = model.predict_gradient(sparse.csr_array(X[:10]))
    assert_close(gradient, central_differences(model, X[:10], np.ones(8)))


# Sizes


def test_chunks_give_what_single_rows_do(model, monkeypatch):
    X, _ = sample(7, 1)
    monkeypatch.setattr(gradient_module, "_chunk_rows", lambda *_: 3)
    single = np.concatenate([model.predict_gradient(row[None]) for row in X])
    np.testing.assert_allclose(model.predict_gradient(X), single)


@pytest.mark.parametrize(
    ("n_columns", "n_targets", "passes"), [(40, 1, ["backward"]), (2, 40, ["forward"] * 2)]
)
def test_the_passes_follow_the_columns_or_the_outputs_whichever_are_fewer(
    n_columns, n_targets, passes, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, n_columns))
    model = fast(max_iter=1).fit(X, rng.normal(size=(50, n_targets)))
    calls = []
    for name in "forward", "backward":
        monkeypatch.setattr(GradientTape, name, lambda *_, name=name: calls.append(name) or 0.0)
    model.predict_gradient(X)
    assert calls == passes


def test_only_the_result_grows_with_the_rows(model):
    overheads = []
    for n_rows in 100_000, 200_000:
        X = np.resize(sample(200, 0)[0], (n_rows, 3))
        tracemalloc.start()
        gradient = model.predict_gradient(X)
        overheads.append(tracemalloc.get_traced_memory()[1] - gradient.nbytes)
        tracemalloc.stop()
    assert overheads[1] < 1.2 * overheads[0]


# Errors


def test_too_large_a_result_is_refused(model, monkeypatch):
    monkeypatch.setattr(gradient_module, "MAX_DERIVATIVES", 29)
    with pytest.raises(ValueError, match=r"at most 29 values.* 10 rows need 30\. Pass fewer"):
        model.predict_gradient(sample(10, 0)[0])


def test_changed_weights_are_followed_and_an_edited_member_is_refused(model):
    model = copy.deepcopy(model)
    X, _ = sample(5, 1)
    network = model.nets_[0].module_.network
    with torch.no_grad():
        next(network.parameters()).mul_(2)
    assert_close(model.predict_gradient(X) * UNITS, autograd(model, X) * UNITS)
    network.register_forward_hook(lambda module, x, out: 2 * out)
    with pytest.raises(ValueError, match=r"nets_\[0\].* has other layers.*torch.autograd"):
        model.predict_gradient(X)


def test_it_checks_x_as_predict_does(model):
    with pytest.raises(NotFittedError):
        NestNetRegressor().predict_gradient([[0.0]])
    with pytest.raises(ValueError, match="expecting 3 features"):
        model.predict_gradient([[0.0]])
    with pytest.raises(ValueError, match="contains infinity"):
        model.predict_gradient([[0.0, np.inf, 0.0]])
