"""The straight lines in a target, which go on beyond the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Skip, Step
from sknest._model.monotone import Directions, Signed
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._model.parts.shortcut import Shortcut
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

# Standard errors. The fit sees the rows that members hold out, so it must take nothing by chance.
_CLEAR = 5.0
_MOST_CANDIDATES, MOST_TARGETS = 200, 32  # Beyond these, the search outlasts the training.
# A fixed line that the layers have to undo costs accuracy. So the other columns with a trend may
# explain half of a column at most, and a bend may have a fiftieth of its line's variance.
_MOST_INFLATION, _MOST_BEND = 2.0, 0.02


@dataclass(frozen=True, eq=False)
class Trend(Part):
    """Adds a linear map that least squares has fixed, so that the layers learn only the rest.

    Left to training, a line is shared with the feature activations, which are flat beyond the data.
    """

    slopes: np.ndarray  # (n_outputs, n_numbers)

    name = "trend"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        suits = context.loss.predicts_y and context.width <= MOST_TARGETS
        if not (suits and any(isinstance(p, Shortcut) for p in context.earlier)):
            return None
        # Monotone layers could not undo a constrained column's line where it is too steep.
        slopes = context.trends() * (context.directions == 0)
        return cls(slopes) if slopes.any() else None

    def width(self, given: int, encoder: Encoder) -> int:
        require(self.slopes.shape == (given, encoder.n_numbers), "a trend has no column")
        return given

    def slots(self) -> Iterator[Slot]:
        yield Slot("trend.slopes", self.slopes.shape, trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        built.register_buffer("slopes", torch.tensor(self.slopes, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h + x[:, : self.slopes.shape[1]] @ built.slopes.T

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {}, given

    def fold(self, weights: Weights) -> list[Step]:
        return [Skip(weights["trend.slopes"])]


@np.errstate(all="ignore")
def clear_trends(X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the least-squares slopes of the columns with a clear and straight one, else zero."""
    slopes, root = np.zeros(X.shape[1]), np.sqrt(weight / weight.mean())
    many_values = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)  # Not a flag.
    X = (X - np.average(X, axis=0, weights=weight)) * root[:, None]
    y, sizes = (y - np.average(y, weights=weight)) * root, np.linalg.norm(X, axis=0)
    usable = np.flatnonzero(np.isfinite(sizes) & (sizes > 1e-6))
    X = X[:, usable] / sizes[usable]
    # Only as many candidates as the rows can judge: those that follow y most closely.
    best = np.argsort(-np.abs(y @ X), kind="stable")[: min(len(y) // 5, _MOST_CANDIDATES)]
    X, columns = X[:, best], usable[best]
    products = X.T @ X + 1e-6 * np.eye(len(best))
    inverse, moments = np.linalg.inv(products), y @ X
    noise = np.linalg.norm(y - X @ (inverse @ moments)) / np.sqrt(max(len(y) - len(best) - 1, 1))
    # Columns that repeat each other hide each other's trend, so the least clear go one by one.
    kept = np.arange(len(best))
    while len(kept):
        clarity = np.abs(inverse @ moments[kept]) / np.sqrt(np.diag(inverse))
        if clarity[worst := clarity.argmin()] > _CLEAR * noise:
            break
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / inverse[worst, worst]
        inverse, kept = np.delete(np.delete(inverse, worst, 0), worst, 1), np.delete(kept, worst)
    found = inverse @ moments[kept]
    residual = y - X[:, kept] @ found
    for k, slope, inflation in zip(kept, found, np.diag(inverse), strict=True):
        values = np.divide(X[:, k], root, out=np.zeros(len(y)), where=root > 0)
        cubics = np.vander(values / np.abs(values).max(), 4) * root[:, None]
        bend = cubics @ np.linalg.lstsq(cubics, residual)[0]
        by_chance = 6 * np.mean(residual**2)
        straight = bend @ bend - by_chance < _MOST_BEND * slope**2
        if straight and inflation < _MOST_INFLATION and many_values[columns[k]]:
            slopes[columns[k]] = slope / sizes[columns[k]]
    return slopes
