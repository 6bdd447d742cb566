"""The NestNet at the heart of a member."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model import pieces
from sknest._model.folded import Affine, EvenKnots, ReLU, Scale, Step
from sknest._model.monotone import Directions, Signed, between, in_turn, keeping
from sknest._model.parts.base import WEIGHTS, ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.settings import Settings
from sknest._utils import shapes
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

NORM_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Layers(Part):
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
    grid: shapes.Grid = shapes.GRID

    name = "network"
    parameters = (
        *("hidden_layer_sizes", "height", "batch_norm"),
        *("activation_layer_sizes", "activation_init", "activation_sharing"),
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
        """The functions in each distinct activation module."""
        hidden = self.hidden_layer_sizes if self.height > 1 else ()
        ones = (1,) * len(hidden)
        return {"network": ones[:1], "layer": ones, "neuron": hidden}[self.activation_sharing]

    @property
    def is_lookup(self) -> bool:
        return shapes.is_lookup(self.activation_layer_sizes, self.height, self.activation_init)

    def width(self, given: int, encoder: Encoder) -> int:
        shapes.check_nesting(self.activation_layer_sizes, self.height, sum(self.function_counts))
        require(given == self.n_inputs > 0, "the first layer and the columns differ in width")
        require(self.constant_inputs.max(initial=-1) < given, "a constant input does not exist")
        require(self.constant_outputs.max(initial=-1) < self.sizes[-1], "an output does not exist")
        return self.sizes[-1]

    def slots(self) -> Iterator[Slot]:
        for layer, (n_in, n_out) in enumerate(pairwise(self.sizes)):
            yield Slot(f"network.linears.{layer}.weight", (n_out, n_in))
            yield Slot(f"network.linears.{layer}.bias", (n_out,))
        for index, n_functions in enumerate(self.function_counts):
            for level in range(self.height - 1):
                yield from self._level_slots(index, level, n_functions)
        for layer, width in enumerate(self.hidden_layer_sizes if self.batch_norm else ()):
            for name in "weight", "bias", "running_mean", "running_var":
                yield Slot(f"network.norms.{layer}.{name}", (width,), "running" not in name, True)
            yield Slot(f"network.norms.{layer}.num_batches_tracked", (), trained=False)

    def _level_slots(self, index: int, level: int, n_functions: int) -> Iterator[Slot]:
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

        shape = {name: getattr(self, name) for name in self.parameters}
        ends: dict[str, Any] = {"in_features": self.n_inputs, "out_features": self.sizes[-1]}
        network: Any = NestNet(**ends, **shape, generator=generator, dtype=dtype)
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

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        found = {}
        for layer, units in enumerate(directions.layers):
            found[f"network.linears.{layer}.weight"] = between(given, units)
            if self.batch_norm and layer < len(self.hidden_layer_sizes):
                found[f"network.norms.{layer}.weight"] = keeping(units)
            given = np.array(units)
        # A sub-network rises by the same means, at every level.
        maps = list(pairwise(map(in_turn, (1, *self.activation_layer_sizes, 1))))
        for name, shape, *_ in self.slots():
            if ".activations." in name and name.endswith(".weight"):
                found[name] = np.broadcast_to(between(*maps[int(name.split(".")[-2])]), shape)
        return found, given

    def fold(self, weights: Weights) -> list[Step]:
        functions = [self._functions(weights, i, n) for i, n in enumerate(self.function_counts)]
        steps: list[Step] = []
        for layer, width in enumerate(self.sizes[1:]):
            name = f"network.linears.{layer}"
            steps.append(Affine(weights[f"{name}.weight"], weights[f"{name}.bias"][:, None]))
            if layer == len(self.hidden_layer_sizes):
                break
            found = functions[layer % len(functions)] if functions else ReLU()
            steps.append(pieces.as_hinges(found, width) if isinstance(found, list) else found)
            if self.batch_norm:
                gain, shift, mean, variance = (
                    weights[f"network.norms.{layer}.{name}"][:, None]
                    for name in ("weight", "bias", "running_mean", "running_var")
                )
                gain = gain / np.sqrt(variance + self.norm_epsilon)
                steps.append(Scale(gain, shift - mean * gain))
        return steps

    def _functions(
        self, weights: Weights, index: int, count: int
    ) -> Step | list[pieces.ActivationPieces]:
        """Reduce one activation module to a grid's table, or to the pieces of each function."""
        n_knots, levels = self.activation_layer_sizes[0], []
        spacing = self.grid.spacing(n_knots)
        for level in range(self.height - 1):
            names = (slot.name for slot in self._level_slots(index, level, count))
            tensors = [weights[name] for name in names]
            if self.activation_init == "grid" and level == 0:
                packed, values, blend, *rest = tensors
                heights = shapes.grid_heights(np, values, blend, n_knots)
                if self.is_lookup:
                    return EvenKnots(spacing, heights[:, 0, :-1].copy(), np.diff(heights[:, 0]))
                hinges = shapes.grid_hinges(np, heights, spacing)
                tensors = [packed[:, :n_knots, None], packed[:, n_knots:], *hinges, *rest]
            levels.append(list(zip(tensors[::2], tensors[1::2], strict=True)))
        return [
            pieces.tabulate([[(weight[f], bias[f]) for weight, bias in maps] for maps in levels])
            for f in range(count)
        ]


def _is_matrix(tensor_name: str) -> bool:
    return ".linears." in tensor_name and tensor_name.endswith("weight")
