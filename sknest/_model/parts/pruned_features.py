"""Feature activations in which each column has only the knots that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.monotone import Directions, SignsAndDirections
from sknest._model.parts.base import PartContext, Slot, Weights
from sknest._model.parts.inputs import FeatureActivations
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class PrunedFeatureActivations(FeatureActivations):
    """The feature activations of a distilled model.

    A row of `knots` is filled up with its last knot, and the filling has no weights. The weights
    are one vector, with a block of shape (n_channels, n_ramps) for each column in turn.
    """

    @classmethod
    def design(cls, context: PartContext) -> None:
        return None  # Distillation chooses the knots, and no recipe has this part.

    @classmethod
    def of(cls, knots: Sequence[np.ndarray], n_channels: int) -> Self:
        """Take the rising knots of each column."""
        n_knots = max(2, *map(len, knots))
        rows = [np.pad(row, (0, n_knots - len(row)), mode="edge") for row in knots]
        return cls(np.array(rows), n_channels)

    @property
    def n_ramps(self) -> np.ndarray:
        return np.count_nonzero(np.diff(self.knots), axis=1)

    @property
    def has_weight(self) -> np.ndarray:
        """Marks the ramps that are no filling, as (n_features, n_channels, most ramps)."""
        is_ramp = np.diff(self.knots) > 0
        return is_ramp[:, None].repeat(self.n_channels, axis=1)

    @property
    def lines(self) -> np.ndarray:
        """The slopes and the intercepts of the ramps, as `build` gives them to the module."""
        gaps = np.diff(self.knots)
        slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)
        return np.array([slopes, -slopes * (self.knots[:, :-1] + gaps / 2)])

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        has_each_column = len(self.knots) == len(encoder.knots) > 0 and self.knots.shape[1] > 1
        require(has_each_column, "the knots are not the columns' own")
        is_ramp = np.diff(self.knots) > 0
        require((is_ramp[:, :-1] >= is_ramp[:, 1:]).all(), "a knot occurs twice")
        return n_inputs + self.n_outputs

    def slots(self) -> Iterator[Slot]:
        n_features, n_knots = self.knots.shape
        yield Slot("features.weight", (self.n_channels * int(self.n_ramps.sum()),))
        yield Slot("features.lines", (2, n_features, n_knots - 1), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        from sknest.nn._features import _PrunedFeatureActivation

        return _PrunedFeatureActivation(self.knots, self.n_channels, generator, dtype)

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        signs, outputs = super().signs(inputs, directions)
        return {"features.weight": signs["features.weight"][self.has_weight]}, outputs

    def weight_by_column(self, weights: Weights) -> np.ndarray:
        has_weight = self.has_weight
        weight = np.zeros(has_weight.shape)
        weight[has_weight] = weights["features.weight"]
        return weight
