"""Describe a member to the kernels: one flat array of parameters, and where each part lies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknest._kernels import network, pieces, regularize
from sknest._kernels.inputs import EMBEDDING
from sknest._kernels.simd import TILE, padded
from sknest._model import monotone
from sknest._model.architecture import Architecture
from sknest._model.member import Member
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.trend import Trend
from sknest._model.parts.vote import Vote
from sknest._shapes import count_weights
from sknest.nn import NestActivation
from sknest.nn._maps import FixedMap, GridMap

_NO_WINDOWS = np.zeros(0, dtype=np.int64)
# In the order of the kernels, and of a stack.
_PARTS = FeatureActivations, Embeddings, LevelStatistics, Gains, Layers, Shortcut, Trend, Vote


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
    """The plan of one member. It refers to the member's tensors and holds none of their values."""

    def __init__(self, member: Member) -> None:
        a = member.architecture
        found: list[Any] = [getattr(member, kind.name, None) for kind in _PARTS]
        features, embeddings, _, gain, self.network, shortcut, self.trend, _ = found
        tables, statistics = a.find(Embeddings), a.find(LevelStatistics)
        embedded = zip(tables.columns, embeddings, strict=True) if tables else ()
        self.shape, self.dtype = a.layers, a.dtype
        self.tensors: list[Tensor] = list(member.parameters())
        for norm in self.network.norms:
            self.tensors += norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        self.starts = np.cumsum([0] + [padded(tensor.numel()) for tensor in self.tensors]).tolist()
        self._start_of = {id(t): start for t, start in zip(self.tensors, self.starts, strict=False)}

        n_channels = features.weight.shape[:2].numel() if features else 0
        n_weights = count_weights((1, *a.layers.activation_layer_sizes, 1))
        self._weights_shape = sum(a.layers.function_counts), a.layers.height - 1, n_weights
        layers, self._n_rows = self._layers(has_gains=gain is not None)
        sources, fixed_weights = self._sources()
        self.plan = network.Plan(
            layers=layers,
            n_numbers=a.n_numbers,
            lines=features.lines.double().numpy() if features else np.zeros((2, 0, 0)),
            n_channels=n_channels,
            feature_weight=self.start(features.weight if features else None),
            embeddings=self._embeddings(embedded, a.n_numbers + n_channels),
            n_statistics=statistics.n_outputs if statistics else 0,
            input_gain=self.start(gain),
            shortcut=self.start(shortcut),
            sources=sources,
            fixed_weights=fixed_weights,
            bounds=self._bounds(member),
        )

    def start(self, tensor: object) -> int:
        return -1 if tensor is None else self._start_of[id(tensor)]

    def gather(self) -> np.ndarray:
        """Return new ``params`` whose first row holds the tensors' present values."""
        params = _aligned((4, self.starts[-1]), self.dtype)
        for tensor, start in zip(self.tensors, self.starts, strict=False):
            values = tensor.detach().numpy()
            params[0, start : start + values.size] = values.ravel()
        return params

    def scratch(
        self, n_samples: int, n_columns: int, segments: np.ndarray
    ) -> tuple[pieces.Pieces, network.Work]:
        a = self.shape
        tables = pieces.allocate(a.activation_layer_sizes, np.zeros(self._weights_shape))
        length = capacity(n_samples)
        heights = n_columns, 1, self.plan.lines.shape[2], self._n_rows
        block, blocks = _aligned((sum(heights) + 2 * max(a.sizes), length), self.dtype), []
        for height in heights:
            blocks.append(block[:height])
            block = block[height:]
        columns, live, ramps, values = blocks
        moments = np.zeros((sum(a.hidden_layer_sizes), 2))
        flat = tables.weights.ravel(), tables.gradients.ravel()
        gradients = block.reshape(2, -1, length)
        sides = np.sort([segments["n_out"], segments["n_in"]], axis=0)
        short, long = sides.max(axis=1, initial=0).tolist()
        matrices = _aligned((2 * long + short, capacity(short)), self.dtype)
        work = network.Work(columns, live, ramps, values, gradients, moments, matrices, *flat)
        return tables, work

    def outputs(
        self,
        params: np.ndarray,
        tables: pieces.Pieces,
        work: network.Work,
        X: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        """Return the outputs for ``X[rows]``, as the network predicts."""
        n_outputs, size = self.shape.sizes[-1], work.values.shape[1]
        result = np.empty((len(rows), n_outputs), dtype=params.dtype)
        X, rows = read_only(X), read_only(rows)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            network.forward(
                params, self.plan, tables, work, X, batch, False, work.live, _NO_WINDOWS
            )
            result[start : start + size] = work.values[-n_outputs:, : len(batch)].T
        return result

    def _bounds(self, member: Member) -> np.ndarray:
        signs = member.architecture.signs()
        flat = np.full(self.starts[-1] if signs else 0, np.nan)
        for name, each in signs.items():
            flat[self._places(member.get_parameter(name))] = each.ravel()
        return monotone.bounds(flat).astype(self.dtype)

    def _layers(self, has_gains: bool) -> tuple[np.ndarray, int]:
        net, a = self.network, self.shape
        layers = np.zeros(len(net.linears), dtype=network.LAYER).view(np.recarray)
        source = a.n_inputs if has_gains else 0
        row, unit = source + a.n_inputs, 0
        for index, (layer, linear) in enumerate(zip(layers, net.linears, strict=True)):
            layer.n_in, layer.n_out = a.sizes[index : index + 2]
            layer.weight, layer.bias = self.start(linear.weight), self.start(linear.bias)
            layer.input, layer.linear, layer.unit, layer.gain = source, row, unit, -1
            if index < len(a.hidden_layer_sizes):
                first = {"network": 0, "layer": index, "neuron": unit}[a.activation_sharing]
                layer.function = first if a.height > 1 else -1
                layer.per_neuron = a.activation_sharing == "neuron"
                layer.activated = row = row + layer.n_out
                if a.batch_norm:
                    norm, row = net.norms[index], row + layer.n_out
                    layer.gain, layer.shift = self.start(norm.weight), self.start(norm.bias)
                    layer.mean, layer.variance = map(
                        self.start, (norm.running_mean, norm.running_var)
                    )
            layer.output = source = row
            row, unit = row + layer.n_out, unit + layer.n_out
        return np.array(layers, dtype=network.LAYER), int(row)

    def _embeddings(self, tables: Any, row: int) -> np.ndarray:
        records = []
        for column, table in tables:
            records.append((column, self.start(table), table.shape[1], row))
            row += table.shape[1]
        return np.array(records, dtype=EMBEDDING)

    def _sources(self) -> tuple[np.ndarray, np.ndarray]:
        """Write the activations' weights as a constant plus a sparse linear map of ``params``."""
        fixed = np.zeros(self._weights_shape)
        places, terms = np.arange(fixed.size).reshape(fixed.shape), [np.zeros(0, network.SOURCE)]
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
    terms = np.empty(targets.size, dtype=network.SOURCE)
    terms["target"], terms["param"] = targets.ravel(), params.ravel()
    terms["coefficient"] = coefficient
    return terms


def _aligned(shape: tuple[int, int], dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size, itemsize = shape[0] * shape[1], np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, dtype=dtype)
    skip = -memory.__array_interface__["data"][0] % 64 // itemsize
    return memory[skip : skip + size].reshape(shape)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Numba would compile twice if only some arrays were read-only."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
