"""A stack against its twins: the same members, each trained alone."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch.callbacks import Callback

from sknest._engines.stacked import engine
from sknest._model.monotone import Directions
from sknest._training.epochs.loop import EpochLoop
from sknest._training.monitor import Monitor
from sknest._training.resources.budget import Clock
from tests.small import classifier, noise, regressor
from tests.twins import NAMED_LOSSES, assert_twins, pairwise_cases, prepare, progress


def train(ways, lengths=(83, 80, 75), **options):
    """Train three members in each way in turn. They have unlike numbers of rows."""
    pairs = [prepare(seed, **options) for seed in range(3)]
    for way in ways.split():
        engine_name = "torch" if way == "stack" else way
        members = [
            progress(net, data, engine_name, n_rows=n_rows)
            for (net, data), n_rows in zip(pairs, lengths, strict=True)
        ]
        if way == "stack":
            EpochLoop(members, Monitor(), is_stacked=True).run()
        else:
            for member in members:
                assert EpochLoop([member], Monitor()).run() == way
    return [net for net, _ in pairs]


def assert_agree(ways="stack", twin="torch", **options):
    for pair in zip(train(ways, **options), train(twin, **options), strict=True):
        assert_twins(*pair, tolerance=1e-6)


@pytest.mark.parametrize("loss", NAMED_LOSSES)
def test_every_loss(loss):
    assert_agree(loss=loss, trend=True)


def test_each_member_has_terms_of_its_own():
    assert_agree(n_terms=3)


@pytest.mark.parametrize("solver", ["adamw", "radam", "muon"])
def test_a_stack_and_the_other_engines_continue_each_other(solver):
    options = {"solver": solver, "batch_norm": True, "lengths": (83,) * 3}
    assert_agree("stack compiled stack torch stack", "compiled " * 5, **options)


@pytest.mark.parametrize(
    "case",
    pairwise_cases(
        init=["paper", "zigzag", "relu", "grid"],
        sharing=["network", "layer", "neuron"],
        height_and_sizes=[(2, (5,)), (3, (2, 2))],
    ),
)
def test_every_activation(case):
    height, sizes = case["height_and_sizes"]
    assert_agree(
        twin="compiled",
        activation_init=case["init"],
        activation_sharing=case["sharing"],
        height=height,
        activation_layer_sizes=sizes,
    )


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
def test_a_spline(sharing):
    assert_agree(activation_init="grid", activation_layer_sizes=(70,), activation_sharing=sharing)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_batches_and_schedules(seed):
    """The compiled engine draws the same masks of dropout."""
    rng = np.random.default_rng(seed)
    assert_agree(
        twin="compiled",
        height=int(rng.integers(1, 3)),
        hidden_layer_sizes=tuple(rng.integers(1, 40, size=rng.integers(4)).tolist()),
        n_levels=tuple(rng.integers(2, 20, size=rng.integers(3)).tolist()),
        feature_channels=int(rng.integers(4)),
        batch_size=int(rng.choice([24, 48, 100])),
        max_iter=int(rng.integers(1, 7)),
        early_stopping=bool(rng.integers(2)),
        input_gains=bool(rng.integers(2)),
        shortcut=bool(rng.integers(2)),
        as_sparse=bool(rng.integers(2)),
        solver=str(rng.choice(["adamw", "muon"])),
        input_sparsity=float(rng.choice([0, 0.9])),
        dropout=float(rng.choice([0, 0.25])),
    )


def test_weights_that_keep_their_signs():
    directions = Directions.choose(np.array([1, 0, -1]), (7, 12), np.ones(3), all_constrained=False)
    assert_agree(activation_init="relu", directions=directions, learning_rate_init=0.1)


def test_members_leave_the_stack_as_they_stop():
    options = {"early_stopping": True, "n_iter_no_change": 1, "max_iter": 30}
    options |= {"learning_rate_init": 0.05, "learning_rate": "constant"}
    assert len({len(net.history) for net in train("stack", **options)}) > 1
    assert_agree(**options)


@pytest.mark.parametrize("way", ["stack", "torch", "compiled"])
def test_looking_at_the_clock_after_each_step_changes_nothing(way, monkeypatch):
    whole = train(way, dropout=0.3)
    monkeypatch.setattr(Clock, "next_steps", lambda self, n_steps: 1)
    for pair in zip(whole, train(way, dropout=0.3), strict=True):
        assert_twins(*pair, tolerance=1e-6)


def test_gathering_a_step_at_a_time_changes_nothing(monkeypatch):
    monkeypatch.setattr(engine, "_BLOCK_CELLS", 1)
    assert_agree()


@pytest.fixture
def stacks(monkeypatch):
    """The size of each stack that is opened."""
    sizes = []
    initialize = engine.StackedEngine.__init__

    def record(self, nets, check):
        sizes.append(len(nets))
        initialize(self, nets, check)

    monkeypatch.setattr(engine.StackedEngine, "__init__", record)
    return sizes


@pytest.mark.parametrize("make", [classifier, regressor])
def test_a_mixture_is_the_same_in_both_engines(make, stacks):
    X, y = noise(120)
    X[:, 4] = X[:, 4].round().clip(-1, 1)
    y = X[:, 0] + X[:, 1] * X[:, 2] + y / 10
    y = y > 0 if make is classifier else y
    auto = dict.fromkeys(["activation_init", "dropout", "early_stopping"], "auto")
    options = auto | {"effort": "normal", "n_estimators": 10, "categorical_features": [4]}
    ours, twin = (make(**options, max_iter=2, engine=e).fit(X, y) for e in ("torch", "compiled"))
    assert stacks == [2] * 5
    method = "predict_proba" if make is classifier else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(twin, method)(X), atol=2e-3)


def test_folds_that_differ_by_a_batch_share_a_stack(stacks):
    options = {"early_stopping": True, "validation_fraction": 0.25, "batch_size": 23}
    model = regressor(**options, engine="torch", n_estimators=4, max_iter=1).fit(*noise(62))
    assert stacks == [4]  # Two have 46 rows to train on, and two have 47.
    assert {net.history[-1, "train_batch_count"] for net in model.nets_} == {3}


def test_members_that_a_stack_would_not_honour_train_alone(stacks):
    X, y = noise()
    options = {"engine": "torch", "n_estimators": 2, "max_iter": 1, "warm_start": True}
    regressor(**options, skorch_callbacks=[Callback()]).fit(X, y)
    assert not stacks
    model = regressor(**options).fit(X, y)
    frozen = model.nets_[1].module_.network.linears[0].weight.requires_grad_(False)
    before = frozen.clone()
    model.fit(X, y)
    assert stacks == [2]
    assert torch.equal(frozen, before)
