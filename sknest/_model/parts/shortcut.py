"""The linear path from the encoded numbers to the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Skip, Step
from sknest._model.losses import Loss
from sknest._model.parts.base import Draft, Pace, Part, Slot, Weights
from sknest._model.parts.inputs import count_channels
from sknest._model.settings import STOCHASTIC_SOLVERS, Settings
from sknest._rules import require

if TYPE_CHECKING:
    import torch

# The shortcut learns ahead of the layers, so that a linear trend ends up in it. Adam moves every
# weight by about the rate, so many columns have to share it, or they would fit the noise at once.
_RATE, _COLUMNS = 4.0, 3
# Standard errors. The fit sees the rows that members hold out, so it must take nothing by chance.
_CLEAR = 5.0
_MOST_CANDIDATES = 200


@dataclass(frozen=True, eq=False)
class Shortcut(Part):
    """Feature activations are flat beyond the data. This path carries a trend on.

    It starts with the clear trends of a least-squares fit, which the layers then have no reason to
    take a share of.
    """

    n_outputs: int
    n_inputs: int
    trending: np.ndarray  # The columns that have a trend.
    slopes: np.ndarray  # (n_outputs, len(trending))

    name = "shortcut"

    @classmethod
    def design(cls, draft: Draft) -> Self | None:
        if not (count_channels(draft) and draft.params["solver"] in STOCHASTIC_SOLVERS):
            return None
        n_inputs, loss = draft.encoder.n_numbers, draft.loss
        slopes = np.zeros((draft.width, n_inputs))
        if type(loss).link is Loss.link and loss.n_outputs(draft.width) == draft.width:
            X, y, weight = draft.examples()
            slopes[:] = [_clear_trends(X[:, :n_inputs], each, weight) for each in y.T]
        trending = np.flatnonzero(slopes.any(axis=0))
        return cls(draft.width, n_inputs, trending, slopes[:, trending])

    def width(self, given: int, encoder: Encoder) -> int:
        fits = (self.n_outputs, self.n_inputs) == (given, encoder.n_numbers)
        require(fits, "the shortcut does not lead from the numbers to the outputs")
        known = self.trending.max(initial=0) < self.n_inputs
        require(known and self.slopes.size == given * len(self.trending), "a trend has no column")
        return given

    def slots(self) -> Iterator[Slot]:
        yield Slot("shortcut", (self.n_outputs, self.n_inputs))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        weight = np.zeros((self.n_outputs, self.n_inputs))
        weight[:, self.trending] = self.slopes.reshape(self.n_outputs, -1)
        return torch.nn.Parameter(torch.tensor(weight, dtype=dtype))

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h + x[:, : self.n_inputs] @ built.T

    def pace(self, tensor_name: str, settings: Settings) -> Pace:
        rate = _RATE * min(1, _COLUMNS / self.n_inputs)
        # Decay would hand a trend over to the layers.
        return Pace("shortcut", rate, decay=0 if len(self.trending) else 1 / max(rate, 1) ** 2)

    def fold(self, weights: Weights) -> list[Step]:
        return [Skip(weights["shortcut"])]


@np.errstate(all="ignore")
def _clear_trends(X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the least-squares slopes of the columns whose own is clear, and zero for the rest."""
    slopes, root = np.zeros(X.shape[1]), np.sqrt(weight / weight.mean())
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
    slopes[columns[kept]] = inverse @ moments[kept] / sizes[columns[kept]]
    return slopes
