"""Choose the columns that are read as text."""

from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sknest._data.encoder import Encoder
from sknest._training.interactions.residuals import additive_residuals, few_targets
from sknest._training.text.detection import looks_like_text, words_predict
from sknest._training.text.rows import TextColumn, TextRows


def choose_columns(
    encoder: Encoder, training: TextRows, params: dict[str, Any]
) -> list[TextColumn]:
    table = training.table
    if params["text_features"] != "auto":
        return [TextColumn(training, j) for j in params["text_features"] or ()]

    categorical = set(table.declared)
    if isinstance(params["categorical_features"], list):
        categorical.update(params["categorical_features"])
    candidates = []
    for j in encoder.columns_of_levels:
        if j not in categorical and table.holds_text(j):
            column = TextColumn(training, j)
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
    encoder: Encoder, training: TextRows, columns: list[TextColumn], targets: np.ndarray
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
