"""A new solver needs one class, and one line in the registry."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sknest
from sknest._registry import SOLVERS
from tests.small import LBFGS, classifier, halves, plane, regressor
from tests.toys.solver import Momentum, SignDescent

X, y = plane()
PARAMS = {"momentum": {"solver": "momentum"}, "sign": LBFGS | {"solver": "sign", "max_iter": 200}}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for toy in Momentum, SignDescent:
        monkeypatch.setitem(SOLVERS, toy.name, toy)


@pytest.mark.parametrize("toy", PARAMS)
@pytest.mark.parametrize(("make", "target"), [(regressor, y), (classifier, halves()[1])])
def test_a_toy_trains_and_goes_on_from_a_file_as_it_would_have(toy, make, target, tmp_path):
    model = make(**PARAMS[toy], n_estimators=2, warm_start=True)
    model.fit(X, target, np.linspace(1, 2, len(X)), groups=np.arange(len(X)) // 4)
    assert model.score(X, target) > 0.9
    assert model.engine_ == "torch"

    sknest.save(model, tmp_path / "model")
    copies = sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    expected = model.set_params(max_iter=2).fit(X, target).loss_curve_
    for other in copies:
        assert_array_equal(other.set_params(max_iter=2).fit(X, target).loss_curve_, expected)


def test_the_estimator_follows_what_a_stochastic_toy_declares():
    model = regressor(solver="momentum", learning_rate_init="auto", max_iter=1).fit(X, y)
    assert model.estimator_params_[0]["learning_rate_init"] == 0.0123
    assert model.partial_fit(X, y).n_iter_ == 2
    with pytest.warns(UserWarning, match="weight_decay=0.1 has no effect with solver='momentum'"):
        regressor(solver="momentum", weight_decay=0.1, max_iter=1).fit(X, y)
    with pytest.raises(ValueError, match="takes no batch norm"):
        regressor(solver="momentum", batch_norm=True).fit(X, y)
    with pytest.raises(ValueError, match="cannot train with solver='momentum'"):
        regressor(solver="momentum", engine="compiled").fit(X, y)


def test_the_estimator_follows_what_a_full_batch_toy_declares():
    model = regressor(**PARAMS["sign"]).fit(X, y)
    assert model.n_iter_ < model.max_iter
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ValueError, match="solver='sign' needs one fixed loss"):
        model.set_params(dropout=0.1).fit(X, y)


def test_no_code_tests_for_a_solver_by_its_name():
    comparisons = []
    for path in Path(sknest.__file__).parent.rglob("*.py"):
        if path.parent.name == "_migrations":  # They describe the solvers of earlier releases.
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare):
                constants = {getattr(part, "value", None) for part in ast.walk(node)}
                if constants & SOLVERS.keys():
                    comparisons.append(f"{path.name}:{node.lineno}")
    assert not comparisons
