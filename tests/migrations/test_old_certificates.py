"""An old approximator predicts as it did, and stays certified only if its proof is sound."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.migrations.stored_models import FIXTURES, open_model, read_record

FALSE_BOUNDS = [
    "compact_float16",
    "paper_float16",
    "samples_float16",
    "samples_outside",
    "jump_at_the_end",
]


@pytest.fixture(params=["safetensors", "pickle"])
def ending(request):
    return request.param


def open_with_true_error(name, ending):
    path = FIXTURES / f"certificates_0_1/{name}.{ending}"
    model = open_model(path)
    X, record = read_record(path)
    assert model.error_bound_ == record["error_bound"]
    return model, np.abs(model.predict(X) - record["target"]).max()


@pytest.mark.parametrize("name", FALSE_BOUNDS)
def test_a_false_bound_of_the_first_release_is_not_certified(name, ending):
    model, error = open_with_true_error(name, ending)
    assert error > model.error_bound_
    assert model.certified_ is False
    assert pickle.loads(pickle.dumps(model)).certified_ is False


def test_a_bound_that_cannot_have_been_affected_stays_certified(ending):
    model, error = open_with_true_error("paper_float64", ending)
    assert error <= model.error_bound_
    assert model.certified_ is True


def test_a_bound_of_the_second_release_stays_certified(ending):
    assert open_model(FIXTURES / f"format_2/constructive.{ending}").certified_ is True


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["constructive", "smooth"])
def test_an_old_model_clips_far_points_until_it_is_refitted(version, name, ending):
    model = open_model(FIXTURES / f"format_{version}/{name}.{ending}")
    corner = model.bounds_[None, :, 1]
    for old_model in model, pickle.loads(pickle.dumps(model)):
        assert_array_equal(old_model.predict(corner + 5), model.predict(corner))
    with pytest.raises(ValueError, match="tenth of a side"):
        model.fit_function(lambda X: X[:, 0]).predict(corner + 5)
