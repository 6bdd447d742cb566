"""A stored state whose parts disagree must be refused before the kernels see it."""

import copy
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import sknest
from sknest._io import codec, model_file

WEIGHT = "network.linears.0.weight"
NUMBERS, CATEGORIES = "encoder/columns/0", "encoder/columns/1"
FEATURES, TABLES, GAINS, LAYERS, SHORTCUT = (f"members/1/architecture/parts/{i}" for i in range(5))
DAMAGES = [
    ("n_features", lambda n: n - 1),
    ("feature_names", lambda names: names[1:]),
    ("engine", lambda _: "gpu"),
    ("problem/seed", lambda _: -1),
    ("problem/weight_unit", lambda _: 0.0),
    ("problem/fixed/categorical_features", lambda _: None),
    ("problem/fixed/categorical_features", lambda _: [0]),
    ("members/0/settings/solver", lambda _: "lbfgs"),
    ("members/0/weights/network.norms.0.num_batches_tracked", lambda _: np.array(2**63 - 1)),
    ("members", lambda _: []),
    ("encoder", lambda fields: fields | {"new": 1}),
    ("encoder/columns", lambda groups: groups[1:]),
    (f"{NUMBERS}/kind", lambda _: "other"),
    (f"{NUMBERS}/positions", lambda positions: positions + 100),
    (f"{NUMBERS}/flagged", lambda positions: positions - 100),
    (f"{NUMBERS}/flagged", lambda positions: positions + 100),
    (f"{NUMBERS}/centre", lambda values: values[1:]),
    (f"{NUMBERS}/multiplier", np.negative),
    (f"{NUMBERS}/fill", lambda values: values * np.nan),
    (f"{NUMBERS}/linear_range", lambda _: -3.0),
    (f"{NUMBERS}/knots", lambda knots: knots + 1),
    (f"{CATEGORIES}/positions", lambda positions: 0 * positions),
    (f"{CATEGORIES}/positions", lambda positions: positions - 1),
    (f"{CATEGORIES}/levels", lambda levels: [[*each, "more"] for each in levels]),
    (f"{CATEGORIES}/levels", lambda levels: [each[:1] * len(each) for each in levels]),
    ("targets/classes", lambda classes: classes[1:]),
    ("targets/classes", lambda classes: classes[[0, 0, 1]]),
    ("targets/indicator_dtype", lambda _: "int64"),
    ("targets/loss/kind", lambda _: "poisson"),
    ("members/0/settings/dropout", lambda _: 1.0),
    ("members/1/architecture/n_numbers", lambda n: n + 1),
    ("members/1/architecture/parts", lambda parts: parts[::-1]),
    ("members/1/architecture/parts", lambda parts: parts + parts[-1:]),
    ("members/1/architecture/parts", lambda parts: parts[:-1]),
    (f"{FEATURES}/knots", lambda knots: np.tile(knots, (3, 1))),
    (f"{FEATURES}/knots", np.fliplr),
    (f"{FEATURES}/n_channels", lambda _: 10**15),
    (f"{TABLES}/n_levels", lambda counts: counts[::-1]),
    (f"{TABLES}/widths", lambda widths: [sum(widths)]),
    (f"{GAINS}/n_inputs", lambda n: n + 1),
    (f"{LAYERS}/constant_inputs", lambda _: np.array([1000])),
    (f"{LAYERS}/hidden_layer_sizes", lambda _: [20_000, 20_000]),
    (f"{LAYERS}/activation_layer_sizes", lambda _: [-3]),
    (f"{LAYERS}/height", lambda _: 10**15),
    (f"{LAYERS}/batch_norm", lambda on: not on),
    (f"{SHORTCUT}/n_inputs", lambda n: n + 1),
    (f"members/1/weights/{WEIGHT}", np.transpose),
    (f"members/0/weights/{WEIGHT}", lambda weight: weight * np.nan),
    (f"members/0/weights/{WEIGHT}", lambda weight: weight.astype(int)),
    ("members/0/weights/network.norms.0.running_mean", lambda values: values * np.nan),
    ("members/0/weights/network.norms.1.running_var", np.negative),
    ("members/0/weights/features.lines", lambda values: values + np.inf),
    (f"members/0/optimizer/{WEIGHT}/exp_avg", np.ravel),
    (f"members/0/optimizer/{WEIGHT}/exp_avg", lambda values: values * np.nan),
    (f"members/0/optimizer/{WEIGHT}/exp_avg_sq", lambda values: -1 - values),
    *(
        (f"members/0/optimizer/{WEIGHT}/step", lambda _, step=step: np.array(step, np.float32))
        for step in (-1, 0.5, 1e30, np.nan)
    ),
    ("members/0/history/train_loss", lambda losses: losses[1:]),
    ("members/0/architecture/directions/numbers", lambda _: [1]),
    ("results/importances", lambda values: values[1:]),
]
BAND = "results/intervals/residual_models/0"
DAMAGES_TO_INTERVALS = [
    ("results/intervals/residual_models", lambda bands: bands * 2),
    (f"{BAND}/quantiles", np.fliplr),
    (f"{BAND}/logits", lambda values: values[1:]),
    (BAND, lambda band: band | {"features": [99], "knots": [np.ones(2)], "heights": [np.ones(2)]}),
    (BAND, lambda band: band | {"features": [0], "knots": [np.ones(2)], "heights": [np.ones(3)]}),
    ("results/intervals/residual_models", lambda _: []),
    ("results/intervals/novelty/if_unknown", lambda values: values[1:]),
    ("results/intervals/novelty/spare_extents", lambda values: values[:, 1:]),
    ("results/intervals/novelty/distances", np.flip),
    ("results/intervals/novelty/curves", lambda curves: curves[:, :1]),
    ("results/intervals/novelty/curve_of_column", lambda places: places + 99),
    ("results/intervals/novelty/exponents", lambda values: values + 2),
]
PRIOR = "members/0/architecture/attachments/0"
DAMAGES_TO_SURROGATES = [
    ("results/posterior/roots", lambda roots: roots[::-1]),
    ("results/posterior/stretch", lambda _: 0.0),
    ("results/posterior/box", lambda box: box[:, 1:]),
    ("members/0/weights/prior.noise", np.negative),
    ("members/0/weights/prior.precisions", np.zeros_like),
    (f"{PRIOR}/holds_first", lambda held: not held),
    (f"{PRIOR}/bases", lambda bases: [basis[:, 1:] for basis in bases]),
    (f"{PRIOR}/groups", lambda groups: [10**12, *groups[1:]]),
]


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


@pytest.mark.parametrize(("where", "damage"), DAMAGES, ids=[where for where, _ in DAMAGES])
def test_parts_that_disagree_are_refused(where, damage, classifier):
    path = [int(key) if key.isdigit() else key for key in where.split("/")]
    with pytest.raises(ValueError, match="NestNetClassifier is damaged"):
        restore_changed(classifier[0], path, damage)


@pytest.mark.parametrize(("where", "damage"), DAMAGES_TO_INTERVALS)
def test_intervals_that_disagree_are_refused(where, damage, regressor):
    path = [int(key) if key.isdigit() else key for key in where.split("/")]
    with pytest.raises(ValueError, match="NestNetRegressor is damaged"):
        restore_changed(regressor[0], path, damage)


def test_a_surrogate_whose_parts_disagree_is_refused():
    params = sknest.presets.surrogate(n_estimators=2, max_iter=1)
    model = sknest.NestNetRegressor(**params).fit([[0], [1], [2]], [0, 1, 3])
    for where, damage in DAMAGES_TO_SURROGATES:
        path = [int(key) if key.isdigit() else key for key in where.split("/")]
        with pytest.raises(ValueError, match="NestNetRegressor is damaged"):
            restore_changed(model, path, damage)


def test_an_entry_of_the_wrong_type_is_refused_wherever_it_is(regressor):
    for path in paths(regressor[0].__getstate__()["fitted"]):
        if "history" not in path[:-2]:  # A callback may record anything.
            with pytest.raises(ValueError, match="damaged"):
                restore_changed(regressor[0], path, lambda _: 1j)


def test_absurd_sizes_are_refused_before_anything_is_allocated(regressor):
    path = ["members", 0, "architecture", "parts", 3, "hidden_layer_sizes"]
    tracemalloc.start()
    try:
        for sizes in [10_000, 10_000], [1] * 100:
            with pytest.raises(ValueError, match="is not an array of shape"):
                restore_changed(regressor[0], path, lambda _, s=sizes: s)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_damage_anywhere_in_a_format_1_state_is_refused(name):
    path = Path(__file__).parents[1] / f"fixtures/format_1/{name}.safetensors"
    metadata, tensors = model_file.read(str(path))
    whole = codec.decode(json.loads(metadata["state"]), tensors)
    whole |= {"format_version": 1, "attributes": {}}
    # These entries are not read: the first follows from the columns, the second goes with a loss.
    spare = {("problem", "n_curved"), ("settings", "quantile")}
    for where in set(paths(whole["fitted"])) - spare:
        node = (state := copy.deepcopy(whole))["fitted"]
        for key in where[:-1]:
            node = node[key]
        node[where[-1]] = 1j
        with pytest.raises(ValueError, match="damaged"):
            getattr(sknest, metadata["estimator"])().__setstate__(state)
