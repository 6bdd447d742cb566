"""scikit-learn's callbacks, and what a fitted model says of its own fit."""

import inspect

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import sknest
from sknest._training import kernel_warmup
from tests.small import LBFGS, noise, plane, regressor

try:
    import sklearn.callback as sklearn_callbacks
except ImportError:
    sklearn_callbacks = None

X, y = plane()


@pytest.fixture
def callbacks():
    regressor(max_iter=1, max_time=100).fit(X, y)  # A limit has all its kernels compiled.
    return pytest.importorskip("sklearn.callback")


@pytest.fixture
def compiling(monkeypatch):
    """Makes the rehearsal compile something, as it does after installing."""
    real = kernel_warmup.with_statistics

    def compile_first(*arguments, **options):
        njit(lambda: 0)()
        return real(*arguments, **options)

    monkeypatch.setattr(kernel_warmup, "_READY", set())
    monkeypatch.setattr(kernel_warmup, "with_statistics", compile_first)


class Recorder(getattr(sklearn_callbacks, "FitCallback", object)):
    def __init__(self, stop_after=None):
        self.events, self.stop_after = [], stop_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.events.append(context.task_name)
        return len(self.events) - 1 == self.stop_after


@pytest.mark.parametrize(("n_members", "tasks"), [(1, ["epoch"] * 4), (3, ["member"] * 3)])
def test_a_callback_sees_each_task_and_changes_nothing(callbacks, n_members, tasks):
    model, recorder = regressor(n_estimators=n_members, max_iter=4), Recorder()
    expected = model.fit(X, y).predict(X)
    assert_array_equal(model.set_callbacks(recorder).fit(X, y).predict(X), expected)
    assert recorder.events == ["setup", *tasks, "fit", "teardown"]


def test_a_callback_can_end_the_fit(callbacks):
    assert regressor().set_callbacks(Recorder(stop_after=2)).fit(X, y).n_iter_ == 2
    one, several = (
        regressor(n_estimators=5, n_jobs=n).set_callbacks(Recorder(stop_after=2)).fit(X, y)
        for n in (1, 3)
    )
    assert one.n_estimators_ == 2
    assert one.score(X, y) > 0.9
    assert_array_equal(several.predict(X), one.predict(X))


@pytest.mark.parametrize("n_members", [1, 3])
def test_scoring_monitor_scores_the_model_so_far(callbacks, n_members):
    params = {"n_estimators": n_members, "max_iter": 3, "learning_rate": "constant"}
    first = regressor(**params | {"max_iter" if n_members == 1 else "n_estimators": 1}).fit(X, y)
    is_first = "scoring" in inspect.signature(callbacks.ScoringMonitor).parameters  # Only in 1.9.
    monitor = callbacks.ScoringMonitor(**{"scoring" if is_first else "scoring_train": "r2"})
    model = regressor(**params).set_callbacks(monitor).fit(X, y)
    rows = monitor.get_logs().data if is_first else monitor.get_logs().train_scores
    scores = [row["r2"] for row in rows if row["task_name"] != "fit"]
    assert len(scores) == 3
    assert [scores[0], scores[-1]] == pytest.approx([first.score(X, y), model.score(X, y)])


def test_a_progress_bar_reaches_it_through_a_search(callbacks, capsys):
    search = GridSearchCV(regressor(), {"max_iter": [2]}, cv=2)
    search.set_callbacks(callbacks.ProgressBar(max_propagation_depth=None)).fit(X, y)
    assert "NestNetRegressor" in capsys.readouterr().out


def test_a_failed_fit_tears_its_callbacks_down(callbacks):
    model = regressor(learning_rate_init=1e30).set_callbacks(recorder := Recorder())
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, y)
    assert recorder.events[-1] == "teardown"
    assert not hasattr(model, "n_iter_")


def test_a_callback_is_told_of_compiling(callbacks, compiling):
    regressor(max_iter=1).set_callbacks(recorder := Recorder()).fit(X, y)
    assert recorder.events == ["setup", "compiling kernels", "epoch", "fit", "teardown"]


def test_verbose_tells_of_compiling_once(compiling, capsys):
    for _ in range(2):
        regressor(max_iter=1, verbose=1).fit(X, y)
    assert capsys.readouterr().err.count("Compiling the kernels") == 1


@pytest.mark.parametrize("kind", [sknest.NestNetClassifier, sknest.NestNetRegressor])
def test_every_auto_shows_what_it_became(kind):
    model = kind(max_iter=1, random_state=0)
    automatic = {name for name, value in kind().get_params().items() if value == "auto"}
    model.fit(X, y > 0)
    assert len(model.estimator_params_) == model.n_estimators_ == 36
    automatic -= {"noise"}  # A surrogate shows it as noise_.
    for chosen in model.estimator_params_:
        assert automatic - set(chosen) == {"n_estimators", "device", "engine", "text_features"}
        assert "auto" not in chosen.values()


@pytest.mark.parametrize("params", [{}, {"solver": "lbfgs", "max_iter": 3}], ids=str)
def test_spelling_out_what_auto_became_gives_the_same_model(params):
    model = sknest.NestNetRegressor(n_estimators=1, random_state=0, **params).fit(X, y)
    chosen = {k: v for k, v in model.estimator_params_[0].items() if v is not None}
    assert_array_equal(clone(model).set_params(**chosen).fit(X, y).predict(X), model.predict(X))


def test_the_best_epoch_is_that_of_the_lowest_validation_loss(tmp_path):
    sknest.save(regressor(early_stopping=True, n_estimators=3).fit(*noise()), tmp_path / "model")
    model = sknest.load(tmp_path / "model")
    expected = [np.argmin(net.history[:, "valid_loss"]) + 1 for net in model.nets_]
    assert model.best_epochs_.tolist() == expected
    assert max(expected) < model.n_iter_


@pytest.mark.parametrize("params", [{}, LBFGS], ids=str)
def test_without_early_stopping_the_best_epoch_is_the_last(params):
    assert regressor(max_iter=3, **params).fit(X, y).best_epochs_.tolist() == [3]
