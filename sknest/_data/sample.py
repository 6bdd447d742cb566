"""Check y and the weights that come with a table."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from sknest._data.cells import is_missing
from sknest._data.table import Index, Table, as_array
from sknest._utils.warn import warn


class Sample(NamedTuple):
    """Checked input. ``y`` and ``weight`` are those of ``rows``, the rows of non-zero weight."""

    table: Table
    rows: Index
    y: np.ndarray
    weight: np.ndarray
    all_y: np.ndarray
    given_weight: np.ndarray  # Of all rows, before any class weights.
    y_name: str  # The argument that y was.
    groups: np.ndarray | None = None  # Of ``rows``, numbered from 0.


def check_alignment(X: Any, others: dict[str, Any]) -> None:
    """Rows are paired by position, so warn where pandas' indexes would pair them otherwise."""
    if (index := _index_of(X)) is None:
        return
    for name, other in others.items():
        if (theirs := _index_of(other)) is None or index.equals(theirs):
            continue
        if theirs.isin(index).all() and index.isin(theirs).all():
            warn(
                f"{name} has the index of its table in another order, but rows are paired by "
                f"position. To pair them by the index, pass {name}.loc[X.index]."
            )


def _index_of(data: Any) -> Any:
    is_pandas = nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data)
    return data.index if is_pandas else None


def read_weights(sample_weight: Any, n_rows: int, name: str) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weight.shape != (n_rows,):
        raise ValueError(
            f"{name} needs one weight for each row, shape ({n_rows},); got {weight.shape}."
        )
    if weight.min() < 0:
        raise ValueError(
            f"Negative values in {name} are not allowed; got {weight.min():g}. 0 ignores a row."
        )
    return weight


def read_groups(groups: Any, sample: Sample) -> np.ndarray:
    """Number the groups of a sample's rows as they first occur, whatever their labels' type."""
    labels, n_rows = as_array(groups), sample.table.shape[0]
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups needs one label for each row, shape ({n_rows},); got {labels.shape}. Join "
            "several columns into one label."
        )
    numbers: dict[Any, int] = {}
    cells = labels.ravel()[sample.rows].tolist()
    found = np.array([numbers.setdefault(cell, len(numbers)) for cell in cells])
    if any(map(is_missing, numbers)):
        raise ValueError(
            "groups has missing labels, but every row needs one. Give a row that belongs to no "
            "group a label of its own."
        )
    return found


def read_labels(y: Any, name: str) -> np.ndarray:
    """Return a vector of labels, or an indicator matrix."""
    y = y.toarray() if sparse.issparse(y) else y
    if (given := as_array(y)).dtype.kind in "OT":
        cells = given.ravel().tolist()
        if any(map(is_missing, cells)):
            raise ValueError(
                f"{name} has missing labels, but every row needs one. Drop those rows."
            )
        if len({isinstance(cell, str) for cell in cells}) > 1:
            raise ValueError(f"{name} mixes strings with other labels. Convert them to one type.")
    y = np.asarray(y)
    if y.dtype.kind == "T" or (y.dtype == object and y.size and not isinstance(y.flat[0], str)):
        y = np.array(y.tolist())
    y = check_array(y, ensure_2d=False, dtype=None, input_name=name)
    if y.ndim == 1 or y.shape[1] == 1:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
    elif not np.isin(y, (0, 1)).all():
        raise ValueError(
            f"Unknown label type: {type_of_target(y)}. A y with several columns must hold only 0 "
            "and 1. For several multiclass targets, use MultiOutputClassifier."
        )
    return y


def class_weights(
    class_weight: dict[Any, float] | str,
    y: np.ndarray,
    train_y: np.ndarray,
    train_weight: np.ndarray,
) -> np.ndarray:
    """Return a factor for each row of ``y``. Classes are balanced on the weighted training rows."""
    factors = np.ones(len(y))
    columns = y.reshape(len(y), -1).T, train_y.reshape(len(train_y), -1).T
    for labels, train_labels in zip(*columns, strict=False):
        table = class_weight
        if isinstance(table, str):
            found, inverse = np.unique(train_labels, return_inverse=True)
            totals = np.bincount(inverse, train_weight)
            shares = zip(found.tolist(), totals, strict=True)
            table = {label: totals[totals > 0].mean() / total for label, total in shares if total}
        found, inverse = np.unique(labels, return_inverse=True)
        each = [table.get(label, 1.0) for label in found.tolist()]
        factors *= np.array(each, dtype=float)[inverse]
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and non-negative; got {class_weight!r}.")
    return factors


def read_values(y: Any, name: str) -> np.ndarray:
    if (dtype := np.asarray(y).dtype).kind in "mM":
        raise ValueError(
            f"{name} must hold numbers; got times of dtype {dtype}. Convert them to the unit "
            'that you want predicted, as in y / np.timedelta64(1, "D").'
        )
    try:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name=name)
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(
            f"{name} must hold numbers ({error}). Convert it, or for labels use NestNetClassifier."
        ) from None
