"""The losses. Each is one subclass of `Loss`, listed in `sknest._registry`."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special

from sknest._data import statistics as stats

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Loss:
    """What training minimises. A field takes the value of the estimator's parameter of its name."""

    classifies: ClassVar[bool] = False
    positive_only: ClassVar[bool] = False
    """Whether it refuses a negative y, and predicts none."""
    has_threshold: ClassVar[bool] = False
    """Whether training rounds its kink off, within a threshold that follows the residuals."""
    clips_far_targets: ClassVar[bool] = True
    """Whether, if it predicts a quantile, targets may be moved in from extremely far."""
    needs_exact_y: ClassVar[bool] = False
    """Whether the encoded y stays in float64, even for members that train in float32."""
    has_natural_zero: ClassVar[bool] = True
    """Whether its size is that of the errors, so that a share of it means something."""

    @property
    def predicts_y(self) -> bool:
        """Whether the outputs are the scaled targets themselves."""
        return type(self).link is Loss.link and self.n_outputs(1) == 1

    @property
    def quantile_level(self) -> Any:
        """The quantile that it predicts, a tuple of several, or None."""
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one target's prediction. Each entry is trained as a target of its own."""
        return np.shape(self.quantile_level)

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        """Return the losses, in a matrix with a row for each row of the encoded ``y``."""
        raise NotImplementedError

    def in_reported_units(self, mean_value: float) -> float:
        """Convert a mean of `value` to what the loss curves show."""
        return mean_value

    def link(self, xp: Any, outputs: Any) -> Any:
        """Turn outputs into probabilities or scaled predictions, in NumPy, torch or ONNX."""
        return outputs

    def log_link(self, xp: Any, outputs: Any) -> Any:
        """Return the logarithm of `link`."""
        return xp.log(self.link(xp, outputs))

    def sort_quantiles(self, xp: Any, predictions: Any) -> Any:
        """Rearrange predictions that are on the scale of y. The caller restores their shape."""
        return predictions

    def check_y(self, y: np.ndarray, name: str) -> None:
        """Raise ValueError for targets that this loss cannot take."""

    def n_outputs(self, n_targets: int) -> int:
        return n_targets

    def locate(self, values: np.ndarray, weight: np.ndarray) -> tuple[Any, float]:
        """Return one target's centre, which is its best constant prediction, and its scale."""
        mean, deviation = stats.mean_and_deviation(values, weight)
        return mean, _usable_scale(values, deviation)

    def with_spread(self, spread: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the loss for targets whose scale has been widened, and the scale to use."""
        return self, spread

    def start(self, y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
        """Return the outputs to start at, given the encoded ``y``."""
        return np.zeros(n_outputs)

    def score(self, outputs: np.ndarray, y: np.ndarray, share: np.ndarray) -> float:
        """Return R^2, or for a classifier the accuracy. ``share`` holds weights that sum to 1.

        scikit-learn's metrics would spend longer checking the input than an epoch takes.
        """
        share = share[:, None]
        unexplained = (share * (y - self.link(np, outputs)) ** 2).sum(axis=0)
        mean = (share * y).sum(axis=0)
        variance = (share * (y - mean) ** 2).sum(axis=0)
        constant_scores = np.where(unexplained == 0, 1, 0).astype(unexplained.dtype)
        return np.where(np.ptp(y, axis=0) > 0, 1 - unexplained / variance, constant_scores).mean()


def _usable_scale(values: np.ndarray, spread: float) -> float:
    """Return the spread, or 1 for a constant target."""
    return 1.0 if stats.is_constant(values.min(), values.max()) else spread


def _locate_quantile(values: np.ndarray, weight: np.ndarray, level: Any) -> tuple[Any, float]:
    median, spread = stats.median_and_spread(values, weight)
    # If most rows equal the median, the spread is that of the others, and counts by their share.
    share_of_others = np.average(values != median, weights=weight)
    if share_of_others < 0.5:
        spread *= np.sqrt(share_of_others)
    return stats.quantiles(values, weight, level), _usable_scale(values, spread)


class SquaredError(Loss):
    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return (outputs - y).square() / 2


class AbsoluteError(Loss):
    quantile_level = 0.5

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return (outputs - y).abs()

    def locate(self, values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        return _locate_quantile(values, weight, self.quantile_level)


class Huber(AbsoluteError):
    """Quadratic within the threshold, and the absolute error beyond it.

    The threshold changes with each epoch and each member. So they are compared with each other by
    `value`, the absolute error.
    """

    has_threshold = True


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, at one level or at several."""

    quantile: float | tuple[float, ...]

    @property
    def quantile_level(self) -> Any:
        return self.quantile

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        error = (outputs - y).unflatten(1, (-1, *self.shape))
        level = (
            _levels_tensor(self.quantile_level, error.dtype, error.device)
            if self.shape
            else self.quantile_level
        )
        return ((1 - level) * error.relu() + level * (-error).relu()).flatten(1)

    def sort_quantiles(self, xp: Any, predictions: Any) -> Any:
        """Sort quantiles that cross, which can only lower the sum of their losses."""
        if not self.shape:
            return predictions
        ascending = xp.sort(predictions.reshape(-1, *self.shape), 1)
        ascending = getattr(ascending, "values", ascending)  # torch also returns the indices.
        ranks = np.argsort(np.argsort(self.quantile_level)).tolist()
        return ascending[:, ranks]

    def locate(self, values: np.ndarray, weight: np.ndarray) -> tuple[Any, float]:
        return _locate_quantile(values, weight, self.quantile_level)


@lru_cache(maxsize=8)
def _levels_tensor(levels: tuple[float, ...], dtype: Any, device: Any) -> "Tensor":
    """Cached, because copying the levels to a GPU would make each step wait."""
    import torch

    with torch.inference_mode(False):
        return torch.tensor(levels, dtype=dtype, device=device)


class LogLink(Loss):
    """Half the deviance of a mean ``exp(output)`` whose variance grows as its ``power``.

    It is shifted to be 1 where the output is 0, as Poisson's ``exp(output) - y * output`` is. That
    keeps it finite as the power passes 1 or 2.
    """

    positive_only = True
    power: float

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return 1 + _integral(2 - self.power, outputs) - y * _integral(1 - self.power, outputs)

    def link(self, xp: Any, outputs: Any) -> Any:
        return xp.exp(outputs)

    def __str__(self) -> str:
        return f'loss="{type(self).__name__.lower()}"'

    def check_y(self, y: np.ndarray, name: str) -> None:
        if y.min() < 0:
            raise ValueError(
                f"{self} needs a non-negative {name}; got {y.min():g}. Choose another loss."
            )
        if y.min() == 0 and self.power >= 2:
            raise ValueError(
                f"{self} needs a strictly positive {name}; got 0 in {np.mean(y == 0):.1%} of its "
                'values. For zeros, use loss="tweedie" with a power below 2.'
            )

    def locate(self, values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        if not values.any():
            raise ValueError(f"{self} needs some positive y; got only zeros. Choose another loss.")
        mean, _ = stats.mean_and_deviation(values, weight)
        return 0.0, mean


def _integral(rate: float, z: "Tensor") -> "Tensor":
    """Integrate ``exp(rate * t)`` from 0 to z."""
    return (rate * z).expm1() / rate if rate else z


class Poisson(LogLink):
    power = 1.0


class Gamma(LogLink):
    power = 2.0


@dataclass(frozen=True)
class Tweedie(LogLink):
    power: float

    def __str__(self) -> str:
        return f'loss="tweedie" with power={self.power:g}'


class Softmax(Loss):
    """Cross-entropy. The encoded y is one column of class indices."""

    classifies = True

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return -outputs.log_softmax(dim=1).gather(1, y.long())

    def link(self, xp: Any, outputs: Any) -> Any:
        return xp.exp(self.log_link(xp, outputs))

    def log_link(self, xp: Any, outputs: Any) -> Any:
        logits = outputs - xp.amax(outputs, axis=1, keepdims=True)  # So that exp cannot overflow.
        return logits - xp.log(xp.sum(xp.exp(logits), axis=1, keepdims=True))

    def start(self, y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
        """Return the logits of the class frequencies, smoothed by one row of each."""
        logits = np.log1p(np.bincount(y[:, 0].astype(np.intp), weight, n_outputs))
        return logits - logits.mean()

    def score(self, outputs: np.ndarray, y: np.ndarray, share: np.ndarray) -> float:
        return share[outputs.argmax(axis=1) == y[:, 0]].sum()


class SoftLabels(Softmax):
    """Cross-entropy against a probability for each class. A student trains on it."""

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        return -(y * outputs.log_softmax(dim=1)).sum(dim=1, keepdim=True)

    def score(self, outputs: np.ndarray, y: np.ndarray, share: np.ndarray) -> float:
        return share[outputs.argmax(axis=1) == y.argmax(axis=1)].sum()


class Sigmoid(Loss):
    """Cross-entropy for each label on its own."""

    classifies = True

    def value(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, y, reduction="none")

    def link(self, xp: Any, outputs: Any) -> Any:
        return xp.exp(self.log_link(xp, outputs))

    def log_link(self, xp: Any, outputs: Any) -> Any:
        negative_part = (outputs - abs(outputs)) / 2
        return negative_part - xp.log1p(xp.exp(-abs(outputs)))

    def start(self, y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
        """Return the logit of each label's frequency, smoothed by one row with and one without."""
        return special.logit((weight @ y + 1) / (weight.sum() + 2))

    def score(self, outputs: np.ndarray, y: np.ndarray, share: np.ndarray) -> float:
        return share[((outputs > 0) == y).all(axis=1)].sum()
