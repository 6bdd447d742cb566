"""Train the same member with different engines, and compare the results."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy import sparse

from sknest._model.monotone import Directions
from sknest._model.settings import Settings
from sknest._registry import LOSSES
from sknest._rows.encoded_data import EncodedData
from sknest._rows.subset import RowSubset
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.interactions.terms import choose_terms
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor
from sknest._training.select_engine import select_engine
from tests import members

N_ROWS = 101
NAMED_LOSSES = sorted(LOSSES.keys() - {"function"})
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


def pairwise_cases(**choices):
    """Return test cases, each a dict of options, that have every pair of values of two options."""
    candidates = [tuple(zip(choices, values, strict=True)) for values in product(*choices.values())]
    missing = {pair for case in candidates for pair in combinations(case, 2)}
    cases = []
    while missing:
        best = max(candidates, key=lambda case: len(missing.intersection(combinations(case, 2))))
        missing.difference_update(combinations(best, 2))
        name = "-".join(str(value) for _, value in best)
        cases.append(pytest.param(dict(best), id=name))
    return cases


def make_data(architecture, loss):
    rng = np.random.default_rng(0)
    X = members.encoded_rows(architecture, N_ROWS, rng)
    classes = rng.integers(architecture.layers.sizes[-1], size=(N_ROWS, 1))
    labels = rng.integers(2, size=(N_ROWS, 3))
    quantities = rng.exponential(size=(N_ROWS, 3))
    y = {"softmax": classes, "sigmoid": labels}.get(loss, quantities)
    weight = rng.uniform(0.2, 2, N_ROWS)
    dtype = architecture.dtype
    return EncodedData(X.astype(dtype), y.astype(dtype), weight.astype(dtype))


def prepare(seed=1, as_sparse=False, loss="squared_error", **options):
    """Return an untrained member and its data. Options are settings, or else shape the member."""
    changes = {name: options.pop(name) for name in list(options) if hasattr(SETTINGS, name)}
    settings = replace(SETTINGS, **changes)
    directions = options.pop("directions", Directions())
    architecture = replace(members.architecture(**options), directions=directions)
    data = make_data(architecture, loss)
    if as_sparse:
        data.X = sparse.csr_array(data.X)
    if isinstance(loss, str):
        loss = LOSSES[loss].kind(*LOSS_OPTIONS.get(loss, ()))
    net = Net.build(architecture, loss, settings, seed=seed)
    # A start can put a unit exactly on a kink, where rounding would choose between two gradients.
    members.disturbed(net.module_.network.activations, 0.01)
    choose_terms(net, RowSubset(data, np.arange(N_ROWS)))
    return net, data


def progress(net, data, engine, callbacks=(), n_rows=83):
    """Return a member that is ready to train on the first rows, and to validate on the others."""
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
