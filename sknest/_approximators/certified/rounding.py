"""Prove how far a network's computed output can be from its exact one.

The code may be `predict`, or an export in float32 or float64, whose inputs are first rounded to its
type. Every operation may be off by one unit of rounding, and a fused multiply-add only leaves one
of those out. In float32, a neuron's products must be added pairwise, and its bias last. In float64
they may be added in any order before the bias.

On a tile, a forward pass bounds the error that each step adds, and the activations' slopes between
the exact and the computed arguments. A backward pass in interval arithmetic then carries each error
to the output.
"""

import math
from typing import NamedTuple

import numpy as np

from sknest._approximators.certified import spline
from sknest._approximators.certified.enclosure import NetworkEncloser
from sknest._approximators.certified.network import SplineLayer
from sknest._approximators.certified.scaled import ScaledNetwork, as_float32
from sknest._utils.affine_form import TINY, Basis
from sknest._utils.branch_and_bound import BoxBounds, maximize
from sknest._utils.intervals import Interval

_MARGIN = 1.01  # Covers products of errors, and the rounding of this analysis.
_MAX_OPERATIONS = 64  # Of one activation, any of which may underflow.
_HEADROOM = 2.0**-16  # Values must stay under this share of the largest float.
_SLOPE_ROUNDING = 2.0**-30  # Covers the backward pass's own rounding.
_LEAST_SHARE = 0.01
_MAX_TILE_VALUES = 2**24  # The tiles of one proof, times the numbers that each takes.


class _LayerErrors(NamedTuple):
    of_argument: np.ndarray  # What the layer itself adds to its activation's argument,
    of_value: np.ndarray  # and then to its value.
    whole_of_argument: np.ndarray  # With the errors of the earlier layers.
    slope: np.ndarray  # The middle and the radius of the activation's slopes.
    slope_radius: np.ndarray


class RoundingAnalysis:
    def __init__(self, scaled: ScaledNetwork, box: np.ndarray, float_type: type) -> None:
        self._scaled = scaled
        self._box = box
        self._enclose = NetworkEncloser(scaled, Basis(len(box)))
        self._is_float32 = float_type is np.float32
        limits: np.finfo = np.finfo(float_type)
        self._unit = _MARGIN * float(limits.eps) / 2
        self._underflow = float(limits.smallest_subnormal)
        self._largest = _HEADROOM * float(limits.max)

    def at_points(self, X: np.ndarray) -> np.ndarray:
        bounds, _ = self._on_tiles(X, X)
        return bounds

    def bound(self, tolerance: float) -> float:
        """Return a bound for the whole box. Stop once it is this near to that of some point."""
        n_values = self._scaled.network.weight.shape[1]
        max_tiles = _MAX_TILE_VALUES // ((n_values + 8) * (len(self._box) + 8))
        box = Interval(*self._box.T)
        return float(
            maximize(self._bound_boxes, box, tolerance=tolerance, max_boxes=max_tiles).bound
        )

    def _bound_boxes(self, tiles: Interval) -> BoxBounds:
        scaling = self._scaled.scaling
        widths = np.zeros(tiles.low.shape)
        widths[:, scaling.columns] = (scaling(tiles.high) - scaling(tiles.low)).T
        points = tiles.clip(tiles.middle)
        upper, causes = self._on_tiles(tiles.low, tiles.high)
        # A wide side also widens the enclosures in ways that the causes do not show.
        shares = causes / (causes.sum(axis=0) + TINY) + _LEAST_SHARE
        axes = (shares.T * np.sqrt(widths)).argmax(axis=1)
        return BoxBounds(upper, points, self.at_points(points), axes)

    @np.errstate(all="ignore")
    def _on_tiles(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds, and about how much of each is owed to the width along each axis.

        A bound is infinite where a value may overflow, or if the type lacks a constant.
        """
        causes = np.zeros(low.T.shape)
        network = self._scaled.network
        constants = self._scaled.constants()
        if self._is_float32 and (as_float32(constants) != constants).any():
            return np.full(len(low), np.inf), causes

        values, enclosed_layers = self._enclose.forward(self._enclose.inputs_of_tiles(low, high))
        magnitudes = values.magnitude
        input_errors = self._input_errors(low, high, magnitudes[: network.n_inputs])
        errors = input_errors  # How far each computed value can be from the exact one.
        layer_errors = []
        for layer, enclosed in zip(network.layers, enclosed_layers, strict=True):
            earlier, of_neurons, _ = np.vsplit(magnitudes, [len(errors), len(errors) + layer.width])
            arguments = Interval(enclosed.low, enclosed.high)
            own, total = self._layer_errors(layer, arguments, earlier + errors, errors, of_neurons)
            layer_errors.append(own)
            errors = np.vstack([errors, total])

        sizes = magnitudes + errors
        bound = self._sum_errors(network.weight, sizes)
        bound += self._unit * self._finite(abs(network.weight) @ sizes + abs(network.bias))
        gradient = network.weight.T
        radius = np.zeros_like(gradient)
        layers = zip(network.layers, enclosed_layers, layer_errors, strict=True)
        for layer, enclosed, own in reversed(list(layers)):
            gradient, of_values = np.vsplit(gradient, [layer.weight.shape[1]])
            radius, values_radius = np.vsplit(radius, [layer.weight.shape[1]])
            of_arguments = of_values * own.slope
            arguments_radius = abs(of_values) * own.slope_radius
            arguments_radius += values_radius * (abs(own.slope) + own.slope_radius)
            arriving = (abs(of_values) + values_radius) * own.of_value
            arriving += (abs(of_arguments) + arguments_radius) * own.of_argument
            bound += arriving.sum(axis=0)
            doubt = abs(of_values) * own.slope_radius * own.whole_of_argument
            causes += np.nan_to_num(doubt * enclosed.shares).sum(axis=1)
            gradient = gradient + layer.weight.T @ of_arguments
            radius = radius + abs(layer.weight.T) @ arguments_radius
        bound += ((abs(gradient) + radius) * input_errors).sum(axis=0)
        return np.where(np.isnan(bound[0]), np.inf, _MARGIN * bound[0]), causes

    def _finite(self, sizes: np.ndarray) -> np.ndarray:
        """Make infinite the sizes that are near to an overflow."""
        return np.where(sizes < self._largest, sizes, np.inf)

    def _input_errors(self, low: np.ndarray, high: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """An input is rounded to the type, and again after its centre and after its scale."""
        scaling = self._scaled.scaling
        largest = self._finite(np.maximum(abs(low), abs(high)).T[scaling.columns])
        of_x = (self._unit * largest + self._underflow) * scaling.scale
        return _MARGIN * of_x + 2 * self._unit * sizes + self._underflow

    def _sum_errors(self, weight: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Bound the rounding of ``weight @ values``, for values of these sizes."""
        n_terms = max(weight.shape[1], 1)
        n_roundings = 1 + math.ceil(math.log2(n_terms)) if self._is_float32 else n_terms
        return (
            n_roundings * self._unit * self._finite(abs(weight) @ sizes) + n_terms * self._underflow
        )

    def _layer_errors(
        self,
        layer: SplineLayer,
        arguments: Interval,
        earlier_sizes: np.ndarray,
        earlier_errors: np.ndarray,
        magnitudes: np.ndarray,
    ) -> tuple[_LayerErrors, np.ndarray]:
        """Also return the whole error of the neurons. `arguments` and `magnitudes` are exact."""
        inherited = abs(layer.weight) @ earlier_errors
        of_argument = self._sum_errors(layer.weight, earlier_sizes)
        # The bias is added, and then the position in spans takes a product and a sum.
        size = self._finite(arguments.magnitude + inherited + of_argument)
        of_argument += self._unit * (3 * size + spline.REACH)
        argument_error = inherited + of_argument
        arguments = arguments.widened(argument_error)

        spans_per_unit = layer.n_spans / (2 * spline.REACH)
        steps = np.diff(layer.coefficients)
        # Positions are rounded here too, so take a little more of the spans.
        wider = arguments.widened(_SLOPE_ROUNDING)
        first = spline.locate(wider.low, layer.n_spans).span
        last = spline.locate(wider.high, layer.n_spans).span
        highest_step = _largest_between(steps, first, last + 2)
        lowest_step = -_largest_between(-steps, first, last + 2)
        largest_step = np.maximum(highest_step, -lowest_step)
        largest_bend = _largest_between(abs(np.diff(steps)), first, last + 1)

        # A B-spline's slope lies between its steps, and changes by at most a bend in a span.
        middle = spline.locate(arguments.middle, layer.n_spans)
        _, slope = spline.evaluate(np, layer.coefficients, middle)
        change = largest_bend * spans_per_unit * wider.width / 2
        highest = np.minimum(slope + change, highest_step) * spans_per_unit
        lowest = np.maximum(slope - change, lowest_step) * spans_per_unit
        slope_radius = (highest - lowest) / 2 + _SLOPE_ROUNDING * largest_step * spans_per_unit
        slope = (highest + lowest) / 2
        passed_on = (abs(slope) + slope_radius) * argument_error

        # The operations of `spline.evaluate` round by 6 steps and 6 bends in all. Its slope, which
        # counts for each span beyond the ends, rounds by 6 steps and 9 bends.
        spans_beyond = (wider.magnitude - spline.REACH).clip(min=0) * spans_per_unit
        sizes = (
            6 * (largest_step + largest_bend) + (6 * largest_step + 9 * largest_bend) * spans_beyond
        )
        of_value = self._unit * self._finite(magnitudes + passed_on + sizes)
        of_value += _MAX_OPERATIONS * self._underflow * (1 + spans_beyond)
        return _LayerErrors(
            of_argument, of_value, argument_error, slope, slope_radius
        ), passed_on + of_value


def _largest_between(values: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the largest of ``values[first : last + 1]``, for each pair of positions."""
    positions = np.arange(len(values))
    from_each = np.where(positions >= positions[:, None], values, -np.inf)
    return np.maximum.accumulate(from_each, axis=1)[first, last]
