"""The folded form against the torch module, which is the reference."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sknest._model.folded import Affine, Hinges, Inputs
from sknest._model.member import Member, tensors
from sknest._model.parts import activation_pieces
from sknest._utils.shapes import KnotGrid
from tests import members
from tests.small import plane, regressor

SHAPES = [(1, (3,)), (2, (1,)), (2, (7,)), (2, (70,)), (2, (40, 3)), (3, (4, 2)), (5, (3,))]


def weights_of(member):
    return {name: tensor.detach().numpy() for name, tensor in tensors(member).items()}


def assert_folds(architecture, seed=0):
    member = members.disturbed(Member(architecture, seed))
    rng = np.random.default_rng(seed)
    member(torch.tensor(members.encoded_rows(architecture, 20, rng)))  # Moves batch norm.
    slots = {slot.name: (slot.shape, slot.trained) for slot in architecture.slots()}
    assert slots == {name: (t.shape, t.requires_grad) for name, t in tensors(member).items()}

    X = members.encoded_rows(architecture, 50, rng, spread=3)
    h = X.T[:3]
    x = Inputs(np, X.T)
    for step in architecture.fold(weights_of(member)):
        h = step(h, x)
    assert_allclose(h.T, member.eval()(torch.tensor(X)).detach(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
@pytest.mark.parametrize("init", ["paper", "grid"])
@pytest.mark.parametrize(("height", "sizes"), SHAPES)
def test_every_activation_folds(height, sizes, init, sharing):
    shape = {"height": height, "activation_layer_sizes": sizes, "hidden_layer_sizes": (4, 3)}
    assert_folds(members.architecture(**shape, activation_init=init, activation_sharing=sharing))


@pytest.mark.parametrize("seed", range(20))
def test_random_members_fold(seed):
    rng = np.random.default_rng(seed)
    flags = {name: bool(rng.integers(2)) for name in ("batch_norm", "input_gains", "shortcut")}
    shape = {
        "hidden_layer_sizes": tuple(rng.integers(1, 9, size=rng.integers(4)).tolist()),
        "n_levels": tuple(rng.integers(1, 20, size=rng.integers(3)).tolist()),
        "feature_channels": int(rng.integers(3)),
    }
    assert_folds(members.architecture(**flags, **shape), seed)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("sizes", [(20,), (20, 2)])
def test_a_member_is_built_and_folded_with_its_own_constants(sizes, smooth):
    constants = {
        "grid": KnotGrid(radius=2.5, most_spans=6, smooth=smooth),
        "norm_epsilon": 0.1,
        "batch_norm": True,
    }
    shape = {"activation_init": "grid", "activation_layer_sizes": sizes}
    assert_folds(members.architecture(**constants, **shape))


def test_gains_batch_norm_and_height_vanish():
    bare = {"feature_channels": 0, "n_levels": (), "shortcut": False}
    architecture = members.architecture(**bare, batch_norm=True, height=4)
    steps = architecture.fold(weights_of(Member(architecture, 0)))
    assert list(map(type, steps)) == [Affine, Hinges, Affine, Hinges, Affine]


def sawtooth(depth):
    """Each layer folds [0, 1] in two, by ``2 relu(x) - 4 relu(x - 1/2)``."""
    teeth = np.array([[2.0, -4.0]])
    shifts = np.array([0, -0.5])
    inner = [(np.repeat(teeth, 2, axis=0), shifts)] * (depth - 1)
    return [(np.ones((2, 1)), shifts), *inner, (teeth, np.zeros(1))]


def test_a_sawtooth_has_its_exact_knots_even_in_small_blocks(monkeypatch):
    monkeypatch.setattr(activation_pieces, "_BLOCK_CELLS", 20)
    pieces = activation_pieces.tabulate([sawtooth(5)])
    assert pieces.knots.tolist() == [k / 32 for k in range(33)]
    assert pieces.slopes.tolist() == [0, *[32, -32] * 16, 0]


def test_an_activation_with_too_many_pieces_is_refused(monkeypatch):
    monkeypatch.setattr(activation_pieces, "MAX_PIECES", 1000)
    with pytest.raises(ValueError, match="may have 1,000 linear pieces"):
        activation_pieces.tabulate([sawtooth(60)])


@pytest.mark.parametrize("slope", [0.0, 1e-12, -1e-40, 1e-200])
def test_a_unit_that_turns_far_away_costs_no_precision(slope):
    maps = [(np.array([[1.0], [slope]]), np.array([0.0, 1.0])), (np.ones((1, 2)), np.zeros(1))]
    z = np.linspace(-2, 2, 9)[None]
    values = activation_pieces.as_hinges([activation_pieces.tabulate([maps])], 1)(z, Inputs(np, z))
    assert_allclose(values, np.maximum(z, 0) + slope * z + 1, rtol=0, atol=1e-15)


def test_the_memory_of_a_prediction_does_not_grow_with_the_members():
    X, y = plane(2000)
    model = regressor(max_iter=1).fit(X[:100], np.tile(y[:100, None], 50))
    store = model._store
    peaks = []
    for n_members in 2, 20:
        many = dataclasses.replace(store.ensemble, members=store.ensemble.members[:1] * n_members)
        store.committed = dataclasses.replace(store.committed, ensemble=many)
        tracemalloc.start()
        try:
            model.predict(X)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.05 * peaks[0]
