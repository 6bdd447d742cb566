"""The linear path from the encoded numbers to the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Skip, Step
from sknest._model.monotone import Directions, SignsAndDirections, matrix_signs
from sknest._model.parts.base import ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.parts.inputs import count_channels
from sknest._model.settings import Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

# The shortcut learns faster than the layers, so that a linear trend ends up in it.
_RATE_FACTOR = 4.0
# Adam moves every weight by about the rate. So more columns than this have to share that rate, or
# they would fit the noise at once.
_MAX_COLUMNS_AT_FULL_RATE = 3


@dataclass(frozen=True, eq=False)
class Shortcut(Part):
    """Adds a learned linear map. It extrapolates, where the feature activations are flat."""

    n_outputs: int
    n_inputs: int

    name = "shortcut"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        wanted = count_channels(context) and context.options.shortcut_and_gains
        return cls(context.width, context.encoder.n_numbers) if wanted else None

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        fits = (self.n_outputs, self.n_inputs) == (n_inputs, encoder.n_numbers)
        require(fits, "the shortcut does not lead from the numbers to the outputs")
        return n_inputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("shortcut", (self.n_outputs, self.n_inputs))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        return torch.nn.Parameter(torch.zeros(self.n_outputs, self.n_inputs, dtype=dtype))

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h + x[:, : self.n_inputs] @ built.T

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        rate = _RATE_FACTOR * min(1, _MAX_COLUMNS_AT_FULL_RATE / self.n_inputs)
        return ParamGroup("shortcut", rate, decay=1 / max(rate, 1) ** 2)

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {"shortcut": matrix_signs(np.array(directions.numbers), inputs)}, inputs

    def fold(self, weights: Weights) -> list[Step]:
        return [Skip(weights["shortcut"])]
