"""Explain rows that come as dicts."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sknest._data.reading.records import Records, all_keys, is_records, with_keys
from sknest._model.estimator_interface import EnsembleEstimator


def in_model_order(model: Any, X: Any, background: Any) -> tuple[Records, Records]:
    """Return both tables as lists of dicts, whose keys are the model's columns in their order."""
    X, background = _as_records(X, "X"), _as_records(background, "background")
    if isinstance(model, EnsembleEstimator):
        return (
            with_keys(X, model._record_keys(X)),
            with_keys(background, model._record_keys(background)),
        )
    keys = list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else all_keys(X)
    return with_keys(X, keys), with_keys(background, keys)


def on_records(predict: Callable[[Any], Any], keys: list[Any]) -> Callable[[Any], Any]:
    """Have ``predict`` get dicts even for masked rows, which are built as an array of cells."""

    def predict_records(X: Any) -> Any:
        if isinstance(X, np.ndarray):
            X = [dict(zip(keys, row, strict=True)) for row in X.tolist()]
        return predict(X)

    return predict_records


def _as_records(table: Any, name: str) -> Records:
    if is_records(table):
        return table
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame) or not len(frame):
        raise TypeError(
            f"Beside a list of dicts, {name} must be one too or a data frame, with at least one "
            f"row; got {table!r:.60}. Give its rows with the columns' names."
        )
    return frame.rows(named=True)
