"""Cut a student down to a budget, so that it computes as nearly as possible what it did."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.columns.base import ColumnSelection
from sknest._data.encoder import Encoder
from sknest._distill.objective import Objective
from sknest._distill.pruning.column_options import (
    KnotOptions,
    LevelOptions,
    Options,
    PrunedEmbedding,
    column_options,
)
from sknest._distill.pruning.selection import Selection, select
from sknest._distill.pruning.sensitivity import Sensitivity, measure_sensitivity, read_inputs
from sknest._distill.student import Student, StudentSpec, design
from sknest._model.folded import Affine
from sknest._model.monotone import Directions
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._rows.encoded_data import EncodedData

_RIDGE = 0.01  # Holds a refitted weight near its old value, as a share of its input's variance.


def prune(
    student: Student,
    spec: StudentSpec,
    data: EncodedData,
    objective: Objective,
    rng: np.random.Generator,
) -> tuple[Student, EncodedData]:
    """Return a student within the budget, and the data as that one reads it."""
    sensitivity = measure_sensitivity(student, data, objective, rng)
    options = column_options(student, data, sensitivity.roots[0])
    selection = select(student, spec, sensitivity, options)

    pruned = _cut(student, spec, options, selection)
    X = reencode(data.X, student.encoder, pruned.encoder)
    pruned = _refit_layers(pruned, X[sensitivity.rows], sensitivity, selection.units)
    return pruned, replace(data, X=X, on_devices={})


def reencode(X: Any, old: Encoder, new: Encoder) -> Any:
    """Turn rows that one encoder gave into those of another, which was selected from it."""
    if new is old:
        return X
    columns = old_columns(old, new)
    X = X[:, columns] if sparse.issparse(X) else X.take(columns, axis=1)
    old_levels = old.categories
    for j, codebook in new.codebooks.items():
        if len(codebook.codes) < len(old_levels[j]):
            new_codes = np.array([0, *(codebook[level] for level in old_levels[j])])
            column = new.code_columns[j]
            X[:, column] = new_codes[X[:, column].astype(np.intp)]
    return X


def old_columns(old: Encoder, new: Encoder) -> np.ndarray:
    """Return the old encoder's encoded column for each of the new one's."""
    old_sources = old.sources[: old.own_width, 0]
    new_sources = new.sources[:, 0]
    old_by_source = np.argsort(old_sources, kind="stable")
    is_kept = np.isin(old_sources[old_by_source], new_sources)
    columns = np.empty(len(new_sources), dtype=np.intp)
    columns[np.argsort(new_sources, kind="stable")] = old_by_source[is_kept]
    return columns


def _cut(
    student: Student, spec: StudentSpec, options: list[Options], selection: Selection
) -> Student:
    """Keep the selected weights as they are. The biases are left to `_refit_layers`."""
    kept_knots: dict[int, np.ndarray] = {}
    embeddings: dict[int, PrunedEmbedding] = {}
    for column in np.flatnonzero(selection.is_kept).tolist():
        ways = options[column]
        if isinstance(ways, KnotOptions):
            kept_knots[column] = ways.kept_knots(selection.options[column])
        elif isinstance(ways, LevelOptions):
            embeddings[column] = ways.embedding(selection.options[column])
    encoder = _select_columns(student.encoder, selection.is_kept, kept_knots, embeddings)

    columns = old_columns(student.encoder, encoder)
    numbers = columns[: encoder.n_numbers]
    with_knots = numbers[: len(encoder.knots)].tolist() if spec.n_channels else []
    tables = [embeddings[column] for column in columns[encoder.n_numbers :].tolist()]
    architecture = design(
        spec,
        encoder,
        knots=[student.knots[column][kept_knots[column]] for column in with_knots],
        embedding_widths=[embedding.table.shape[1] for embedding in tables],
        hidden_layer_sizes=tuple(map(len, selection.units)),
        directions=_select_directions(student.architecture.directions, numbers, selection.units),
    )

    weights = {name: values for name, values in student.weights.items() if ".activations." in name}
    weights["gain"] = np.ones(architecture.layers.n_inputs)
    if with_knots:
        heights = [student.heights[column][kept_knots[column]] for column in with_knots]
        rises = [np.diff(rows, axis=0).T.ravel() for rows in heights]
        weights["features.weight"] = np.concatenate(rises)
        features = architecture.find(PrunedFeatureActivations)
        assert features is not None
        weights["features.lines"] = features.lines
    for index, embedding in enumerate(tables):
        weights[f"embeddings.{index}"] = embedding.table

    first, *later = student.split.layers[::2]
    channels = [first.weight[:, student.appended_inputs(column)] for column in with_knots]
    first_matrix = np.hstack([first.weight[:, numbers], *channels, *(e.weight for e in tables)])
    matrices = [first_matrix]
    for affine, units in zip(later, selection.units, strict=True):
        matrices.append(affine.weight[:, units])
    for layer, units in enumerate([*selection.units, np.arange(spec.n_outputs)]):
        weights[f"network.linears.{layer}.weight"] = matrices[layer][units]
        weights[f"network.linears.{layer}.bias"] = np.zeros(len(units))
    return Student(encoder, architecture, weights)


def _select_columns(
    encoder: Encoder,
    is_kept: np.ndarray,
    kept_knots: dict[int, np.ndarray],
    embeddings: dict[int, PrunedEmbedding],
) -> Encoder:
    """The dicts are by encoded column, and a `ColumnSelection` is by column of the table."""
    sources = encoder.sources[:, 0]
    categories = encoder.categories
    by_source = {
        int(sources[column]): embedding
        for column, embedding in embeddings.items()
        if sources[column] in categories
    }
    selection = ColumnSelection(
        kept=set(sources[is_kept].tolist()),
        without_knots={int(sources[column]) for column, k in kept_knots.items() if not len(k)},
        levels={j: embedding.codes for j, embedding in by_source.items()},
        level_shares={j: embedding.level_share for j, embedding in by_source.items()},
    )
    return encoder.selected(selection)


def _select_directions(
    directions: Directions, numbers: np.ndarray, units: tuple[np.ndarray, ...]
) -> Directions:
    if not directions.numbers or not len(numbers):
        return Directions()
    *hidden_layers, outputs = directions.layers
    layers = []
    for layer, kept in zip(hidden_layers, units, strict=True):
        layers.append(tuple(layer[unit] for unit in kept))
    return Directions(tuple(directions.numbers[column] for column in numbers), (*layers, outputs))


def _refit_layers(
    student: Student, X: Any, sensitivity: Sensitivity, units: tuple[np.ndarray, ...]
) -> Student:
    """Let each layer in turn make up for the inputs that it has lost, by ridge regression.

    A monotone student's weights must keep their signs, so there only the biases move.
    """
    x, inputs = read_inputs(student, X)
    if sparse.issparse(inputs):
        inputs = inputs.toarray()
    layers = student.split.layers
    weights = dict(student.weights)
    all_outputs = np.arange(len(sensitivity.outputs[-1]))
    for layer, kept in enumerate([*units, all_outputs]):
        wanted = sensitivity.outputs[layer][kept]
        weight = layers[2 * layer].weight
        if not student.architecture.directions.numbers:
            weight = weight + _ridge_regression(inputs, wanted - weight @ inputs)
        bias = wanted.mean(axis=1) - weight @ inputs.mean(axis=1)
        weights[f"network.linears.{layer}.weight"] = weight
        weights[f"network.linears.{layer}.bias"] = bias
        if layer < len(units):
            inputs = layers[2 * layer + 1](Affine(weight, bias[:, None])(inputs, x), x)
    return replace(student, weights=weights)


def _ridge_regression(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the weights for inputs and targets that have a column for each row."""
    centred = inputs - inputs.mean(axis=1, keepdims=True)
    squares = (centred**2).sum(axis=1)
    # An input that varies in few rows of the sample is held by the inputs' mean variance.
    penalties = _RIDGE * (squares + squares.mean()) + 1e-12
    n_inputs, n_rows = inputs.shape
    if n_inputs <= n_rows:
        return np.linalg.solve(centred @ centred.T + np.diag(penalties), centred @ targets.T).T
    # The dual form gives the same. Its matrix stays small however many columns a sparse X has.
    scaled = centred / penalties[:, None]
    return np.linalg.solve(centred.T @ scaled + np.eye(n_rows), targets.T).T @ scaled.T
