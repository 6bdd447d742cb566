"""A fit takes the cores that OpenMP's limits allow, and its result does not depend on them."""

import os
import subprocess
import sys
import threading
import warnings

import joblib
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from skorch.callbacks import Callback
from threadpoolctl import threadpool_limits

from sknest._training import trainer
from sknest._training.resources import workers
from tests.small import plane, regressor

X, y = plane()


@pytest.fixture
def teams(monkeypatch):
    """The workers of each fit, on a machine of three cores where any work is worth a thread."""
    sizes, run = [], workers.Workers.run
    monkeypatch.setattr(
        workers.Workers, "run", lambda w, *args: sizes.append(w.size) or run(w, *args)
    )
    monkeypatch.setattr(workers, "_physical_cores", lambda: 3)
    monkeypatch.setattr(trainer, "_SECONDS_FOR_A_THREAD", 1e-9)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return sizes


def fit(limit, **params):
    with threadpool_limits(limit, "openmp"):
        return regressor(**{"n_estimators": 4, "max_iter": 2, "dropout": 0.1} | params).fit(X, y)


def test_the_threads_follow_the_limit_and_the_cores_and_change_nothing(teams, monkeypatch):
    threads, train = set(), trainer.run_job
    first = fit(1).predict(X)
    monkeypatch.setattr(
        trainer, "run_job", lambda *a: threads.add(threading.get_ident()) or train(*a)
    )
    for limit in 2, 8:
        assert_array_equal(fit(limit).predict(X), first)
    assert teams == [1, 2, 3]
    assert threads
    assert threading.get_ident() not in threads


def test_the_variable_may_ask_for_more_threads_than_cores(teams, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    fit(8)
    assert teams == [4]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"n_jobs": 1}, 1),
        ({"n_jobs": 4}, 4),
        ({"n_estimators": 1}, 1),
        ({"engine": "torch"}, 1),
        ({"skorch_callbacks": [Callback()]}, 1),
    ],
)
def test_what_overrules_the_limit(teams, params, expected):
    fit(2, **params)
    assert teams == [expected]


def test_members_that_share_a_layer_train_in_turn(teams):
    model = fit(2, warm_start=True)
    first, second = (net.module_.network.linears for net in model.nets_[:2])
    second[0] = first[0]
    with threadpool_limits(2, "openmp"):
        model.fit(X, y)
    assert teams == [2, 1]


def test_joblibs_setting_counts(teams):
    with joblib.parallel_config(backend="threading", n_jobs=1):
        fit(2)
    assert teams == [1]


def test_a_search_in_threads_leaves_each_fit_one(teams, monkeypatch):
    monkeypatch.setattr(workers, "free_cores", lambda: 2)
    model = regressor(n_estimators=2, max_iter=1)
    cross_val_score(model, X, y, cv=2)
    with joblib.parallel_config(backend="threading"):
        cross_val_score(model, X, y, cv=2, n_jobs=2)
    assert teams == [2, 2, 1, 1]


def test_a_search_in_processes_shares_out_the_cores():
    code = (
        "import joblib\n"
        "from sknest._training.resources.workers import Workers\n"
        "size = lambda: Workers.of(None, 1000).size\n"
        "assert size() == joblib.cpu_count(only_physical_cores=True)\n"
        "inner = joblib.Parallel(2)(joblib.delayed(size)() for _ in range(2))\n"
        "assert inner == [max(joblib.cpu_count() // 2, 1)] * 2, inner"
    )
    limits = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    subprocess.run([sys.executable, "-c", code], check=True, env=limits)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_predicts():
    code = """
import os, signal, numpy as np, torch, sknest
X = np.random.default_rng(0).normal(size=(3000, 5))
options = {"n_estimators": 1, "max_iter": 1, "batch_size": 1000, "engine": "torch"}
plain, changed = (sknest.NestNetRegressor(**options).fit(X, X[:, 0]) for _ in range(2))
changed.nets_[0].module_.network.linears[0].register_forward_hook(lambda *a: a[2].tanh())
expected = [model.predict(X) for model in (plain, changed)]
if os.fork() == 0:
    signal.alarm(30)
    os._exit(not np.allclose([model.predict(X) for model in (plain, changed)], expected, atol=1e-5))
assert os.wait()[1] == 0
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"}
    )


FIT_IN_A_CHILD = """
import os, signal, numpy as np, torch, sknest
X = np.random.default_rng(0).normal(size=(1000, 200))
common = {"hidden_layer_sizes": 200, "effort": "plain", "max_iter": 1, "random_state": 0}
cases = [{"n_estimators": 2, "n_jobs": 2}, {"engine": "torch"}, {"solver": "lbfgs"}]

def predictions():
    options = (common | {"n_estimators": 1, "feature_channels": 0} | case for case in cases)
    return [sknest.NestNetRegressor(**each).fit(X, X[:, 0]).predict(X) for each in options]

torch.set_num_threads(2)
expected = predictions()
if os.fork() == 0:
    signal.alarm(60)
    is_alike = np.allclose(predictions(), expected, atol=1e-3)
    os._exit(not (is_alike and torch.get_num_threads() == 2))
assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_as_its_parent_does():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FIT_IN_A_CHILD], check=True, env=environment)


def test_threads_share_the_callers_configuration_and_leave_the_warning_filters_alone():
    both_are_running = threading.Barrier(2)

    def look():
        both_are_running.wait(timeout=60)
        return warnings.filters, sklearn.get_config()["assume_finite"]

    filters = warnings.filters
    with sklearn.config_context(assume_finite=True):
        seen = workers.Workers(2).run(look, [(), ()])
    assert all(theirs is filters and assume_finite for theirs, assume_finite in seen)
    assert warnings.filters is filters
