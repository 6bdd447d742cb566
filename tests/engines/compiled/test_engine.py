"""The compiled engine against its twin, the torch engine."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Freezer, LRScheduler

from sknest._engines.compiled import engine as compiled_engine
from sknest._model.losses import Quantile, Tweedie
from sknest._model.monotone import Directions
from sknest._training.epochs.loop import EpochLoop
from sknest._training.monitor import Monitor
from sknest._utils.shapes import GRID, KnotGrid
from tests.processes import ROOT
from tests.twins import NAMED_LOSSES, assert_twins, pairwise_cases, prepare, progress, train


def assert_engines_agree(**options):
    assert_twins(train("compiled", **options), train("torch", **options))


@pytest.mark.parametrize(
    "options",
    pairwise_cases(
        loss=NAMED_LOSSES,
        solver=["adamw", "radam", "muon"],
        height=[1, 2, 3],
        batch_norm=[False, True],
        feature_channels=[0, 2],
        trend=[False, True],
    ),
)
def test_every_pair_of_loss_solver_and_kind_of_network(options):
    assert_engines_agree(**options)


@pytest.mark.parametrize("loss", [Quantile((0.1, 0.9, 0.5)), Tweedie(1.0), Tweedie(3.0)], ids=repr)
def test_the_options_of_a_loss(loss):
    assert_engines_agree(loss=loss)


@pytest.mark.parametrize("solver", ["adamw", "radam", "muon"])
def test_weights_that_keep_their_signs(solver):
    directions = Directions.choose(np.array([1, 0, -1]), (7, 12), np.ones(3), all_constrained=False)
    shape = {"activation_init": "relu", "batch_norm": True, "directions": directions}
    options = {"solver": solver, "learning_rate_init": 0.1, **shape}
    # At this rate, the bias before batch norm drifts by 1e-7; see the test of height 3 below.
    assert_twins(train("compiled", **options), train("torch", **options), tolerance=1e-5)


@pytest.mark.parametrize("logit", [0.0, 100.0])
def test_two_classes(logit):
    assert_engines_agree(loss="softmax", output_bias=np.array([0, logit]))


@pytest.mark.parametrize("solver", ["adamw", "muon"])
def test_terms(solver):
    assert_engines_agree(solver=solver, n_terms=3)


def test_a_trend_under_a_link_on_sparse_rows():
    assert_engines_agree(loss="poisson", trend=True, as_sparse=True)


@pytest.mark.parametrize(
    "case",
    pairwise_cases(
        init=["paper", "zigzag", "relu", "grid"],
        sharing=["network", "layer", "neuron"],
        height_and_sizes=[(2, (5,)), (2, (4, 3)), (3, (2, 2)), (4, (3,))],
    ),
)
def test_every_activation(case):
    height, sizes = case["height_and_sizes"]
    assert_engines_agree(
        activation_init=case["init"],
        activation_sharing=case["sharing"],
        height=height,
        activation_layer_sizes=sizes,
    )


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
@pytest.mark.parametrize("n_knots", [70, 4096])
def test_a_spline(n_knots, sharing):
    spline = {"activation_init": "grid", "activation_layer_sizes": (n_knots,)}
    assert_engines_agree(**spline, activation_sharing=sharing)


def test_a_spline_beyond_its_spans():
    spline = {"activation_init": "grid", "activation_layer_sizes": (20,)}
    assert_engines_agree(**spline, grid=KnotGrid(radius=0.3, most_spans=4))


def test_the_straight_pieces_of_a_stored_spline():
    spline = {"activation_init": "grid", "activation_layer_sizes": (70,)}
    assert_engines_agree(**spline, grid=GRID._replace(smooth=False))


@pytest.mark.parametrize("seed", range(20))
def test_random_shapes_batches_and_schedules(seed):
    rng = np.random.default_rng(seed)
    assert_engines_agree(
        hidden_layer_sizes=tuple(rng.integers(1, 90, size=rng.integers(4)).tolist()),
        n_levels=tuple(rng.integers(2, 20, size=rng.integers(3)).tolist()),
        feature_channels=int(rng.integers(8)),
        activation_sharing=str(rng.choice(["network", "layer", "neuron"])),
        batch_size=int(rng.integers(8, 100)),
        learning_rate=str(rng.choice(["cosine", "step", "constant"])),
        max_iter=int(rng.integers(1, 7)),
        early_stopping=bool(rng.integers(2)),
        input_gains=bool(rng.integers(2)),
        shortcut=bool(rng.integers(2)),
        as_sparse=bool(rng.integers(2)),
        solver=str(rng.choice(["adamw", "muon"])),
        input_sparsity=float(rng.choice([0, 0.9])),
    )


@pytest.mark.parametrize("solver", ["adamw", "radam", "muon"])
def test_either_engine_continues_the_other(solver):
    mixed = train("compiled torch compiled", solver=solver, batch_norm=True)
    assert_twins(mixed, train("torch torch torch", solver=solver, batch_norm=True))


def test_cutting_an_epoch_into_many_calls_changes_nothing(monkeypatch):
    whole = train("compiled", dropout=0.3)
    monkeypatch.setattr(compiled_engine, "_WORK_PER_CALL", 1)
    assert_twins(whole, train("compiled", dropout=0.3), tolerance=1e-14)


class AfterEachEpoch(Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch_end(self, net, **kwargs):
        self.action(net)


def _replace_a_tensor(net):
    bias = net.module_.network.linears[0].bias
    bias.data = bias.data + 1


@pytest.mark.parametrize(
    "callback",
    [
        LRScheduler("StepLR", step_size=1, gamma=0.3),
        Freezer("network.linears.0.*", at=2),
        AfterEachEpoch(_replace_a_tensor),
        AfterEachEpoch(lambda net: net.initialize_optimizer()),
        AfterEachEpoch(lambda net: net.optimizer_.state.clear()),
    ],
)
def test_what_an_epoch_callback_changes_reaches_the_kernels(callback):
    changed = train("compiled", [callback], max_iter=3)
    assert_twins(changed, train("torch", [callback], max_iter=3))
    unchanged = train("compiled", max_iter=3)
    assert changed.history[-1, "train_loss"] != unchanged.history[-1, "train_loss"]


@pytest.mark.parametrize("batch_norm", [False, True])
def test_dropout_matches_torch_given_the_same_masks(monkeypatch, batch_norm):
    draws = []
    draw = compiled_engine.CompiledEngine._draw_dropout

    def record(self, n_steps, rng):
        mask = draw(self, n_steps, rng)
        for windows in mask.windows:
            for starts in np.split(windows, [7]):  # The first hidden layer has 7 units.
                draws.append((mask.factors[0], starts))
        return mask

    def replay(self, x):
        if not self.training:
            return x
        mask, starts = draws.pop(0)
        assert set(mask) == {0, 1 / 0.75}
        assert mask.mean() == pytest.approx(1, abs=0.03)
        return x * torch.from_numpy(mask[starts + np.arange(len(x))[:, None]])

    monkeypatch.setattr(compiled_engine.CompiledEngine, "_draw_dropout", record)
    fast = train("compiled", dropout=0.25, batch_norm=batch_norm)
    monkeypatch.setattr(type(fast.module_.network.dropout), "forward", replay)
    assert_twins(fast, train("torch", dropout=0.25, batch_norm=batch_norm))


def test_float32_stays_close_to_torch():
    options = {"dtype": "float32", "solver": "radam", "batch_norm": True, "loss": "softmax"}
    assert_twins(train("compiled", **options), train("torch", **options), tolerance=1e-4)


HEIGHT_3_WITH_BATCH_NORM = """
from tests.twins import assert_twins, train

options = {"height": 3, "batch_norm": True}
assert_twins(train("compiled", **options), train("torch", **options))
"""


def test_height_3_with_batch_norm_agrees_in_float64_on_a_generic_processor(tmp_path):
    """In float32 the engines can differ by 0.02 here, on any processor, and that is rounding.

    Batch norm cancels the activation's last bias, so its gradient is nothing but rounding. Adam
    divides by the gradient's size, and turns that into steps as large as any other.
    """
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", HEIGHT_3_WITH_BATCH_NORM]
    subprocess.run(command, env=environment, cwd=ROOT, check=True)


@pytest.mark.parametrize("gains", [False, True])
def test_codes_that_only_other_members_read(gains):
    twins = [prepare(feature_channels=0, n_levels=(), input_gains=gains) for _ in range(2)]
    for (net, data), engine in zip(twins, ("compiled", "torch"), strict=True):
        data.X = np.hstack([data.X, np.ones((len(data.X), 2))])
        EpochLoop([progress(net, data, engine)], Monitor()).run()
    assert_twins(twins[0][0], twins[1][0])


def test_no_kernel_leaves_its_arrays(tmp_path):
    """The table has columns that only some recipes read. The last call shows that checks are on."""
    code = """
import numpy as np, sknest
from scipy import sparse
from sknest._kernels import dense, tape
rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=330), rng.integers([4, 40, 40], size=(330, 3))])
thin = sparse.random_array((330, 500), density=0.01, format="csr", random_state=0)
for table, options in [
    (X, {}), (X, {"feature_channels": 0}), (X, {"height": 1}), (X, {"hidden_layer_sizes": ()}),
    (X, {"categorical_features": [2, 3], "batch_norm": True}), (thin, {}),
    (X, {"height": 3, "activation_sharing": "neuron", "monotonic_cst": [1, 0, 0, 0]}),
]:
    for kind in sknest.NestNetClassifier, sknest.NestNetRegressor:
        model = kind(effort="thorough", n_estimators=20, max_iter=1, engine="compiled", **options)
        model.fit(table, (X[:, 0] > 0) * 1)
model = sknest.NestNetRegressor(n_estimators=5, max_iter=1, engine="compiled").fit(X, X[:, 0])
assert any(hasattr(net.module_, "trend") for net in model.nets_)
print("within bounds", flush=True)
calls = tape.Tape()
calls.add(dense.add, np.zeros((3, 32), "f"), np.zeros((2, 32), "f"), 32)
calls.play()
"""
    environment = os.environ | {
        "NUMBA_BOUNDSCHECK": "1"
    }  # Such kernels are cached under other names.
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "within bounds\n"
    # An emulator reports the signal that ends the process.
    assert [line for line in done.stderr.splitlines() if not line.startswith("qemu: ")] == []
    assert done.returncode
