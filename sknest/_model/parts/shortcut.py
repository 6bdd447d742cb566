"""The linear path from the encoded numbers to the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Skip, Step
from sknest._model.monotone import Directions, Signed, between
from sknest._model.parts.base import ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.parts.inputs import count_channels
from sknest._model.settings import Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

# The shortcut learns ahead of the layers, so that a linear trend ends up in it. Adam moves every
# weight by about the rate, so many columns have to share it, or they would fit the noise at once.
_RATE, _COLUMNS = 4.0, 3


@dataclass(frozen=True, eq=False)
class Shortcut(Part):
    """Feature activations are flat beyond the data. This path carries a trend on."""

    n_outputs: int
    n_inputs: int

    name = "shortcut"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        wanted = count_channels(context) and context.options.shortcut
        return cls(context.width, context.encoder.n_numbers) if wanted else None

    def width(self, given: int, encoder: Encoder) -> int:
        fits = (self.n_outputs, self.n_inputs) == (given, encoder.n_numbers)
        require(fits, "the shortcut does not lead from the numbers to the outputs")
        return given

    def slots(self) -> Iterator[Slot]:
        yield Slot("shortcut", (self.n_outputs, self.n_inputs))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        return torch.nn.Parameter(torch.zeros(self.n_outputs, self.n_inputs, dtype=dtype))

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h + x[:, : self.n_inputs] @ built.T

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        rate = _RATE * min(1, _COLUMNS / self.n_inputs)
        return ParamGroup("shortcut", rate, decay=1 / max(rate, 1) ** 2)

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {"shortcut": between(np.array(directions.numbers), given)}, given

    def fold(self, weights: Weights) -> list[Step]:
        return [Skip(weights["shortcut"])]
