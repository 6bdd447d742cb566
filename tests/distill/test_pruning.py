"""The parts of distillation, each against something simpler."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.linear_model import Ridge

from sknest._data.columns.base import ColumnSelection
from sknest._data.table import Table
from sknest._distill.objective import Objective
from sknest._distill.pruning.column_options import Options, _order_knots
from sknest._distill.pruning.prune import _RIDGE, _ridge_regression, prune, reencode
from sknest._distill.pruning.selection import _DROP_LOSS_FACTOR, _Knapsack, _order_units
from sknest._distill.student import Student, StudentSpec
from sknest._distill.transfer.raw_rows import RawRows
from sknest._distill.transfer.teachers import outputs_for
from sknest._model.losses import Poisson, Sigmoid, SoftLabels, Softmax, SquaredError, Tweedie
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._rows.encoded_data import EncodedData
from sknest._training.epochs.loop import EpochLoop
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor
from tests import members, twins
from tests.distill.students import r2, regressor, shops


@pytest.mark.parametrize("seed", range(6))
def test_a_selected_encoder_gives_what_reencoding_does(seed, table_and_encoder):
    X, encoder = table_and_encoder
    rng = np.random.default_rng(seed)
    kept = {*np.flatnonzero(rng.random(X.shape[1]) < 0.6).tolist(), seed}
    without_knots = set(np.flatnonzero(rng.random(X.shape[1]) < 0.5).tolist())
    selected = encoder.selected(
        ColumnSelection(kept, without_knots, {3: np.array([1, 3])}, {3: 0.7})
    )
    selected.check()
    for group in selected.groups:
        group.check()
    assert set(selected.sources[:, 0]) == kept
    expected = selected.dense(Table(X), slice(None))
    assert_array_equal(reencode(encoder.dense(Table(X), slice(None)), encoder, selected), expected)


@pytest.fixture(scope="module")
def table_and_encoder():
    X, y = shops(300)
    return X, regressor(None, max_iter=1).fit(X, y)._store.encoder


def test_pruning_with_room_for_everything_changes_almost_nothing():
    X, y = shops(600)
    ensemble = regressor(800).fit(X, y)._store.ensemble
    (member,) = ensemble.members
    student = Student(ensemble.encoder, member.architecture, member.weights)
    encoded = ensemble.encoder.encode(Table(X), slice(None), "float32")
    before = outputs_for(ensemble, encoded)
    objective = Objective.of(SquaredError(), before, np.ones(len(y)), 1.0)
    data = EncodedData(encoded, before, np.ones(len(y)))
    n_channels = member.architecture.parts[0].n_channels

    scores = []
    for budget in 10_000, 400:
        spec = StudentSpec(budget, 1, 2, "zigzag", n_channels)
        pruned, new_data = prune(student, spec, data, objective, np.random.default_rng(0))
        assert pruned.architecture.n_parameters <= budget
        new_member = replace(member, architecture=pruned.architecture, weights=pruned.weights)
        smaller = replace(ensemble, encoder=pruned.encoder, members=(new_member,))
        scores.append(r2(outputs_for(smaller, new_data.X), before))
    assert scores[0] > 0.9999
    assert scores[1] > 0.98  # Before any further training.


@pytest.mark.parametrize("n_inputs", [5, 200_000])  # The square of the second fits no memory.
def test_the_refit_is_ridge_regression_for_any_number_of_inputs(n_inputs):
    rng = np.random.default_rng(0)
    inputs = rng.normal(1, rng.uniform(0.1, 3, (n_inputs, 1)), (n_inputs, 20))
    targets = rng.normal(size=(2, 20))
    variances = inputs.var(axis=1)
    units = np.sqrt(20 * (variances + variances.mean()))
    expected = Ridge(alpha=_RIDGE).fit(inputs.T / units, targets.T).coef_ / units
    assert_allclose(_ridge_regression(inputs, targets), expected, atol=1e-12)


def test_the_losses_of_knots_are_those_of_interpolating_between_them():
    rng = np.random.default_rng(0)
    knots = np.sort(rng.normal(size=20))
    curve = rng.normal(size=(20, 3)).cumsum(axis=0)
    shares = rng.dirichlet(np.ones(20))
    order, losses = _order_knots(knots, curve, shares)
    assert sorted(order) == list(range(20))
    for count, loss in enumerate(losses, start=2):
        kept = np.sort(order[:count])
        chords = np.transpose([np.interp(knots, knots[kept], y[kept]) for y in curve.T])
        assert loss == pytest.approx(shares @ ((curve - chords) ** 2).sum(axis=1), abs=1e-12)


def test_the_losses_of_units_are_those_of_least_squares_on_the_rest():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 6)) @ rng.normal(size=(6, 500)) + rng.normal(size=(6, 500))
    values -= values.mean(axis=1, keepdims=True)
    effects = rng.normal(size=(2, 6))
    order, losses = _order_units(values, effects)
    for count in range(1, 6):
        residuals = np.linalg.lstsq(values[order[:count]].T, (effects @ values).T)[1]
        assert losses[count] == pytest.approx(residuals.sum() / 499, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_no_choice_of_options_is_both_smaller_and_better_than_the_one_chosen(seed):
    rng = np.random.default_rng(seed)
    options = [
        Options(rng.integers(1, 4, 3), rng.integers(0, 20, 3), rng.random(3), 1 + rng.random())
        for _ in range(4)
    ]
    spec = StudentSpec(70, 1, 2, "relu", 1)
    no_loss = np.zeros(4)
    knapsack = _Knapsack(spec, options, np.arange(4), [no_loss, no_loss], present_loss=0)
    chosen = knapsack.best_within(70, 3)
    assert chosen.n_parameters <= 70

    always_kept = np.argmax([column.loss_without for column in options])
    for choice in product([None, 0, 1, 2], repeat=4):
        size, loss = spec.count_beyond_first_layer(3, 2), 0
        for column, index in zip(options, choice, strict=True):
            size += 0 if index is None else 3 * column.n_inputs[index] + column.n_weights[index]
            loss += (
                _DROP_LOSS_FACTOR * column.loss_without if index is None else column.losses[index]
            )
        if size <= chosen.n_parameters and choice[always_kept] is not None:
            assert loss >= chosen.loss - 1e-12


@pytest.mark.parametrize("loss", [Softmax(), Sigmoid(), Poisson(), Tweedie(1.5)], ids=repr)
def test_random_gradients_have_the_curvature_as_their_covariance(loss):
    outputs = np.array([[0.5, -1.0, 2.0]])
    objective = Objective.of(loss, outputs, np.ones(1), 2.0)
    y = objective.training_data(None, outputs, np.ones(1)).y.astype(float)
    gradients = objective.random_gradients(y.repeat(40_000, axis=0), np.random.default_rng(0))
    hessian = torch.autograd.functional.hessian(
        lambda z: objective.loss.value(z[None], torch.tensor(y)).sum(),
        torch.tensor(outputs[0] / objective.scale),
    )
    assert_allclose(gradients.T @ gradients / len(gradients), hessian, atol=0.05)


def test_the_engines_agree_on_soft_labels_and_on_columns_with_unequal_knots():
    architecture = members.architecture()
    knots = [np.array([-1.0, 0.5]), np.array([-2.0, -1.0, 0.0, 0.3, 1.0, 2.0])]
    parts = PrunedFeatureActivations.of(knots, 2), *architecture.parts[1:]
    architecture = replace(architecture, parts=parts)
    rng = np.random.default_rng(0)
    X = members.encoded_rows(architecture, twins.N_ROWS, rng)
    y = special.softmax(rng.normal(size=(len(X), 3)), axis=1)
    data = EncodedData(X, y, rng.uniform(0.2, 2, len(X)))

    nets = []
    for engine in "compiled", "torch":
        net = Net.build(architecture, SoftLabels(), twins.SETTINGS, seed=1)
        assert EpochLoop([twins.progress(net, data, engine)], Monitor()).run() == engine
        nets.append(net)
    twins.assert_twins(*nets)
    assert nets[0].module_.features.weight.shape == (2 * (1 + 5),)
    assert_allclose(nets[0].module_.features.lines, parts[0].lines)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_a_mixed_row_has_each_cell_from_one_of_its_two_rows(convert):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(50, 40)) * (rng.random((50, 40)) < 0.5)
    X = convert(cells)
    first, second = rng.integers(50, size=(2, 500))
    mixed = RawRows(X, Table(X)).mix(first, second, np.full(500, 0.3), rng)
    assert type(mixed) is type(X)
    mixed = mixed.toarray() if sparse.issparse(mixed) else np.asarray(mixed)
    assert ((mixed == cells[first]) | (mixed == cells[second])).all()
    differs = cells[first] != cells[second]
    assert (mixed == cells[second])[differs].mean() == pytest.approx(0.3, abs=0.02)
