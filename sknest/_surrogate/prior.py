"""What solver="evidence" may change in a member's layers, and how freely."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._model.parts.base import Attachment, PartContext, Slot, Weights
from sknest._model.parts.layers import Layers
from sknest._surrogate.designs import Design, spline_positions
from sknest._utils.rules import require
from sknest._utils.shapes import count_weights

if TYPE_CHECKING:
    import torch

MAX_UNKNOWNS = 4096
INITIAL_VALUES = {"prior.precisions": 1.0, "prior.noise": 1e-3}


@dataclass(frozen=True, eq=False)
class Prior(Attachment):
    """Each unknown is normal about zero, with a precision that its group shares.

    The unknowns are the layers' weights and biases, and then the activations' coefficients, which
    say how much of each curve in a basis is added to an activation.
    """

    first_layer_is_fixed: bool  # Whether the first matrix is fixed, with one input for each neuron.
    n_activations: tuple[int, ...]  # The different ones in each hidden layer: 1, or its width.
    bases: tuple[np.ndarray, ...]  # For each hidden layer, a curve's spline in each row.
    groups: tuple[int, ...]  # The group of each unknown, numbered from 0.
    n_outputs: int

    name = "prior"

    @classmethod
    def design(cls, context: PartContext) -> Self:
        design: Design = context.params["design"]
        (layers,) = (part for part in context.earlier if isinstance(part, Layers))
        first_trained_layer = 1 if design.input_curves else 0
        # Check before the unknowns are listed too, as there may be far too many for that.
        _check_count(count_weights(layers.sizes[first_trained_layer:]), layers)

        # Give each unknown a label. Those with equal labels form a group.
        labels = _weight_labels(design, layers.sizes, first_trained_layer)
        activation_counts = []
        bases = []
        for layer, width in enumerate(layers.hidden_layer_sizes):
            is_input_layer = layer < first_trained_layer
            basis = design.input_basis if is_input_layer else design.basis
            curve_groups = basis(spline_positions())
            n_activations = width if is_input_layer or design.activation_per_neuron else 1
            labels += _coefficient_labels(layer, n_activations, curve_groups, is_input_layer)
            activation_counts.append(n_activations)
            bases.append(np.concatenate(curve_groups))
        _check_count(len(labels), layers)

        group_of_label = {label: group for group, label in enumerate(dict.fromkeys(labels))}
        return cls(
            first_layer_is_fixed=bool(design.input_curves),
            n_activations=tuple(activation_counts),
            bases=tuple(bases),
            groups=tuple(group_of_label[label] for label in labels),
            n_outputs=layers.sizes[-1],
        )

    @property
    def first_trained_layer(self) -> int:
        return 1 if self.first_layer_is_fixed else 0

    def unknown_slots(self, layers: Layers) -> list[Slot]:
        """List the tensors that hold the unknowns, in the order of `groups`."""
        linear_slots = [slot for slot in layers.slots() if ".linears." in slot.name]
        n_fixed = 2 * self.first_trained_layer  # A weight and a bias.
        return linear_slots[n_fixed:] + self._coefficient_slots()

    def slots(self) -> Iterator[Slot]:
        yield from self._coefficient_slots()
        yield Slot("prior.precisions", (len(self.groups),), trained=False)
        yield Slot("prior.noise", (self.n_outputs,), trained=False)  # Its variance.

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        module = torch.nn.Module()
        for slot in self.slots():
            tensor = torch.full(slot.shape, INITIAL_VALUES.get(slot.name, 0.0), dtype=dtype)
            module.register_buffer(slot.name.removeprefix("prior."), tensor)
        return module

    def check_stored(self, layers: Layers, weights: Weights) -> None:
        """Raise ValueError unless a stored prior suits these layers and their tensors."""
        widths = layers.hidden_layer_sizes
        suits_layers = (
            len(widths) == len(layers.function_counts) == len(self.n_activations) == len(self.bases)
            and len(widths) >= self.first_trained_layer
            and layers.is_lookup
            and not layers.batch_norm
            and self.n_outputs == layers.sizes[-1]
        )
        require(suits_layers, "the prior does not suit the layers")

        n_spline_values = layers.grid.count_values(layers.activation_layer_sizes[0])
        for layer, basis in enumerate(self.bases):
            suits_neurons = self.n_activations[layer] in (1, layers.function_counts[layer])
            require(suits_neurons and basis.shape[1] == n_spline_values, "a basis does not fit")
        if self.first_layer_is_fixed:
            require(self.n_activations[0] == widths[0], "an input has no shape")

        n_unknowns = sum(math.prod(slot.shape) for slot in self.unknown_slots(layers))
        has_groups = len(self.groups) == n_unknowns and max(self.groups) < n_unknowns
        require(has_groups, "an unknown has no prior")
        for name in ("prior.precisions", "prior.noise"):
            require((weights[name] > 0).all(), "a variance is not positive")

    def _coefficient_slots(self) -> list[Slot]:
        shapes = zip(self.n_activations, map(len, self.bases), strict=True)
        return [
            Slot(coefficients_name(layer), shape, trained=False)
            for layer, shape in enumerate(shapes)
        ]


def coefficients_name(layer: int) -> str:
    """Return the name of a hidden layer's coefficients, of shape (n_activations, n_curves)."""
    return f"prior.shapes{layer}"


def _weight_labels(
    design: Design, sizes: Sequence[int], first_trained_layer: int
) -> list[Hashable]:
    """Label the weights and then the biases of each trained layer."""
    labels: list[Hashable] = []
    for layer in range(first_trained_layer, len(sizes) - 1):
        n_inputs, n_neurons = sizes[layer], sizes[layer + 1]
        for neuron, column in product(range(n_neurons), range(n_inputs)):
            if design.prior_per_weight:
                labels.append(("weight", layer, neuron, column))
            elif layer == first_trained_layer:
                # With a prior for each input, one that does not matter is switched off.
                labels.append(("weight", layer, column))
            else:
                labels.append(("weight", layer))
        labels += ["bias"] * n_neurons
    return labels


def _coefficient_labels(
    layer: int, n_activations: int, curve_groups: list[np.ndarray], is_input_layer: bool
) -> list[Hashable]:
    """Label the coefficients of one hidden layer's activations."""
    labels: list[Hashable] = []
    for activation in range(n_activations):
        for index, curves in enumerate(curve_groups):
            if len(curves) == 1 and not is_input_layer:
                # One coefficient says too little about a precision, so the neurons pool theirs.
                labels.append(("coefficient", layer, index))
            else:
                labels += [("coefficient", layer, activation, index)] * len(curves)
    return labels


def _check_count(n_unknowns: int, layers: Layers) -> None:
    if n_unknowns > MAX_UNKNOWNS:
        raise ValueError(
            f'solver="evidence" trains at most {MAX_UNKNOWNS:,} unknowns in a member, as its '
            f"memory grows with their square. With {layers.n_inputs:,} inputs and levels, one has "
            f"{n_unknowns:,} or more. Select fewer columns, set a small hidden_layer_sizes, or use "
            'solver="auto".'
        )
