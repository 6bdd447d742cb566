"""A member with a `Prior`, as a function of its unknowns, and its derivatives by them, in NumPy.

As in the folded form, a matrix has a row for each neuron and a column for each sample.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sknest._model.architecture import Architecture
from sknest._model.folded import Inputs
from sknest._model.parts.base import Weights
from sknest._model.parts.inputs import Embeddings
from sknest._surrogate.prior import Prior
from sknest._utils.shapes import grid_heights


class Given(NamedTuple):
    """Some rows, taken as far as no unknown bears on them."""

    h: np.ndarray
    curves: np.ndarray | None  # If the first matrix is held, its basis at (curve, neuron, row).


class _Place(NamedTuple):
    """Where some values lie on a grid."""

    knot: np.ndarray
    past: np.ndarray

    def read(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heights and rises of one function for all neurons, or of one for each."""
        at = self.knot + tables.shape[1] * np.arange(len(tables))[:, None]
        low = tables.take(at)
        rise = tables.take(at + 1) - low
        return low + self.past * rise, rise

    def read_each(self, tables: np.ndarray) -> np.ndarray:
        """Return the heights of every function at every value."""
        low, found = tables.take(self.knot, axis=1), tables.take(self.knot + 1, axis=1)
        found -= low
        found *= self.past
        found += low
        return found


class Linearization:
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        prior, layers = architecture.find(Prior), architecture.layers
        assert prior is not None
        self.architecture, self.prior = architecture, prior
        self.weights = {name: np.array(each, np.float64) for name, each in weights.items()}
        self.slots = prior.free_slots(layers) + prior.shape_slots()
        ends = np.cumsum([0, *(math.prod(slot.shape) for slot in self.slots)]).tolist()
        self.spans = {s.name: slice(*at) for s, at in zip(self.slots, pairwise(ends), strict=True)}
        self.start = np.concatenate([self.weights[slot.name].ravel() for slot in self.slots])
        self.n_knots = layers.activation_layer_sizes[0]
        self.spacing = layers.grid.spacing(self.n_knots)
        # Each layer's splines without their shapes, and then those and the basis at the knots.
        self.splines: list[np.ndarray] = []
        self.rests: list[np.ndarray] = []
        self.bases: list[np.ndarray] = []
        for layer, basis in enumerate(prior.bases):
            values, blend = (self.weights[grid_name(layer, end)] for end in ("values", "blend"))
            self.splines.append(rest := values[:, 0] - self.weights[f"prior.shapes{layer}"] @ basis)
            distinct = rest[:1] if (rest == rest[0]).all() else rest
            for tables, splines in (self.rests, distinct), (self.bases, basis):
                tables.append(np.ascontiguousarray(grid_heights(np, splines, blend, self.n_knots)))

    @property
    def has_flat_output(self) -> bool:
        """A target that has never varied leaves its weights at zero."""
        return not self.weights[f"network.linears.{len(self.bases)}.weight"].any(axis=1).all()

    def unpack(self, point: np.ndarray) -> dict[str, np.ndarray]:
        return {name: point[self.spans[name]].reshape(shape) for name, shape, *_ in self.slots}

    def tensors(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Return the member's tensors that depend on the unknowns."""
        found = self.unpack(point)
        for layer, (rest, basis) in enumerate(zip(self.splines, self.prior.bases, strict=True)):
            values = rest + found[f"prior.shapes{layer}"] @ basis
            found[grid_name(layer, "values")] = values[:, None]
        return found

    def given(self, X: np.ndarray) -> Given:
        x, embeddings = Inputs(np, np.ascontiguousarray(X.T)), self.architecture.find(Embeddings)
        h = x.columns[: self.architecture.n_numbers]
        for step in embeddings.fold(self.weights) if embeddings else ():
            h = step(h, x)
        if not self.prior.holds_first:
            return Given(h, None)
        place = self._locate(_affine(self.weights, 0, h))
        return Given(place.read(self.rests[0])[0], place.read_each(self.bases[0]))

    def outputs(self, point: np.ndarray, given: Given) -> np.ndarray:
        return self._forward(self.unpack(point), given)[0]

    def linearised(self, point: np.ndarray, given: Given) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs, and their derivatives at (unknown, output, row)."""
        tensors = self.unpack(point)
        outputs, inputs, visits = self._forward(tensors, given)
        jacobian = np.empty((len(point), *outputs.shape))
        blocks = {
            name: jacobian[self.spans[name]].reshape(*shape, *outputs.shape)
            for name, shape, *_ in self.slots
        }
        g = np.eye(len(outputs))[:, :, None].repeat(outputs.shape[1], axis=2)  # By each neuron.
        for layer in reversed(range(len(self.bases) + 1)):
            if layer in visits:
                place, rise = visits[layer]
                _by_shapes(g, place.read_each(self.bases[layer]), blocks[f"prior.shapes{layer}"])
                g = g * (rise / self.spacing)[:, None]
            if layer in inputs:
                name = f"network.linears.{layer}"
                np.multiply(g[:, None], inputs[layer][:, None], out=blocks[f"{name}.weight"])
                blocks[f"{name}.bias"][:] = g
                g = (tensors[f"{name}.weight"].T @ g.reshape(len(g), -1)).reshape(-1, *g.shape[1:])
        if given.curves is not None:
            _by_shapes(g, given.curves, blocks["prior.shapes0"])
        return outputs, jacobian

    def _forward(
        self, tensors: Weights, given: Given
    ) -> tuple[np.ndarray, dict[int, np.ndarray], dict[int, tuple[_Place, np.ndarray]]]:
        """Return the outputs, what each free matrix read, and where its results met the grid."""
        h, inputs, visits = given.h, {}, {}
        if given.curves is not None:
            h = h + np.einsum("uc,cur->ur", tensors["prior.shapes0"], given.curves)
        for layer in range(self.prior.holds_first, len(self.bases) + 1):
            inputs[layer], h = h, _affine(tensors, layer, h)
            if layer < len(self.bases):
                tables = self.rests[layer] + tensors[f"prior.shapes{layer}"] @ self.bases[layer]
                place = self._locate(h)
                h, rise = place.read(tables)
                visits[layer] = place, rise * (place.knot + place.past > 0)  # Flat on the left.
        return h, inputs, visits

    def _locate(self, z: np.ndarray) -> _Place:
        steps = np.maximum(z / self.spacing + self.n_knots // 2, 0)
        knot = np.fmin(steps, self.n_knots - 1).astype(np.intp)  # NaN takes the last knot.
        return _Place(knot, steps - knot)


def grid_name(layer: int, tensor: str) -> str:
    return f"network.activations.{layer}.levels.0.1.{tensor}"


def _affine(tensors: Weights, layer: int, h: np.ndarray) -> np.ndarray:
    name = f"network.linears.{layer}"
    return tensors[f"{name}.weight"] @ h + tensors[f"{name}.bias"][:, None]


def _by_shapes(g: np.ndarray, curves: np.ndarray, out: np.ndarray) -> None:
    if len(out) == 1:
        np.einsum("uor,cur->cor", g, curves, out=out[0])
    else:
        np.multiply(g[:, None], curves.swapaxes(0, 1)[:, :, None], out=out)
