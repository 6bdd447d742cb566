"""Give an encoder its columns of text, and the training table its cross-fitted scores."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from sknest._data.columns.base import N_RAMPS, QUANTILE_LEVELS, ColumnSelection
from sknest._data.columns.text import Text
from sknest._data.derived import MIN_ROWS, count_distinct_rows
from sknest._data.encoder import Encoder
from sknest._data.rounding import without_narrow_ramps
from sknest._data.text.projection import TextProjection, project
from sknest._training.text.choice import choose_columns
from sknest._training.text.rows import TextColumn, TextRows
from sknest._training.text.vocabulary import Vocabulary
from sknest._utils.warn import warn

MAX_SCORES = 128  # With more classes or targets, text has only its components.

_N_COMPONENTS = 16
_N_COMPONENTS_WITHOUT_SCORES = 100
_COMPONENT_DEVIATION = 0.5  # Of the first, as the network reads it. The others keep their ratios.
_MAX_DECOMPOSED_STRINGS = 10_000
_SHARE_OF_MAX_PARAMETERS = 0.5  # For all the columns of text together.


def max_text_weights(max_parameters: int | None) -> int:
    """Return how many weights the layers for text may have in all."""
    if max_parameters is None:
        return sys.maxsize
    return int(_SHARE_OF_MAX_PARAMETERS * max_parameters)


def with_text(
    encoder: Encoder, training: TextRows, params: dict[str, Any], has_scores: bool
) -> Encoder:
    """Add the columns that ``text_features`` lists, or else those that are found to be text."""
    columns = choose_columns(encoder, training, params)
    if not columns:
        return encoder
    targets = training.centred_targets if has_scores else training.centred_targets[:0]
    text = learn_text(columns, targets, params["max_parameters"])
    positions = text.positions.tolist()
    for column in columns:
        if column.position not in positions:
            warn(
                f"{training.table.label(column.position)} is in text_features, but no piece of "
                f"its strings comes in {MIN_ROWS} different rows, so it is not read as text. Fit "
                "on more rows, or take it out of text_features."
            )
    if not positions:
        return encoder
    return _without_rare_levels(encoder, training, positions).with_text(text)


def learn_text(columns: list[TextColumn], targets: np.ndarray, max_parameters: int | None) -> Text:
    """Give each column a score for each row of ``targets``. Leave out those that have no pieces."""
    if len(targets) > MAX_SCORES:
        targets = targets[:0]
    # Within a budget, more pieces are worth more than components.
    max_weights = max_text_weights(max_parameters) // len(columns)
    max_pieces = max(max_weights // (len(targets) or _N_COMPONENTS), 1)

    projections = {}
    for column in columns:
        vocabulary = Vocabulary.learn(column.strings, column.n_rows, max_pieces)
        if vocabulary is not None:
            projection = _learn_projection(column, vocabulary, targets, max_weights)
            projections[column.position] = projection
    return Text(np.array(list(projections), dtype=int), tuple(projections.values()))


def _without_rare_levels(encoder: Encoder, training: TextRows, positions: list[int]) -> Encoder:
    """A whole string is a piece too, so in a column of text it needs as many rows to be stored."""
    levels = {}
    level_shares = {}
    for j in encoder.categories.keys() & positions:
        codebook = encoder.codebooks[j]
        codes = training.table.codes(j, training.rows, codebook).astype(np.intp)
        counts = count_distinct_rows(codes, training.copies, len(codebook.codes) + 1)[1:]
        levels[j] = np.flatnonzero(counts >= MIN_ROWS) + 1
        level_shares[j] = counts[levels[j] - 1].sum() / max(counts.sum(), 1)
    kept = encoder.categories.keys() - {j for j, codes in levels.items() if not len(codes)}
    return encoder.with_selected_categories(ColumnSelection(kept, set(), levels, level_shares))


def _learn_projection(
    column: TextColumn, vocabulary: Vocabulary, targets: np.ndarray, max_weights: int
) -> TextProjection:
    """Also leave the column's encoded rows in the table, where `Text` finds them."""
    pieces, idf, vectors = vocabulary
    n_scores = len(targets)
    n_wanted = _N_COMPONENTS if n_scores else _N_COMPONENTS_WITHOUT_SCORES
    n_affordable = max(max_weights // len(pieces) - n_scores, 0)
    components = _components(vectors, min(n_wanted, n_affordable))
    weight = components
    if n_scores:
        scores = column.fit_scores(vectors, targets)
        weight = np.hstack([scores.coefficients, components])
    weight = weight.astype(np.float32)

    results = project(column.strings, vectors, weight)[column.indices]
    if n_scores:
        results[:, :n_scores] = scores.held_out
    deviations = results.std(axis=0)
    deviations[n_scores:-1] = deviations[n_scores:-1].max(initial=0) / _COMPONENT_DEVIATION
    multiplier = np.divide(1, deviations, np.zeros_like(deviations), where=deviations > 1e-6)
    projection = TextProjection(
        pieces=pieces,
        idf=idf,
        weight=weight,
        centre=results.mean(axis=0),
        multiplier=multiplier,
        length_range=np.quantile(results[:, -1], [0, 1]),
        quantiles=np.zeros((0, N_RAMPS + 1)),
        target_means=column.training.target_means[:n_scores],
        n_rows=len(results),
    )
    encoded = projection.scaled(results)
    if n_scores:
        quantiles = np.quantile(encoded[:, :n_scores], QUANTILE_LEVELS, axis=0).T
        projection = replace(projection, quantiles=without_narrow_ramps(quantiles))
    column.keep_in_table(projection, encoded)
    return projection


def _components(vectors: sparse.csr_array, count: int) -> np.ndarray:
    """Return the leading singular vectors, as (n_pieces, n_components).

    They are far fewer than the strings, or they would amount to a list of those.
    """
    n_strings, n_pieces = vectors.shape
    count = min(count, n_strings // MIN_ROWS, n_pieces)
    if not count:
        return np.zeros((n_pieces, 0))
    drawn = np.random.default_rng(0).permutation(n_strings)[:_MAX_DECOMPOSED_STRINGS]
    _, _, directions = randomized_svd(
        vectors[drawn].astype(np.float32), count, n_iter=2, random_state=0
    )
    return directions.T
