"""Check and encode y and the weights, and decode the members' outputs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse, special
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from sknest._estimators import scaling as stats
from sknest._estimators.table import as_array, is_missing

MAX_CLASSES = 100_000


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


def read_labels(y: Any) -> np.ndarray:
    """Return a vector of labels, or an indicator matrix."""
    y = y.toarray() if sparse.issparse(y) else y
    if (given := as_array(y)).dtype.kind in "OT":
        cells = given.ravel().tolist()
        if any(map(is_missing, cells)):
            raise ValueError("y has missing labels, but every row needs one. Drop those rows.")
        if len({isinstance(cell, str) for cell in cells}) > 1:
            raise ValueError("y mixes strings with other labels. Convert them to one type.")
    y = np.asarray(y)
    if y.dtype.kind == "T" or (y.dtype == object and y.size and not isinstance(y.flat[0], str)):
        y = np.array(y.tolist())
    y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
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
        factors *= np.array([table.get(label, 1.0) for label in found.tolist()], dtype=float)[
            inverse
        ]
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and non-negative; got {class_weight!r}.")
    return factors


def read_values(y: Any) -> np.ndarray:
    if (dtype := np.asarray(y).dtype).kind in "mM":
        raise ValueError(
            f"y must hold numbers; got times of dtype {dtype}. Convert them to the unit that you "
            'want predicted, as in y / np.timedelta64(1, "D").'
        )
    try:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(
            f"y must hold numbers ({error}). Convert it, or for labels use NestNetClassifier."
        ) from None


@dataclass
class Classes:
    """Labels, as class indices under a softmax or as indicators under sigmoids."""

    classes: np.ndarray
    indicator_dtype: str | None  # That of y, if it is multilabel.

    @classmethod
    def learn(cls, y: np.ndarray, classes: Any) -> Self:
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), y.dtype.name)
        found = np.unique(y if classes is None else np.asarray(classes))
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found):,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
                "quantity, use NestNetRegressor."
            )
        return cls(found, None)

    @property
    def loss(self) -> str:
        return "softmax" if self.indicator_dtype is None else "sigmoid"

    def check_weighted(self, class_weight: dict[Any, float]) -> None:
        """Catch misspelt labels. A fold may lack a class, so spare keys alone are no error."""
        labels = set(self.classes.tolist()) if self.loss == "softmax" else {0, 1}
        if (spare := class_weight.keys() - labels) and labels - class_weight.keys():
            raise ValueError(
                f"class_weight has the keys {sorted(spare, key=str)}, which are not among the "
                f"classes {self.classes}. Use the labels as they are in y."
            )

    def encode(self, y: np.ndarray) -> np.ndarray:
        _check_shape(y, () if self.loss == "softmax" else (len(self.classes),))
        if self.loss == "sigmoid":
            return y.astype(np.float64)
        found, inverse = np.unique(y, return_inverse=True)
        index = {label: i for i, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in found.tolist() if label not in index]:
            raise ValueError(
                f"y has labels {unknown[:5]} that are not among this model's classes, "
                f"{self.classes}. Fit afresh, or give all classes to the first partial_fit."
            )
        return np.array([index[label] for label in found.tolist()], dtype=np.float64)[inverse, None]

    def starting_outputs(self, encoded: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the logits of the class frequencies, smoothed by one row of each."""
        if self.loss == "sigmoid":
            return special.logit((weight @ encoded + 1) / (weight.sum() + 2))
        logits = np.log1p(np.bincount(encoded[:, 0].astype(np.intp), weight, len(self.classes)))
        return logits - logits.mean()

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self.loss == "sigmoid":
            return special.log_expit(outputs)
        logs = outputs - outputs.max(axis=1, keepdims=True)
        return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.indicator_dtype is None:
            return self.classes[outputs.argmax(axis=1)]
        return (outputs > 0).astype(self.indicator_dtype)


@dataclass
class Values:
    """Quantities, each centred and scaled on its own, in float64."""

    loss: str
    centre: np.ndarray  # Its shape is that of one row of y.
    spread: np.ndarray

    @classmethod
    def learn(cls, y: np.ndarray, weight: np.ndarray, loss: str, quantile: float) -> Self:
        columns = y.reshape(len(y), -1).T
        centre, spread = np.array([_locate(c, weight, loss, quantile) for c in columns]).T
        return cls(loss, centre.reshape(y.shape[1:]).copy(), spread.reshape(y.shape[1:]).copy())

    def encode(self, y: np.ndarray) -> np.ndarray:
        _check_shape(y, self.centre.shape)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(
                f'loss="poisson" needs a non-negative y; got {y.min():g}. Choose another loss.'
            )
        return ((y - self.centre) / self.spread).reshape(len(y), -1)

    def starting_outputs(self, encoded: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.zeros(self.centre.size)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        values = np.exp(outputs) if self.loss == "poisson" else outputs
        return values.reshape(-1, *self.centre.shape) * self.spread + self.centre


def _locate(
    values: np.ndarray, weight: np.ndarray, loss: str, quantile: float
) -> tuple[float, float]:
    """Return the best constant prediction (0 under the log link), and a scale for the rest."""
    centre, spread = stats.mean_and_deviation(values, weight)
    if loss == "poisson":
        if not values.any():
            raise ValueError(
                'loss="poisson" needs some positive y; got only zeros. Choose another loss.'
            )
        return 0.0, centre
    if loss != "squared_error":
        centre, spread = stats.median_and_spread(values, weight)
    if loss == "quantile":
        centre = float(stats.quantiles(values, weight, quantile))
    return centre, 1.0 if stats.is_constant(values.min(), values.max()) else spread


def _check_shape(y: np.ndarray, expected: tuple[int, ...]) -> None:
    if y.shape[1:] != expected:
        raise ValueError(
            f"This model was set up for a y of shape {('n_samples', *expected)}; got {y.shape}. "
            "Reshape y, or fit afresh."
        )
