"""A member's weight in a mixture of unlike members, and the mixture's calibration."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from sknest._model.parts.base import Attachment, PartContext, Slot, Weights
from sknest._model.parts.layers import Layers
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

NAMES = "vote.weight", "vote.sharpness", "vote.shift"
NEUTRAL = 1.0, 1.0, 0.0


@dataclass(frozen=True, eq=False)
class Vote(Attachment):
    """Holds a weight and a calibration for the ensemble.

    As tensors of the member, they are stored, moved and restored with it.
    """

    n_outputs: int

    name = "vote"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        return cls(context.width) if context.params["is_mixed"] else None

    def slots(self) -> Iterator[Slot]:
        return map(partial(Slot, trained=False), NAMES, ((), (), (self.n_outputs,)))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        for (name, shape, *_), value in zip(self.slots(), NEUTRAL, strict=True):
            built.register_buffer(name.removeprefix("vote."), torch.full(shape, value, dtype=dtype))
        return built

    def check_stored(self, layers: Layers, weights: Weights) -> None:
        require(self.n_outputs == layers.sizes[-1], "there is not one shift for each output")


def tally(members: Iterable[Mapping[str, Any]]) -> tuple[list[Any], Any]:
    """From each member's tensors, return the factors of their outputs, and what the sum gets."""
    votes = [list(map(tensors.get, NAMES, NEUTRAL)) for tensors in members]
    total = sum(weight for weight, _, _ in votes)
    factors = [weight * sharpness / total for weight, sharpness, _ in votes]
    return factors, sum(weight * shift for weight, _, shift in votes) / total
