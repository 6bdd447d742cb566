"""Many outputs, such as a curve or a field, as combinations of a few main modes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Affine, Step
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

MAX_PLAIN_OUTPUTS = 8  # More outputs than this are reduced to their modes.
_LEAST_SINGULAR_VALUE = 1e-10  # As a share of the largest. Smaller ones are rounding.
_MIN_CORRELATION = 0.5  # Of two neighbours on one curve.
_MAX_JUMP = 10.0  # The factor between their spreads, unless one is spiky.
_SPIKY_KURTOSIS = 8.0


class Modes(NamedTuple):
    """The scores of some outputs are ``projection @ outputs``, and ``loadings @ scores`` is the
    part of the outputs that they explain."""

    loadings: np.ndarray  # (n_outputs, n_modes)
    projection: np.ndarray  # (n_modes, n_outputs)


def principal_modes(y: np.ndarray, weight: np.ndarray, importance: np.ndarray) -> Modes:
    """Return the principal components of encoded targets, each with scores of mean square 1.

    ``weight`` has an entry for each row, and ``importance`` one for each output.
    """
    weighted = y * np.sqrt(weight / weight.sum())[:, None]
    by_row, singular_values, by_output = np.linalg.svd(weighted * importance, full_matrices=False)
    is_kept = singular_values > _LEAST_SINGULAR_VALUE * singular_values[0]
    projection = by_output[is_kept] * importance / singular_values[is_kept, None]
    return Modes(weighted.T @ by_row[:, is_kept], projection)


def output_importance(y: np.ndarray, weight: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return how much each encoded output counts in the modes. ``spread`` is its scale.

    Each output was scaled on its own, so that units do not matter. But that magnifies the far tail
    of a pulse, which only a row or two reach, and such spikes would make every mode rough. So
    neighbours that move together are taken for one curve, and get their own sizes back.
    """
    importance = np.zeros_like(spread)
    is_varying = np.average(y**4, axis=0, weights=weight) > 0
    if is_varying.any():
        importance[is_varying] = _importance_of_varying(
            y[:, is_varying], weight, spread[is_varying]
        )
    return importance


def _importance_of_varying(y: np.ndarray, weight: np.ndarray, spread: np.ndarray) -> np.ndarray:
    squares, fourth_powers, products = (
        np.average(values, axis=0, weights=weight) for values in (y**2, y**4, y[:, 1:] * y[:, :-1])
    )
    inverse_kurtosis = squares**2 / fourth_powers

    # Each of these has an entry for each pair of neighbours.
    is_ordinary = np.minimum(inverse_kurtosis[1:], inverse_kurtosis[:-1]) > 1 / _SPIKY_KURTOSIS
    has_other_unit = is_ordinary & (abs(np.diff(np.log(spread))) > np.log(_MAX_JUMP))
    is_unrelated = products <= _MIN_CORRELATION * np.sqrt(squares[1:] * squares[:-1])
    if is_unrelated.sum() < len(spread) / 2:  # In a curve, those are where noise drowns it.
        is_unrelated[:] = False
    starts = np.flatnonzero(has_other_unit | is_unrelated) + 1

    importance = np.empty_like(spread)
    for curve in np.split(np.arange(len(spread)), starts):
        widest = curve[spread[curve].argmax()]
        importance[curve] = spread[curve] / spread[widest] * inverse_kurtosis[widest]
    return importance


@dataclass(frozen=True, eq=False)
class OutputModes(Part):
    """Turns the layers' outputs, which are the scores of some modes, into the targets."""

    loadings: np.ndarray
    projection: np.ndarray
    importance: np.ndarray  # Of each output, when the modes were chosen.

    name = "modes"

    @classmethod
    def find(cls, y: np.ndarray, weight: np.ndarray, spread: np.ndarray, max_modes: int) -> Self:
        """Take the leading modes of encoded targets."""
        importance = output_importance(y, weight, spread)
        loadings, projection = principal_modes(y, weight, importance)
        if not len(projection):  # No output varies, but the layers need one of their own.
            return cls(np.zeros((y.shape[1], 1)), np.zeros((1, y.shape[1])), np.ones(y.shape[1]))
        return cls(loadings[:, :max_modes].copy(), projection[:max_modes].copy(), importance)

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        return context.modes

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        n_outputs = len(self.loadings)
        fits = self.loadings.shape == self.projection.T.shape == (n_outputs, n_inputs)
        require(fits and len(self.importance) == n_outputs, "the modes do not suit the layers")
        return n_outputs

    def slots(self) -> Iterator[Slot]:
        return iter(())

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        return torch.nn.Module()

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h @ h.new_tensor(self.loadings).T

    def fold(self, weights: Weights) -> list[Step]:
        return [Affine(self.loadings, np.zeros((len(self.loadings), 1)))]
