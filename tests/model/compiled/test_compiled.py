"""The kernels that predict, against the folded form in NumPy."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.table import Table
from sknest._model import folded
from sknest._model.compiled import choice
from sknest._model.compiled.ensemble import CONVERTED
from sknest._model.compiled.members import add_outputs
from sknest._model.compiled.steps import convert_members
from sknest._model.member import Member, tensors
from tests import members
from tests.data.messy_rows import messy_model, outcome, training_table
from tests.small import classifier, goes_far, plane, regressor


def in_numpy(steps, X):
    h = X.T[: members.N_NUMBERS]
    x = folded.Inputs(np, X.T)
    for step in steps:
        h = step(h, x)
    return h


def in_kernels(all_steps, X, n_outputs):
    outputs = np.zeros((len(all_steps), n_outputs, len(X)))
    converted = convert_members(all_steps, members.N_NUMBERS)
    add_outputs(converted, X.T.copy(), members.N_NUMBERS, [1.0] * len(all_steps), list(outputs))
    return outputs


def many_rows(table, n_rows=700):
    return table.iloc[np.arange(n_rows) % len(table)]


def predict_in_numpy(method, X, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(choice, "MIN_ROWS", np.inf)
        return method(X)


@pytest.mark.parametrize("seed", range(20))
def test_random_members_give_the_same_outputs_in_every_form(seed):
    rng = np.random.default_rng(seed)
    n_levels = tuple(rng.integers(1, 20, size=rng.integers(3)).tolist())
    n_outputs = int(rng.choice([1, 3, 19]))
    all_steps = []
    for index in range(3):
        architecture = members.architecture(
            **{name: bool(rng.integers(2)) for name in ("batch_norm", "shortcut", "trend")},
            hidden_layer_sizes=tuple(rng.integers(1, 40, size=rng.integers(4)).tolist()),
            height=int(rng.integers(1, 4)),
            activation_sharing=str(rng.choice(["network", "neuron"])),
            feature_channels=int(rng.integers(7)),
            n_levels=n_levels,
            output_bias=np.zeros(n_outputs),
            dtype="float32",
        )
        weights = tensors(members.disturbed(Member(architecture, index)))
        all_steps.append(architecture.fold({k: v.detach().numpy() for k, v in weights.items()}))
    X = members.encoded_rows(architecture, int(rng.integers(5, 1500)), rng, spread=2)
    X[:5, :2] = members.KNOTS.T

    for steps, outputs in zip(all_steps, in_kernels(all_steps, X, n_outputs), strict=True):
        expected = in_numpy(steps, X)
        tolerance = 1e-13 * abs(expected).max()
        assert_allclose(outputs, expected, rtol=0, atol=tolerance)
        h = X[0, : members.N_NUMBERS]
        row = folded.Inputs(np, X[0])
        for step in steps:
            h = step.of_row(h, row)
        assert_allclose(h, expected[:, 0], rtol=0, atol=tolerance)


@pytest.mark.parametrize("n_knots", [2, 10, 11, 33, 130])
def test_steep_flat_and_overlapping_ramps_lose_no_precision(n_knots):
    rng = np.random.default_rng(n_knots)
    gaps = rng.choice([0, 1e-9, 1e-7, 0.1], (2, n_knots - 1))
    ends = gaps.cumsum(axis=1) - 0.3
    slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)
    # Rounded to float32, the steep ramps no longer keep their order.
    lines = np.array([slopes, -slopes * (ends - gaps / 2)], np.float32).astype(float)[..., None]
    steps = [folded.Ramps(*lines, rng.normal(size=(2, 3, n_knots - 1)), key=b"")]
    X = rng.uniform(-1, 1 + ends.max(), (2000, 3))
    X[:2] = [[1e90], [-1e90]]
    assert_allclose(in_kernels([steps], X, 9)[0], in_numpy(steps, X), rtol=0, atol=1e-13)


@goes_far
def test_a_messy_table_gets_the_predictions_and_intervals_of_numpy(monkeypatch):
    model = messy_model()
    X = many_rows(training_table(), 6000).reset_index(drop=True)
    X.loc[::50, "size"] = [np.nan, -1e300, 1e4] * 40
    assert model._store.ensemble.compiled_for(Table(X))
    for method in model.predict, lambda X: model.predict_interval(X, 0.5):
        assert_allclose(method(X), predict_in_numpy(method, X, monkeypatch), rtol=0, atol=1e-12)


@pytest.fixture(scope="module")
def mixture():
    X = training_table()[["colour", "size", "gaps", "count", "code"]]
    model = sknest.NestNetClassifier(n_estimators=6, max_iter=2, random_state=0)
    return model.fit(X, X["count"] % 3), X


def test_a_mixture_gives_equal_rows_equal_results_and_those_of_single_rows(mixture):
    model, X = mixture
    n_rows = 2**17 // model._store.encoder.width + 2  # The last chunk has only two.
    together = model.predict_proba(many_rows(X, n_rows))
    assert together.flags.c_contiguous
    assert_array_equal(together, together[np.arange(n_rows) % len(X)])
    alone = [model.predict_proba(X[row : row + 1])[0] for row in range(len(X))]
    assert_allclose(together[: len(X)], alone, rtol=0, atol=1e-13)


def test_threads_share_one_compiled_model(mixture):
    model, X = mixture
    tables = [many_rows(X[start:], 2000) for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict_proba, tables))
    assert_array_equal(results, [model.predict_proba(table) for table in tables])


def test_encoded_rows_get_the_outputs_of_numpy(mixture):
    model, X = mixture
    ensemble = model._store.ensemble
    encoded = ensemble.encoder.dense(Table(many_rows(X)), slice(None))
    assert_allclose(ensemble.in_blocks(encoded), ensemble.outputs(np, encoded), rtol=0, atol=1e-13)


def test_a_member_is_converted_again_once_edited_and_forgotten_with_its_model():
    X, y = plane(300)
    model = regressor(max_iter=1).fit(X, y)
    before = model.predict(X)
    model.nets_[0].module_.network.linears[-1].bias.data += 1
    assert_allclose(model.predict(X), before + y.std(), atol=1e-6)
    converted = weakref.ref(CONVERTED[model._store.ensemble.members[0]].steps[0].lines)
    del model
    gc.collect()
    assert converted() is None


def test_the_users_array_is_not_scaled_in_place():
    X, y = plane(300)
    by_column = np.asfortranarray(X)
    regressor(max_iter=1).fit(X, y).predict(by_column)
    assert_array_equal(by_column, X)


@pytest.mark.parametrize("value", [1e308, np.inf, "many"])
def test_a_bad_cell_in_a_large_frame_is_reported_as_in_a_small_one(value, monkeypatch):
    X, y = plane(100)
    X = pd.DataFrame(X)
    model = regressor(max_iter=1).fit(X, y)
    later = (
        many_rows(X).reset_index(drop=True).astype({1: type(value) if value != "many" else object})
    )
    later.loc[650, 1] = value
    result, messages = predict_in_numpy(lambda X: outcome(model.predict, X), later, monkeypatch)
    assert isinstance(result, str) or messages
    monkeypatch.setattr("sknest._data.table.MAX_CELLS_AT_ONCE", 1000)
    found, found_messages = outcome(model.predict, later)
    assert found_messages == messages
    assert found == (result if isinstance(result, str) else pytest.approx(result))


@pytest.mark.parametrize("height", [1, 2])
def test_weights_that_are_not_finite_are_reported(height):
    X, y = plane(300)
    model = classifier(max_iter=1, height=height).fit(X, y > 0)
    model.nets_[0].module_.network.linears[0].weight.data[0, 0] = np.nan
    for rows in X, X[:1]:
        with pytest.raises(ValueError, match="weights that are not finite"):
            model.predict(rows)


@goes_far
def test_an_overflow_is_reported():
    X, y = plane(300)
    model = regressor(max_iter=1).fit(X, y * 1e300)
    model.nets_[0].module_.network.linears[-1].bias.data += 1e30
    for rows in X, X[:1]:
        with pytest.raises(ValueError, match="The prediction overflowed"):
            model.predict(rows)


def test_steps_without_a_kernel_stay_in_numpy():
    X, y = plane(300)
    model = regressor(max_iter=1, activation_init="grid", activation_layer_sizes=40).fit(X, y)
    assert model._store.ensemble.compiled_for(Table(X)) is None
    assert_allclose(model.predict(X)[:1], model.predict(X[:1]), rtol=0, atol=1e-13)


def test_numpy_predicts_with_numbas_compiler_turned_off(mixture, monkeypatch):
    model, X = mixture
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert model._store.ensemble.compiled_for(Table(many_rows(X))) is None


def test_a_process_that_has_trained_chooses_by_size_alone(mixture, monkeypatch):
    model, X = mixture
    monkeypatch.setattr(choice, "LOADER", choice._Loader())
    for n_rows in [choice.MIN_ROWS, choice.MIN_ROWS - 1] * 2:
        compiled = model._store.ensemble.compiled_for(Table(many_rows(X, n_rows)))
        assert (compiled is not None) == (n_rows == choice.MIN_ROWS)


SERVER = """
import sys, warnings
import numpy as np, sknest
from sknest._model.compiled import choice
{prelude}
model, X = sknest.load("model"), np.load("X.npy")
ensemble, filters = model._store.ensemble, warnings.filters[:]
choice._SECONDS_TO_LOAD = 2.5 * len(X) * ensemble._numpy_seconds_per_row
for _ in range(5):
    model.predict(X[: choice.MIN_ROWS - 1])
first, _ = model.predict(X), model.predict(X)
assert not sys.modules.get("numba")
np.testing.assert_allclose(model.predict(X), first, rtol=0, atol=1e-13)
assert "torch" not in sys.modules and warnings.filters == filters
print("sknest._model.compiled.ensemble" in sys.modules)
"""


@pytest.mark.parametrize(
    ("prelude", "is_compiled"),
    [
        ("import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'", True),
        ("sys.modules['numba'] = None", False),
    ],
    ids=["with bounds checked", "without Numba"],
)
def test_a_server_loads_the_kernels_once_its_batches_add_up(prelude, is_compiled, tmp_path):
    X, y = plane(401)
    X[:, 2] = X[:, 2] > 0
    model = regressor(max_iter=1, categorical_features=[2], hidden_layer_sizes=(17, 3)).fit(X, y)
    sknest.save(model, tmp_path / "model")
    np.save(tmp_path / "X.npy", X)
    command = [sys.executable, "-W", "error", "-c", SERVER.format(prelude=prelude)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(is_compiled)
