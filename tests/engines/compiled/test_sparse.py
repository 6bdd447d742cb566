"""A first layer that follows the entries of sparse rows, against plain Adam on dense ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from sknest._engines.compiled import optimizer_step
from sknest._kernels import inputs
from sknest._kernels import sparse as sparse_kernels
from sknest._model.architecture import Architecture
from sknest._model.losses import SquaredError
from sknest._model.parts.inputs import Gains
from sknest._model.parts.layers import Layers
from sknest._rows.encoded_data import EncodedData
from sknest._training.epochs.loop import EpochLoop
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor
from tests import members
from tests.small import regressor
from tests.twins import SETTINGS, assert_twins, progress

N_COLUMNS = 300


def train(engines, gains=False, hidden=(19, 5), epsilon=1e-13, **settings):
    rng = np.random.default_rng(0)
    X = sparse.random_array((101, N_COLUMNS), density=0.02, format="csr", random_state=rng)
    data = EncodedData(X, rng.normal(size=(101, 3)), rng.uniform(0.2, 2, 101))
    layers = Layers(N_COLUMNS, **members.LAYERS | {"hidden_layer_sizes": hidden})
    parts = (Gains(N_COLUMNS, N_COLUMNS, 0), layers) if gains else (layers,)
    settings = replace(SETTINGS, batch_size=8, **settings)
    net = Net.build(Architecture(N_COLUMNS, parts, "float64"), SquaredError(), settings, seed=1)
    members.disturbed(net.module_, 0.01)
    for engine in engines.split():
        member = progress(net, data, engine)
        for group in net.optimizer_.param_groups:
            group["eps"] = epsilon
        EpochLoop([member], Monitor()).run()
    return net


def first_moments(net):
    state = net.optimizer_.state
    return {name: state[weight]["exp_avg"] for name, weight in net.module_.named_parameters()}


@pytest.fixture(autouse=True)
def forbid_dense_rows(monkeypatch):
    """Fail if the compiled engine makes the rows dense."""
    monkeypatch.delattr(inputs, "gather")
    monkeypatch.delattr(sparse_kernels, "densify")


@pytest.mark.parametrize("solver", ["adamw", "radam"])
@pytest.mark.parametrize(
    "options",
    [{}, {"gains": True}, {"hidden": ()}, {"early_stopping": True, "max_iter": 5}],
    ids=str,
)
def test_deferred_steps_give_adams_result(solver, options):
    ours, twin = (train(engine, solver=solver, **options) for engine in ("compiled", "torch"))
    assert_twins(ours, twin, tolerance=1e-5)
    torch.testing.assert_close(first_moments(ours), first_moments(twin), atol=1e-5, rtol=0)


def test_either_engine_continues_the_other():
    assert_twins(train("compiled torch compiled"), train("torch torch torch"), tolerance=1e-5)


def test_the_usual_epsilon_costs_a_small_part_of_one_step():
    ours, twin = (train(engine, epsilon=1e-8) for engine in ("compiled", "torch"))
    assert_twins(ours, twin, tolerance=SETTINGS.learning_rate_init / 20)


def test_catching_up_within_an_epoch_changes_nothing(monkeypatch):
    whole = train("compiled")
    monkeypatch.setattr(optimizer_step, "_MAX_STEPS", 3)
    assert_twins(whole, train("compiled"), tolerance=1e-5)


def test_the_validation_rows_may_be_dense():
    X = sparse.random_array((100, N_COLUMNS), density=0.02, format="csr", random_state=0)
    y = X @ np.ones(N_COLUMNS)
    model = regressor(max_iter=2)
    curves = [model.fit(X, y, X_val=v, y_val=y).validation_loss_curve_ for v in (X, X.toarray())]
    assert curves[0] == pytest.approx(curves[1])
