"""A member with a `Prior`, as a function of its unknowns, and its Jacobian by them, in NumPy.

A point is a vector of all the unknowns. An activation is a fixed curve plus a combination of the
curves in a basis, and the coefficients of that combination are the tensor ``prior.shapes{layer}``.
As in the folded form, a matrix has a row for each neuron and a column for each sample.
"""

import math
from typing import NamedTuple

import numpy as np

from sknest._model.architecture import Architecture
from sknest._model.folded import EvenPieces, Inputs
from sknest._model.parts.base import Weights
from sknest._model.parts.inputs import Embeddings
from sknest._surrogate.prior import Prior, coefficients_name


class PreparedInputs(NamedTuple):
    """Some rows, carried through the member as far as no unknown affects them.

    If the first matrix is fixed, that is as far as the first layer's curves.
    """

    values: np.ndarray  # The layers' inputs, or else the first layer's fixed curves.
    basis_values: np.ndarray | None  # The first layer's basis: (n_curves, n_neurons, n_rows).


class _Position(NamedTuple):
    """Where the neurons' weighted sums lie among the pieces. Both arrays are (n_neurons, n_rows).

    A table holds the polynomials of some curves, in the shape (degree + 1, n_curves, n_pieces).
    """

    piece: np.ndarray
    distance: np.ndarray  # From its start.

    def heights_and_slopes(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The table has one curve for all neurons, or one for each."""
        n_powers, n_curves, n_pieces = table.shape
        flat_index = self.piece + n_pieces * np.arange(n_curves)[:, None]
        *lower, highest = table.reshape(n_powers, -1).take(flat_index, axis=1)
        slopes = highest
        heights = highest * self.distance + lower.pop()
        while lower:  # Horner's rule, for a polynomial and for its derivative.
            slopes = slopes * self.distance + heights
            heights = heights * self.distance + lower.pop()
        return heights, slopes

    def all_heights(self, table: np.ndarray) -> np.ndarray:
        """Return every curve's height for every neuron, of shape (n_curves, n_neurons, n_rows)."""
        heights = table[-1].take(self.piece, axis=1)
        for coefficients in table[-2::-1]:
            heights *= self.distance  # In place, as this array is large.
            heights += coefficients.take(self.piece, axis=1)
        return heights


class _ForwardPass(NamedTuple):
    """The outputs, and what the backward pass needs of each layer whose matrix is trained."""

    outputs: np.ndarray
    inputs: dict[int, np.ndarray]  # What the matrix read.
    positions: dict[int, _Position]  # Of its results, in a hidden layer.
    slopes: dict[int, np.ndarray]  # Of the activation there.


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
        self.fixed_curves: list[EvenPieces] = []
        self.basis_tables: list[np.ndarray] = []
        for layer, basis in enumerate(prior.bases):
            splines = self.weights[grid_name(layer, "values")][:, 0]
            fixed = splines - self.weights[coefficients_name(layer)] @ basis
            distinct = fixed[:1] if (fixed == fixed[0]).all() else fixed
            self.fixed_splines.append(fixed)
            self.fixed_curves.append(self._pieces(layer, distinct))
            self.basis_tables.append(self._pieces(layer, basis).coefficients)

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
        position = self._locate(0, _affine(self.weights, 0, values))
        fixed_values, _ = position.heights_and_slopes(self.fixed_curves[0].coefficients)
        return PreparedInputs(fixed_values, position.all_heights(self.basis_tables[0]))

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
                basis_values = forward.positions[layer].all_heights(self.basis_tables[layer])
                _coefficient_jacobian(gradient, basis_values, blocks[coefficients_name(layer)])
                gradient = gradient * forward.slopes[layer][:, None]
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

        inputs, positions, slopes = {}, {}, {}
        for layer in self._trained_layers:
            inputs[layer] = values
            values = _affine(tensors, layer, values)
            if layer < self.n_hidden_layers:
                learned = tensors[coefficients_name(layer)] @ self.basis_tables[layer]
                table = self.fixed_curves[layer].coefficients + learned
                positions[layer] = self._locate(layer, values)
                values, slopes[layer] = positions[layer].heights_and_slopes(table)
        return _ForwardPass(values, inputs, positions, slopes)

    def _pieces(self, layer: int, splines: np.ndarray) -> EvenPieces:
        """Turn rows of spline coefficients into polynomials."""
        return self.architecture.layers.lookup_pieces(splines, self.weights, layer)

    def _locate(self, layer: int, weighted_sums: np.ndarray) -> _Position:
        return _Position(*self.fixed_curves[layer].locate(weighted_sums))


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
