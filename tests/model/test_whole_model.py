"""``module_`` and the state that it loads."""

import copy
import io

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.small import classifier, plane, regressor

X, y = plane()
SHOPS = pd.DataFrame({"shop": ["a", "a", "b"] * 20})


def test_weights_that_were_trained_with_the_same_encoding_move():
    ours, theirs = (regressor(max_iter=2, random_state=seed).fit(X, y) for seed in (0, 1))
    assert not np.allclose(ours.predict(X), theirs.predict(X))
    ours.module_.load_state_dict(theirs.module_.state_dict())
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("make", "ours", "theirs"),
    [
        (regressor, (X, y), (100 * X, y)),
        (regressor, (X, y), (X, y + 1)),
        (regressor, (SHOPS, y[:60]), (SHOPS.replace({"a": "b", "b": "a"}), y[:60])),
        (classifier, (X, np.where(y > 0, "a", "b")), (X, np.where(y > 0, "c", "d"))),
    ],
    ids=["scaling", "target", "levels", "classes"],
)
def test_weights_for_another_encoding_are_refused_and_nothing_moves(make, ours, theirs):
    model, other = make(max_iter=1).fit(*ours), make(max_iter=1, random_state=1).fit(*theirs)
    before = copy.deepcopy(model.module_.state_dict())
    with pytest.raises(ValueError, match="its own scaling, categories and classes"):
        model.module_.load_state_dict(other.module_.state_dict())
    torch.testing.assert_close(model.module_.state_dict(), before, rtol=0, atol=0)


def test_a_deep_copy_takes_the_scaling_with_the_weights():
    model, other = regressor(max_iter=1).fit(X, y), regressor(max_iter=2).fit(3 * X**3, y + 1)
    module = copy.deepcopy(model.module_)
    module.load_state_dict(other.module_.state_dict())
    assert_allclose(module(torch.tensor(X)).detach(), other.predict(X), atol=1e-5)


def test_a_state_without_a_digest_loads_and_so_does_one_in_another_precision():
    model = regressor(max_iter=1).fit(X, y)
    state = {name: tensor.float() for name, tensor in model.module_.state_dict().items()}
    del state["encoding"]
    before = model.predict(X)
    model.partial_fit(X, -y).module_.load_state_dict(state)
    assert_array_equal(model.predict(X), before)


def test_torch_can_save_the_module():
    model, file = regressor(max_iter=1).fit(X, y), io.BytesIO()
    torch.save(model.module_, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_allclose(loaded(torch.tensor(X)).detach(), model.predict(X), atol=1e-5)
