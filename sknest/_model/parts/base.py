"""The interface of a member's parts, and the records that they take and return."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Step
from sknest._model.losses import Loss
from sknest._model.monotone import Directions, SignsAndDirections
from sknest._model.settings import Settings

if TYPE_CHECKING:
    import torch

Weights = Mapping[str, np.ndarray]


class PartOptions(NamedTuple):
    """What a solver asks of its members' parts."""

    shortcut_and_gains: bool = False  # Whether feature activations come with both.
    gains_without_feature_activations: bool = False
    one_hot_levels: bool = False  # Whether each level is an input, in place of an embedding.
    max_modes: int = 0  # If not 0, the layers predict so many modes in place of many outputs.


class PartContext(NamedTuple):
    """What a part is designed from."""

    params: Mapping[str, Any]  # The estimator's, with no "auto" left.
    options: PartOptions
    encoder: Encoder
    n_rows: int
    streamed: bool  # Whether the model begins with partial_fit.
    loss: Loss
    trends: Callable[[], np.ndarray]  # Finds the clear slopes of each target in the numbers.
    y: np.ndarray  # Encoded, for all training rows.
    weight: np.ndarray
    output_bias: np.ndarray  # The outputs to start at.
    constant_outputs: np.ndarray  # The positions of the outputs whose target does not vary.
    directions: np.ndarray  # Of the encoded numbers: 1 or -1 for one that is constrained, else 0.
    earlier: tuple["Part", ...]  # The parts that are designed already.
    width: int  # Of the earlier parts' result.
    modes: Any = None  # The `OutputModes`, if the layers predict those.


class Slot(NamedTuple):
    """The description of one tensor of a member."""

    name: str
    shape: tuple[int, ...]
    trained: bool = True
    folds_away: bool = False  # If so, ``n_parameters_`` does not count it.


class ParamGroup(NamedTuple):
    """How a tensor trains. Tensors with equal values share a group of the optimiser."""

    group: str
    rate: float = 1.0  # A multiple of the learning rate.
    decay: float = 0.0  # A multiple of the weight decay.
    shrink: float = 0.0  # Each step moves a weight towards zero by this multiple of its rate.
    orthogonal: bool = False  # Whether it takes Muon's steps.


WEIGHTS = ParamGroup("weights", decay=1.0)


@dataclass(frozen=True, eq=False)
class Component:
    """The design of some of a member's tensors. It holds none of their values."""

    name: ClassVar[str]
    """The member's attribute for what `build` returns. The names of its tensors start with it."""

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        """Return None if this model has no such component."""
        raise NotImplementedError

    def slots(self) -> Iterator[Slot]:
        """List the tensors, without allocating any."""
        raise NotImplementedError

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        """Return a module or a parameter, with its initial values."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Attachment(Component):
    """Tensors that no row passes through, but that are stored, moved and restored with a member."""

    def check_stored(self, layers: Any, weights: Weights) -> None:
        """Raise ValueError unless a stored attachment suits the member's `Layers` and tensors."""


@dataclass(frozen=True, eq=False)
class Part(Component):
    """One stage of a member.

    A member passes ``h`` through its parts in order, starting from the encoded numbers. Each part
    also sees ``x``, the whole encoded row.
    """

    parameters: ClassVar[tuple[str, ...]] = ()
    """The estimator's parameters that `design` fixes, and that a warm start cannot change."""

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        """Return the width of the result. Raise ValueError if a stored part does not fit in."""
        return n_inputs

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        """Return the next ``h``, as (n_rows, width). ``built`` is what `build` returned."""
        raise NotImplementedError

    def with_more_levels(self, encoder: Encoder) -> Self:
        """Return the design for an encoder that a later call has given more levels."""
        return self

    def row_sources(self, larger: Self) -> dict[str, np.ndarray]:
        """For each tensor that grows, name the row that each new one copies, or -1 for zeros."""
        return {}

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        """Return how one of its tensors trains."""
        return WEIGHTS

    def constrain(self, built: Any) -> None:
        """Bring the weights back within any constraint, in place, after each step."""

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        """Return which weights keep a sign, from the directions of ``h``; see `monotone`."""
        raise ValueError(f"monotonic_cst cannot hold with the part {type(self).__name__}.")

    def fold(self, weights: Weights) -> list[Step]:
        """Return steps that compute what `forward` does when predicting, from float64 weights."""
        raise NotImplementedError
