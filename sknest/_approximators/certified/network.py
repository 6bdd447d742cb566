"""A small NestNet of one output, in NumPy. Its inputs run from -1 to 1.

Each layer reads the inputs and all earlier neurons, and so does the output. A linear term then
costs one weight, and any neuron or layer can be added or removed on its own. The neurons of a layer
share one trained activation. Arrays have a column for each point.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sknest._approximators.certified import spline
from sknest._approximators.certified.spline import SplinePosition
from sknest._utils.rules import require

MAX_SPANS = 512


class SplineLayer(NamedTuple):
    weight: np.ndarray  # (width, n_earlier_values)
    bias: np.ndarray  # (width, 1)
    coefficients: np.ndarray  # (n_spans + 3,), of the activation.

    @property
    def width(self) -> int:
        return len(self.weight)

    @property
    def n_spans(self) -> int:
        return spline.count_spans(self.coefficients)


class NetworkValues(NamedTuple):
    output: np.ndarray  # (n_points,)
    values: np.ndarray  # The inputs, and then the neurons of each layer.
    positions: list[SplinePosition]  # In each layer's activation.
    slopes: list[np.ndarray]  # Of each layer's activation, for each span.


class SplineNetwork(NamedTuple):
    layers: tuple[SplineLayer, ...]
    weight: np.ndarray  # (1, n_values), of the output.
    bias: np.ndarray  # (1, 1)

    @property
    def n_inputs(self) -> int:
        return self.weight.shape[1] - sum(layer.width for layer in self.layers)

    @property
    def n_parameters(self) -> int:
        return sum(array.size for array in self._arrays())

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.forward(inputs).output

    def forward(self, inputs: np.ndarray) -> NetworkValues:
        values = inputs
        positions = []
        slopes = []
        for layer in self.layers:
            position = spline.locate(layer.weight @ values + layer.bias, layer.n_spans)
            neurons, slope = spline.evaluate(np, layer.coefficients, position)
            values = np.vstack([values, neurons])
            positions.append(position)
            slopes.append(slope)
        return NetworkValues((self.weight @ values + self.bias)[0], values, positions, slopes)

    def jacobian(self, forward: NetworkValues, factors: np.ndarray) -> np.ndarray:
        """Differentiate ``factors * output``, with a row for each of `parameters`."""
        values = forward.values
        jacobian = np.empty((self.n_parameters, len(factors)))
        *of_layers, of_weight, of_bias = np.split(jacobian, self._offsets())
        np.multiply(values, factors, out=of_weight)
        of_bias[:] = factors

        gradient = self.weight.T * factors  # By the values that the layers so far have made.
        for index, layer in reversed(list(enumerate(self.layers))):
            of_weight, of_bias, of_coefficients = of_layers[3 * index : 3 * index + 3]
            n_earlier = layer.weight.shape[1]
            gradient, of_neurons = gradient[:n_earlier], gradient[n_earlier:]
            position = forward.positions[index]
            of_coefficients[:] = spline.design_matrix(position, of_neurons, layer.n_spans)
            of_bias[:] = of_neurons * forward.slopes[index] * (layer.n_spans / (2 * spline.REACH))
            by_neuron = of_weight.reshape(layer.width, n_earlier, len(factors))
            np.multiply(of_bias[:, None], values[:n_earlier], out=by_neuron)
            gradient += layer.weight.T @ of_bias
        return jacobian

    def parameters(self) -> np.ndarray:
        return np.concatenate([array.ravel() for array in self._arrays()])

    def with_parameters(self, parameters: np.ndarray) -> "SplineNetwork":
        arrays = []
        start = 0
        for old in self._arrays():
            arrays.append(parameters[start : start + old.size].reshape(old.shape))
            start += old.size
        layers = [SplineLayer(*arrays[3 * i : 3 * i + 3]) for i in range(len(self.layers))]
        return SplineNetwork(tuple(layers), *arrays[-2:])

    def check(self) -> None:
        """Raise ValueError unless the shapes of a stored network fit together."""
        n_values = self.n_inputs
        for layer in self.layers:
            has_shapes = layer.weight.shape[1] == n_values and len(layer.bias) == layer.width
            require(has_shapes and layer.width > 0, "a layer does not fit the earlier ones")
            require(1 <= layer.n_spans <= MAX_SPANS, "an activation has too few or too many spans")
            n_values += layer.width

    def _arrays(self) -> Iterator[np.ndarray]:
        for layer in self.layers:
            yield from layer
        yield self.weight
        yield self.bias

    def _offsets(self) -> np.ndarray:
        """Return where each array but the first starts among the `parameters`."""
        return np.cumsum([array.size for array in self._arrays()])[:-1]
