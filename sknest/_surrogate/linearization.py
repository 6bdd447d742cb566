"""A member with a `Prior`, as a function of its unknowns, and its Jacobian by them, in NumPy.

A point is a vector of all the unknowns. An activation is a fixed curve plus a combination of the
curves in a basis, and the coefficients of that combination are the tensor ``prior.shapes{layer}``.
As in the folded form, a matrix has a row for each neuron and a column for each sample.
"""

import math
from typing import NamedTuple

import numpy as np

from sknest._model.architecture import Architecture
from sknest._model.folded import Inputs
from sknest._model.parts.base import Weights
from sknest._model.parts.inputs import Embeddings
from sknest._surrogate.prior import Prior, coefficients_name
from sknest._utils.shapes import grid_heights


class PreparedInputs(NamedTuple):
    """Some rows, carried through the member as far as no unknown affects them.

    If the first matrix is fixed, that is as far as the first layer's curves.
    """

    values: np.ndarray  # The layers' inputs, or else the first layer's fixed curves.
    basis_values: np.ndarray | None  # The first layer's basis: (n_curves, n_neurons, n_rows).


class _GridPosition(NamedTuple):
    """Where the neurons' weighted sums lie among the knots. Both arrays are (n_neurons, n_rows).

    A table holds the heights of some curves, in the shape (n_curves, n_knots).
    """

    knot: np.ndarray  # The one to the left.
    fraction: np.ndarray  # Of the way to the next.

    def interpolate(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heights, and the rises between the two knots.

        The table has one curve for all neurons, or one for each.
        """
        n_curves, n_knots = table.shape
        flat_index = self.knot + n_knots * np.arange(n_curves)[:, None]
        left = table.take(flat_index)
        rise = table.take(flat_index + 1) - left
        return left + self.fraction * rise, rise

    def interpolate_all(self, table: np.ndarray) -> np.ndarray:
        """Return every curve's height for every neuron, of shape (n_curves, n_neurons, n_rows)."""
        left = table.take(self.knot, axis=1)
        heights = table.take(self.knot + 1, axis=1)
        heights -= left  # In place, as this array is large.
        heights *= self.fraction
        heights += left
        return heights


class _ForwardPass(NamedTuple):
    """The outputs, and what the backward pass needs of each layer whose matrix is trained."""

    outputs: np.ndarray
    inputs: dict[int, np.ndarray]  # What the matrix read.
    positions: dict[int, _GridPosition]  # Of its results, in a hidden layer.
    rises: dict[int, np.ndarray]  # Of the activation there, from knot to knot.


class Linearization:
    """Evaluates one member and its Jacobian at any point."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        prior = architecture.find(Prior)
        assert prior is not None
        layers = architecture.layers
        self.architecture = architecture
        self.prior = prior
        self.weights = {name: np.array(tensor, np.float64) for name, tensor in weights.items()}
        self.n_hidden_layers = len(prior.bases)
        self.n_knots = layers.activation_layer_sizes[0]
        self.spacing = layers.grid.spacing(self.n_knots)

        # Lay the unknowns out in one vector.
        self.slots = prior.unknown_slots(layers)
        self.slices = {}
        start = 0
        for slot in self.slots:
            stop = start + math.prod(slot.shape)
            self.slices[slot.name] = slice(start, stop)
            start = stop
        self.stored_point = np.concatenate([self.weights[slot.name].ravel() for slot in self.slots])

        # For each hidden layer, recover the fixed curves, and tabulate them and the basis.
        self.fixed_splines: list[np.ndarray] = []
        self.fixed_tables: list[np.ndarray] = []
        self.basis_tables: list[np.ndarray] = []
        for layer, basis in enumerate(prior.bases):
            splines = self.weights[grid_name(layer, "values")][:, 0]
            fixed = splines - self.weights[coefficients_name(layer)] @ basis
            distinct = fixed[:1] if (fixed == fixed[0]).all() else fixed
            self.fixed_splines.append(fixed)
            self.fixed_tables.append(self._tabulate(layer, distinct))
            self.basis_tables.append(self._tabulate(layer, basis))

    @property
    def has_constant_output(self) -> bool:
        """A target that has never varied leaves its weights at zero."""
        output_weight = self.weights[linear_name(self.n_hidden_layers, "weight")]
        return not output_weight.any(axis=1).all()

    def unpack(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of the unknowns by name. Any further axes of ``point`` come last."""
        return {
            slot.name: point[self.slices[slot.name]].reshape(slot.shape + point.shape[1:])
            for slot in self.slots
        }

    def tensors(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Return the member's tensors that depend on the unknowns."""
        tensors = self.unpack(point)
        for layer, basis in enumerate(self.prior.bases):
            splines = self.fixed_splines[layer] + tensors[coefficients_name(layer)] @ basis
            tensors[grid_name(layer, "values")] = splines[:, None]
        return tensors

    def prepare(self, X: np.ndarray) -> PreparedInputs:
        """Do the work on some encoded rows that is the same at every point."""
        x = Inputs(np, np.ascontiguousarray(X.T))
        values = x.columns[: self.architecture.n_numbers]
        embeddings = self.architecture.find(Embeddings)
        if embeddings is not None:
            for step in embeddings.fold(self.weights):
                values = step(values, x)
        if not self.prior.first_layer_is_fixed:
            return PreparedInputs(values, None)
        position = self._locate(_affine(self.weights, 0, values))
        fixed_values, _ = position.interpolate(self.fixed_tables[0])
        return PreparedInputs(fixed_values, position.interpolate_all(self.basis_tables[0]))

    def outputs(self, point: np.ndarray, inputs: PreparedInputs) -> np.ndarray:
        """Return an array of shape (n_outputs, n_rows)."""
        return self._forward(self.unpack(point), inputs).outputs

    def outputs_and_jacobian(
        self, point: np.ndarray, inputs: PreparedInputs
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs, and their derivatives of shape (n_unknowns, n_outputs, n_rows)."""
        tensors = self.unpack(point)
        forward = self._forward(tensors, inputs)
        n_outputs, n_rows = forward.outputs.shape
        jacobian = np.empty((len(point), n_outputs, n_rows))
        blocks = self.unpack(jacobian)

        # The derivatives by the current layer's neurons, of shape (n_neurons, n_outputs, n_rows).
        gradient = np.eye(n_outputs)[:, :, None].repeat(n_rows, axis=2)
        for layer in reversed(self._trained_layers):
            if layer < self.n_hidden_layers:
                basis_values = forward.positions[layer].interpolate_all(self.basis_tables[layer])
                _coefficient_jacobian(gradient, basis_values, blocks[coefficients_name(layer)])
                gradient = gradient * (forward.rises[layer] / self.spacing)[:, None]
            weight_name = linear_name(layer, "weight")
            np.multiply(gradient[:, None], forward.inputs[layer][:, None], out=blocks[weight_name])
            blocks[linear_name(layer, "bias")][:] = gradient
            flat_gradient = tensors[weight_name].T @ gradient.reshape(len(gradient), -1)
            gradient = flat_gradient.reshape(-1, n_outputs, n_rows)
        if inputs.basis_values is not None:
            _coefficient_jacobian(gradient, inputs.basis_values, blocks[coefficients_name(0)])
        return forward.outputs, jacobian

    @property
    def _trained_layers(self) -> range:
        """The layers whose matrices are unknowns. The last gives the outputs."""
        return range(self.prior.first_trained_layer, self.n_hidden_layers + 1)

    def _forward(self, tensors: Weights, prepared: PreparedInputs) -> _ForwardPass:
        values = prepared.values
        if prepared.basis_values is not None:
            coefficients = tensors[coefficients_name(0)]
            values = values + np.einsum("nc,cnr->nr", coefficients, prepared.basis_values)

        inputs, positions, rises = {}, {}, {}
        for layer in self._trained_layers:
            inputs[layer] = values
            values = _affine(tensors, layer, values)
            if layer < self.n_hidden_layers:
                learned = tensors[coefficients_name(layer)] @ self.basis_tables[layer]
                position = self._locate(values)
                values, rise = position.interpolate(self.fixed_tables[layer] + learned)
                rise[position.knot + position.fraction == 0] = 0  # It is flat left of the grid.
                positions[layer] = position
                rises[layer] = rise
        return _ForwardPass(values, inputs, positions, rises)

    def _tabulate(self, layer: int, splines: np.ndarray) -> np.ndarray:
        """Turn rows of spline coefficients into rows of heights at the knots."""
        interpolation = self.weights[grid_name(layer, "blend")]
        return np.ascontiguousarray(grid_heights(np, splines, interpolation, self.n_knots))

    def _locate(self, weighted_sums: np.ndarray) -> _GridPosition:
        steps = np.maximum(weighted_sums / self.spacing + self.n_knots // 2, 0)
        knot = np.fmin(steps, self.n_knots - 1).astype(np.intp)  # NaN takes the last knot.
        return _GridPosition(knot, steps - knot)


def grid_name(layer: int, tensor: str) -> str:
    """Return the full name of a tensor of a hidden layer's activation."""
    return f"network.activations.{layer}.levels.0.1.{tensor}"


def linear_name(layer: int, tensor: str) -> str:
    """Return the full name of a layer's weight or bias."""
    return f"network.linears.{layer}.{tensor}"


def _affine(tensors: Weights, layer: int, inputs: np.ndarray) -> np.ndarray:
    weight = tensors[linear_name(layer, "weight")]
    bias = tensors[linear_name(layer, "bias")]
    return weight @ inputs + bias[:, None]


def _coefficient_jacobian(gradient: np.ndarray, basis_values: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out``, of shape (n_activations, n_curves, n_outputs, n_rows)."""
    if len(out) == 1:  # The neurons share one activation, so their derivatives add up.
        np.einsum("nor,cnr->cor", gradient, basis_values, out=out[0])
    else:
        np.multiply(gradient[:, None], basis_values.swapaxes(0, 1)[:, :, None], out=out)
