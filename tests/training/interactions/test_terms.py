"""Terms: which are chosen, from which rows, and that every form of a model computes them alike."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import sknest
from sknest._model.folded import Inputs
from sknest._model.parts.terms import N_OPERANDS, TermActivations, term_values
from sknest._rows.subset import RowSubset
from sknest._training.interactions.terms import choose_terms
from tests import twins
from tests.export.compiled import CompiledModel
from tests.export.sessions import export  # noqa: F401
from tests.small import goes_far

QUICK = {"effort": "fast", "n_estimators": 4, "max_iter": 10, "device": "cpu", "random_state": 0}
FORMULAS = {
    "ratio": lambda a, b: np.log(a / b),
    "product": lambda a, b: np.log(a * b),
    "difference": lambda a, b: a - b,
    "sum": lambda a, b: a + b,
}


def columns(n_rows=1000, seed=0):
    """Five positive columns in unlike units, with tails that the encoder compresses."""
    return np.random.default_rng(seed).lognormal(0, 0.8, (n_rows, 5)) * [100, 3, 40, 70, 1]


def fit(X, y, **params):
    return sknest.NestNetRegressor(**QUICK | params).fit(X, y)


def first_members_terms(model, X):
    return term_values(model.nets_[0].module_.terms, encoded(model, X))


def encoded(model, X):
    return model._store.encoder.dense(model._fitted_table(X), slice(None))


@pytest.fixture(scope="module")
def ratio_model():
    X = columns()
    return fit(X, np.sin(3 * np.log(X[:, 0] / X[:, 3]))), X


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_first_term_is_the_one_that_y_depends_on(formula):
    X = columns(2000)
    truth = FORMULAS[formula](X[:, 0], X[:, 3])
    ranks = truth.argsort().argsort() / len(truth)
    term = first_members_terms(fit(X, np.sin(12 * ranks), max_iter=1), X)[:, 0]
    assert abs(np.corrcoef(term, truth)[0, 1]) > 0.999


def test_terms_learn_a_function_of_a_ratio_better():
    X = columns()
    new = columns(seed=1).clip(X.min(axis=0), X.max(axis=0))
    y, y_new = (np.sin(8 * np.log(rows[:, 0] / rows[:, 3])) for rows in (X, new))
    model = fit(X, y, max_iter=30)
    without = fit(X, y, max_iter=30, effort="plain")
    assert not hasattr(without.nets_[0].module_, "terms")
    assert 1 - model.score(new, y_new) < (1 - without.score(new, y_new)) / 2


def test_the_targets_of_held_out_rows_have_no_part_in_the_choice():
    chosen = []
    for held_out_target in 0.0, 100.0:
        net, data = twins.prepare(n_terms=3)
        data.y[80:] = held_out_target * data.X[80:, :1]
        choose_terms(net, RowSubset(data, np.arange(80)))
        chosen.append(net.module_.terms.coefficients.numpy())
    assert chosen[0].any()
    assert_array_equal(*chosen)


def test_further_training_keeps_the_terms():
    X = columns(300)
    model = fit(X, X[:, 0] / X[:, 3], max_iter=1, warm_start=True)
    before = first_members_terms(model, X)
    model.fit(X, X[:, 1] * X[:, 2])
    assert_array_equal(first_members_terms(model, X), before)


@goes_far
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_zeros_gaps_signs_and_extremes_give_finite_predictions(scale):
    rng = np.random.default_rng(0)
    X = columns(300)
    y = X[:, 0] / (1 + X[:, 3])
    X[rng.random(300) < 0.6, 0] = 0
    X[rng.random(300) < 0.2, 1] = np.nan
    X[:, 2] -= 40
    X[:, 4] = X[:, 3] * (1 + 1e-12 * rng.random(300))  # Their difference is all rounding.
    X[0, 3] = 1e30
    model = fit(X * scale, y, max_iter=2)
    new = rng.choice([0, -1, 1, np.nan, 1e-300, 1e300, -1e300], (200, 5))
    assert np.isfinite(model.predict(np.vstack([new, X * scale]))).all()
    assert np.abs(first_members_terms(model, new)).max() < 1e5


def test_a_constrained_column_is_in_no_term_and_stays_monotone():
    X = columns(400)
    model = fit(X, np.sin(3 * np.log(X[:, 0] / X[:, 3])), monotonic_cst=[1, 0, 0, 0, 0])
    for net in model.nets_:
        coefficients = net.module_.terms.coefficients
        assert coefficients[:, N_OPERANDS:].any()
        assert not coefficients[:, :N_OPERANDS].any()
    rows = X[:20].repeat(50, axis=0)
    rows[:, 0] = np.tile(np.geomspace(10, 1000, 50), 20)
    assert np.diff(model.predict(rows).reshape(20, 50)).min() > -1e-9


def test_too_few_different_rows_give_no_terms():
    X = columns(40).repeat(5, axis=0)
    model = fit(X, X[:, 0] / X[:, 3], max_iter=1)
    assert not model.nets_[0].module_.terms.knots.any()


def test_the_module_the_steps_the_kernels_and_one_row_agree(ratio_model):
    model, X = ratio_model
    ensemble = model._store.ensemble
    assert all(member.architecture.find(TermActivations) for member in ensemble.members)
    rows = encoded(model, X)
    expected = ensemble.outputs(np, rows)
    assert_allclose(
        ensemble.compiled_for(model._fitted_table(X)).outputs(rows), expected, atol=1e-9
    )
    assert_allclose(ensemble.in_numpy(rows[:1]), expected[:1], atol=1e-9)

    member = copy.deepcopy(model).nets_[0].module_.double()
    by_module = member(torch.from_numpy(rows)).detach().numpy()
    assert_allclose(next(ensemble.member_outputs(np, rows)).T, by_module, atol=1e-9)


def test_a_split_member_is_the_same_function(ratio_model):
    model, X = ratio_model
    ensemble = model._store.ensemble
    rows = encoded(model, X)
    x = Inputs(np, rows.T)
    for (split, _), expected in zip(
        ensemble.split_members, ensemble.member_outputs(np, rows), strict=True
    ):
        h = split.inputs(x)
        for layer in split.layers:
            h = layer(h, x)
        assert_allclose(h + split.skip @ rows.T[:5], expected, atol=1e-9)


def test_explanations_are_in_the_tables_own_columns(ratio_model):
    model, X = ratio_model
    assert model.feature_importances_[[0, 3]].min() > 0.35
    fast = sknest.explain(model, X[:4], X[4:14]).values
    plain = sknest.explain(make_pipeline(model), X[:4], X[4:14]).values  # It builds the rows.
    assert_allclose(fast, plain, atol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_both_exports_agree(ratio_model, export, tmp_path, dtype, tolerance):  # noqa: F811
    model, X = ratio_model
    (found,) = export(model, dtype=dtype).run(None, {"X": X.astype(dtype)})
    assert_allclose(found, model.predict(X), atol=tolerance)
    assert CompiledModel(model, tmp_path, dtype).error(X) < tolerance


def test_a_certificate_holds_for_a_model_with_terms():
    def f(X):
        return X[:, 0] / X[:, 1]

    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (400, 2))
    model = fit(X, f(X), n_estimators=3)
    assert hasattr(model.nets_[0].module_, "terms")
    bound = sknest.certify(model, f, lipschitz=3, bounds=[(1, 2)] * 2).error_bound
    new = rng.uniform(1, 2, (20_000, 2))
    largest = np.abs(model.predict(new) - f(new)).max()
    assert largest <= bound < 3 * largest
