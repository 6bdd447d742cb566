"""Keep the scores cross-fitted in a warm start, or in a partial_fit that follows fit."""

from dataclasses import replace

import numpy as np

from sknest._data.copies import find_copies
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._data.text.projection import TextProjection, project
from sknest._model.targets import Targets
from sknest._training.text.rows import TextColumn, TextRows


def with_later_rows(
    encoder: Encoder, sample: Sample, targets: Targets, may_replace: bool
) -> Encoder:
    """Take in the rows of a later call that trains.

    A call with under half as many rows as the scores were fitted to knows too little to check them.
    """
    text = encoder.text
    if text is None:
        return encoder
    projections = list(text.projections)
    to_check = [
        index
        for index, projection in enumerate(projections)
        if projection.n_scores and len(sample.y) >= projection.n_rows / 2
    ]
    if not to_check:
        return encoder
    training = TextRows.of(sample, targets, find_copies(encoder, sample))
    for index in to_check:
        column = TextColumn(training, int(text.positions[index]))
        projections[index] = _take_in_later_rows(projections[index], column, may_replace)
    return encoder.with_text(replace(text, projections=tuple(projections)))


def _take_in_later_rows(
    projection: TextProjection, column: TextColumn, may_replace: bool
) -> TextProjection:
    """A later call may bring the first call's rows again, or new ones.

    If the stored scores predict its rows better than cross-validation does, they have seen those
    rows, which therefore train on cross-fitted scores again. New rows read the stored scores, or
    replace them if they are as many.
    """
    training = column.training
    n_scores = projection.n_scores
    n_rows = len(training.weight)

    vectors = projection.vectors(column.strings)
    results = project(column.strings, vectors, projection.weight)[column.indices]
    scores = column.fit_scores(vectors, training.centred_targets)
    shift = training.target_means - projection.target_means

    def error(predictions: np.ndarray) -> float:
        squares = (predictions.T - training.centred_targets) ** 2
        return float((squares * training.unit_weight).sum())

    were_seen = error(results[:, :n_scores] - shift) < error(scores.held_out)
    is_replaced = may_replace and not were_seen and n_rows >= projection.n_rows
    if not (were_seen or is_replaced):
        return projection
    results[:, :n_scores] = scores.held_out + shift
    column.keep_in_table(projection, projection.scaled(results))
    if not is_replaced:
        return projection

    weight = np.hstack([scores.coefficients, projection.weight[:, n_scores:]])
    centre = projection.centre - np.pad(shift, (0, projection.width - n_scores))
    return replace(
        projection, weight=weight, centre=centre, target_means=training.target_means, n_rows=n_rows
    )
