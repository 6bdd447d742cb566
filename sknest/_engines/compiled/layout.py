"""Describe a member to the kernels: one flat array of parameters, and where each part lies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknest._kernels import pieces, regularize
from sknest._kernels.activation import TERM
from sknest._kernels.inputs import EMBEDDING
from sknest._kernels.simd import LANES, TILE, padded
from sknest._model import monotone
from sknest._model.architecture import Architecture
from sknest._model.member import Member
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.trend import Trend
from sknest._utils.shapes import count_weights
from sknest.nn import NestActivation
from sknest.nn._maps import FixedMap, GridMap

# In the order of the kernels, and of a stack.
_PARTS = FeatureActivations, Embeddings, LevelStatistics, Gains, Layers, Shortcut, Trend


def unknown_part(architecture: Architecture) -> str | None:
    remaining = iter(_PARTS)
    for part in architecture.parts:
        if not any(kind is type(part) for kind in remaining):
            return f"the part {type(part).__name__}"
    return None


def capacity(n_samples: int) -> int:
    """Rows a power of two apart would compete for the same few lines of the cache."""
    return padded(n_samples) | TILE


def layout_obstacle(member: Member) -> str | None:
    """Name what the kernels lack for a member that still has the outline it was built with."""
    if part := unknown_part(member.architecture):
        return part
    layers = member.architecture.layers
    if layers.norm_epsilon != regularize.EPSILON:
        return f"batch norm with eps={layers.norm_epsilon}"
    shape = layers.activation_layer_sizes, layers.height - 1, sum(layers.function_counts)
    return None if pieces.can_tabulate(*shape) else "activations with so many possible pieces"


class Layout:
    """Where a member's tensors lie. It refers to them, and holds none of their values.

    A place is negative for a part that the member lacks.
    """

    def __init__(self, member: Member, by_column: bool = False) -> None:
        a = member.architecture
        found: list[Any] = [getattr(member, kind.name, None) for kind in _PARTS]
        features, embeddings, _, gain, self.network, shortcut, self.trend = found
        tables, statistics = a.find(Embeddings), a.find(LevelStatistics)
        self.shape, self.dtype, self.n_numbers = a.layers, a.dtype, a.n_numbers
        self.tensors: list[Tensor] = list(member.parameters())
        for norm in self.network.norms:
            self.tensors += norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        # For sparse rows the first matrix lies by column, with so many places for each.
        self.transposed = self.network.linears[0].weight if by_column else None
        self.pitch = -(-a.layers.sizes[1] // LANES) * LANES if by_column else 0
        sizes = (
            t.shape[1] * self.pitch if t is self.transposed else t.numel() for t in self.tensors
        )
        self.starts = np.cumsum([0, *map(padded, sizes)]).tolist()
        self._start_of = {id(t): start for t, start in zip(self.tensors, self.starts, strict=False)}

        self.gain, self.shortcut = self.start(gain), self.start(shortcut)
        self.features = self.start(features.weight if features else None)
        self.lines = (
            features.lines.double().contiguous().numpy() if features else np.zeros((2, 0, 0))
        )
        self.n_channels = features.weight.shape[:2].numel() if features else 0
        embedded = zip(tables.columns, embeddings, strict=True) if tables else ()
        self.embeddings = self._embeddings(embedded, a.n_numbers + self.n_channels)
        self.n_statistics = statistics.n_outputs if statistics else 0
        n_weights = count_weights((1, *a.layers.activation_layer_sizes, 1))
        self.weights_shape = sum(a.layers.function_counts), a.layers.height - 1, n_weights
        self.terms, self.fixed_weights = self._activation_terms()
        self.bounds = self._bounds(member)

    def start(self, tensor: object) -> int:
        return -1 if tensor is None else self._start_of[id(tensor)]

    def views(self, params: np.ndarray, tensor: Tensor) -> list[Tensor]:
        """Return a tensor's place in each row of ``params``."""
        rows = params[:, self.start(tensor) :]
        if tensor is self.transposed:
            n_out, n_in = tensor.shape
            places = [row[: n_in * self.pitch].reshape(n_in, -1).T[:n_out] for row in rows]
        else:
            places = [row[: tensor.numel()].reshape(tensor.shape) for row in rows]
        return list(map(torch.from_numpy, places))

    def _bounds(self, member: Member) -> np.ndarray:
        """Return the least and the most of each parameter, or nothing if all are free."""
        signs = member.architecture.signs()
        flat = np.full(self.starts[-1] if signs else 0, np.nan)
        for name, each in signs.items():
            flat[self._places(member.get_parameter(name))] = each.ravel()
        return monotone.bounds(flat).astype(self.dtype)

    def _embeddings(self, tables: Any, row: int) -> np.ndarray:
        records = []
        for column, table in tables:
            records.append((column, self.start(table), table.shape[1], row))
            row += table.shape[1]
        return np.array(records, dtype=EMBEDDING)

    def _activation_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Write the activations' weights as a constant plus a sparse linear map of ``params``."""
        fixed = np.zeros(self.weights_shape)
        places, terms = np.arange(fixed.size).reshape(fixed.shape), [np.zeros(0, TERM)]
        for activation in list(self.network.activations)[: len(self.shape.function_counts)]:
            assert isinstance(activation, NestActivation)
            own, places = np.split(places, [activation.n_functions])
            for level, maps in enumerate(activation.levels):
                free = own[:, level]
                for affine in maps.children():
                    target, free = np.split(free, [affine().shape[1]], axis=1)
                    if isinstance(affine, FixedMap):
                        fixed.flat[target] = affine.packed.numpy()
                    elif isinstance(affine, GridMap):
                        terms.append(self._grid_terms(affine, target))
                    else:
                        n_weights = affine.get_parameter("weight")[0].numel()
                        terms.append(_terms(target[:, :n_weights], self._places(affine.weight), 1))
                        terms.append(_terms(target[:, n_weights:], self._places(affine.bias), 1))
        return np.concatenate(terms), fixed.ravel()

    def _grid_terms(self, grid: GridMap, target: np.ndarray) -> np.ndarray:
        """Find what each value adds to the hinges' weights and the bias, by trying it alone."""
        values = self._places(grid.values).reshape(grid.values.shape)
        n_functions, n_units, n_values = values.shape
        matrix = torch.column_stack(grid.hinges(torch.from_numpy(np.eye(n_values)))).numpy()
        weights = target[:, :-n_units].reshape(n_functions, n_units, -1)
        entries = np.concatenate([weights, target[:, -n_units:, None]], axis=2)
        value, entry = matrix.nonzero()
        coefficients = np.tile(matrix[value, entry], n_functions * n_units)
        return _terms(entries[..., entry], values[..., value], coefficients)

    def _places(self, tensor: object) -> np.ndarray:
        assert isinstance(tensor, torch.Tensor)
        return self.start(tensor) + np.arange(tensor.numel())


def _terms(targets: np.ndarray, params: np.ndarray, coefficient: np.typing.ArrayLike) -> np.ndarray:
    terms = np.empty(targets.size, dtype=TERM)
    terms["target"], terms["param"] = targets.ravel(), params.ravel()
    terms["coefficient"] = coefficient
    return terms


def aligned(shape: tuple[int, int], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size, itemsize = shape[0] * shape[1], np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, dtype=dtype)
    skip = -memory.ctypes.data % 64 // itemsize
    return memory[skip : skip + size].reshape(shape)
