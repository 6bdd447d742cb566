"""Check the y, the weights and the groups that come with a table."""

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
    """Checked input. ``y``, ``weight`` and ``groups`` have an entry for each of ``rows``."""

    table: Table
    rows: Index  # The rows whose weight is not zero.
    y: np.ndarray
    weight: np.ndarray
    all_y: np.ndarray  # Of all rows.
    given_weight: np.ndarray  # Of all rows, before any class weights.
    y_name: str  # The name of the argument that held y, for messages.
    groups: np.ndarray | None = None  # Numbered from 0.


def check_alignment(X: Any, others: dict[str, Any]) -> None:
    """Warn where pandas' indexes would pair the rows otherwise than their positions do.

    ``others`` holds the arguments that go with X, by name.
    """
    index = _index_of(X)
    if index is None:
        return
    for name, other in others.items():
        other_index = _index_of(other)
        if other_index is None or index.equals(other_index):
            continue
        if other_index.isin(index).all() and index.isin(other_index).all():
            warn(
                f"{name} has the index of its table in another order, but rows are paired by "
                f"position. To pair them by the index, pass {name}.loc[X.index]."
            )


def _index_of(data: Any) -> Any:
    is_pandas = nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data)
    return data.index if is_pandas else None


def read_weights(sample_weight: Any, n_rows: int, name: str) -> np.ndarray:
    """Return a weight for each row, from None, one number, or a vector of them."""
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
    labels = as_array(groups)
    n_rows = sample.table.shape[0]
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups needs one label for each row, shape ({n_rows},); got {labels.shape}. Join "
            "several columns into one label."
        )
    cells = labels.ravel()[sample.rows].tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(cells))}
    if any(map(is_missing, numbers)):
        raise ValueError(
            "groups has missing labels, but every row needs one. Give a row that belongs to no "
            "group a label of its own."
        )
    return np.array([numbers[cell] for cell in cells])


def read_labels(y: Any, name: str) -> np.ndarray:
    """Return a vector of labels, or an indicator matrix."""
    if sparse.issparse(y):
        y = y.toarray()
    unconverted = as_array(y)
    if unconverted.dtype.kind in "OT":
        cells = unconverted.ravel().tolist()
        if any(map(is_missing, cells)):
            raise ValueError(
                f"{name} has missing labels, but every row needs one. Drop those rows."
            )
        if len({isinstance(cell, str) for cell in cells}) > 1:
            raise ValueError(f"{name} mixes strings with other labels. Convert them to one type.")
    y = np.asarray(y)
    if y.dtype.kind == "T" or (y.dtype == object and y.size and not isinstance(y.flat[0], str)):
        y = np.array(y.tolist())  # NumPy then chooses a dtype that scikit-learn knows.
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
    """Return a factor for each row of ``y``. Classes are balanced on the weighted training rows.

    With several columns in ``y``, their factors are multiplied.
    """
    # scikit-learn's compute_class_weight cannot do this. In 1.6 it balances without the rows'
    # weights, and it refuses a dict that names a class which these rows happen to lack.
    columns = y.reshape(len(y), -1).T
    train_columns = train_y.reshape(len(train_y), -1).T
    factors = np.ones(len(y))
    # A y_val with the wrong number of columns is refused later, with its own message.
    for labels, train_labels in zip(columns, train_columns, strict=False):
        if isinstance(class_weight, str):
            factor_by_class = _balancing_factors(train_labels, train_weight)
        else:
            factor_by_class = class_weight
        classes, class_ids = np.unique(labels, return_inverse=True)
        class_factors = [factor_by_class.get(label, 1.0) for label in classes.tolist()]
        factors *= np.array(class_factors, dtype=float)[class_ids]
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and non-negative; got {class_weight!r}.")
    return factors


def _balancing_factors(labels: np.ndarray, weight: np.ndarray) -> dict[Any, float]:
    """Return the factors that give the same total weight to every class that has any."""
    classes, class_ids = np.unique(labels, return_inverse=True)
    totals = np.bincount(class_ids, weight)
    return {
        label: totals[totals > 0].mean() / total
        for label, total in zip(classes.tolist(), totals, strict=True)
        if total > 0
    }


def read_values(y: Any, name: str) -> np.ndarray:
    """Return the targets of a regression, as a float64 vector or matrix."""
    dtype = np.asarray(y).dtype
    if dtype.kind in "mM":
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
