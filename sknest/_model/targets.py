"""Encode y for the loss, and decode the members' outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score

from sknest._model.losses import Loss, Sigmoid, Softmax
from sknest._model.quantile_scale import widened
from sknest._utils.rules import require

MAX_CLASSES = 100_000
_OUT_OF_REACH = 1e6


@dataclass(frozen=True, eq=False)
class Classes:
    """Labels, as class indices or, if y is multilabel, as indicators."""

    loss: Loss
    classes: np.ndarray
    indicator_dtype: str | None  # That of y, if it is multilabel.

    @classmethod
    def learn(cls, y: np.ndarray, classes: Any) -> Self:
        if y.ndim == 2:
            return cls(Sigmoid(), np.arange(y.shape[1]), y.dtype.name)
        found = np.unique(y if classes is None else np.asarray(classes))
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found):,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
                "quantity, use NestNetRegressor."
            )
        return cls(Softmax(), found, None)

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(len(self.classes))

    @property
    def n_targets(self) -> int:
        return self.n_outputs

    def check_weighted(self, class_weight: dict[Any, float]) -> None:
        """Catch misspelt labels. A fold may lack a class, so spare keys alone are no error."""
        labels = {0, 1} if self.indicator_dtype else set(self.classes.tolist())
        if (spare := class_weight.keys() - labels) and labels - class_weight.keys():
            raise ValueError(
                f"class_weight has the keys {sorted(spare, key=str)}, which are not among the "
                f"classes {self.classes}. Use the labels as they are in y."
            )

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        _check_shape(y, self.classes.shape if self.indicator_dtype else (), name)
        if self.indicator_dtype:
            return y.astype(np.float64)
        found, inverse = np.unique(y, return_inverse=True)
        index = {label: i for i, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in found.tolist() if label not in index]:
            raise ValueError(
                f"{name} has labels {unknown[:5]} that are not among this model's classes, "
                f"{self.classes}. Drop those rows, or train on them from the start: in fit's y, or "
                "in the classes of the first partial_fit."
            )
        return np.array([index[label] for label in found.tolist()], dtype=np.float64)[inverse, None]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        if self.indicator_dtype is None:
            return self.classes[outputs.argmax(axis=1)]
        return (outputs > 0).astype(self.indicator_dtype)

    def score(self, y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
        return accuracy_score(y, predictions, sample_weight=sample_weight)

    def check(self) -> None:
        dtypes = {np.dtype(code).name for code in np.typecodes["All"]}
        require(self.indicator_dtype in {*dtypes, None}, "'indicator_dtype' is not a dtype")
        kind = Sigmoid if self.indicator_dtype else Softmax
        require(isinstance(self.loss, kind), "the loss does not suit the classes")
        require(len(set(self.classes.tolist())) == len(self.classes), "a class occurs twice")


@dataclass(frozen=True, eq=False)
class Values:
    """Quantities, each centred and scaled on its own, in float64."""

    loss: Loss
    centre: np.ndarray  # Its shape is that of one row of y, and then the loss's.
    spread: np.ndarray

    @classmethod
    def learn(cls, y: np.ndarray, weight: np.ndarray, loss: Loss) -> Self:
        loss.check_y(y, "y")
        columns, shape = y.reshape(len(y), -1).T, y.shape[1:] + loss.shape
        found = np.array([np.broadcast_arrays(*loss.locate(each, weight)) for each in columns])
        return cls(loss, found[:, 0].reshape(shape).copy(), found[:, 1].reshape(shape).copy())

    def within_reach(self, y: np.ndarray, weight: np.ndarray, inputs: Callable[[], Any]) -> Self:
        """Widen the scale where a quantile has far values that the rows' inputs can predict."""
        if self.loss.level is None:
            return self
        levels = np.resize(self.loss.level, self.spread.size)
        columns = zip(self.spread.ravel(), self._offsets(y).T, levels, strict=True)
        spread = [widened(each, offsets, weight, level, inputs) for each, offsets, level in columns]
        return replace(self, spread=np.reshape(spread, self.spread.shape))

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(self.centre.size)

    @property
    def y_shape(self) -> tuple[int, ...]:
        """That of one row of y."""
        return self.centre.shape[: self.centre.ndim - len(self.loss.shape)]

    @property
    def n_targets(self) -> int:
        return math.prod(self.y_shape)

    def _offsets(self, y: np.ndarray) -> np.ndarray:
        return ((y[..., None] if self.loss.shape else y) - self.centre).reshape(len(y), -1)

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        _check_shape(y, self.y_shape, name)
        self.loss.check_y(y, name)
        with np.errstate(over="ignore"):
            scaled = self._offsets(y) / self.spread.ravel()
        # A quantile is moved only by which side a target is on. An outlier's full distance would
        # drown the other rows' losses in float32.
        return scaled if self.loss.level is None else scaled.clip(-_OUT_OF_REACH, _OUT_OF_REACH)

    def decide(self, outputs: Any, xp: Any = np) -> Any:
        shape = -1, *self.centre.shape
        values = self.loss.link(xp, outputs).reshape(*shape) * self.spread + self.centre
        return self.loss.in_order(xp, values).reshape(*shape)

    def score(self, y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
        """Return R^2 or, for several quantiles, the mean of their ``d2_pinball_score``."""
        if not self.loss.shape:
            return r2_score(y, predictions, sample_weight=sample_weight)
        scores = [
            d2_pinball_score(y, predictions[..., index], sample_weight=sample_weight, alpha=level)
            for index, level in enumerate(self.loss.level)
        ]
        return float(np.mean(scores))

    @property
    def central(self) -> slice:
        """Picks each target's output or, of several quantiles, the one nearest to the median."""
        levels = np.ravel(self.loss.level or 0.5)
        return slice(int(np.abs(levels - 0.5).argmin()), None, len(levels))

    def around(self, outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Decode `central` outputs, each with two errors added on the scale of the encoded y."""
        middle = self.decide(outputs).reshape(len(outputs), -1)[:, self.central, None]
        ends = middle + offsets * self.spread.ravel()[self.central, None]
        return (ends.clip(min=0) if self.loss.positive_only else ends).reshape(-1, *self.y_shape, 2)

    def check(self) -> None:
        require(not self.loss.classifies, "a regressor cannot have a classifier's loss")
        require(self.centre.shape == self.spread.shape, "a target has no scale")
        fits = len(self.y_shape) < 2 and self.centre.shape == self.y_shape + self.loss.shape
        require(fits, "the targets do not have the shape of the loss")
        require((self.spread > 0).all(), "a target's scale is not positive")


Targets = Classes | Values


def _check_shape(y: np.ndarray, expected: tuple[int, ...], name: str) -> None:
    if y.shape[1:] != expected:
        raise ValueError(
            f"This model was set up for a y of shape {('n_samples', *expected)}; got {y.shape}. "
            f"Reshape {name}, or fit afresh."
        )
