"""Encode y for the loss, and decode the members' outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score

from sknest._model.losses import Loss, Sigmoid, Softmax
from sknest._model.quantile_scale import widen_spread
from sknest._utils.rules import require

MAX_CLASSES = 100_000
_MAX_SCALED_TARGET = 1e6  # In spreads from the centre. It holds for quantiles only.


@dataclass(frozen=True, eq=False)
class Classes:
    """Labels, as class indices or, if y is multilabel, as indicators."""

    loss: Loss
    classes: np.ndarray
    indicator_dtype: str | None  # The dtype of y if it is multilabel, and else None.

    @classmethod
    def learn(cls, y: np.ndarray, classes: Any) -> Self:
        if y.ndim == 2:
            return cls(Sigmoid(), np.arange(y.shape[1]), y.dtype.name)
        labels = np.unique(y if classes is None else np.asarray(classes))
        if len(labels) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. If it is a "
                "quantity, use NestNetRegressor."
            )
        return cls(Softmax(), labels, None)

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(len(self.classes))

    @property
    def n_targets(self) -> int:
        return self.n_outputs

    def check_weighted(self, class_weight: dict[Any, float]) -> None:
        """Catch misspelt labels. A fold may lack a class, so unknown keys alone are no error."""
        labels = {0, 1} if self.indicator_dtype else set(self.classes.tolist())
        unknown = class_weight.keys() - labels
        unweighted = labels - class_weight.keys()
        if unknown and unweighted:
            raise ValueError(
                f"class_weight has the keys {sorted(unknown, key=str)}, which are not among the "
                f"classes {self.classes}. Use the labels as they are in y."
            )

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Return the indicators, or one column of class indices, in float64."""
        _check_shape(y, self.classes.shape if self.indicator_dtype else (), name)
        if self.indicator_dtype:
            return y.astype(np.float64)
        labels, inverse = np.unique(y, return_inverse=True)
        index = {label: i for i, label in enumerate(self.classes.tolist())}
        unknown = [label for label in labels.tolist() if label not in index]
        if unknown:
            raise ValueError(
                f"{name} has labels {unknown[:5]} that are not among this model's classes, "
                f"{self.classes}. Drop those rows, or train on them from the start: in fit's y, or "
                "in the classes of the first partial_fit."
            )
        indices = np.array([index[label] for label in labels.tolist()], dtype=np.float64)
        return indices[inverse, None]

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn logits into labels."""
        if self.indicator_dtype is None:
            return self.classes[outputs.argmax(axis=1)]
        return (outputs > 0).astype(self.indicator_dtype)

    def score(self, y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
        return accuracy_score(y, predictions, sample_weight=sample_weight)

    def check(self) -> None:
        """Raise ValueError if the stored fields contradict each other."""
        dtypes = {np.dtype(code).name for code in np.typecodes["All"]}
        require(self.indicator_dtype in {*dtypes, None}, "'indicator_dtype' is not a dtype")
        kind = Sigmoid if self.indicator_dtype else Softmax
        require(isinstance(self.loss, kind), "the loss does not suit the classes")
        require(len(set(self.classes.tolist())) == len(self.classes), "a class occurs twice")


@dataclass(frozen=True, eq=False)
class Values:
    """Quantities, each centred and scaled on its own, in float64."""

    loss: Loss
    centre: np.ndarray  # (*y_shape, *loss.shape)
    spread: np.ndarray  # (*y_shape, *loss.shape)

    @classmethod
    def learn(cls, y: np.ndarray, weight: np.ndarray, loss: Loss) -> Self:
        loss.check_y(y, "y")
        centres = []
        spreads = []
        for column in y.reshape(len(y), -1).T:
            centre, spread = np.broadcast_arrays(*loss.locate(column, weight))
            centres.append(centre)
            spreads.append(spread)
        shape = y.shape[1:] + loss.shape
        return cls(
            loss, np.reshape(centres, shape).astype(float), np.reshape(spreads, shape).copy()
        )

    def with_widened_spread(
        self, y: np.ndarray, weight: np.ndarray, get_inputs: Callable[[], np.ndarray]
    ) -> Self:
        """Widen the scale where a quantile has far values that the rows' inputs can predict."""
        if self.loss.quantile_level is None:
            return self
        levels = np.resize(self.loss.quantile_level, self.spread.size)
        outputs = zip(self.spread.ravel(), self._offsets(y).T, levels, strict=True)
        spreads = [
            widen_spread(spread, offsets, weight, level, get_inputs)
            for spread, offsets, level in outputs
        ]
        loss, new_spread = self.loss.with_spread(np.reshape(spreads, self.spread.shape))
        return replace(self, loss=loss, spread=new_spread)

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(self.centre.size)

    @property
    def y_shape(self) -> tuple[int, ...]:
        """The shape of one row of y."""
        return self.centre.shape[: self.centre.ndim - len(self.loss.shape)]

    @property
    def n_targets(self) -> int:
        return math.prod(self.y_shape)

    def _offsets(self, y: np.ndarray) -> np.ndarray:
        """Return y less the centre, with a column for each output."""
        if self.loss.shape:
            y = y[..., None]
        return (y - self.centre).reshape(len(y), -1)

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Return the scaled targets, with a column for each quantile of each."""
        _check_shape(y, self.y_shape, name)
        self.loss.check_y(y, name)
        with np.errstate(over="ignore"):
            scaled = self._offsets(y) / self.spread.ravel()
        if self.loss.quantile_level is None or not self.loss.clips_far_targets:
            return scaled
        # A quantile is moved only by which side a target is on. An outlier's full distance would
        # drown the other rows' losses in float32.
        return scaled.clip(-_MAX_SCALED_TARGET, _MAX_SCALED_TARGET)

    def decode(self, outputs: Any, xp: Any = np) -> Any:
        """Turn outputs into predictions in the units of y."""
        shape = -1, *self.centre.shape
        values = self.loss.link(xp, outputs).reshape(*shape) * self.spread + self.centre
        return self.loss.sort_quantiles(xp, values).reshape(*shape)

    def score(self, y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
        """Return R^2 or, for several quantiles, the mean of their ``d2_pinball_score``."""
        if not self.loss.shape:
            return r2_score(y, predictions, sample_weight=sample_weight)
        scores = [
            d2_pinball_score(y, predictions[..., index], sample_weight=sample_weight, alpha=level)
            for index, level in enumerate(self.loss.quantile_level)
        ]
        return float(np.mean(scores))

    @property
    def central(self) -> slice:
        """Picks each target's output or, of several quantiles, the one nearest to the median."""
        levels = np.ravel(self.loss.quantile_level or 0.5)
        nearest = int(np.abs(levels - 0.5).argmin())
        return slice(nearest, None, len(levels))

    def interval_ends(self, outputs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the ends of intervals around the `central` outputs, as (n_rows, *y_shape, 2).

        ``offsets`` holds the two ends less the prediction, on the scale of the encoded y.
        """
        middle = self.decode(outputs).reshape(len(outputs), -1)[:, self.central, None]
        ends = middle + offsets * self.spread.ravel()[self.central, None]
        if self.loss.positive_only:
            ends = ends.clip(min=0)
        return ends.reshape(-1, *self.y_shape, 2)

    def check(self) -> None:
        """Raise ValueError if the stored fields contradict each other."""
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
