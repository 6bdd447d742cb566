import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from sknest import NestNetClassifier, NestNetRegressor, presets
from sknest._model.member import Member
from sknest._solvers import least_squares, lm
from sknest._solvers.jacobian import jacobians
from sknest._utils.shapes import KnotGrid
from sknest.nn import NestActivation, _functional
from tests import members
from tests.members import disturbed


def regressor(**params):
    return NestNetRegressor(**{"solver": "lm", "random_state": 0} | params)


def sample(n_rows=120, n_columns=2, seed=0):
    X = np.random.default_rng(seed).uniform(-1, 1, (n_rows, n_columns))
    return X, np.sin(3 * X[:, 0]) + X[:, -1] ** 2


def member(height=2, sizes=(3,), init="paper", sharing="network", channels=2, levels=(3, 10)):
    architecture = members.architecture(
        n_levels=levels,
        output_bias=np.zeros(2),
        feature_channels=channels,
        hidden_layer_sizes=(3, 2),
        height=height,
        activation_layer_sizes=sizes,
        activation_init=init,
        activation_sharing=sharing,
        batch_norm=False,
        input_gains=False,
        shortcut=False,
        dtype="float64",
    )
    return disturbed(Member(architecture, seed=0))


def check_jacobians(module):
    rng = np.random.default_rng(0)
    x = torch.tensor(members.encoded_rows(module.architecture, 6, rng, spread=4))
    weights = [p for p in module.parameters() if p.requires_grad]
    scale = torch.tensor(rng.random(6))
    found = jacobians(module, weights, x, scale)
    for (output, jacobian), column in zip(found, module(x).T, strict=True):
        rows = [torch.autograd.grad(y, weights, retain_graph=True) for y in column]
        expected = torch.stack([torch.cat([g.flatten() for g in row]) for row in rows], dim=1)
        torch.testing.assert_close(output, column.detach())
        torch.testing.assert_close(jacobian, expected * scale, rtol=1e-9, atol=1e-9)


SHAPES = [
    (1, (3,), "paper"),
    (2, (3,), "paper"),
    (2, (3, 2), "zigzag"),
    (3, (2,), "relu"),
    (2, (7,), "grid"),
    (2, (101,), "grid"),
    (2, (40, 2), "grid"),
    (3, (4,), "grid"),
]


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
@pytest.mark.parametrize(("height", "sizes", "init"), SHAPES)
def test_jacobian_is_autograd_row_by_row(height, sizes, init, sharing):
    check_jacobians(member(height, sizes, init, sharing))


@pytest.mark.parametrize(("channels", "levels"), [(0, ()), (2, ()), (0, (3,))])
def test_jacobian_of_each_kind_of_input(channels, levels):
    check_jacobians(member(channels=channels, levels=levels))


@pytest.mark.parametrize("smooth", [False, True])
def test_jacobian_of_a_fine_grid_beyond_both_of_its_ends(smooth):
    architecture = members.architecture(
        input_gains=False,
        shortcut=False,
        activation_init="grid",
        activation_layer_sizes=(21,),
        grid=KnotGrid(radius=0.5, most_spans=4, smooth=smooth),
    )
    check_jacobians(disturbed(Member(architecture, seed=0)))


def test_jacobian_leaves_out_frozen_weights():
    module = member(channels=0, levels=())
    module.network.linears[0].requires_grad_(False)
    module.network.activations.requires_grad_(False)
    check_jacobians(module)


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
@pytest.mark.parametrize(("height", "sizes", "init"), SHAPES)
def test_unknowns_are_counted_without_building(height, sizes, init, sharing):
    module = member(height, sizes, init, sharing)
    built = sum(p.numel() for p in module.parameters())
    assert module.architecture.n_parameters == built


@pytest.mark.parametrize("n_knots", [1, 2, 7, 32])
def test_grid_lookup_is_the_sum_of_its_hinges(n_knots):
    activation = NestActivation(n_knots, init="grid", n_functions=2, dim=0, dtype=torch.float64)
    x = torch.linspace(-6.01, 6, 400, dtype=torch.float64).reshape(2, -1).requires_grad_()
    inputs = [x, *disturbed(activation).parameters()]
    found, expected = activation(x), _functional.unfused(x, activation._weights(), (n_knots,))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), inputs) for y in (found, expected))
    )


@pytest.mark.parametrize("height", [2, 3])
@pytest.mark.parametrize("sizes", [(33,), (64,), (101,), (40, 2)])
def test_fine_grid_starts_as_relu_with_a_rounded_corner(sizes, height):
    x = torch.linspace(-9, 9, 37, dtype=torch.float64)
    error = NestActivation(sizes, height=height, init="grid", dtype=torch.float64)(x) - x.relu()
    assert error.abs().max() < 0.12
    assert error[x >= 1].abs().max() < 1e-12


def test_grid_passes_nan_on():
    found = NestActivation(64, init="grid")(torch.tensor([torch.nan, 2.0]))
    assert found.isnan().tolist() == [True, False]


def test_compiled_engine_trains_a_fine_grid_as_torch_does():
    X, y = sample()
    shape = {"hidden_layer_sizes": 4, "activation_init": "grid", "activation_layer_sizes": 70}
    params = shape | {"solver": "radam", "dropout": 0.0, "max_iter": 5, "n_estimators": 1}
    compiled, plain = (regressor(**params, engine=e).fit(X, y) for e in ("compiled", "torch"))
    np.testing.assert_allclose(compiled.predict(X), plain.predict(X), atol=1e-4)


def test_without_hidden_layers_it_is_weighted_ridge_regression():
    X, y = sample()
    Y, weight = np.column_stack([y, 100 * X[:, 1] * y]), np.linspace(0, 2, len(y))
    model = regressor(hidden_layer_sizes=(), weight_decay=0.05, scaling=None).fit(X, Y, weight)
    ridge = Ridge(alpha=0.05 * weight.sum() * Y.shape[1]).fit(X, Y, weight)
    np.testing.assert_allclose(model.predict(X), ridge.predict(X), rtol=1e-6, atol=1e-6)
    assert model.n_iter_ < 20


def test_it_minimises_the_same_loss_as_lbfgs():
    X, y = sample()
    params = {"hidden_layer_sizes": (), "weight_decay": 0.3}
    ours, theirs = (regressor(**params, solver=s).fit(X, y) for s in ("lm", "lbfgs"))
    assert ours.loss_curve_[-1] == pytest.approx(theirs.loss_curve_[-1], rel=1e-8)


def test_the_solver_alone_is_enough_and_every_step_descends():
    model = regressor().fit(*sample(400))
    assert model.score(*sample(seed=1)) > 0.995
    assert (np.diff(model.loss_curve_) <= 0).all()
    assert all(p.dtype == torch.float64 for p in model.module_.parameters())


def test_automatic_sizes_fit_a_wide_table_under_the_cap():
    assert regressor(max_iter=1).fit(*sample(30, 500)).n_parameters_ <= lm.MAX_UNKNOWNS


def test_chunks_of_rows_add_up_to_the_same_steps(monkeypatch):
    X, y = sample()
    model, weight = regressor(hidden_layer_sizes=(12, 12), max_iter=4), np.linspace(1, 3, len(y))
    whole = model.fit(X, y, weight).predict(X)
    monkeypatch.setattr(least_squares, "_JACOBIAN_CELLS", 5000)
    np.testing.assert_allclose(model.fit(X, y, weight).predict(X), whole, atol=1e-9)


def test_weights_count_as_repeated_rows():
    X, y = sample()
    counts, model = np.arange(len(y)) % 3, regressor(hidden_layer_sizes=5, max_iter=5)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), repeated, atol=1e-8)


def test_categories_and_feature_activations_are_learned():
    X, y = sample(300)
    codes = np.arange(len(y)) % 12
    X, y = np.column_stack([X, codes]), y + np.cos(codes**2)
    model = regressor(categorical_features=[2], feature_channels=2, max_iter=20)
    assert model.fit(X[:240], y[:240]).score(X[240:], y[240:]) > 0.99


def test_a_warm_start_after_pickling_continues_exactly():
    X, y = sample()
    half = pickle.loads(pickle.dumps(regressor(max_iter=5, warm_start=True).fit(X, y)))
    assert half.fit(X, y).loss_curve_ == regressor(max_iter=10).fit(X, y).loss_curve_


def test_a_fine_grid_survives_pickling():
    X, y = sample()
    model = NestNetRegressor(**presets.function_fitting(max_iter=1)).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_early_stopping_keeps_the_best_iteration():
    (X, y), (X_val, y_val) = sample(40), sample(seed=1)
    y += np.random.default_rng(0).normal(0, 0.5, len(y))
    model = regressor(hidden_layer_sizes=20, early_stopping=True, n_iter_no_change=3)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.n_iter_ == np.argmin(model.validation_loss_curve_) + 4
    assert model.score(X_val, y_val) == pytest.approx(max(model.validation_scores_))


def test_members_train_alike_in_threads():
    X, y = sample()
    params = {"n_estimators": 3, "early_stopping": True, "max_iter": 5}
    serial, threaded = (regressor(**params, n_jobs=n).fit(X, y) for n in (1, 2))
    assert len({net.history[-1, "train_loss"] for net in serial.nets_}) == 3
    np.testing.assert_allclose(threaded.predict(X), serial.predict(X), atol=1e-9)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "absolute_error"}, "cannot use loss='absolute_error'"),
        ({"dropout": 0.1}, "cannot use dropout=0.1"),
        ({"engine": "compiled"}, "cannot train with solver='lm'"),
        ({"hidden_layer_sizes": (20_000, 20_000)}, "at most 4,096 .* has 400,100,011"),
    ],
)
def test_conflicts_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        regressor(**params).fit(*sample())


def test_the_classifier_refuses_it():
    with pytest.raises(ValueError, match=r"'solver' parameter .* Got 'lm'"):
        NestNetClassifier(solver="lm").fit([[0], [1]], [0, 1])


def test_the_preset_has_at_most_500_parameters_for_four_inputs():
    model = NestNetRegressor(**presets.function_fitting(max_iter=1)).fit(*sample(n_columns=4))
    assert model.n_parameters_ == sum(p.numel() for p in model.module_.parameters()) <= 500


def test_the_preset_fits_a_smooth_function_to_three_digits():
    model = NestNetRegressor(**presets.function_fitting(max_iter=40, random_state=0))
    X, y = sample(seed=1)
    assert np.sqrt(np.mean((model.fit(*sample(600)).predict(X) - y) ** 2)) < 1e-3
