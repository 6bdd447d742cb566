"""Write a member's forward and backward pass on a tape, as kernel calls on one batch's buffers."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as scipy_sparse

from sknest._engines.compiled.buffers import capacity
from sknest._engines.compiled.layout import ABSENT, ParameterLayout, RampLayout
from sknest._engines.dropout import DropoutMask
from sknest._kernels import activation, dense, inputs, pieces, regularize, sparse, spline
from sknest._kernels.simd import aligned_zeros
from sknest._kernels.tape import Batch, Tape

N_SAMPLES = Batch.SIZE
N_PADDED = Batch.PADDED


class BatchSource:
    """An encoded table as the kernels read it, and the order in which to read its rows."""

    def __init__(self, X: Any, n_rows: int, terms: np.ndarray | None) -> None:
        self.terms = terms  # The values of the member's terms, for each row of X.
        self.X: Any
        if scipy_sparse.issparse(X):
            arrays = X.indptr, X.indices, X.data
            self.X = sparse.CsrArrays(*(np.ascontiguousarray(array) for array in arrays))
        else:
            self.X = np.ascontiguousarray(X)
        self.order = np.zeros(n_rows, dtype=np.int64)  # Filled in before each pass over the rows.

    @property
    def batch(self) -> tuple[np.ndarray, Batch, Batch]:
        """The arguments ``order, first, n_samples`` of a kernel."""
        return self.order, Batch.FIRST, N_SAMPLES


class _NormLayout(NamedTuple):
    """Where a batch norm's tensors start in ``params``, and a buffer for its moments."""

    gains: int
    shifts: int
    means: int
    variances: int
    moments: np.ndarray


class _HiddenLayer(NamedTuple):
    """A hidden layer's values, as they come from its affine map, its activation and its norm."""

    linear: np.ndarray
    activated: np.ndarray
    output: np.ndarray
    first_unit: int  # Among those of all hidden layers.
    norm: _NormLayout | None


class _LinearLayer(NamedTuple):
    """Where an affine map's matrix and bias start in ``params``, and its two buffers."""

    weight: int
    bias: int
    x: np.ndarray
    out: np.ndarray


class PassWriter:
    """Owns the buffers of one batch. Each has a row for each neuron, and `capacity` columns."""

    def __init__(
        self, layout: ParameterLayout, params: np.ndarray, max_batch_size: int, n_columns: int
    ) -> None:
        self.layout = layout
        self.params = params
        self.capacity = capacity(max_batch_size)
        layers = layout.layers
        self.has_gains = layout.gain_start != ABSENT
        self.has_embeddings = len(layout.embeddings) > 0
        self.has_extra_inputs = bool(
            layout.n_channels or self.has_embeddings or layout.n_statistics
        )

        n_inputs = layers.n_inputs
        if layout.by_column:  # The inputs are never written out.
            n_columns = 0
            n_inputs = 0
            self.by_sample = aligned_zeros((self.capacity, layout.column_stride), params.dtype)
        self.columns = self._buffer(n_columns)
        self.terms = self._buffer(len(layout.term_ramps.n_ramps) if layout.term_ramps else 0)
        # The learned functions of the features and of the terms, each with the buffer they read.
        self.ramp_groups: list[tuple[RampLayout, np.ndarray]] = []
        if layout.feature_ramps:
            self.ramp_groups.append((layout.feature_ramps, self.columns))
        if layout.term_ramps:
            self.ramp_groups.append((layout.term_ramps, self.terms))
        most_ramps = max((ramps.lines.shape[2] for ramps, _ in self.ramp_groups), default=0)
        self.ramps = self._buffer(most_ramps)
        # The columns may end in codes that only other members read.
        self.inputs = self._buffer(n_inputs) if self.has_extra_inputs else self.columns[:n_inputs]
        self.scaled_inputs = self._buffer(n_inputs) if self.has_gains else self.inputs

        self.hidden = [self._hidden_layer(index) for index in range(len(layers.hidden_layer_sizes))]
        self.outputs = self._buffer(layers.sizes[-1])
        self.linears = self._linear_layers()
        self.sample_mask = self._buffer(1)

        # All affine maps share these two, for the gradients of their outputs and of their inputs.
        widest = max(n_inputs, *layers.sizes[1:])
        self._out_grad = self._buffer(widest)
        self._x_grad = self._buffer(widest)
        self.output_gradient = self._out_grad[: layers.sizes[-1]]

        activation_weights = np.zeros(layout.activation_weights_shape)
        self.pieces = pieces.allocate(layers.activation_layer_sizes, activation_weights)

    def _buffer(self, n_neurons: int) -> np.ndarray:
        return aligned_zeros((n_neurons, self.capacity), self.params.dtype)

    def _hidden_layer(self, index: int) -> _HiddenLayer:
        layout = self.layout
        width = layout.layers.hidden_layer_sizes[index]
        first_unit = sum(layout.layers.hidden_layer_sizes[:index])
        linear = self._buffer(width)
        activated = self._buffer(width)
        if not layout.layers.batch_norm:
            return _HiddenLayer(linear, activated, activated, first_unit, norm=None)
        module = layout.network.norms[index]
        norm = _NormLayout(
            gains=layout.start(module.weight),
            shifts=layout.start(module.bias),
            means=layout.start(module.running_mean),
            variances=layout.start(module.running_var),
            moments=np.zeros((width, 2)),
        )
        return _HiddenLayer(linear, activated, self._buffer(width), first_unit, norm)

    def _linear_layers(self) -> list[_LinearLayer]:
        layout = self.layout
        layer_inputs = [self.scaled_inputs, *(layer.output for layer in self.hidden)]
        layer_outputs = [*(layer.linear for layer in self.hidden), self.outputs]
        return [
            _LinearLayer(layout.start(module.weight), layout.start(module.bias), x, out)
            for module, x, out in zip(
                layout.network.linears, layer_inputs, layer_outputs, strict=True
            )
        ]

    def _activation_tables(self, index: int) -> list[tuple[np.ndarray, np.ndarray, slice]]:
        """Return each of a hidden layer's tables, with its count of knots and its neurons."""
        layer = self.hidden[index]
        sharing = self.layout.layers.activation_sharing
        if sharing == "network":
            neurons_by_function = {0: slice(None)}
        elif sharing == "layer":
            neurons_by_function = {index: slice(None)}
        else:
            width = len(layer.linear)
            neurons_by_function = {layer.first_unit + i: slice(i, i + 1) for i in range(width)}
        return [
            (self.pieces.tables[function, -1], self.pieces.n_knots[function, -1:], neurons)
            for function, neurons in neurons_by_function.items()
        ]

    def _splines(self, index: int) -> list[tuple[tuple[Any, ...], slice]]:
        """Return each of a hidden layer's splines, as its kernels take it, with its neurons."""
        module = self.layout.network.activations[index]._lookup
        n_functions, _, n_values = module.values.shape
        spans = np.array([module.start, module.span_width])
        splines = []
        for function in range(n_functions):
            first = self.layout.start(module.values) + function * n_values
            neurons = slice(None) if n_functions == 1 else slice(function, function + 1)
            splines.append(((self.params, first, module.n_spans, spans), neurons))
        return splines

    def _add_ramps(self, tape: Tape, kernel: Any, buffer: np.ndarray) -> None:
        """Call the forward or the backward kernel for the channels in the first layer's inputs."""
        for (start, lines, n_ramps, rows), x in self.ramp_groups:
            arguments = self.params, start, lines, n_ramps, x, self.ramps
            tape.add(kernel, *arguments, buffer[rows], N_PADDED)

    def forward(
        self, tape: Tape, source: BatchSource, training: bool, dropout: DropoutMask | None
    ) -> None:
        """Write the calls that set `outputs` for a batch of the source's rows."""
        params = self.params
        layout = self.layout
        if self.pieces.weights.size:
            weights = self.pieces.weights.ravel()
            tape.add(
                activation.weights_forward,
                params,
                layout.weight_terms,
                layout.fixed_weights,
                weights,
            )
            tape.add(pieces.tabulate, self.pieces)
        if not layout.by_column:
            self._inputs_forward(tape, source)
        if training and layout.layers.batch_norm:
            tape.add(regularize.mark_samples, self.sample_mask, N_SAMPLES, N_PADDED)

        for index, (weight, bias, x, out) in enumerate(self.linears):
            if index == 0 and layout.by_column:
                self._sparse_forward(tape, source)
            else:
                tape.add(dense.multiply, params, weight, len(x), 1, bias, x, out, N_PADDED)
            if index < len(self.hidden):
                self._hidden_forward(tape, index, training, dropout)

        if layout.shortcut_start != ABSENT:
            self._add_linear_map(tape, params, layout.shortcut_start)
        if layout.trend_slopes is not None:  # They are fixed, so they lie outside ``params``.
            self._add_linear_map(tape, layout.trend_slopes, start=0)

    def _inputs_forward(self, tape: Tape, source: BatchSource) -> None:
        params = self.params
        layout = self.layout
        columns = self.columns
        read = sparse.densify if isinstance(source.X, sparse.CsrArrays) else inputs.gather
        tape.add(read, source.X, *source.batch, columns, N_PADDED)
        if self.has_extra_inputs:
            self._copy(tape, columns[: layout.n_numbers], self.inputs)
        if source.terms is not None:
            tape.add(inputs.gather, source.terms, *source.batch, self.terms, N_PADDED)
        self._add_ramps(tape, inputs.features_forward, self.inputs)
        if self.has_embeddings:
            tape.add(
                inputs.embed_forward, params, layout.embeddings, columns, self.inputs, N_PADDED
            )
        if layout.n_statistics:
            self._copy(tape, columns[-layout.n_statistics :], self.inputs[-layout.n_statistics :])
        if self.has_gains:
            gains = layout.gain_start
            tape.add(inputs.gain_forward, params, gains, self.inputs, self.scaled_inputs, N_PADDED)

    def _copy(self, tape: Tape, x: np.ndarray, out: np.ndarray) -> None:
        """Copy with the kernel of the gains, so that there is one kernel less to compile."""
        tape.add(inputs.gain_forward, self.params, ABSENT, x, out, N_PADDED)

    def _sparse_forward(self, tape: Tape, source: BatchSource) -> None:
        params = self.params
        weight, bias, _, out = self.linears[0]
        gains = self.layout.gain_start
        tape.add(sparse.forward, params, weight, gains, source.X, *source.batch, self.by_sample)
        tape.add(sparse.to_neuron_rows, params, bias, self.by_sample, N_SAMPLES, out, N_PADDED)

    def _hidden_forward(
        self, tape: Tape, index: int, training: bool, dropout: DropoutMask | None
    ) -> None:
        layer = self.hidden[index]
        if self.layout.layers.height == 1:
            tape.add(activation.relu_forward, layer.linear, layer.activated, N_PADDED)
        elif self.layout.layers.is_spline:
            for arguments, neurons in self._splines(index):
                x = layer.linear[neurons]
                out = layer.activated[neurons]
                tape.add(spline.spline_forward, *arguments, x, out, N_PADDED)
        else:
            for table, knot_count, neurons in self._activation_tables(index):
                x = layer.linear[neurons]
                out = layer.activated[neurons]
                tape.add(activation.table_forward, table, knot_count, x, out, N_PADDED)
        if layer.norm:
            self._norm_forward(tape, layer.norm, layer.activated, layer.output, training)
        if dropout:
            self._dropout(tape, layer, layer.output, dropout)

    def _norm_forward(
        self, tape: Tape, norm: _NormLayout, x: np.ndarray, out: np.ndarray, training: bool
    ) -> None:
        running = self.params, norm.means, norm.variances
        if training:
            tape.add(
                regularize.batch_moments, *running, x, self.sample_mask, N_SAMPLES, norm.moments
            )
        else:
            tape.add(regularize.running_moments, *running, norm.moments)
        learned = self.params, norm.gains, norm.shifts
        tape.add(regularize.normalize_forward, *learned, norm.moments, x, out, N_PADDED)

    def _dropout(
        self, tape: Tape, layer: _HiddenLayer, values: np.ndarray, dropout: DropoutMask
    ) -> None:
        """It does the same to a layer's output and to the gradient of that."""
        tape.add(regularize.dropout, values, *dropout, Batch.STEP, layer.first_unit, N_PADDED)

    def _add_linear_map(self, tape: Tape, params: np.ndarray, start: int) -> None:
        """Add to the outputs the matrix at ``start`` times the table's numeric columns."""
        x = self.columns[: self.layout.n_numbers]
        product = self.output_gradient  # That buffer is free until the loss is taken.
        tape.add(dense.multiply, params, start, len(x), 1, ABSENT, x, product, N_PADDED)
        tape.add(dense.add, product, self.outputs, N_PADDED)

    def backward(self, tape: Tape, source: BatchSource, dropout: DropoutMask | None) -> None:
        """Write the calls that set every parameter's gradient, from `output_gradient`."""
        params = self.params
        layout = self.layout
        if layout.shortcut_start != ABSENT:
            weight = layout.shortcut_start
            x = self.columns[: layout.n_numbers]
            tape.add(dense.weight_gradient, params, weight, self.output_gradient, x, N_PADDED)

        inputs_have_weights = layout.n_channels or self.has_embeddings or self.has_gains
        for index in reversed(range(len(self.linears))):
            weight, bias, x, out = self.linears[index]
            out_grad = self._out_grad[: len(out)]
            if index < len(self.hidden):
                self._hidden_backward(tape, index, self._x_grad[: len(out)], out_grad, dropout)
            tape.add(dense.bias_gradient, params, bias, out_grad, N_PADDED)
            if index == 0 and layout.by_column:
                self._sparse_backward(tape, source, out_grad)
                continue
            tape.add(dense.weight_gradient, params, weight, out_grad, x, N_PADDED)
            if index > 0 or inputs_have_weights:  # The swapped strides transpose the matrix.
                x_grad = self._x_grad[: len(x)]
                tape.add(
                    dense.multiply, params, weight, 1, len(x), ABSENT, out_grad, x_grad, N_PADDED
                )

        if not layout.by_column:
            self._inputs_backward(tape, self._x_grad[: len(self.inputs)])
        if self.pieces.weights.size:
            tape.add(pieces.pull_back, self.pieces)
            gradients = self.pieces.gradients.ravel()
            tape.add(activation.weights_backward, params, layout.weight_terms, gradients)

    def _hidden_backward(
        self,
        tape: Tape,
        index: int,
        grad: np.ndarray,
        linear_grad: np.ndarray,
        dropout: DropoutMask | None,
    ) -> None:
        """Go from ``grad``, the gradient of the layer's output, to that of its affine map's."""
        layer = self.hidden[index]
        if dropout:
            self._dropout(tape, layer, grad, dropout)
        if layer.norm:
            learned = self.params, layer.norm.gains, layer.norm.shifts
            tape.add(
                regularize.normalize_backward,
                *learned,
                layer.norm.moments,
                layer.activated,
                grad,
                self.sample_mask,
                N_SAMPLES,
            )
        if self.layout.layers.height == 1:
            tape.add(activation.relu_backward, layer.linear, grad, linear_grad, N_PADDED)
        elif self.layout.layers.is_spline:
            for arguments, neurons in self._splines(index):
                buffers = layer.linear[neurons], grad[neurons], linear_grad[neurons]
                tape.add(spline.spline_backward, *arguments, *buffers, N_PADDED)
        else:
            for table, knot_count, neurons in self._activation_tables(index):
                buffers = layer.linear[neurons], grad[neurons], linear_grad[neurons]
                tape.add(activation.table_backward, table, knot_count, *buffers, N_PADDED)

    def _sparse_backward(self, tape: Tape, source: BatchSource, grad: np.ndarray) -> None:
        weight = self.linears[0].weight
        gains = self.layout.gain_start
        tape.add(sparse.to_sample_rows, grad, N_SAMPLES, self.by_sample)
        tape.add(
            sparse.backward, self.params, weight, gains, source.X, *source.batch, self.by_sample
        )

    def _inputs_backward(self, tape: Tape, grad: np.ndarray) -> None:
        params = self.params
        layout = self.layout
        if self.has_gains:
            tape.add(inputs.gain_backward, params, layout.gain_start, self.inputs, grad, N_PADDED)
        self._add_ramps(tape, inputs.features_backward, grad)
        if self.has_embeddings:
            tape.add(inputs.embed_backward, params, layout.embeddings, self.columns, grad, N_PADDED)
