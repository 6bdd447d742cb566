"""Write a member's passes on a tape, as calls of kernels on the scratch of one batch."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as scipy_sparse

from sknest._engines.compiled.layout import Layout, aligned, capacity
from sknest._kernels import activation, dense, inputs, pieces, regularize, sparse
from sknest._kernels.tape import Batch, Tape

N, SIZE, STEP = Batch.PADDED, Batch.SIZE, Batch.STEP


class Source(NamedTuple):
    """An encoded table, and a place for the order in which to read its rows."""

    X: Any  # An array, or `sparse.Entries`.
    order: np.ndarray

    @classmethod
    def of(cls, X: Any, n_rows: int) -> "Source":
        X = (
            sparse.Entries(*map(np.ascontiguousarray, (X.indptr, X.indices, X.data)))
            if scipy_sparse.issparse(X)
            else np.ascontiguousarray(X)
        )
        return cls(X, np.zeros(n_rows, dtype=np.int64))

    @property
    def batch(self) -> tuple[np.ndarray, Batch, Batch]:
        return self.order, Batch.FIRST, SIZE


class Dropout(NamedTuple):
    mask: np.ndarray
    windows: np.ndarray  # For each step and hidden unit, a place in the mask.


class _Hidden(NamedTuple):
    """A hidden layer's values, as they come from its affine map, its activation and its norm."""

    linear: np.ndarray
    activated: np.ndarray
    output: np.ndarray
    first_unit: int  # Among those of all hidden layers.
    norm: tuple[int, ...]  # The places of its gain, shift, mean and variance, if it has them.
    moments: np.ndarray


class Program:
    def __init__(self, layout: Layout, params: np.ndarray, n_samples: int, n_columns: int) -> None:
        self.layout, self.params, self.capacity = layout, params, capacity(n_samples)
        a, net, n_inputs = layout.shape, layout.network, layout.shape.n_inputs
        if layout.pitch:  # The inputs are never written out.
            n_columns = n_inputs = 0
            self.rows = aligned((self.capacity, layout.pitch), params.dtype)
        self.columns, self.ramps = self._matrix(n_columns), self._matrix(layout.lines.shape[2])
        self.is_widened = layout.n_channels or len(layout.embeddings) or layout.n_statistics
        # The columns may end in codes that only other members read.
        self.inputs = self._matrix(n_inputs) if self.is_widened else self.columns[:n_inputs]
        self.scaled = self._matrix(n_inputs) if layout.gain >= 0 else self.inputs
        self.hidden: list[_Hidden] = []
        for index, width in enumerate(a.hidden_layer_sizes):
            linear, activated = self._matrix(width), self._matrix(width)
            names = ("weight", "bias", "running_mean", "running_var") if a.batch_norm else ()
            norm = tuple(layout.start(getattr(net.norms[index], name)) for name in names)
            values = linear, activated, self._matrix(width) if norm else activated
            first_unit = sum(a.hidden_layer_sizes[:index])
            self.hidden.append(_Hidden(*values, first_unit, norm, np.zeros((width, 2))))
        self.outputs, self.live = self._matrix(a.sizes[-1]), self._matrix(1)
        self._gradients = [self._matrix(max(n_inputs, *a.sizes[1:])) for _ in range(2)]
        self.output_gradient = self._gradients[0][: a.sizes[-1]]
        self.pieces = pieces.allocate(a.activation_layer_sizes, np.zeros(layout.weights_shape))

    def _matrix(self, height: int) -> np.ndarray:
        return aligned((height, self.capacity), self.params.dtype)

    def _maps(self) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
        """Return the places of each affine map's matrix and bias, its input and its output."""
        given = self.scaled, *(each.output for each in self.hidden)
        made = *(each.linear for each in self.hidden), self.outputs
        return [
            (self.layout.start(linear.weight), self.layout.start(linear.bias), x, z)
            for linear, x, z in zip(self.layout.network.linears, given, made, strict=True)
        ]

    def _functions(self, index: int) -> list[tuple[np.ndarray, np.ndarray, slice]]:
        """Return each table of a layer's activations, its count of knots, and its neurons."""
        layer, sharing = self.hidden[index], self.layout.shape.activation_sharing
        first = {"network": 0, "layer": index, "neuron": layer.first_unit}[sharing]
        neurons = [slice(i, i + 1) for i in range(len(layer.linear))]
        return [
            (self.pieces.tables[f, -1], self.pieces.n_knots[f, -1:], own)
            for f, own in enumerate(neurons if sharing == "neuron" else [slice(None)], first)
        ]

    def forward(self, tape: Tape, source: Source, training: bool, dropout: Dropout | None) -> None:
        params, layout = self.params, self.layout
        if self.pieces.weights.size:
            weights = self.pieces.weights.ravel()
            tape.add(activation.read_weights, params, layout.terms, layout.fixed_weights, weights)
            tape.add(pieces.tabulate, self.pieces)
        if not layout.pitch:
            self._inputs_forward(tape, source)
        if training and layout.shape.batch_norm:
            tape.add(regularize.mark_live, self.live, SIZE, N)
        for index, (weight, bias, x, z) in enumerate(self._maps()):
            if index == 0 and layout.pitch:
                places = weight, layout.gain
                tape.add(sparse.forward, params, *places, source.X, *source.batch, self.rows)
                tape.add(sparse.by_neuron, params, bias, self.rows, SIZE, z, N)
            else:
                tape.add(dense.multiply, params, weight, len(x), 1, bias, x, z, N)
            if index < len(self.hidden):
                self._hidden_forward(tape, index, training, dropout)
        if layout.shortcut >= 0:
            x, linear = self.columns[: layout.n_numbers], self.output_gradient
            tape.add(dense.multiply, params, layout.shortcut, len(x), 1, -1, x, linear, N)
            tape.add(dense.add, linear, self.outputs, N)

    def _inputs_forward(self, tape: Tape, source: Source) -> None:
        params, layout, columns, out = self.params, self.layout, self.columns, self.inputs
        read = sparse.densify if isinstance(source.X, sparse.Entries) else inputs.gather
        tape.add(read, source.X, *source.batch, columns, N)
        if self.is_widened:
            tape.add(inputs.gain_forward, params, -1, columns[: layout.n_numbers], out, N)
        if layout.n_channels:
            tape.add(inputs.features_forward, *self._features(), self._channels(out), N)
        if len(layout.embeddings):
            tape.add(inputs.embed_forward, params, layout.embeddings, columns, out, N)
        if count := layout.n_statistics:
            tape.add(inputs.gain_forward, params, -1, columns[-count:], out[-count:], N)
        if layout.gain >= 0:
            tape.add(inputs.gain_forward, params, layout.gain, out, self.scaled, N)

    def _features(self) -> tuple[Any, ...]:
        return self.params, self.layout.features, self.layout.lines, self.columns, self.ramps

    def _channels(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[self.layout.n_numbers :][: self.layout.n_channels]

    def _hidden_forward(
        self, tape: Tape, index: int, training: bool, dropout: Dropout | None
    ) -> None:
        params, (z, h, out, first_unit, norm, moments) = self.params, self.hidden[index]
        if self.layout.shape.height == 1:
            tape.add(activation.relu_forward, z, h, N)
        else:
            for table, n_knots, own in self._functions(index):
                tape.add(activation.table_forward, table, n_knots, z[own], h[own], N)
        if norm and training:
            tape.add(regularize.measure_batch, params, *norm[2:], h, self.live, SIZE, moments)
        elif norm:
            tape.add(regularize.recall_moments, params, *norm[2:], moments)
        if norm:
            tape.add(regularize.normalize_forward, params, *norm[:2], moments, h, out, N)
        if dropout:
            tape.add(regularize.drop, out, *dropout, STEP, first_unit, N)

    def backward(self, tape: Tape, source: Source, dropout: Dropout | None) -> None:
        """Set every gradient, from `output_gradient`."""
        params, layout = self.params, self.layout
        inputs_learn = layout.n_channels or len(layout.embeddings) or layout.gain >= 0
        if layout.shortcut >= 0:
            x = self.columns[: layout.n_numbers]
            tape.add(dense.weight_gradient, params, layout.shortcut, self.output_gradient, x, N)
        for index, (weight, bias, x, z) in reversed([*enumerate(self._maps())]):
            g, g_input = self._gradients[0][: len(z)], self._gradients[1][: len(x)]
            if index < len(self.hidden):
                self._hidden_backward(tape, index, self._gradients[1][: len(z)], g, dropout)
            tape.add(dense.bias_gradient, params, bias, g, N)
            if index == 0 and layout.pitch:
                places = weight, layout.gain
                tape.add(sparse.by_sample, g, SIZE, self.rows)
                tape.add(sparse.backward, params, *places, source.X, *source.batch, self.rows)
                continue
            tape.add(dense.weight_gradient, params, weight, g, x, N)
            if index or inputs_learn:
                tape.add(dense.multiply, params, weight, 1, len(x), -1, g, g_input, N)
        if not layout.pitch:
            self._inputs_backward(tape, self._gradients[1][: len(self.inputs)])
        if self.pieces.weights.size:
            tape.add(pieces.pull_back, self.pieces)
            tape.add(activation.credit_weights, params, layout.terms, self.pieces.gradients.ravel())

    def _hidden_backward(
        self, tape: Tape, index: int, g: np.ndarray, out: np.ndarray, dropout: Dropout | None
    ) -> None:
        params, (z, h, _, first_unit, norm, moments) = self.params, self.hidden[index]
        if dropout:
            tape.add(regularize.drop, g, *dropout, STEP, first_unit, N)
        if norm:
            tape.add(
                regularize.normalize_backward, params, *norm[:2], moments, h, g, self.live, SIZE
            )
        if self.layout.shape.height == 1:
            tape.add(activation.relu_backward, z, g, out, N)
        else:
            for table, n_knots, own in self._functions(index):
                tape.add(activation.table_backward, table, n_knots, z[own], g[own], out[own], N)

    def _inputs_backward(self, tape: Tape, g: np.ndarray) -> None:
        params, layout = self.params, self.layout
        if layout.gain >= 0:
            tape.add(inputs.gain_backward, params, layout.gain, self.inputs, g, N)
        if layout.n_channels:
            tape.add(inputs.features_backward, *self._features(), self._channels(g), N)
        if len(layout.embeddings):
            tape.add(inputs.embed_backward, params, layout.embeddings, self.columns, g, N)
