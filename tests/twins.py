"""Train the same member with different engines, and compare the results."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from sknest._model.monotone import Directions
from sknest._model.settings import Settings
from sknest._registry import LOSSES
from sknest._rows.batches import EncodedData, RowSubset
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor
from sknest._training.select_engine import select_engine
from tests import members

N_ROWS = 101
LOSS_OPTIONS = {"quantile": [0.8], "tweedie": [1.3]}
SETTINGS = Settings(
    solver="adamw",
    max_iter=2,
    batch_size=24,
    learning_rate_init=0.01,
    learning_rate="cosine",
    activation_lr_factor=0.5,
    weight_decay=0.1,
    dropout=0.0,
    early_stopping=False,
    n_iter_no_change=10,
)


def make_data(architecture, loss):
    rng = np.random.default_rng(0)
    X = members.encoded_rows(architecture, N_ROWS, rng)
    y = {
        "softmax": rng.integers(architecture.layers.sizes[-1], size=(N_ROWS, 1)),
        "sigmoid": rng.integers(2, size=(N_ROWS, 3)),
    }.get(loss, rng.exponential(size=(N_ROWS, 3)))
    return EncodedData(*(a.astype(architecture.dtype) for a in (X, y, rng.uniform(0.2, 2, N_ROWS))))


def prepare(seed=1, as_sparse=False, loss="squared_error", **options):
    """Return an untrained member and its data. Options are settings, or else shape the member."""
    given = {name: options.pop(name) for name in list(options) if hasattr(SETTINGS, name)}
    directions, settings = options.pop("directions", Directions()), replace(SETTINGS, **given)
    architecture = replace(members.architecture(**options), directions=directions)
    data = make_data(architecture, loss)
    if as_sparse:
        data.X = sparse.csr_array(data.X)
    loss = LOSSES[loss].kind(*LOSS_OPTIONS.get(loss, ())) if isinstance(loss, str) else loss
    net = Net.build(architecture, loss, settings, seed=seed)
    # A start can put a unit exactly on a kink, where rounding would choose between two gradients.
    members.disturbed(net.module_.network.activations, 0.01)
    return net, data


def progress(net, data, engine, callbacks=(), n_rows=83):
    net.configure(net.settings, callbacks, "")
    return MemberProgress(
        net,
        select_engine(net, engine),
        RowSubset(data, np.arange(n_rows)),
        RowSubset(data, np.arange(n_rows, len(data.y))),
    )


def train(engines, callbacks=(), **options):
    """Train one member with each engine in turn."""
    net, data = prepare(**options)
    for engine in engines.split():
        assert EpochLoop([progress(net, data, engine, callbacks)], Monitor()).run() == engine
    return net


def assert_twins(first, second, tolerance=1e-7):
    close = {"atol": tolerance, "rtol": tolerance}
    torch.testing.assert_close(first.module_.state_dict(), second.module_.state_dict(), **close)
    for key in "train_loss", "valid_loss", "valid_score":
        torch.testing.assert_close(first.history[:, key], second.history[:, key], **close)
