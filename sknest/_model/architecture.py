"""The design of a member: its parts, in order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model import folded
from sknest._model.monotone import Directions, alternating_directions
from sknest._model.parts.base import Attachment, Component, Part, PartContext, Slot, Weights
from sknest._model.parts.inputs import FeatureActivations
from sknest._model.parts.layers import Layers
from sknest._utils.rules import require

_Component = TypeVar("_Component", bound=Component)

CHUNK_CELLS = 2**21  # Rows are evaluated in chunks, whose largest array has about this many cells.
_MAX_ROW_MAJOR_WIDTH = 1000  # A wider matrix is stored by column, which is how sparse rows read it.
_CELLS_PER_LOOKUP = 4  # A grid activation reads this many values for each input.


@dataclass(frozen=True, eq=False)
class Architecture:
    """The shape of a member, without the values of its tensors. Members may share one."""

    n_numbers: int  # The count of encoded columns that are not codes of levels.
    parts: tuple[Part, ...]
    dtype: str
    directions: Directions = Directions()  # noqa: RUF009
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def design(
        cls,
        context: PartContext,
        part_kinds: Iterable[type[Part]],
        attachment_kinds: Iterable[type[Attachment]],
        dtype: str,
    ) -> Self:
        """Let each kind of part in order, and then each kind of attachment, design itself."""
        for part_kind in part_kinds:
            part = part_kind.design(context)
            if part is not None:
                width = part.width(context.width, context.encoder)
                context = context._replace(earlier=(*context.earlier, part), width=width)
        architecture = cls(context.encoder.n_numbers, context.earlier, dtype)
        directions = _choose_directions(context, architecture.layers)
        attachments = filter(None, (kind.design(context) for kind in attachment_kinds))
        return replace(architecture, directions=directions, attachments=tuple(attachments))

    @property
    def components(self) -> tuple[Component, ...]:
        return *self.parts, *self.attachments

    def find(self, kind: type[_Component]) -> _Component | None:
        """Return the part or attachment of this class, if there is one."""
        for component in self.components:
            if isinstance(component, kind):
                return component
        return None

    @cached_property
    def layers(self) -> Layers:
        (layers,) = (part for part in self.parts if isinstance(part, Layers))
        return layers

    def with_straight_pieces(self) -> Self:
        """Return the design as releases up to 0.2 built it, with a spline cut at its knots."""
        layers = replace(self.layers, grid=self.layers.grid._replace(smooth=False))
        parts = tuple(layers if part is self.layers else part for part in self.parts)
        return replace(self, parts=parts)

    def slots(self) -> Iterator[Slot]:
        return (slot for component in self.components for slot in component.slots())

    @cached_property
    def n_parameters(self) -> int:
        counted = [slot for slot in self.slots() if slot.trained and not slot.folds_away]
        return sum(math.prod(slot.shape) for slot in counted)

    @cached_property
    def cells_per_row(self) -> int:
        """How many values one row takes in torch's widest step, with the activations' units."""
        layers = self.layers
        if layers.is_lookup:
            cells_per_neuron = _CELLS_PER_LOOKUP
        else:
            cells_per_neuron = max(layers.activation_layer_sizes) ** (layers.height - 1)
        widths = [*layers.sizes, cells_per_neuron * max(layers.hidden_layer_sizes, default=0)]
        features = self.find(FeatureActivations)
        if features:
            widths.append(features.knots.size)
        return max(widths)

    @property
    def chunk_rows(self) -> int:
        """How many rows torch evaluates at once, so that the widest step takes a few megabytes."""
        return max(1, CHUNK_CELLS // self.cells_per_row)

    def signs(self) -> dict[str, np.ndarray]:
        """Return the signs that make a member monotone, by the name of their tensor."""
        if not self.directions.numbers:
            return {}
        signs = {}
        input_directions = np.array(self.directions.numbers)
        for part in self.parts:
            part_signs, input_directions = part.signs(input_directions, self.directions)
            signs.update(part_signs)
        return signs

    def fold(self, weights: Weights) -> list[folded.Step]:
        """Return the NumPy steps of a member that has these weights."""
        float64_weights = {}
        for name, array in weights.items():
            is_wide = array.ndim > 1 and array.shape[1] > _MAX_ROW_MAJOR_WIDTH
            float64_weights[name] = np.asarray(array, np.float64, order="F" if is_wide else "K")
        steps = (step for part in self.parts for step in part.fold(float64_weights))
        return folded.merge_scales(steps)

    def check_between(self, encoder: Encoder, n_outputs: int) -> None:
        """Raise ValueError unless the parts lead from these columns to that many outputs."""
        names = [component.name for component in self.components]
        require(len(set(names)) == len(names) and Layers.name in names, "a part is lost or doubled")
        require(self.n_numbers == encoder.n_numbers, "the network does not read these columns")
        if self.directions != Directions():
            counts = len(self.directions.numbers), *map(len, self.directions.layers)
            expected = self.n_numbers, *self.layers.sizes[1:]
            require(counts == expected, "the directions do not suit the layers")
        width = self.n_numbers
        for part in self.parts:
            width = part.width(width, encoder)
        require(width == n_outputs > 0, "the network's outputs do not suit the targets")


def _choose_directions(context: PartContext, layers: Layers) -> Directions:
    n_outputs = layers.sizes[-1]
    if context.loss.classifies:  # The logit of the first class falls as that of the second rises.
        output_directions = -alternating_directions(n_outputs)
    else:
        output_directions = np.ones(n_outputs)
    all_constrained = bool(context.directions.all()) and not context.encoder.n_levels
    return Directions.choose(
        context.directions, layers.hidden_layer_sizes, output_directions, all_constrained
    )
