"""A new loss, part or kind of column needs its own file, and one line in the registry."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.table import Table
from sknest._registry import COLUMNS, LOSSES, PARTS
from sknest._utils.records import POSITIONS, VECTOR, Record
from sknest._utils.rules import POSITIVE
from tests.small import LBFGS, regressor
from tests.toys.column import Amounts
from tests.toys.loss import Gaussian
from tests.toys.part import Ceiling

ENTRIES = {
    "loss": (LOSSES, "gaussian", Record(Gaussian, least_deviation=POSITIVE)),
    "part": (PARTS, "ceiling", Record(Ceiling, highest=POSITIVE)),
    "column": (COLUMNS, "amounts", Record(Amounts, positions=POSITIONS, middle=VECTOR)),
}
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "fee ($)": rng.lognormal(5, 2, 200) * (rng.random(200) < 0.9),
        "flag": rng.integers(2, size=200),
        "shop": rng.integers(1, 3, size=200),
        "size": rng.normal(size=200),
    }
)
y = (np.log1p(X["fee ($)"]) + X["size"] + X["shop"]).to_numpy()


@pytest.fixture
def fit(monkeypatch):
    def fit_with(toy, **params):
        monkeypatch.setitem(*ENTRIES[toy])
        loss = {"loss": "gaussian"} if toy == "loss" else {}
        return regressor(categorical_features=["shop"], **loss | params).fit(X, y)

    return fit_with


@pytest.mark.parametrize("toy", ENTRIES)
def test_a_toy_trains_predicts_saves_and_loads(toy, fit, tmp_path):
    model = fit(toy, early_stopping=True, n_estimators=2, max_iter=10)
    assert model.score(X, y) > 0.7
    assert model.engine_ == ("compiled" if toy == "column" else "torch")

    codes = X["shop"].map(model.categories_[2].index) + 1
    in_torch = model.module_(torch.tensor(X.assign(shop=codes).to_numpy(float)))
    assert_allclose(in_torch.detach(), model.predict(X), atol=1e-4)

    sknest.save(model, tmp_path / "model")
    copies = sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    before, after = model.predict(X), model.set_params(warm_start=True).fit(X, -y).predict(X)
    for each in copies:
        assert_array_equal(each.predict(X), before)
        assert_array_equal(each.set_params(warm_start=True).fit(X, -y).predict(X), after)


def test_a_toy_loss_has_its_say(fit):
    model = fit("loss", max_iter=1, learning_rate_init=1e-12)
    assert_allclose(model.nets_[0].module_.network.linears[-1].bias.detach(), [0, -0.5], atol=1e-6)
    with pytest.raises(ValueError, match="takes one target"):
        model.fit(X, np.c_[y, y])


def test_a_toy_part_has_its_rate_and_its_constraint(fit):
    model = fit("part")
    net = model.nets_[0]
    rates = {p: group["lr"] for group in net.optimizer_.param_groups for p in group["params"]}
    assert rates[net.module_.ceiling] == pytest.approx(3 * model.learning_rate_init)
    assert net.module_.ceiling.item() == 0.75
    assert np.abs(model.predict(X) - y.mean()).max() <= 0.75 * y.std() + 1e-9


def test_a_toy_column_takes_its_place_among_the_others(fit):
    encoder = fit("column", max_iter=1)._store.ensemble.encoder
    assert (len(encoder.knots), encoder.n_numbers, encoder.n_levels) == (2, 4, (2,))
    fee = np.log1p(X["fee ($)"])
    encoded = encoder.dense(Table(X), slice(None))
    assert_allclose(encoded[:, [1, 3]], np.c_[fee - fee.mean(), fee == 0], atol=1e-12)


@pytest.mark.parametrize(
    ("toy", "params", "message"),
    [
        ("loss", {"engine": "compiled"}, "cannot train with the loss Gaussian"),
        ("part", {"engine": "compiled"}, "cannot train with the part Ceiling"),
        ("loss", LBFGS | {"solver": "lm"}, "cannot use loss='gaussian'"),
        ("part", LBFGS | {"solver": "lm"}, "cannot train with the part Ceiling"),
        ("part", LBFGS, "cannot train with the constraint of Ceiling"),
    ],
)
def test_an_engine_refuses_by_name_what_it_does_not_know(toy, params, message, fit):
    with pytest.raises(ValueError, match=message):
        fit(toy, **params)


@pytest.mark.parametrize("toy", ["loss", "column"])
def test_onnx_follows_from_the_arithmetic(toy, fit, tmp_path):
    sknest.to_onnx(model := fit(toy, max_iter=2), path := tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(path).run(None, {"X": X.to_numpy(float)})
    assert_allclose(found, model.predict(X), rtol=1e-9)


def test_onnx_refuses_by_name_what_it_has_no_rule_for(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(Amounts, "read", lambda self, table, rows: table.block(rows, np.array([0])))
    with pytest.raises(ValueError, match=r"no rule for .*Amounts"):
        sknest.to_onnx(fit("column", max_iter=1), tmp_path / "model.onnx")
    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"no rule for .*Ceiling.*tanh"):
        sknest.to_onnx(fit("part", max_iter=1), tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


def test_a_model_with_an_unregistered_part_is_refused_by_name(fit, monkeypatch):
    stored = pickle.dumps(fit("part", max_iter=1))
    monkeypatch.undo()
    with pytest.raises(ValueError, match="no kind 'ceiling'"):
        pickle.loads(stored)
