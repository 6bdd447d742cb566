"""A member's hidden layers and output layer: the NestNet itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Affine, EvenPieces, ReLU, Scale, Step
from sknest._model.monotone import (
    Directions,
    SignsAndDirections,
    alternating_directions,
    gain_signs,
    matrix_signs,
)
from sknest._model.parts.activation_pieces import ActivationPieces, as_hinges, tabulate
from sknest._model.parts.base import WEIGHTS, ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.settings import Settings
from sknest._utils import shapes
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

NORM_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Layers(Part):
    """The design of a `sknest.nn.NestNet`. Every member has exactly one."""

    n_inputs: int
    hidden_layer_sizes: tuple[int, ...]
    height: int
    activation_layer_sizes: tuple[int, ...]
    activation_init: str
    activation_sharing: str
    batch_norm: bool
    output_bias: np.ndarray
    # These start with zero weights, so that a constant target is predicted exactly, and a column
    # that has not varied yet has no influence.
    constant_inputs: np.ndarray
    constant_outputs: np.ndarray
    norm_epsilon: float = NORM_EPSILON
    grid: shapes.KnotGrid = shapes.GRID

    name = "network"
    parameters = (
        "hidden_layer_sizes",
        "height",
        "batch_norm",
        "activation_layer_sizes",
        "activation_init",
        "activation_sharing",
    )

    @classmethod
    def design(cls, context: PartContext) -> Self:
        return cls(
            n_inputs=context.width,
            output_bias=context.output_bias,
            constant_inputs=context.encoder.constant_so_far,
            constant_outputs=context.constant_outputs,
            grid=context.params.get("grid", shapes.GRID),
            **{name: context.params[name] for name in cls.parameters},
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.n_inputs, *self.hidden_layer_sizes, len(self.output_bias)

    @property
    def function_counts(self) -> tuple[int, ...]:
        """The number of functions in each distinct activation module."""
        if self.height == 1 or not self.hidden_layer_sizes:
            return ()
        if self.activation_sharing == "network":
            return (1,)
        if self.activation_sharing == "layer":
            return (1,) * len(self.hidden_layer_sizes)
        return self.hidden_layer_sizes

    @property
    def is_lookup(self) -> bool:
        """Whether an activation is one grid, which is evaluated by looking up its values."""
        return shapes.is_lookup(self.activation_layer_sizes, self.height, self.activation_init)

    @property
    def is_spline(self) -> bool:
        """Whether an activation is a cubic spline. Any other is piecewise linear."""
        return shapes.is_spline(
            self.activation_layer_sizes, self.height, self.activation_init, self.grid
        )

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        shapes.check_nesting(self.activation_layer_sizes, self.height, sum(self.function_counts))
        require(n_inputs == self.n_inputs > 0, "the first layer and the columns differ in width")
        require(self.constant_inputs.max(initial=-1) < n_inputs, "a constant input does not exist")
        require(self.constant_outputs.max(initial=-1) < self.sizes[-1], "an output does not exist")
        return self.sizes[-1]

    def slots(self) -> Iterator[Slot]:
        for layer, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            yield Slot(f"network.linears.{layer}.weight", (n_out, n_in))
            yield Slot(f"network.linears.{layer}.bias", (n_out,))
        for index, n_functions in enumerate(self.function_counts):
            for level in range(self.height - 1):
                yield from self._level_slots(index, level, n_functions)
        if self.batch_norm:
            for layer, width in enumerate(self.hidden_layer_sizes):
                name = f"network.norms.{layer}"
                yield Slot(f"{name}.weight", (width,), folds_away=True)
                yield Slot(f"{name}.bias", (width,), folds_away=True)
                yield Slot(f"{name}.running_mean", (width,), trained=False, folds_away=True)
                yield Slot(f"{name}.running_var", (width,), trained=False, folds_away=True)
                yield Slot(f"{name}.num_batches_tracked", (), trained=False)

    def _level_slots(self, index: int, level: int, n_functions: int) -> Iterator[Slot]:
        """List the tensors of one level of nesting, in the activation module of this index."""
        if self.is_spline:
            n_values = self.grid.count_values(self.activation_layer_sizes[0])
            yield Slot(f"network.activations.{index}.levels.0.1.values", (n_functions, 1, n_values))
            return
        is_grid = self.activation_init == "grid" and level == 0
        for depth, (n_in, n_out) in enumerate(pairwise((1, *self.activation_layer_sizes, 1))):
            name = f"network.activations.{index}.levels.{level}.{depth}"
            if is_grid and depth == 0:
                yield Slot(f"{name}.packed", (n_functions, 2 * n_out), trained=False)
            elif is_grid and depth == 1:
                stride = self.grid.stride(n_in)
                yield Slot(f"{name}.values", (n_functions, n_out, self.grid.count_values(n_in)))
                yield Slot(f"{name}.blend", (stride + 1, 2 if stride == 1 else 4), trained=False)
            else:
                yield Slot(f"{name}.weight", (n_functions, n_out, n_in))
                yield Slot(f"{name}.bias", (n_functions, n_out))

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        from sknest.nn import NestNet

        network: Any = NestNet(
            in_features=self.n_inputs,
            out_features=self.sizes[-1],
            generator=generator,
            dtype=dtype,
            **{name: getattr(self, name) for name in self.parameters},
        )
        with torch.no_grad():
            network.linears[0].weight[:, self.constant_inputs.tolist()] = 0
            network.linears[-1].weight[self.constant_outputs.tolist()] = 0
            network.linears[-1].bias.copy_(torch.tensor(self.output_bias))
        for norm in network.norms:
            norm.eps = self.norm_epsilon
        if self.activation_init == "grid" and self.grid != shapes.GRID:
            for activation in network.activations[: len(self.function_counts)]:
                activation.levels[0] = activation._level("grid", generator, self.grid).to(dtype)
        return network

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return built(h)

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        """Only weights decay. Biases and the activations' shapes have no reason to be small."""
        if ".activations." in tensor_name:
            return ParamGroup("activations", settings.activation_lr_factor)
        return WEIGHTS if _is_matrix(tensor_name) else ParamGroup("biases")

    def is_hidden_matrix(self, tensor_name: str) -> bool:
        is_output = f".linears.{len(self.hidden_layer_sizes)}." in tensor_name
        return _is_matrix(tensor_name) and not is_output

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        signs = {}
        for layer, units in enumerate(directions.layers):
            signs[f"network.linears.{layer}.weight"] = matrix_signs(inputs, units)
            if self.batch_norm and layer < len(self.hidden_layer_sizes):
                signs[f"network.norms.{layer}.weight"] = gain_signs(units)
            inputs = np.array(units)
        return signs | self._activation_signs(), inputs

    def _activation_signs(self) -> dict[str, np.ndarray]:
        """An activation never falls if, at every level, its network keeps signs as the member's."""
        units = [alternating_directions(size) for size in (1, *self.activation_layer_sizes, 1)]
        signs = {}
        for slot in self.slots():
            if ".activations." in slot.name and slot.name.endswith(".weight"):
                depth = int(slot.name.split(".")[-2])
                matrix = matrix_signs(units[depth], units[depth + 1])
                signs[slot.name] = np.broadcast_to(matrix, slot.shape)
        return signs

    def fold(self, weights: Weights) -> list[Step]:
        activations = self._fold_activations(weights)
        steps: list[Step] = []
        for layer, activation in enumerate(activations):
            steps += [_fold_linear(weights, layer), activation]
            if self.batch_norm:
                steps.append(self._fold_batch_norm(weights, layer))
        steps.append(_fold_linear(weights, len(activations)))
        return steps

    def _fold_batch_norm(self, weights: Weights, layer: int) -> Scale:
        name = f"network.norms.{layer}"
        deviation = np.sqrt(weights[f"{name}.running_var"] + self.norm_epsilon)
        gain = weights[f"{name}.weight"] / deviation
        shift = weights[f"{name}.bias"] - weights[f"{name}.running_mean"] * gain
        return Scale(gain[:, None], shift[:, None])

    def _fold_activations(self, weights: Weights) -> list[Step]:
        """Return a step for each hidden layer. A module that layers share is reduced only once."""
        modules = range(len(self.function_counts))
        layers = list(enumerate(self.hidden_layer_sizes))
        if not modules:
            return [ReLU() for _ in layers]
        if self.is_lookup:
            tables = [self._fold_lookup(weights, index) for index in modules]
            return [tables[layer % len(tables)] for layer, _ in layers]
        pieces = [self._pieces(weights, index) for index in modules]
        return [as_hinges(pieces[layer % len(pieces)], width) for layer, width in layers]

    def _level_tensors(self, weights: Weights, index: int, level: int) -> list[np.ndarray]:
        slots = self._level_slots(index, level, self.function_counts[index])
        return [weights[slot.name] for slot in slots]

    def _fold_lookup(self, weights: Weights, index: int) -> EvenPieces:
        values = weights[f"network.activations.{index}.levels.0.1.values"]
        return self.lookup_pieces(values[:, 0], weights, index)

    def lookup_pieces(self, values: np.ndarray, weights: Weights, index: int) -> EvenPieces:
        """Return the functions that the activation of this index would be with these values.

        ``values`` has a row for each function. The result's coefficients are linear in them.
        """
        n_knots = self.activation_layer_sizes[0]
        start = self.grid.start(n_knots)
        if self.is_spline:
            return EvenPieces.of_spline(start, self.grid.span_width(n_knots), values)
        blend = weights[f"network.activations.{index}.levels.0.1.blend"]
        heights = shapes.grid_heights(np, values, blend, n_knots)
        return EvenPieces.of_heights(start, self.grid.spacing(n_knots), heights)

    def _pieces(self, weights: Weights, index: int) -> list[ActivationPieces]:
        """Reduce each function of one activation module to its linear pieces."""
        levels = []
        for level in range(self.height - 1):
            tensors = self._level_tensors(weights, index, level)
            if self.activation_init == "grid" and level == 0:
                tensors = self._grid_as_layers(tensors)
            levels.append(list(zip(tensors[::2], tensors[1::2], strict=True)))
        return [
            tabulate([[(weight[f], bias[f]) for weight, bias in maps] for maps in levels])
            for f in range(self.function_counts[index])
        ]

    def _grid_as_layers(self, tensors: list[np.ndarray]) -> list[np.ndarray]:
        """Rewrite the tensors of a grid's level as the weight and the bias of each affine map."""
        n_knots = self.activation_layer_sizes[0]
        packed, values, blend, *later_maps = tensors
        heights = shapes.grid_heights(np, values, blend, n_knots)
        second_map = shapes.grid_hinges(np, heights, self.grid.spacing(n_knots))
        return [packed[:, :n_knots, None], packed[:, n_knots:], *second_map, *later_maps]


def _fold_linear(weights: Weights, layer: int) -> Affine:
    name = f"network.linears.{layer}"
    return Affine(weights[f"{name}.weight"], weights[f"{name}.bias"][:, None])


def _is_matrix(tensor_name: str) -> bool:
    return ".linears." in tensor_name and tensor_name.endswith("weight")
