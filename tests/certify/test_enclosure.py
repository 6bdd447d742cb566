"""Try to find a prediction outside the planes that are meant to enclose it."""

import numpy as np
import pytest

from sknest import presets
from sknest._certify.chord_error import ChordError
from sknest._certify.enclosure import Encloser
from sknest._model.folded import EvenPieces
from sknest._utils.affine_form import Basis
from tests import members
from tests.formula.oracle import terms_at
from tests.small import regressor

FUNCTION = presets.function_fitting(hidden_layer_sizes=(5, 4), max_iter=2)
KINDS = {
    "plain": {},
    "no hidden layer": {"hidden_layer_sizes": ()},
    "ReLU": {"height": 1, "hidden_layer_sizes": (8, 8, 8), "scaling": None},
    "tall": {"height": 3, "activation_sharing": "neuron", "batch_norm": True},
    "many knots": {"feature_knots": 129, "activation_init": "zigzag"},
    "codes": {"value_embeddings": True},
    "mixture": {"effort": "normal", "n_estimators": 10, "early_stopping": True},
    "grid": FUNCTION | {"batch_size": "auto", "learning_rate_init": "auto"},
    "tables": FUNCTION
    | {"batch_size": "auto", "learning_rate_init": "auto"}
    | {"activation_sharing": "neuron", "n_estimators": 2},
    "grids": {
        "activation_init": "grid",
        "activation_layer_sizes": 9,
        "activation_sharing": "neuron",
    },
    "log link": {"loss": "gamma"},
    "quantiles": {"loss": "quantile", "quantile": [0.5, 0.45, 0.6]},
}


def fitted(params):
    """The columns are even, skewed, of few values, constant, and with gaps. y has two."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 5))
    X[:, 1], X[:, 2], X[:, 3] = 1e3 * np.exp(2 * X[:, 1]), X[:, 2].round(), 7
    y = np.exp(np.column_stack([X[:, 0] + X[:, 2] / 3, X[:, 4] * X[:, 0] / 4]))
    X[::9, 4] = np.nan
    X[:, 1] /= 1e3 if params.get("scaling", True) is None else 1
    model = regressor(**{"max_iter": 2} | params).fit(X, y)
    for net in model.nets_:
        members.disturbed(net.module_, 0.1)
    return model, np.nan_to_num(X)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_every_prediction_lies_between_the_surfaces(kind, degree):
    model, X = fitted(KINDS[kind])
    rng = np.random.default_rng(1)
    halves = X.std(axis=0).clip(min=1) * 10 ** rng.uniform(-17, 0, (150, 1))
    halves = np.where(rng.random(X.shape) < 0.4, 0, halves)
    halves[:100] = X.std(axis=0) * 10 ** rng.uniform(-3, 0, (100, 1)) * (rng.random((100, 5)) < 0.5)
    low, high = X - halves, X + halves
    centre, slopes, remainder = Encloser(model._store.ensemble, Basis(5, degree))(low, high)
    # Fifty points in each box, ten of them corners.
    shares = np.concatenate([rng.random((40, *X.shape)), rng.integers(2, size=(10, *X.shape))])
    points = (low + shares * (high - low)).clip(low, high)
    positions = 2 * (points - low) / np.where(low < high, high - low, 1) - 1
    planes = centre.T + np.einsum("avb,nba->nbv", slopes, terms_at(positions, degree))
    predictions = model.predict(points.reshape(-1, X.shape[1])).reshape(planes.shape)
    shares_of_remainder = abs(predictions - planes) / remainder.T
    assert shares_of_remainder.max() <= 1
    assert shares_of_remainder.max() > 0.1  # So planes a tenth as far apart would fail.


def test_with_quadratic_terms_a_spline_closes_in_as_the_cube_of_the_width():
    model, X = fitted(KINDS["grid"])
    encloser = Encloser(model._store.ensemble, Basis(5, degree=2))
    wide, narrow = (np.median(encloser(X - h, X + h).remainder) for h in (0.02, 0.002))
    assert narrow < wide / 500


def test_the_planes_close_in_as_the_square_of_the_width():
    model, X = fitted(KINDS["grid"])
    encloser = Encloser(model._store.ensemble, Basis(5))
    wide, narrow = (np.median(encloser(X - h, X + h).remainder) for h in (0.2, 0.02))
    assert narrow < wide / 50


@pytest.mark.parametrize("radius", [0.3, 8, 50])
def test_a_table_bends_on_its_own_grid(radius):
    rng, knots = np.random.default_rng(0), np.linspace(-radius, radius, 65)
    heights = rng.normal(size=(1, 65))
    heights[:, -1] = heights[:, -2]  # Flat beyond the grid, as np.interp is.
    chord_error = ChordError.of(EvenPieces.of_heights(-radius, radius / 32, heights))
    low = rng.uniform(-1.1, 1.1, (1, 500)) * radius
    high, share = low + radius / 20, np.linspace(0, 1, 101)[:, None]
    values = np.interp(low + share * (high - low), knots, heights[0])
    off = values - values[0] - share * (values[-1] - values[0])
    below, above = chord_error(low, high, 1e-14)
    assert 0.9 < np.maximum(off / above, -off / below).max() <= 1


def test_a_jump_lies_between_two_neighbouring_floats():
    model, _ = fitted(KINDS["codes"])
    encloser = Encloser(model._store.ensemble, Basis(5))
    ((axis, jumps),) = encloser.jumps(np.tile([-1.0, 1.0], (5, 1))).items()
    points = np.ones((4, 5))
    points[:, axis] = np.sort([*jumps, *np.nextafter(jumps, 2)])
    assert (axis, np.diff(encloser.encode(points)[-1]).tolist()) == (2, [1, 0, 1])
