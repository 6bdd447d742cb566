"""The loss by which a student imitates its teacher's outputs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from sknest._distill.student import OUTPUT_LAYER, Student
from sknest._model.losses import Huber, LogLink, Loss, Sigmoid, SoftLabels, Softmax, SquaredError
from sknest._rows.encoded_data import EncodedData

# How far a synthetic row's output may lie beyond those of the real rows.
_MAX_EXCESS_SPANS = 3.0
_MAX_LOG_EXCESS = 2.0
_MIN_MEAN = 1e-6  # Of a probability, or of a mean under a logarithm.
_MIN_SPREAD = 1e-9  # Of outputs, which are on the scale of the targets. Less is only rounding.


@dataclass(frozen=True, eq=False)
class Objective:
    """While it trains, the student gives ``(outputs - centre) / scale``."""

    loss: Loss
    centre: np.ndarray  # (n_outputs,)
    scale: np.ndarray  # (n_outputs,). Zero for an output that does not vary.
    # (2, n_outputs). A synthetic row on which the teacher goes wild must not take all the loss.
    limits: np.ndarray

    @classmethod
    def of(cls, loss: Loss, outputs: np.ndarray, weight: np.ndarray, temperature: float) -> Self:
        """Take the model's own loss, and the teacher's outputs for the real rows."""
        zeros = np.zeros(outputs.shape[1])
        low, high = outputs.min(axis=0), outputs.max(axis=0)
        if loss.classifies:
            soft_loss = SoftLabels() if isinstance(loss, Softmax) else Sigmoid()
            return cls(
                soft_loss, zeros, zeros + temperature, np.array([zeros - np.inf, zeros + np.inf])
            )
        if isinstance(loss, LogLink):
            return cls(loss, zeros, zeros + 1, np.array([zeros - np.inf, high + _MAX_LOG_EXCESS]))

        centre = np.average(outputs, axis=0, weights=weight)
        spreads = np.sqrt(np.average((outputs - centre) ** 2, axis=0, weights=weight))
        scale = np.where(spreads > _MIN_SPREAD, spreads.max(), 0)
        # A quantile's loss grows only as the distance, so a few far rows must not take it all.
        distance = SquaredError() if loss.quantile_level is None else Huber()
        excess = _MAX_EXCESS_SPANS * (high - low)
        return cls(distance, centre, scale, np.array([low - excess, high + excess]))

    def training_data(self, X: Any, outputs: np.ndarray, weight: np.ndarray) -> EncodedData:
        """Turn the teacher's outputs into the y of `loss`."""
        outputs = outputs.clip(*self.limits)
        scaled = (outputs - self.centre) / np.where(self.scale > 0, self.scale, np.inf)
        y = np.ascontiguousarray(self.loss.link(np, scaled), np.float32)
        return EncodedData(X, y, weight.astype(np.float32))

    def best_outputs(self, y: np.ndarray) -> np.ndarray:
        """Return the outputs that give the rows of an encoded y."""
        if isinstance(self.loss, Sigmoid):
            return special.logit(y.clip(_MIN_MEAN, 1 - _MIN_MEAN))
        if isinstance(self.loss, SoftLabels | LogLink):
            return np.log(y.clip(min=_MIN_MEAN))
        return y

    def start(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the best constant outputs for an encoded y."""
        return self.best_outputs(np.average(y.astype(float), axis=0, weights=weight))

    def random_gradients(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a vector for each row, whose covariance is the loss's curvature in the outputs."""
        signs = rng.choice([-1.0, 1.0], y.shape)
        if isinstance(self.loss, SoftLabels):
            scaled = signs * np.sqrt(y)
            return scaled - y * scaled.sum(axis=1, keepdims=True)
        if isinstance(self.loss, Sigmoid):
            return signs * np.sqrt(y * (1 - y))
        if isinstance(self.loss, LogLink):
            return signs * y.clip(min=_MIN_MEAN) ** (1 - self.loss.power / 2)
        return signs

    def decode(self, student: Student) -> Student:
        """Return a student that gives outputs on the teacher's scale."""
        weights = dict(student.weights)
        weight = weights[f"{OUTPUT_LAYER}.weight"] * self.scale[:, None]
        bias = weights[f"{OUTPUT_LAYER}.bias"] * self.scale + self.centre
        weights[f"{OUTPUT_LAYER}.weight"] = weight.astype(np.float32)
        weights[f"{OUTPUT_LAYER}.bias"] = bias.astype(np.float32)
        return replace(student, weights=weights)
