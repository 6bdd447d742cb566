"""Enclose a `ScaledNetwork`'s exact values over tiles, as `_certify.enclosure` does a regressor's.

Each value is an `AffineForm`. An activation acts as a chord or a parabola, and adds an error of its
own. A backward pass tells how much of each such error arrives at the output.
"""

from typing import NamedTuple

import numpy as np

from sknest._approximators.certified.network import SplineLayer
from sknest._approximators.certified.scaled import ScaledNetwork
from sknest._approximators.certified.spline import REACH
from sknest._certify.model import EnclosedModel
from sknest._certify.smooth_chord_error import SplineChordError
from sknest._model.folded import EvenPieces, Inputs
from sknest._utils.affine_form import TINY, AffineForm, Basis, Chord, Parabola
from sknest._utils.progress import blocks

_BLOCK_VALUES = 2**18  # About the most numbers in one temporary array.
_SHARE_OF_SLOPES = 1e-6
_CLOSE_PARABOLA = 0.1  # Its error, as a share of its bend. The chord's error is about half of that.


class EnclosedLayer(NamedTuple):
    """Each array has a row for each neuron, and a column for each tile."""

    low: np.ndarray  # The least and the greatest argument of the activation.
    high: np.ndarray
    affine_error: np.ndarray  # What the affine map adds to the remainder.
    slope: np.ndarray  # At which errors pass through the activation.
    activation_error: np.ndarray  # What the activation adds.
    shares: np.ndarray  # Of each axis in that error, along a first axis.


class NetworkEncloser:
    """A `TileEncloser`."""

    def __init__(self, scaled: ScaledNetwork, basis: Basis) -> None:
        self.basis = basis
        self.n_weights = scaled.network.n_parameters
        self._scaling, self._network = scaled
        self._activations = [_Activation(layer) for layer in self._network.layers]
        n_values = self._network.weight.shape[1]
        n_spans = max((layer.n_spans for layer in self._network.layers), default=0)
        # A sum of n terms is off by at most n 2^-53 times their sizes. It is taken several times.
        self._rounding = (n_values + n_spans + basis.n_terms + 16) * 2.0**-50
        self._block_tiles = _BLOCK_VALUES // ((n_values + 1) * (basis.n_terms + 1))

    def __call__(self, low: np.ndarray, high: np.ndarray) -> AffineForm:
        form, _ = self.with_causes(low, high)
        return form

    def with_causes(self, low: np.ndarray, high: np.ndarray) -> tuple[AffineForm, np.ndarray]:
        return self._outputs(self.inputs_of_tiles(low, high))

    def of_features(self, features: AffineForm) -> AffineForm:
        """Enclose the output, in the terms in which the features are given."""
        columns, centre, scale = self._scaling
        used = features.select(columns)
        inputs = AffineForm(
            (used.centre - centre) * scale, used.slopes * scale, used.remainder * scale
        )
        remainder = inputs.remainder + self._rounding * inputs.magnitude + TINY
        form, _ = self._outputs(inputs._replace(remainder=remainder))
        return form

    def _outputs(self, inputs: AffineForm) -> tuple[AffineForm, np.ndarray]:
        each_block = blocks(inputs.centre.shape[1], self._block_tiles)
        forms, causes = zip(
            *(self._output(inputs.of_boxes(rows)) for rows in each_block), strict=True
        )
        return AffineForm.concatenate(forms, axis=-1), np.concatenate(causes, axis=-1)

    def forward(self, inputs: AffineForm) -> tuple[AffineForm, list[EnclosedLayer]]:
        """Return the inputs with all the neurons after them."""
        values = inputs
        magnitudes = values.magnitude
        causes = np.zeros((self.basis.n_axes, *magnitudes.shape))  # Of the values' remainders.
        layers = []
        for layer, activation in zip(self._network.layers, self._activations, strict=True):
            z, affine_error = self._affine(layer.weight, layer.bias, values, magnitudes)
            least, greatest = z.interval(self._rounding)
            parabola = activation.parabola(least, greatest, self.basis.degree, self._rounding)
            neurons, slope, error = parabola.apply(z, self.basis, self._rounding)
            inherited = abs(layer.weight) @ causes
            sizes = self.basis.sizes_by_axis(z.slopes) + inherited
            shares = sizes / (sizes.sum(axis=0) + TINY)
            causes = np.hstack([causes, abs(slope) * inherited + error * shares])
            layers.append(EnclosedLayer(least, greatest, affine_error, slope, error, shares))
            values = AffineForm.concatenate([values, neurons], axis=-2)
            magnitudes = np.vstack([magnitudes, neurons.magnitude])
        return values, layers

    def inputs_of_tiles(self, low: np.ndarray, high: np.ndarray) -> AffineForm:
        first, last = self._scaling(low), self._scaling(high)
        slopes = np.zeros((self.basis.n_terms, *first.shape))
        slopes[self._scaling.columns, np.arange(len(first))] = (last - first) / 2
        remainder = self._rounding * np.maximum(abs(first), abs(last)) + TINY
        return AffineForm((first + last) / 2, slopes, remainder)

    def _affine(
        self, weight: np.ndarray, bias: np.ndarray, values: AffineForm, magnitudes: np.ndarray
    ) -> tuple[AffineForm, np.ndarray]:
        """Also return the rounding error that this adds."""
        error = self._rounding * (abs(weight) @ magnitudes + abs(bias)) + TINY
        remainder = abs(weight) @ values.remainder + error
        return AffineForm(weight @ values.centre + bias, weight @ values.slopes, remainder), error

    def _output(self, inputs: AffineForm) -> tuple[AffineForm, np.ndarray]:
        network = self._network
        values, layers = self.forward(inputs)
        output, remainder = self._affine(network.weight, network.bias, values, values.magnitude)
        # The forward pass's remainder is larger, and covers the rounding of the backward pass.
        remainder += self._rounding * 2 * (len(layers) + 1) * output.remainder

        # Any remainder that is not accounted for goes to the axes of the largest slopes.
        causes = _SHARE_OF_SLOPES * abs(output.slopes[: self.basis.n_axes, 0]) + TINY
        gradient = network.weight.T
        for layer, enclosed in zip(reversed(network.layers), reversed(layers), strict=True):
            gradient, of_neurons = np.vsplit(gradient, [layer.weight.shape[1]])
            of_arguments = of_neurons * enclosed.slope
            arriving = abs(of_neurons) * enclosed.activation_error
            remainder += (arriving + abs(of_arguments) * enclosed.affine_error).sum(axis=0)
            causes += (arriving * enclosed.shares).sum(axis=1)
            gradient = gradient + layer.weight.T @ of_arguments
        remainder += (abs(gradient) * inputs.remainder).sum(axis=0)
        causes *= remainder / causes.sum(axis=0)
        return output._replace(remainder=remainder), causes[:, None]


class _Activation:
    def __init__(self, layer: SplineLayer) -> None:
        span_width = 2 * REACH / layer.n_spans
        self._pieces = EvenPieces.of_spline(-REACH, span_width, layer.coefficients[None])
        self._errors = SplineChordError(self._pieces)

    def _evaluate(self, z: np.ndarray) -> np.ndarray:
        return self._pieces(z, Inputs(np, None))

    def parabola(self, low: np.ndarray, high: np.ndarray, degree: int, rounding: float) -> Parabola:
        """Over a wide interval, or without quadratic terms, it is the chord, with no bend."""
        if degree == 1:
            return self._chord(low, high, rounding)
        third_derivative, value_error = self._errors.smoothness(low, high, rounding)
        parabola = Parabola.through(self._evaluate, low, high, third_derivative, value_error)
        is_doubtful = ~(parabola.error <= _CLOSE_PARABOLA * abs(parabola.bend))
        chord = self._chord(low[is_doubtful][None], high[is_doubtful][None], rounding)
        is_better = chord.error[0] < parabola.error[is_doubtful]
        for of_parabola, of_chord in zip(parabola, chord, strict=True):
            of_parabola[is_doubtful] = np.where(is_better, of_chord[0], of_parabola[is_doubtful])
        return parabola

    def _chord(self, low: np.ndarray, high: np.ndarray, rounding: float) -> Parabola:
        below, above = self._errors(low, high, rounding)
        chord = Chord.between(self._evaluate(low), self._evaluate(high), high - low, below, above)
        radius = high / 2 - low / 2
        no_bend = np.zeros_like(low)
        middle = low / 2 + high / 2
        return Parabola(middle, radius, chord.centre, chord.slope * radius, no_bend, chord.error)


class EnclosedNetwork(EnclosedModel):
    def __init__(self, scaled: ScaledNetwork, basis: Basis) -> None:
        self._scaled = scaled
        input_scales = np.zeros(basis.n_axes)
        input_scales[scaled.scaling.columns] = scaled.scaling.scale[:, 0]
        enclose = NetworkEncloser(scaled, basis)
        self.enclose_features = enclose.of_features
        super().__init__(enclose, 1, input_scales, jumps={})

    def predict(self, points: np.ndarray) -> np.ndarray:
        return self._scaled(points)[:, None]
