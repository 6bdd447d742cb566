"""A member's weight in a mixture of unlike members, and the mixture's calibration."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sknest._model.parts.base import Attachment, PartContext, Slot

if TYPE_CHECKING:
    import torch

WEIGHT = "vote.weight"
SHARPNESS = "vote.sharpness"  # Multiplies the mixture's outputs: an inverse temperature.
SHIFT = "vote.shift"  # Is added to the mixture's outputs.
NAMES = WEIGHT, SHARPNESS, SHIFT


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
        yield Slot(WEIGHT, (), trained=False)
        yield Slot(SHARPNESS, (), trained=False)
        yield Slot(SHIFT, (self.n_outputs,), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        built.register_buffer("weight", torch.ones((), dtype=dtype))
        built.register_buffer("sharpness", torch.ones((), dtype=dtype))
        built.register_buffer("shift", torch.zeros(self.n_outputs, dtype=dtype))
        return built


class Combination(NamedTuple):
    """The ensemble's output is the sum of each member's times its factor, plus the shift."""

    factors: list[Any]
    shift: Any


def combine(members: Iterable[Mapping[str, Any]]) -> Combination:
    """Take each member's tensors by name, in NumPy or torch. Those without a vote count equally."""
    total_weight: Any = 0
    total_shift: Any = 0
    factors = []
    for tensors in members:
        weight = tensors.get(WEIGHT, 1.0)
        total_weight = total_weight + weight
        total_shift = total_shift + weight * tensors.get(SHIFT, 0.0)
        factors.append(weight * tensors.get(SHARPNESS, 1.0))
    return Combination([factor / total_weight for factor in factors], total_shift / total_weight)
