"""What a pickled estimator keeps, and which classes it names."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from skorch.callbacks import EpochTimer

from sknest import NestNetRegressor

X = np.random.default_rng(0).normal(size=(60, 2))
y = X.sum(axis=1)


class Narrow(NestNetRegressor):
    """Hides most parameters, needs one of its own, and learns one thing more."""

    def __init__(self, width):
        super().__init__((width,), max_iter=2, n_estimators=1, height=3, random_state=0)
        self.width = width

    def fit(self, X, y):
        self.mean_ = y.mean()
        return super().fit(X, y)


def reopened(model):
    return pickle.loads(pickle.dumps(model))


def modules_named_by_pickle(model):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(model))).load()
    return {name for name in names if not name.startswith("numpy")}


def from_state(state):
    model = NestNetRegressor.__new__(NestNetRegressor)
    model.__setstate__(state)
    return model


def test_a_pickle_predicts_the_same(fitted):
    model, X = fitted
    assert_array_equal(reopened(model).predict(X), model.predict(X))


def test_a_pickle_names_only_the_public_class_and_numpy(fitted):
    assert modules_named_by_pickle(fitted[0]) == {"sknest"}


def test_a_torch_device_comes_back_without_being_named():
    model = NestNetRegressor(device=torch.device("cuda:1"))
    assert modules_named_by_pickle(model) == {"sknest"}
    assert reopened(model).device == torch.device("cuda:1")


def test_metadata_requests_are_kept_as_plain_values():
    with sklearn.config_context(enable_metadata_routing=True):
        model = NestNetRegressor().set_fit_request(sample_weight="w")
        model = clone(model.set_score_request(sample_weight=False))
    assert modules_named_by_pickle(model) == {"sknest"}
    routing = reopened(model).get_metadata_routing()
    assert routing.fit.requests["sample_weight"] == "w"
    assert routing.score.requests["sample_weight"] is False


def test_a_users_attributes_and_callbacks_are_kept(regressor):
    model = copy.deepcopy(regressor[0]).set_params(skorch_callbacks=[EpochTimer()])
    model.note = "for March"
    model._cache = {1: 2}
    loaded = reopened(model)
    assert (loaded.note, loaded._cache) == ("for March", {1: 2})
    assert isinstance(loaded.skorch_callbacks[0], EpochTimer)


def test_a_subclass_with_its_own_constructor_pickles():
    model = Narrow(4).fit(X, y)
    loaded = reopened(model)
    assert (type(loaded), loaded.get_params()) == (Narrow, {"width": 4})
    assert (loaded.height, loaded.mean_) == (3, y.mean())
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_joblib_can_map_a_pickle_read_only(fitted, tmp_path):
    model, X = fitted
    joblib.dump(model, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_parameter_that_was_not_stored_takes_its_default():
    state = NestNetRegressor(height=3, max_iter=7).__getstate__()
    del state["params"]["height"]
    assert from_state(state).get_params() == NestNetRegressor(max_iter=7).get_params()


def test_a_parameter_of_a_later_release_is_dropped_with_a_warning(regressor):
    model, X = regressor
    state = model.__getstate__()
    state["params"]["momentum"] = 0.9
    with pytest.warns(UserWarning, match="momentum.*Upgrade sknest"):
        loaded = from_state(state)
    assert not hasattr(loaded, "momentum")
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"format 99.*Upgrade sknest"):
        from_state({"format_version": 99})
