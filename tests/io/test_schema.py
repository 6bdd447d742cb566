"""A stored state whose parts disagree must be refused before the kernels see it."""

import tracemalloc

import numpy as np
import pytest

import sknest
from tests.io.states import all_paths, with_change

WEIGHT = "network.linears.0.weight"
NUMBERS = "encoder/columns/0"
CATEGORIES = "encoder/columns/1"
FEATURES = "members/1/architecture/parts/0"
TABLES = "members/1/architecture/parts/1"
GAINS = "members/1/architecture/parts/2"
LAYERS = "members/1/architecture/parts/3"
SHORTCUT = "members/1/architecture/parts/4"

# Each is a path in the fitted state, and what to do to the value there.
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
    (f"{CATEGORIES}/levels", lambda levels: [[*column, "more"] for column in levels]),
    (f"{CATEGORIES}/levels", lambda levels: [column[:1] * len(column) for column in levels]),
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
RESIDUALS = "results/intervals/residual_models/0"
DAMAGES_TO_INTERVALS = [
    ("results/intervals/residual_models", lambda models: models * 2),
    (f"{RESIDUALS}/quantiles", np.fliplr),
    (f"{RESIDUALS}/logits", lambda values: values[1:]),
    (
        RESIDUALS,
        lambda fields: fields | {"features": [99], "knots": [np.ones(2)], "heights": [np.ones(2)]},
    ),
    (
        RESIDUALS,
        lambda fields: fields | {"features": [0], "knots": [np.ones(2)], "heights": [np.ones(3)]},
    ),
    ("results/intervals/residual_models", lambda _: []),
    ("results/intervals/novelty/unknown_deviations", lambda values: values[1:]),
    ("results/intervals/novelty/fallback_extents", lambda values: values[:, 1:]),
    ("results/intervals/novelty/distances", np.flip),
    ("results/intervals/novelty/curves", lambda curves: curves[:, :1]),
    ("results/intervals/novelty/curve_of_column", lambda places: places + 99),
    ("results/intervals/novelty/exponents", lambda values: values + 2),
]
PRIOR = "members/0/architecture/attachments/0"
DAMAGES_TO_SURROGATES = [
    ("results/posterior/training_box", lambda box: box[:, 1:]),
    ("results/posterior/noise", lambda noise: noise - 1e9),
    ("results/posterior/processes", lambda _: []),
    ("results/posterior/processes/0/mean", lambda mean: mean[1:]),
    ("results/posterior/processes/0/loading", lambda loading: np.tile(loading, 2)),
    ("results/posterior/processes/0/median_variance", lambda _: 0.0),
    ("results/posterior/disagreement/weights", np.negative),
    ("results/posterior/disagreement/grid_columns", lambda _: [7]),
    ("waves/0/phases", lambda phases: phases[1:]),
    ("waves/0/n_levels", lambda _: [1]),
    ("waves/0/loadings", lambda loadings: np.tile(loadings, (2, 1))),
    ("members/0/weights/prior.noise", np.negative),
    ("members/0/weights/prior.precisions", np.zeros_like),
    (f"{PRIOR}/holds_first", lambda held: not held),
    (f"{PRIOR}/bases", lambda bases: [basis[:, 1:] for basis in bases]),
    (f"{PRIOR}/groups", lambda groups: [10**12, *groups[1:]]),
]


@pytest.fixture(scope="module")
def classifier_state(classifier):
    return classifier[0].__getstate__()


@pytest.fixture(scope="module")
def regressor_state(regressor):
    return regressor[0].__getstate__()


@pytest.fixture(scope="module")
def surrogate_state():
    params = sknest.presets.surrogate(n_estimators=2, max_iter=1)
    return sknest.NestNetRegressor(**params).fit([[0], [1], [2]], [0, 1, 3]).__getstate__()


def damaged(state, where, damage):
    path = [int(key) if key.isdigit() else key for key in where.split("/")]
    return with_change(state, ["fitted", *path], damage)


@pytest.mark.parametrize(("where", "damage"), DAMAGES)
def test_parts_that_disagree_are_refused(where, damage, classifier_state):
    with pytest.raises(ValueError, match="NestNetClassifier is damaged"):
        sknest.NestNetClassifier().__setstate__(damaged(classifier_state, where, damage))


@pytest.mark.parametrize(("where", "damage"), DAMAGES_TO_INTERVALS)
def test_intervals_that_disagree_are_refused(where, damage, regressor_state):
    with pytest.raises(ValueError, match="NestNetRegressor is damaged"):
        sknest.NestNetRegressor().__setstate__(damaged(regressor_state, where, damage))


@pytest.mark.parametrize(("where", "damage"), DAMAGES_TO_SURROGATES)
def test_a_surrogate_whose_parts_disagree_is_refused(where, damage, surrogate_state):
    with pytest.raises(ValueError, match="NestNetRegressor is damaged"):
        sknest.NestNetRegressor().__setstate__(damaged(surrogate_state, where, damage))


def test_an_entry_of_the_wrong_type_is_refused_wherever_it_is(regressor_state):
    for path in all_paths(regressor_state["fitted"]):
        if "history" not in path[:-2]:  # A callback may record anything.
            state = with_change(regressor_state, ["fitted", *path], lambda _: 1j)
            with pytest.raises(ValueError, match="damaged"):
                sknest.NestNetRegressor().__setstate__(state)


@pytest.mark.parametrize("sizes", [[10_000, 10_000], [1] * 100], ids=["wide", "deep"])
def test_absurd_sizes_are_refused_before_anything_is_allocated(sizes, regressor_state):
    where = "members/0/architecture/parts/3/hidden_layer_sizes"
    state = damaged(regressor_state, where, lambda _: sizes)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is not an array of shape"):
            sknest.NestNetRegressor().__setstate__(state)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10**7
