"""The design of a member: its parts, in order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model import folded
from sknest._model.monotone import Directions, in_turn
from sknest._model.parts.base import Attachment, Component, Part, PartContext, Slot, Weights
from sknest._model.parts.inputs import FeatureActivations
from sknest._model.parts.layers import Layers
from sknest._utils.rules import require

_Component = TypeVar("_Component", bound=Component)
CHUNK_CELLS = 2**21
_WIDE = 1000  # A wider matrix is folded by column, which is how sparse rows read it.


@dataclass(frozen=True, eq=False)
class Architecture:
    n_numbers: int  # The encoded columns that are not codes.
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
        for kind in part_kinds:
            if (part := kind.design(context)) is not None:
                width = part.width(context.width, context.encoder)
                context = context._replace(earlier=(*context.earlier, part), width=width)
        built = cls(context.encoder.n_numbers, context.earlier, dtype)
        hidden, n_outputs = built.layers.hidden_layer_sizes, built.layers.sizes[-1]
        outputs = -in_turn(n_outputs) if context.loss.classifies else np.ones(n_outputs)
        all_bound = context.directions.all() and not context.encoder.n_levels
        directions = Directions.choose(context.directions, hidden, outputs, bool(all_bound))
        attachments = (kind.design(context) for kind in attachment_kinds)
        return replace(built, directions=directions, attachments=tuple(filter(None, attachments)))

    @property
    def components(self) -> tuple[Component, ...]:
        return *self.parts, *self.attachments

    def find(self, kind: type[_Component]) -> _Component | None:
        return next((each for each in self.components if isinstance(each, kind)), None)

    @cached_property
    def layers(self) -> Layers:
        (layers,) = (part for part in self.parts if isinstance(part, Layers))
        return layers

    def slots(self) -> Iterator[Slot]:
        return (slot for component in self.components for slot in component.slots())

    @cached_property
    def n_parameters(self) -> int:
        return sum(math.prod(s.shape) for s in self.slots() if s.trained and not s.folds_away)

    @cached_property
    def chunk_rows(self) -> int:
        """The rows for torch to evaluate at once, so that the widest step takes a few megabytes."""
        layers, features = self.layers, self.find(FeatureActivations)
        units = 4 if layers.is_lookup else max(layers.activation_layer_sizes) ** (layers.height - 1)
        hidden = units * max(layers.hidden_layer_sizes, default=0)
        widest = max(*layers.sizes, hidden, features.knots.size if features else 0)
        return max(1, CHUNK_CELLS // widest)

    def signs(self) -> dict[str, np.ndarray]:
        """Return the signs that make a member monotone, by the name of their tensor."""
        found, given = {}, np.array(self.directions.numbers)
        for part in self.parts if self.directions.numbers else ():
            signs, given = part.signs(given, self.directions)
            found.update(signs)
        return found

    def fold(self, weights: Weights) -> list[folded.Step]:
        exact = {
            name: np.asarray(array, np.float64, "F" if array.shape[1:] > (_WIDE,) else "K")
            for name, array in weights.items()
        }
        return folded.merged(step for part in self.parts for step in part.fold(exact))

    def check_between(self, encoder: Encoder, n_outputs: int) -> None:
        """Raise ValueError unless the parts lead from these columns to that many outputs."""
        names = [component.name for component in self.components]
        require(len(set(names)) == len(names) and Layers.name in names, "a part is lost or doubled")
        require(self.n_numbers == encoder.n_numbers, "the network does not read these columns")
        counts = len(self.directions.numbers), *map(len, self.directions.layers)
        fits = counts in ((0,), (self.n_numbers, *self.layers.sizes[1:]))
        require(fits, "the directions do not suit the layers")
        width = self.n_numbers
        for part in self.parts:
            width = part.width(width, encoder)
        require(width == n_outputs > 0, "the network's outputs do not suit the targets")
