"""Everything that fitting makes survives storage, private attributes included."""

import dataclasses
import pickle
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sknest
from sknest._training.members.store import MemberStore
from sknest.exact import Network
from sknest.exact._storage import network_to_arrays

POINTS = pd.DataFrame({"angle": np.linspace(0, 1, 30)})
VALUES = np.column_stack([np.sin(POINTS["angle"]), POINTS["angle"] ** 2])

# Beside those of `fitted_models`, fits that take other paths and so could set other attributes.
OTHER_ESTIMATORS = {
    "constructive_on_samples": sknest.ConstructiveApproximator(n=3),
    "certified_on_samples": sknest.CertifiedApproximator(tol=0.2),
    "smooth_on_samples": sknest.SmoothApproximator(tol=1e-2),
    "surrogate": sknest.NestNetRegressor(**sknest.presets.surrogate(n_estimators=2, max_iter=1)),
}


@pytest.fixture(
    scope="module",
    params=["classifier", "regressor", "constructive", "smooth", "certified", *OTHER_ESTIMATORS],
)
def model(request):
    if request.param in OTHER_ESTIMATORS:
        return OTHER_ESTIMATORS[request.param].fit(POINTS, VALUES)
    model, _ = request.getfixturevalue(request.param)
    return model


@pytest.fixture(params=["file", "pickle"])
def loaded(request, model, tmp_path):
    if request.param == "pickle":
        return pickle.loads(pickle.dumps(model))
    sknest.save(model, tmp_path / "model.safetensors")
    return sknest.load(tmp_path / "model.safetensors")


def contents(value):
    """Return what an object holds, by name or position, or None if it is a single value."""
    if isinstance(value, MemberStore):  # The rest of it is caches and locks.
        return {"model": value.model, "device": value.device}
    if isinstance(value, Network):
        return network_to_arrays(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        # The history is documented to be kept by epoch.
        return {key: item for key, item in value.items() if key != "batches"}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return getattr(value, "__dict__", None)


def assert_same(actual, expected, where):
    expected_contents = contents(expected)
    if expected_contents is None:
        assert_array_equal(actual, expected, err_msg=where, strict=True)
        return
    actual_contents = contents(actual)
    assert actual_contents.keys() == expected_contents.keys(), where
    for key, item in expected_contents.items():
        assert_same(actual_contents[key], item, f"{where}/{key}")


def test_every_attribute_is_the_same_at_any_depth(loaded, model):
    assert type(loaded) is type(model)
    assert_same(vars(loaded), vars(model), "model")


def test_every_public_property_is_the_same(loaded, model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    assert "n_parameters_" in names
    for name in names:
        assert_same(getattr(loaded, name), getattr(model, name), name)


def test_fitting_sets_no_attribute_outside_the_versioned_state(model):
    assert model.__getstate__()["attributes"] == {}
