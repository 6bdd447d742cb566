"""What solver="evidence" may change in a member's layers, and how freely."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._model.parts.base import Attachment, PartContext, Slot, Weights
from sknest._model.parts.layers import Layers
from sknest._surrogate import designs
from sknest._utils.rules import require
from sknest._utils.shapes import count_weights

if TYPE_CHECKING:
    import torch

MAX_UNKNOWNS = 4096
STARTS = {"prior.precisions": 1.0, "prior.noise": 1e-3}


@dataclass(frozen=True, eq=False)
class Prior(Attachment):
    """Each unknown is normal about zero, with a precision that its group shares.

    The unknowns are the layers' weights and biases, and then the shapes: how much of each curve in
    a basis is added to an activation.
    """

    holds_first: bool  # Whether the first matrix stays as it is, with one input for each neuron.
    n_shapes: tuple[int, ...]  # In each hidden layer: 1, or its width.
    bases: tuple[np.ndarray, ...]  # For each hidden layer, a curve's spline in each row.
    groups: tuple[int, ...]  # Of each unknown.
    n_outputs: int

    name = "prior"

    @classmethod
    def design(cls, context: PartContext) -> Self:
        sketch = context.params["design"]
        (layers,) = (part for part in context.earlier if isinstance(part, Layers))
        first, keys = int(bool(sketch.inputs)), list[Hashable]()
        _check_count(count_weights(layers.sizes[first:]), layers)
        for layer, (n_in, n_out) in list(enumerate(pairwise(layers.sizes)))[first:]:
            # With a prior for each input, one that does not matter is switched off.
            by_input = sketch.prunes or layer == first
            cells = product(range(n_out), range(n_in))
            keys += [("weight", layer, i * sketch.prunes, j * by_input) for i, j in cells]
            keys += ["bias"] * n_out
        n_shapes, bases = [], []
        for layer, width in enumerate(layers.hidden_layer_sizes):
            family = sketch.input_family if layer < first else sketch.family
            curves = family(designs.places())
            n_shapes.append(width if layer < first or sketch.own_shapes else 1)
            bases.append(np.concatenate(curves))
            for shape, (index, group) in product(range(n_shapes[-1]), enumerate(curves)):
                is_pooled = layer >= first and len(group) == 1  # One number tells too little.
                keys += [("shape", layer, 0 if is_pooled else shape, index)] * len(group)
        _check_count(len(keys), layers)
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        groups = tuple(numbers[key] for key in keys)
        return cls(bool(first), tuple(n_shapes), tuple(bases), groups, context.width)

    def free_slots(self, layers: Layers) -> list[Slot]:
        """List the layers' tensors that are unknowns."""
        return [slot for slot in layers.slots() if ".linears." in slot.name][2 * self.holds_first :]

    def shape_slots(self) -> list[Slot]:
        shapes = zip(self.n_shapes, map(len, self.bases), strict=True)
        return [Slot(f"prior.shapes{i}", shape, trained=False) for i, shape in enumerate(shapes)]

    def slots(self) -> Iterator[Slot]:
        yield from self.shape_slots()
        yield Slot("prior.precisions", (len(self.groups),), trained=False)
        yield Slot("prior.noise", (self.n_outputs,), trained=False)  # Its variance.

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        for name, shape, *_ in self.slots():
            start = torch.full(shape, STARTS.get(name, 0.0), dtype=dtype)
            built.register_buffer(name.removeprefix("prior."), start)
        return built

    def check_stored(self, layers: Layers, weights: Weights) -> None:
        """Raise ValueError unless a stored prior suits these layers and their tensors."""
        hidden, counts = layers.hidden_layer_sizes, layers.function_counts
        fits = len(hidden) == len(counts) == len(self.n_shapes) == len(self.bases)
        fits &= layers.is_lookup and not layers.batch_norm and len(hidden) >= self.holds_first
        fits &= self.n_outputs == layers.sizes[-1]
        require(fits, "the prior does not suit the layers")
        n_values = layers.grid.count_values(layers.activation_layer_sizes[0])
        for n_shapes, count, basis in zip(self.n_shapes, counts, self.bases, strict=True):
            require(n_shapes in (1, count) and basis.shape[1] == n_values, "a basis does not fit")
        require(not self.holds_first or self.n_shapes[0] == hidden[0], "an input has no shape")
        count = sum(math.prod(s.shape) for s in self.free_slots(layers) + self.shape_slots())
        require(len(self.groups) == count > max(self.groups), "an unknown has no prior")
        spreads = weights["prior.precisions"], weights["prior.noise"]
        require(all((each > 0).all() for each in spreads), "a variance is not positive")


def _check_count(count: int, layers: Layers) -> None:
    if count > MAX_UNKNOWNS:
        raise ValueError(
            f'solver="evidence" trains at most {MAX_UNKNOWNS:,} unknowns in a member, as its '
            f"memory grows with their square. With {layers.n_inputs:,} inputs and levels, one has "
            f"{count:,} or more. Select fewer columns, set a small hidden_layer_sizes, or use "
            'solver="auto".'
        )
