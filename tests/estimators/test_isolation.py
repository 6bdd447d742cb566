"""The estimators neither change global state nor depend on it."""

import contextlib
import pickle
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import EpochScoring

from tests.small import LBFGS, plane, regressor

X, y = plane()
RANDOM = {"dropout": 0.2, "n_estimators": 2, "early_stopping": True, "max_iter": 2}


def global_state():
    return (
        random.getstate(),
        pickle.dumps(np.random.get_state()),  # noqa: NPY002
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        np.geterr(),
        list(warnings.filters),
    )


def use(model):
    """Go through all that makes tensors, and return the predictions."""
    stored = pickle.loads(pickle.dumps(model.set_params(warm_start=True).fit(X, y)))
    return stored.fit(X, y).to("cpu").predict(X)


@pytest.mark.parametrize(
    "params",
    [
        RANDOM | {"engine": "compiled"},
        RANDOM | {"engine": "torch"},
        RANDOM | {"skorch_callbacks": [EpochScoring("r2", use_caching=False)]},
        LBFGS | {"max_iter": 2},
    ],
    ids=["compiled", "torch", "scoring", "lbfgs"],
)
def test_global_state_is_left_as_it_was(params):
    before = global_state()
    use(regressor(**params, random_state=None))
    assert global_state() == before


FRESH_PROCESS = """
import os, sys, warnings

filters, environment = list(warnings.filters), set(os.environ)
for statement in sys.argv[1:]:
    exec(statement)
    assert warnings.filters == filters, statement
    assert not [name for name in set(os.environ) - environment if "THREAD" in name], statement
"""


def test_importing_and_a_first_fit_change_no_warning_filter_or_thread_setting():
    statements = [
        "from sknest.nn import NestActivation",
        "import torch; assert 'sklearn' not in sys.modules",
        "state = torch.get_rng_state(), torch.get_num_threads()",
        "from sknest.datasets import make_spiral",
        "from sknest import NestNetClassifier",
        "NestNetClassifier(max_iter=1).fit(*make_spiral(100)).predict([[0, 0]])",
        "NestNetClassifier(max_iter=1, engine='torch').fit(*make_spiral(100))",
        "assert state[0].equal(torch.get_rng_state()) and state[1] == torch.get_num_threads()",
    ]
    result = subprocess.run([sys.executable, "-c", FRESH_PROCESS, *statements], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@contextlib.contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("solver", ["adamw", "radam"])
@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        default_float64,
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "float64", "meta"],
)
def test_the_callers_torch_mode_changes_nothing(mode, solver, engine):
    model = regressor(**RANDOM, solver=solver, batch_norm=True, batch_size=100, engine=engine)
    expected = use(clone(model))
    with mode():
        assert_array_equal(use(model), expected)


def test_a_seed_gives_the_same_model_serially_and_in_threads(engine):
    def predictions(seed=0, **params):
        return regressor(**RANDOM, random_state=seed, engine=engine, **params).fit(X, y).predict(X)

    expected = predictions()
    assert_array_equal(predictions(n_jobs=2), expected)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(predictions, [0, 0, 0])), [expected] * 3)
    assert not np.allclose(predictions(seed=1), expected)


def test_without_a_seed_fits_differ():
    model = regressor(max_iter=1, random_state=None)
    assert not np.allclose(model.fit(X, y).predict(X), model.fit(X, y).predict(X))


def test_threads_can_predict_with_one_model_at_once(engine):
    model = regressor(**RANDOM, engine=engine).fit(X, y)
    tables = [plane(2000, seed)[0] for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(model.predict, tables)), list(map(model.predict, tables)))
