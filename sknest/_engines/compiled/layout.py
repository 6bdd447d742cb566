"""Describe a member to the kernels: one flat array of parameters, and where each part lies."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sknest._engines.parts import unknown_part
from sknest._kernels import pieces, regularize
from sknest._kernels.activation import TERM
from sknest._kernels.inputs import EMBEDDING
from sknest._kernels.simd import LANES, padded
from sknest._model import monotone
from sknest._model.member import Member
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.terms import TermActivations, ramp_lines
from sknest._model.parts.trend import Trend
from sknest._utils.shapes import count_weights
from sknest.nn import NestActivation
from sknest.nn._maps import FixedMap, GridMap

ABSENT = -1
"""The start of a tensor that the member lacks. Kernels take any negative start to mean that."""


def layout_obstacle(member: Member) -> str | None:
    """Name what the kernels lack for a member that still has the outline it was built with."""
    if part := unknown_part(member.architecture):
        return part
    layers = member.architecture.layers
    if layers.norm_epsilon != regularize.EPSILON:
        return f"batch norm with eps={layers.norm_epsilon}"
    if layers.is_spline:  # It has kernels of its own, and needs no table of pieces.
        return None
    n_functions = sum(layers.function_counts)
    if not pieces.can_tabulate(layers.activation_layer_sizes, layers.height - 1, n_functions):
        return "activations with so many possible pieces"
    return None


class RampLayout(NamedTuple):
    """The learned functions of the features, or those of the terms."""

    start: int  # Of their weights in ``params``.
    lines: np.ndarray  # (2, n_inputs, most ramps)
    n_ramps: np.ndarray  # (n_inputs,)
    rows: slice  # Of their channels, among the first layer's inputs.


class ParameterLayout:
    """Where a member's tensors lie in ``params``. It copies only values that stay fixed.

    With ``by_column``, the first layer's matrix is stored transposed, for sparse rows.
    """

    def __init__(self, member: Member, by_column: bool = False) -> None:
        architecture = member.architecture
        network: Any = member.network
        self.network = network
        self.layers = architecture.layers
        self.dtype = architecture.dtype
        self.n_numbers = architecture.n_numbers

        self.by_column = by_column
        self.transposed = self.network.linears[0].weight if by_column else None
        self.column_stride = -(-self.layers.sizes[1] // LANES) * LANES if by_column else 0

        self._place_tensors(member)
        self._describe_inputs(member)
        self.shortcut_start = self.start(getattr(member, Shortcut.name, None))
        self.trend_slopes: np.ndarray | None = None  # Flattened into one row, as in ``params``.
        if trend := getattr(member, Trend.name, None):
            self.trend_slopes = trend.slopes.numpy().astype(self.dtype).reshape(1, -1)

        # A spline's kernels read ``params``. Other activations are tabulated from their weights.
        self.tabulated_counts = () if self.layers.is_spline else self.layers.function_counts
        n_functions = sum(self.tabulated_counts)
        n_weights = count_weights((1, *self.layers.activation_layer_sizes, 1))
        self.activation_weights_shape = n_functions, self.layers.height - 1, n_weights
        self.weight_terms, self.fixed_weights = self._activation_terms()
        self.bounds = self._bounds(member)

    def _place_tensors(self, member: Member) -> None:
        """Put the tensors one after the other, each padded to whole tiles."""
        self.tensors: list[Tensor] = list(member.parameters())
        for norm in self.network.norms:
            self.tensors += [norm.get_buffer("running_mean"), norm.get_buffer("running_var")]

        self._ranges: dict[int, tuple[int, int]] = {}
        self.size = 0
        for tensor in self.tensors:
            if tensor is self.transposed:
                length = padded(tensor.shape[1] * self.column_stride)
            else:
                length = padded(tensor.numel())
            self._ranges[id(tensor)] = self.size, self.size + length
            self.size += length

    def _describe_inputs(self, member: Member) -> None:
        """The first layer reads numbers, channels of features and terms, embeddings, statistics."""
        first_row = self.n_numbers
        self.feature_ramps = None
        if features := member.architecture.find(FeatureActivations):
            built = getattr(member, features.name)
            self.feature_ramps = RampLayout(
                start=self.start(built.weight),
                lines=built.lines.double().contiguous().numpy(),
                n_ramps=features.n_ramps.astype(np.int64),
                rows=slice(first_row, first_row + features.n_outputs),
            )
            first_row += features.n_outputs

        self.term_ramps = None
        if terms := member.architecture.find(TermActivations):
            built = getattr(member, terms.name)
            self.term_ramps = RampLayout(
                start=self.start(built.weight),
                lines=ramp_lines(built.knots.double().numpy()),
                n_ramps=np.full(terms.n_terms, terms.n_knots - 1, np.int64),
                rows=slice(first_row, first_row + terms.n_outputs),
            )
            first_row += terms.n_outputs
        self.n_channels = first_row - self.n_numbers

        records = []
        if embeddings := member.architecture.find(Embeddings):
            tables = getattr(member, Embeddings.name)
            for column, table in zip(embeddings.columns, tables, strict=True):
                width = table.shape[1]
                records.append((column, self.start(table), width, first_row))
                first_row += width
        self.embeddings = np.array(records, dtype=EMBEDDING)

        statistics = member.architecture.find(LevelStatistics)
        self.n_statistics = statistics.n_outputs if statistics else 0
        self.gain_start = self.start(getattr(member, Gains.name, None))

    def start(self, tensor: object) -> int:
        return ABSENT if tensor is None else self._ranges[id(tensor)][0]

    def stop(self, tensor: Tensor) -> int:
        """Return the end of a tensor's range, its padding included."""
        return self._ranges[id(tensor)][1]

    def views(self, params: np.ndarray, tensor: Tensor) -> list[Tensor]:
        """Return a tensor's range in each row of ``params``, in the tensor's shape."""
        rows = params[:, self.start(tensor) :]
        if tensor is self.transposed:
            n_out, n_in = tensor.shape
            views = [row[: n_in * self.column_stride].reshape(n_in, -1).T[:n_out] for row in rows]
        else:
            views = [row[: tensor.numel()].reshape(tensor.shape) for row in rows]
        return [torch.from_numpy(view) for view in views]

    def _positions(self, tensor: object) -> np.ndarray:
        """Return the position in ``params`` of each of a tensor's values."""
        assert isinstance(tensor, torch.Tensor)
        return self.start(tensor) + np.arange(tensor.numel())

    def _bounds(self, member: Member) -> np.ndarray:
        """Return each parameter's lower and upper bound, or an empty array if all are free."""
        signs_by_name = member.architecture.signs()
        flat_signs = np.full(self.size if signs_by_name else 0, np.nan)
        for name, signs in signs_by_name.items():
            flat_signs[self._positions(member.get_parameter(name))] = signs.ravel()
        return monotone.bounds(flat_signs).astype(self.dtype)

    def _activation_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Write the activations' weights as a constant plus a sparse linear map of ``params``.

        Return the map's terms, and the constant. A target is an index into the flattened weights.
        """
        fixed = np.zeros(self.activation_weights_shape)
        all_targets = np.arange(fixed.size).reshape(fixed.shape)
        terms = [np.zeros(0, TERM)]
        distinct_activations = list(self.network.activations)[: len(self.tabulated_counts)]
        first_function = 0
        for activation in distinct_activations:
            assert isinstance(activation, NestActivation)
            functions = slice(first_function, first_function + activation.n_functions)
            first_function = functions.stop
            for level, affine_maps in enumerate(activation.levels):
                first_weight = 0
                for affine in affine_maps.children():
                    weights = slice(first_weight, first_weight + affine().shape[1])
                    first_weight = weights.stop
                    targets = all_targets[functions, level, weights]
                    if isinstance(affine, FixedMap):
                        fixed.flat[targets] = affine.packed.numpy()
                    elif isinstance(affine, GridMap):
                        terms.append(self._grid_terms(affine, targets))
                    else:
                        terms.append(self._free_terms(affine, targets))
        return np.concatenate(terms), fixed.ravel()

    def _free_terms(self, affine: Any, targets: np.ndarray) -> np.ndarray:
        """Each weight of the map is one parameter. The matrix comes first, and then the bias."""
        matrix_size = affine.weight[0].numel()
        matrix_terms = _terms(targets[:, :matrix_size], self._positions(affine.weight), 1)
        bias_terms = _terms(targets[:, matrix_size:], self._positions(affine.bias), 1)
        return np.concatenate([matrix_terms, bias_terms])

    def _grid_terms(self, grid: GridMap, targets: np.ndarray) -> np.ndarray:
        """Find what each value adds to the hinges' weights and the bias, by trying it alone."""
        positions = self._positions(grid.values).reshape(grid.values.shape)
        n_functions, n_units, n_values = positions.shape
        # One row for each value. The columns are a unit's weights, and then its bias.
        effects = torch.column_stack(grid.hinges(torch.from_numpy(np.eye(n_values)))).numpy()
        weight_targets = targets[:, :-n_units].reshape(n_functions, n_units, -1)
        unit_targets = np.concatenate([weight_targets, targets[:, -n_units:, None]], axis=2)
        values, entries = effects.nonzero()
        coefficients = np.tile(effects[values, entries], n_functions * n_units)
        return _terms(unit_targets[..., entries], positions[..., values], coefficients)


def _terms(targets: np.ndarray, positions: np.ndarray, coefficients: ArrayLike) -> np.ndarray:
    terms = np.empty(targets.size, dtype=TERM)
    terms["target"] = targets.ravel()
    terms["param"] = positions.ravel()
    terms["coefficient"] = coefficients
    return terms
