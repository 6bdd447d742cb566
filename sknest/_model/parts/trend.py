"""A target's linear trends, which are fixed by least squares and extrapolate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Skip, Step
from sknest._model.monotone import Directions, SignsAndDirections
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._model.parts.shortcut import Shortcut
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

# The search sees the rows that members hold out, so it must take no slope by chance.
_MIN_T_STATISTIC = 5.0
# With more columns or targets than these, the search would outlast the training.
_MAX_CANDIDATES = 200
MAX_TREND_TARGETS = 32
_MIN_ROWS_PER_CANDIDATE = 5
# A fixed line that the layers have to undo costs accuracy, which these two limits prevent.
_MAX_VARIANCE_INFLATION = 2.0  # The other columns with a trend may explain half of a column.
_MAX_CURVATURE = 0.02  # The variance that a cubic adds, as a share of the line's.


@dataclass(frozen=True, eq=False)
class Trend(Part):
    """Adds a linear map that least squares has fixed, so that the layers learn only the rest.

    Left to training, a line is shared with the feature activations, which are flat beyond the data.
    """

    slopes: np.ndarray  # (n_outputs, n_numbers)

    name = "trend"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        is_suitable = context.loss.predicts_y and context.width <= MAX_TREND_TARGETS
        has_shortcut = any(isinstance(part, Shortcut) for part in context.earlier)
        if not (is_suitable and has_shortcut):
            return None
        # Monotone layers could not undo a constrained column's line where it is too steep.
        is_unconstrained = context.directions == 0
        slopes = np.where(is_unconstrained, context.trends(), 0.0)
        return cls(slopes) if slopes.any() else None

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        require(self.slopes.shape == (n_inputs, encoder.n_numbers), "a trend has no column")
        return n_inputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("trend.slopes", self.slopes.shape, trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        built.register_buffer("slopes", torch.tensor(self.slopes, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h + x[:, : self.slopes.shape[1]] @ built.slopes.T

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {}, inputs

    def fold(self, weights: Weights) -> list[Step]:
        return [Skip(weights["trend.slopes"])]


@np.errstate(all="ignore")
def clear_trends(X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a slope for each column of X: zero, unless its trend is significant and straight."""
    slopes = np.zeros(X.shape[1])
    has_three_values = ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)

    # Centre and weigh the rows, and give each usable column a norm of 1.
    root_weight = np.sqrt(weight / weight.mean())
    X = (X - np.average(X, axis=0, weights=weight)) * root_weight[:, None]
    y = (y - np.average(y, weights=weight)) * root_weight
    norms = np.linalg.norm(X, axis=0)
    usable = np.flatnonzero(np.isfinite(norms) & (norms > 1e-6))
    X = X[:, usable] / norms[usable]

    # Take only as many candidates as the rows can judge: those that follow y most closely.
    n_candidates = min(len(y) // _MIN_ROWS_PER_CANDIDATE, _MAX_CANDIDATES)
    candidates = np.argsort(-np.abs(y @ X), kind="stable")[:n_candidates]
    X = X[:, candidates]
    columns = usable[candidates]

    selected, coefficients, inflations = _eliminate_backwards(X, y)
    residual = y - X[:, selected] @ coefficients
    for index, coefficient, inflation in zip(selected, coefficients, inflations, strict=True):
        column = columns[index]
        if not (has_three_values[column] and inflation < _MAX_VARIANCE_INFLATION):
            continue
        if _curvature(X[:, index], residual, root_weight) < _MAX_CURVATURE * coefficient**2:
            slopes[column] = coefficient / norms[column]
    return slopes


def _eliminate_backwards(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the significant columns, their coefficients and their variance inflation factors.

    Columns that repeat each other hide each other's trend, so the least significant go one by one.
    """
    n_rows, n_columns = X.shape
    inverse = np.linalg.inv(X.T @ X + 1e-6 * np.eye(n_columns))
    products = y @ X
    residual = y - X @ (inverse @ products)
    noise = np.linalg.norm(residual) / np.sqrt(max(n_rows - n_columns - 1, 1))

    selected = np.arange(n_columns)
    while len(selected):
        t_times_noise = np.abs(inverse @ products[selected]) / np.sqrt(np.diag(inverse))
        worst = t_times_noise.argmin()
        if t_times_noise[worst] > _MIN_T_STATISTIC * noise:
            break
        # The inverse for the other columns is a Schur complement.
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / inverse[worst, worst]
        inverse = np.delete(np.delete(inverse, worst, axis=0), worst, axis=1)
        selected = np.delete(selected, worst)
    return selected, inverse @ products[selected], np.diag(inverse)


def _curvature(column: np.ndarray, residual: np.ndarray, root_weight: np.ndarray) -> float:
    """Return the sum of squares that a cubic in this column explains, beyond what chance would."""
    values = np.divide(column, root_weight, out=np.zeros(len(column)), where=root_weight > 0)
    powers = np.vander(values / np.abs(values).max(), 4) * root_weight[:, None]
    cubic = powers @ np.linalg.lstsq(powers, residual)[0]
    by_chance = 6 * np.mean(residual**2)
    return cubic @ cubic - by_chance
