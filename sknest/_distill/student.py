"""A student's shape and weights, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.architecture import Architecture
from sknest._model.monotone import Directions
from sknest._model.parts.base import Part, Weights
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._model.split_member import SplitMember
from sknest._utils.shapes import count_weights

ACTIVATION_LAYER_SIZES = (3,)
OUTPUT_LAYER = "network.linears.2"  # A student has two hidden layers.


class StudentSpec(NamedTuple):
    """What stays the same while a student is pruned."""

    max_parameters: int
    n_outputs: int
    height: int
    activation_init: str
    n_channels: int  # Of each column that has knots. 0 if there are no feature activations.

    def count_beyond_first_layer(self, first_width: Any, second_width: Any) -> Any:
        """Count all parameters but those of the inputs and of the first matrix. It broadcasts."""
        activation = (self.height - 1) * count_weights((1, *ACTIVATION_LAYER_SIZES, 1))
        second_layer = second_width * (first_width + 1)
        output_layer = self.n_outputs * (second_width + 1)
        return activation + first_width + second_layer + output_layer


def design(
    spec: StudentSpec,
    encoder: Encoder,
    knots: Sequence[np.ndarray],
    embedding_widths: Sequence[int],
    hidden_layer_sizes: tuple[int, ...],
    directions: Directions,
) -> Architecture:
    """Take the knots of each leading encoded column, and a width for each column of codes."""
    parts: list[Part] = []
    n_channels = len(knots) * spec.n_channels
    if n_channels:
        parts.append(PrunedFeatureActivations.of(knots, spec.n_channels))
    if embedding_widths:
        parts.append(Embeddings(encoder.n_numbers, encoder.n_levels, tuple(embedding_widths)))
    n_inputs = encoder.n_numbers + n_channels + sum(embedding_widths)
    parts.append(Gains(n_inputs, encoder.n_numbers, n_channels))
    layers = Layers(
        n_inputs=n_inputs,
        hidden_layer_sizes=hidden_layer_sizes,
        height=spec.height,
        activation_layer_sizes=ACTIVATION_LAYER_SIZES,
        activation_init=spec.activation_init,
        activation_sharing="network",
        batch_norm=False,
        output_bias=np.zeros(spec.n_outputs),
        constant_inputs=np.zeros(0, np.int64),
        constant_outputs=np.zeros(0, np.int64),
    )
    return Architecture(encoder.n_numbers, (*parts, layers), "float32", directions)


@dataclass(frozen=True, eq=False)
class Student:
    """Its first layer reads the numbers, then each column's channels, and then the embeddings."""

    encoder: Encoder
    architecture: Architecture
    weights: Weights  # A tensor that is not here has its initial value.

    @cached_property
    def split(self) -> SplitMember:
        split = SplitMember.of(self.architecture.fold(self.weights), self.encoder.n_numbers)
        assert split is not None
        return split

    @cached_property
    def knots(self) -> list[np.ndarray]:
        """The knots of each encoded column that has feature activations."""
        part = self.architecture.find(FeatureActivations)
        if part is None:
            return []
        return [row[: count + 1] for row, count in zip(part.knots, part.n_ramps, strict=True)]

    @cached_property
    def heights(self) -> list[np.ndarray]:
        """The channels of those columns at their knots, each as (n_knots, n_channels)."""
        part = self.architecture.find(FeatureActivations)
        if part is None:
            return []
        rises = part.weight_by_column(self.weights).transpose(0, 2, 1)
        heights = np.pad(rises.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        return [rows[: len(knots)] for rows, knots in zip(heights, self.knots, strict=True)]

    def embedding(self, column: int) -> np.ndarray:
        """Return the table of an encoded column of codes, with a row for each code from 0."""
        table = self.weights[f"embeddings.{column - self.encoder.n_numbers}"]
        return np.insert(table.astype(float), 0, 0, axis=0)

    def appended_inputs(self, column: int) -> np.ndarray:
        """Return the first layer's inputs that are an encoded column's channels or embedding."""
        n_numbers = self.encoder.n_numbers
        return n_numbers + np.flatnonzero(self.split.sources[n_numbers:] == column)

    def without_gains(self) -> "Student":
        """Merge the gains, which only help training, into the first matrix."""
        weights = dict(self.weights)
        weights["network.linears.0.weight"] = weights["network.linears.0.weight"] * weights["gain"]
        del weights["gain"]
        parts = tuple(part for part in self.architecture.parts if not isinstance(part, Gains))
        return Student(self.encoder, replace(self.architecture, parts=parts), weights)
