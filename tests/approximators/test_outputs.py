"""Both approximators with several outputs."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import sknest
from sknest import ConstructiveApproximator, SmoothApproximator
from sknest.exact import _checks

BOX = [(0, 1), (-1, 0.5)]
X = np.random.default_rng(0).uniform([0, -1], [1, 0.5], (300, 2))
MODELS = {
    "compact": ConstructiveApproximator(n=5, lipschitz=2, bounds=BOX),
    "median": ConstructiveApproximator(n=3, lipschitz=2, bounds=BOX, everywhere=True, height=1),
    "paper": ConstructiveApproximator(n=3, lipschitz=2, bounds=BOX, construction="paper"),
    "table": ConstructiveApproximator(n=5, bounds=BOX),
    "proved": SmoothApproximator(tol=1e-4, bounds=BOX, derivative_bound=lambda k: 2),
    "estimated": SmoothApproximator(tol=1e-4, bounds=BOX),
}
WAYS = [(name, way) for name in MODELS for way in ("function", "samples")]
WAYS.remove(("paper", "samples"))


def three(X):
    X = np.asarray(X)  # A black box, so that a bound without a constant is an estimate.
    return np.column_stack([np.sin(X.sum(axis=1)), np.full(len(X), 2.5), X[:, 0] ** 2 / 100])


def fitted(name, way, f):
    model = clone(MODELS[name])
    return model.fit_function(f) if way == "function" else model.fit(X, f(X))


@pytest.mark.parametrize(("name", "way"), WAYS)
def test_each_output_is_what_it_would_be_alone(name, way):
    model = fitted(name, way, three)
    alone = [fitted(name, way, lambda X, j=j: three(X)[:, j]) for j in range(3)]
    assert model.n_outputs_ == model.network_.n_outputs == 3
    assert_array_equal(model.predict(X).T, [single.predict(X) for single in alone])
    assert model.error_bound_.tolist() == [single.error_bound_ for single in alone]
    assert model.certified_ == alone[0].certified_
    exact = model.predict_exact(X[:2])
    assert exact == list(zip(*(single.predict_exact(X[:2]) for single in alone), strict=True))
    assert_allclose(np.array(exact, dtype=float), model.predict(X[:2]), atol=1e-14)
    assert model.n_parameters_ <= getattr(model, "parameter_bound_", np.inf)


@pytest.mark.parametrize("name", ["compact", "estimated"])
@pytest.mark.parametrize("way", ["function", "samples"])
def test_one_column_counts_as_a_vector(name, way):
    model = fitted(name, way, lambda X: X[:, :1])
    assert get_tags(model).target_tags.multi_output
    assert (model.predict(X).shape, model.n_outputs_) == ((300,), 1)
    assert type(model.error_bound_) is float
    assert type(model.predict_exact(X[:1])[0]) is Fraction


@pytest.mark.parametrize("name", ["compact", "proved"])
def test_a_contradiction_names_its_output_and_survives_storage(name, tmp_path):
    with pytest.warns(UserWarning, match="output 1 contradict"):
        model = fitted(name, "function", lambda X: np.sin(X * [1, 9]))
    assert not model.certified_
    assert np.isinf(model.error_bound_).tolist() == [False, True]
    model.set_params(**dict.fromkeys(model.get_params().keys() & {"derivative_bound"}))
    sknest.save(model, tmp_path / "model")
    for loaded in sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert vars(loaded).keys() == vars(model).keys()
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert_array_equal(loaded.error_bound_, model.error_bound_)
        assert loaded.predict_exact(X[:1]) == model.predict_exact(X[:1])


def test_the_chosen_grid_serves_a_small_output_too():
    model = ConstructiveApproximator().fit(X, X * [1e6, 1e-6])
    assert min(model.grid_shape_) > 2


@pytest.mark.parametrize(
    "model",
    [
        ConstructiveApproximator(n=100, bounds=BOX),
        ConstructiveApproximator(n=100, bounds=BOX, construction="paper"),
        SmoothApproximator(degree=200, bounds=BOX),
    ],
)
def test_too_many_outputs_are_refused_after_a_few_short_calls(model):
    calls = []

    def f(X):
        calls.append(len(X))
        return np.zeros((len(X), 500))

    with pytest.raises(ValueError, match=r"limit.*outputs"):
        model.fit_function(f)
    assert len(calls) <= 3  # The first two are for a proof of the constant.
    assert max(calls) <= 64
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("name", ["compact", "estimated"])
def test_outputs_that_each_fit_the_limit_must_fit_it_together(name, monkeypatch):
    monkeypatch.setattr(_checks, "MAX_WEIGHTS", 10_000)
    fitted(name, "samples", lambda X: np.sin(X.sum(axis=1)))
    with pytest.raises(ValueError, match=r"limit.*outputs"):
        fitted(name, "samples", lambda X: np.tile(np.sin(X.sum(axis=1)), (40, 1)).T)


@pytest.mark.parametrize("name", ["compact", "estimated"])
def test_bad_outputs_are_refused(name):
    widths = iter(range(2, 99))
    with pytest.raises(ValueError, match=r"to shape \(n, 2\)"):
        fitted(name, "function", lambda X: np.zeros((len(X), next(widths))))
    with pytest.raises(ValueError, match=r"shape \(n, k\) for k outputs"):
        fitted(name, "function", lambda X: list(three(X).T))
    with pytest.raises(ValueError, match="no NaN or None"):
        fitted(name, "samples", lambda X: [None, *X[1:, 0]])
    with pytest.raises(TypeError, match="dense"):
        fitted(name, "samples", sparse.csr_array)


@pytest.mark.parametrize("name", ["compact", "estimated"])
def test_explanations_add_up_for_each_output(name):
    model = fitted(name, "function", three)
    explanation = sknest.explain(model, X[:4], X[:30])
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:4]), atol=1e-12
    )
