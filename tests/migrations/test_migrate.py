"""What every migration must do, whatever it changes."""

import pickle

import pytest

from sknest._migrations import FORMAT_VERSION, migrate
from tests.io.states import all_paths, with_change
from tests.migrations.stored_models import FIXTURES, MODEL_FILES, read_state, short_name

# The first follows from the columns, and the second goes with another loss.
UNREAD_IN_FORMAT_1 = {("problem", "n_curved"), ("settings", "quantile")}


@pytest.mark.parametrize("path", MODEL_FILES, ids=short_name)
def test_the_old_state_is_left_as_it_was(path):
    _, state = read_state(path)
    before = pickle.dumps(state)
    assert migrate(state)["format_version"] == FORMAT_VERSION
    assert pickle.dumps(state) == before


@pytest.mark.parametrize(
    "name",
    [
        "format_1/classifier",
        "format_1/regressor",
        "format_2/regressor_constrained",
        "format_2/regressor_surrogate",
    ],
)
def test_damage_anywhere_in_an_old_state_is_refused(name):
    estimator_class, state = read_state(FIXTURES / f"{name}.safetensors")
    for path in set(all_paths(state["fitted"])) - UNREAD_IN_FORMAT_1:
        damaged = with_change(state, ["fitted", *path], lambda _: 1j)
        with pytest.raises(ValueError, match="damaged"):
            estimator_class().__setstate__(damaged)
