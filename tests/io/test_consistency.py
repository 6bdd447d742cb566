"""A stored state whose parts disagree must be refused before the kernels see it."""

import numpy as np
import pytest

WEIGHT = "network.linears.0.weight"
DAMAGES = {
    "n_features": lambda n: n - 1,
    "feature_names": lambda names: names[1:],
    "engine": lambda _: "gpu",
    "seed": lambda _: -1,
    "weight_unit": lambda _: 0.0,
    "members": lambda _: [],
    "encoder": lambda fields: fields | {"new": 1},
    "encoder/numeric": lambda positions: positions + 100,
    "encoder/categorical": lambda positions: [0] * len(positions),
    "encoder/flagged": lambda positions: positions - 100,
    "encoder/centre": lambda values: values[1:],
    "encoder/fill": lambda values: values * np.nan,
    "encoder/scaling": lambda _: "other",
    "encoder/categorical_features": lambda _: "other",
    "encoder/levels": lambda levels: [[*each, "more"] for each in levels],
    "targets/classes": lambda classes: classes[1:],
    "targets/indicator_dtype": lambda _: "int64",
    "settings/loss": lambda _: "poisson",
    "settings/dropout": lambda _: 1.0,
    "architecture/n_plain": lambda n: n + 1,
    "architecture/n_levels": lambda counts: counts[::-1],
    "architecture/knots": lambda knots: np.tile(knots, (3, 1)),
    "architecture/quiet": lambda _: [1000],
    "architecture/hidden_layer_sizes": lambda _: [20_000, 20_000],
    "architecture/activation_layer_sizes": lambda _: [-3],
    "architecture/feature_channels": lambda _: 10**15,
    "architecture/height": lambda _: 10**15,
    "architecture/batch_norm": lambda on: not on,
    "architecture/dtype": lambda _: "float64",
    f"members/1/weights/{WEIGHT}": np.transpose,
    f"members/0/weights/{WEIGHT}": lambda weight: weight * np.nan,
    f"members/0/optimizer/{WEIGHT}/exp_avg": np.ravel,
    "members/0/history/train_loss": lambda losses: losses[1:],
}


def paths(node, path=()):
    """Yield the path of each entry, going into the first item of a list."""
    entries = node if isinstance(node, dict) else dict(enumerate(node[:1]))
    for key, value in entries.items():
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from paths(value, (*path, key))


def restore_changed(model, path, change):
    node = state = model.__getstate__()
    *parents, last = "fitted", *path
    for key in parents:
        node = node[key]
    node[last] = change(node[last])
    type(model)().__setstate__(state)


@pytest.mark.parametrize("where", DAMAGES)
def test_parts_that_disagree_are_refused(where, classifier):
    path = [int(key) if key.isdigit() else key for key in where.split("/")]
    with pytest.raises(ValueError, match="NestNetClassifier is damaged"):
        restore_changed(classifier[0], path, DAMAGES[where])


def test_an_entry_of_the_wrong_type_is_refused_wherever_it_is(regressor):
    for path in paths(regressor[0].__getstate__()["fitted"]):
        if "history" not in path[:-2]:  # A callback may record anything.
            with pytest.raises(ValueError, match="damaged"):
                restore_changed(regressor[0], path, lambda _: 1j)


def test_absurd_sizes_are_refused_before_a_member_is_built(regressor, monkeypatch):
    monkeypatch.delattr("sknest._training.net.Net.build")
    for sizes in [10_000, 10_000], [1] * 100:
        with pytest.raises(ValueError, match="a member needs at least"):
            restore_changed(
                regressor[0], ["architecture", "hidden_layer_sizes"], lambda _, s=sizes: s
            )
