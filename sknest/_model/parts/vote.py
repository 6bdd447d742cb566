"""A member's say in a mixture of unlike members."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Step
from sknest._model.monotone import Directions, Signed
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

NAMES = "vote.weight", "vote.sharpness", "vote.shift"
NEUTRAL = 1.0, 1.0, 0.0


@dataclass(frozen=True, eq=False)
class Vote(Part):
    """Holds a weight and a calibration for the ensemble, and leaves the member's outputs alone.

    As tensors of the member, they are stored, moved and restored with it.
    """

    n_outputs: int

    name = "vote"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        return cls(context.width) if context.params["is_mixed"] else None

    def width(self, given: int, encoder: Encoder) -> int:
        require(given == self.n_outputs, "there is not one shift for each output")
        return given

    def slots(self) -> Iterator[Slot]:
        return map(partial(Slot, trained=False), NAMES, ((), (), (self.n_outputs,)))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        for (name, shape, *_), value in zip(self.slots(), NEUTRAL, strict=True):
            built.register_buffer(name.removeprefix("vote."), torch.full(shape, value, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {}, given

    def fold(self, weights: Weights) -> list[Step]:
        return []


def tally(members: Iterable[Mapping[str, Any]]) -> tuple[list[Any], Any]:
    """From each member's tensors, return the factors of their outputs, and what the sum gets."""
    votes = [list(map(tensors.get, NAMES, NEUTRAL)) for tensors in members]
    total = sum(weight for weight, _, _ in votes)
    factors = [weight * sharpness / total for weight, sharpness, _ in votes]
    return factors, sum(weight * shift for weight, _, shift in votes) / total
