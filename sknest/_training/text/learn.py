"""Give an encoder its columns of text, and the training table its cross-fitted scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.utils.extmath import randomized_svd

from sknest._data.columns.base import N_RAMPS, QUANTILE_LEVELS, ColumnSelection
from sknest._data.columns.text import Text, encode_rows
from sknest._data.copies import find_copies
from sknest._data.derived import MIN_ROWS, count_distinct_rows
from sknest._data.encoder import Encoder
from sknest._data.rounding import without_narrow_ramps
from sknest._data.row_hashes import row_ids, value_ids
from sknest._data.sample import Sample
from sknest._data.table import Index, Table
from sknest._data.text.pieces import read_strings
from sknest._data.text.projection import TextProjection, project
from sknest._model.parts.statistics import targets_to_average
from sknest._model.targets import Targets
from sknest._training.interactions.residuals import additive_residuals, few_targets
from sknest._training.text.detection import looks_like_text, words_predict
from sknest._training.text.ridge import FoldedRidge, RidgeFit
from sknest._training.text.vocabulary import Vocabulary
from sknest._utils.warn import warn

MAX_SCORES = 128  # With more classes or targets, text has only its components.

_N_COMPONENTS = 16
_N_COMPONENTS_WITHOUT_SCORES = 100
_COMPONENT_DEVIATION = 0.5  # Of the first, as the network reads it. The others keep their ratios.
_MAX_DECOMPOSED_STRINGS = 10_000
_N_FOLDS = 8
_MIN_WEIGHT = 1e-12  # Of a row, as a share of the largest. A smaller one could round to zero.


@dataclass(frozen=True)
class TextRows:
    """The training rows that text is learned from."""

    table: Table
    rows: Index
    # Makes (n_rows, n_targets): scaled values, or an indicator for each class. Few tables need it.
    make_targets: Callable[[], np.ndarray]
    weight: np.ndarray
    copies: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Sample, targets: Targets, copies: np.ndarray | None) -> Self:
        def make_targets() -> np.ndarray:
            return targets_to_average(targets.encode(sample.y), targets.loss, targets.n_outputs)

        return cls(sample.table, sample.rows, make_targets, sample.weight, copies, sample.groups)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.make_targets()

    @cached_property
    def originals(self) -> np.ndarray:
        """A number for each row, which its copies share."""
        return np.arange(len(self.weight)) if self.copies is None else self.copies

    @cached_property
    def unit_weight(self) -> np.ndarray:
        """The weights, scaled to a total of the number of different rows."""
        weight = (self.weight / self.weight.max()).clip(min=_MIN_WEIGHT)
        return weight * ((self.originals.max() + 1) / weight.sum())

    @cached_property
    def target_means(self) -> np.ndarray:
        return np.average(self.targets, axis=0, weights=self.unit_weight)

    @cached_property
    def centred_targets(self) -> np.ndarray:
        """Of shape (n_targets, n_rows)."""
        return (self.targets - self.target_means).T


class _TextColumn:
    """One column's strings in the training rows."""

    def __init__(self, training: TextRows, j: int) -> None:
        self.training = training
        self.position = j
        self.strings, self.indices = read_strings(training.table, j, training.rows)

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each row. Rows that share it count once, and lie in one fold.

        Beside the known copies, those are the rows of a string that always has the same target.
        They may be copies too, which a table with few other columns would not show.
        """
        target_ids = row_ids(self.training.targets)
        some_target = np.empty(len(self.strings), dtype=target_ids.dtype)
        some_target[self.indices] = target_ids
        has_one_target = np.bincount(self.indices, target_ids != some_target[self.indices]) == 0
        originals = len(self.strings) + self.training.originals
        return value_ids(np.where(has_one_target[self.indices], self.indices, originals))

    @cached_property
    def n_rows(self) -> np.ndarray:
        """For each string, its number of different rows."""
        return np.bincount(self.indices, 1 / np.bincount(self.units)[self.units])

    def fit_scores(self, vectors: sparse.csr_array, targets: np.ndarray) -> RidgeFit:
        units = self.units if self.training.groups is None else self.training.groups
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
        return FoldedRidge(vectors, self.indices, folds, self.training.unit_weight).fit(targets)


def with_text(
    encoder: Encoder, training: TextRows, params: dict[str, Any], has_scores: bool
) -> Encoder:
    """Add the columns that ``text_features`` lists, or else those that are found to be text."""
    columns = _choose_columns(encoder, training, params)
    if not columns:
        return encoder
    targets = training.centred_targets
    if not has_scores or len(targets) > MAX_SCORES:
        targets = targets[:0]

    projections = {}
    for column in columns:
        vocabulary = Vocabulary.learn(column.strings, column.n_rows)
        if vocabulary is None:
            warn(
                f"{training.table.label(column.position)} is in text_features, but no piece of "
                f"its strings comes in {MIN_ROWS} different rows, so it is not read as text. Fit "
                "on more rows, or take it out of text_features."
            )
        else:
            projections[column.position] = _learn_projection(column, vocabulary, targets)
    if not projections:
        return encoder
    encoder = _without_rare_levels(encoder, training, list(projections))
    return encoder.with_text(Text(np.array(list(projections)), tuple(projections.values())))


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


def _choose_columns(
    encoder: Encoder, training: TextRows, params: dict[str, Any]
) -> list[_TextColumn]:
    table = training.table
    if params["text_features"] != "auto":
        return [_TextColumn(training, j) for j in params["text_features"] or ()]

    categorical = set(table.declared)
    if isinstance(params["categorical_features"], list):
        categorical.update(params["categorical_features"])
    candidates = []
    for j in encoder.columns_of_levels:
        if j not in categorical and table.holds_text(j):
            column = _TextColumn(training, j)
            if looks_like_text(column.strings, np.bincount(column.indices)):
                candidates.append(column)
    if not candidates:
        return []

    few = few_targets(training.centred_targets.T, np.random.default_rng(0)).T
    residuals = _unexplained_targets(encoder, training, candidates, few)
    return [
        column
        for column in candidates
        if words_predict(column.strings, column.indices, residuals, training.unit_weight)
    ]


def _unexplained_targets(
    encoder: Encoder, training: TextRows, columns: list[_TextColumn], targets: np.ndarray
) -> np.ndarray:
    """Take out of (n_targets, n_rows) what the other columns explain, each on its own."""
    X = encoder.encode(training.table, training.rows, "float32")
    is_other = ~np.isin(encoder.sources[:, 0], [column.position for column in columns])
    is_number = np.arange(encoder.width) < encoder.n_numbers
    numbers = X[:, is_other & is_number]
    codes = X[:, is_other & ~is_number]
    if numbers.size:  # Steps alone would leave much of a steep line.
        line = Ridge(alpha=numbers.shape[1]).fit(numbers, targets.T, training.unit_weight)
        targets = targets - line.predict(numbers).reshape(len(numbers), -1).T
    return additive_residuals(numbers, codes, targets.T, training.unit_weight)


def _learn_projection(
    column: _TextColumn, vocabulary: Vocabulary, targets: np.ndarray
) -> TextProjection:
    """Also leave the column's encoded rows in the table, where `Text` finds them."""
    pieces, idf, vectors = vocabulary
    n_scores = len(targets)
    components = _components(vectors, _N_COMPONENTS if n_scores else _N_COMPONENTS_WITHOUT_SCORES)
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
    _keep_in_table(column, projection, encoded)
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


def _keep_in_table(column: _TextColumn, projection: TextProjection, encoded: np.ndarray) -> None:
    """Rows that do not train, since their weight is zero, are encoded as new rows would be."""
    table = column.training.table
    all_encoded = np.empty((table.shape[0], projection.width), np.float32)
    all_encoded[column.training.rows] = encoded
    others = np.delete(np.arange(table.shape[0]), column.training.rows)
    if len(others):
        all_encoded[others] = encode_rows(projection, table, column.position, others)
    table.encoded_text[column.position] = all_encoded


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
        column = _TextColumn(training, int(text.positions[index]))
        projections[index] = _take_in_later_rows(projections[index], column, may_replace)
    return encoder.with_text(replace(text, projections=tuple(projections)))


def _take_in_later_rows(
    projection: TextProjection, column: _TextColumn, may_replace: bool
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
    _keep_in_table(column, projection, projection.scaled(results))
    if not is_replaced:
        return projection

    weight = np.hstack([scores.coefficients, projection.weight[:, n_scores:]])
    centre = projection.centre - np.pad(shift, (0, projection.width - n_scores))
    return replace(
        projection, weight=weight, centre=centre, target_means=training.target_means, n_rows=n_rows
    )
