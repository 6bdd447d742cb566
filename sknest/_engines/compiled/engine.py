"""Epochs in Numba, on the module's and the optimiser's own tensors."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from skorch import NeuralNet

from sknest._engines.compiled.layout import ParameterLayout, layout_obstacle
from sknest._engines.compiled.optimizer_step import OptimizerStep
from sknest._engines.compiled.passes import BatchSource, PassWriter
from sknest._engines.dropout import N_WINDOWS, DropoutMask, draw_dropout
from sknest._engines.eager import EagerEngine
from sknest._kernels import availability, inputs
from sknest._kernels import losses as loss_kernels
from sknest._kernels.dense import FIRST_MOMENT, SECOND_MOMENT, VALUE
from sknest._kernels.simd import aligned_zeros
from sknest._kernels.tape import Batch, Tape
from sknest._model import losses
from sknest._model.parts.inputs import Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.terms import term_values
from sknest._rows.batches import Batches
from sknest._rows.encoded_data import EncodedData

# Work is counted in products of a weight and a row.
_WORK_PER_CALL = 2 * 10**9  # Ctrl-C is seen between calls, a few times a second.
_WORK_PER_ROW = 2000  # Beside its products.
_WORK_PER_ENTRY = 50  # Of a sparse row, for each unit that it feeds.

_ELEMENTWISE_LOSSES = {
    losses.Sigmoid: loss_kernels.SIGMOID,
    losses.SquaredError: loss_kernels.SQUARED_ERROR,
    losses.AbsoluteError: loss_kernels.ABSOLUTE_ERROR,
    losses.Huber: loss_kernels.ABSOLUTE_ERROR,  # Its threshold is the softness of the kink.
    losses.Poisson: loss_kernels.POISSON,
    losses.Gamma: loss_kernels.TWEEDIE,
    losses.Tweedie: loss_kernels.TWEEDIE,
    losses.Quantile: loss_kernels.QUANTILE,
}

# Options of torch's optimisers, each with the only value that the kernels follow.
_FIXED_OPTIMIZER_OPTIONS = {"amsgrad": False, "maximize": False, "decoupled_weight_decay": True}


class _PredictionTape(NamedTuple):
    """A tape that predicts some rows, what it reads, and what it writes."""

    tape: Tape
    source: BatchSource
    outputs: np.ndarray


class CompiledEngine(EagerEngine):
    """While it is open, the tensors are views of one flat array, which the kernels update."""

    name = "compiled"

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        if torch.device(net.device).type != "cpu":
            return f"device={str(net.device)!r}"
        if not net.solver.has_kernels:
            return f"solver={net.settings.solver!r}"
        if net.has_batch_callbacks():
            return "a callback that acts on batches"
        if type(net.loss) not in (*_ELEMENTWISE_LOSSES, losses.Softmax, losses.SoftLabels):
            return f"the loss {type(net.loss).__name__}"
        if options := _unsupported_options(net.optimizer_):
            return f"the optimizer's options {options}"
        # Numba comes last, because the first answer about it takes a call of a kernel.
        return net.user_edit() or layout_obstacle(net.module_) or availability.obstacle()

    def open(self, batches: Batches) -> None:
        """Move the weights and the optimiser's state into the flat array, and write the tape."""
        net = self.net
        data = batches.rows.data
        by_column = data.is_thin and self._can_update_by_column()
        self.layout = ParameterLayout(net.module_, by_column)
        self.params = aligned_zeros((4, self.layout.size), self.layout.dtype)
        self.step_counts = np.zeros(len(self.layout.tensors), dtype=np.float32)
        self._move_tensors_into_params()

        self.passes = PassWriter(self.layout, self.params, batches.max_size, data.X.shape[1])
        self.optimizer_step = OptimizerStep(
            self.layout, self.params, net.optimizer_, self.step_counts, len(batches)
        )
        self._predictions: dict[Batches, _PredictionTape] = {}
        self._training_data = data
        self.source = BatchSource(data.X, len(batches.order), self._term_values(data))
        self.steps_per_call = self._count_steps_per_call(data)
        self.dropout = self._allocate_dropout()

        self.tape = Tape()
        self.optimizer_step.write_before_forward(self.tape, self.source)
        self.passes.forward(self.tape, self.source, training=True, dropout=self.dropout)
        self._write_loss(data)
        self.passes.backward(self.tape, self.source, self.dropout)
        self.optimizer_step.write_step(self.tape)

    def _term_values(self, data: EncodedData) -> np.ndarray | None:
        """The terms do not change in training, so they are computed once for all rows."""
        if self.layout.term_ramps is None:
            return None
        return term_values(self.net.module_.terms, data.X)

    def _can_update_by_column(self) -> bool:
        """Tell whether the first layer can read and update only the columns that a batch has."""
        architecture = self.net.architecture
        if not all(isinstance(part, Gains | Layers) for part in architecture.parts):
            return False
        matrix = self.net.module_.network.linears[0].weight
        if architecture.directions.numbers or not matrix.requires_grad:
            return False
        for group in self.net.optimizer_.param_groups:
            if any(tensor is matrix for tensor in group["params"]):
                return not (group.get("orthogonal") or group.get("shrink"))
        return False

    def _move_tensors_into_params(self) -> None:
        """Make each tensor and its optimiser's state a view of the flat array, with its values."""
        for index, tensor in enumerate(self.layout.tensors):
            views = self.layout.views(self.params, tensor)
            tensor.data = views[VALUE].copy_(tensor.detach())
            if not isinstance(tensor, torch.nn.Parameter):
                continue
            state = self.net.optimizer_.state[tensor]
            state_views = {
                "exp_avg": views[FIRST_MOMENT],
                "exp_avg_sq": views[SECOND_MOMENT],
                "step": torch.from_numpy(self.step_counts[index : index + 1].reshape(())),
            }
            for name, view in state_views.items():
                if name in state:
                    view.copy_(state[name])
                state[name] = view

    def _count_steps_per_call(self, data: EncodedData) -> int:
        step = self.optimizer_step
        work_per_row = step.n_dense_params + _WORK_PER_ROW
        if self.layout.by_column:
            n_entries = int(self.source.X.indptr[-1])
            work_per_row += _WORK_PER_ENTRY * (self.layout.column_stride * n_entries // len(data.y))
        work_per_step = work_per_row * self.passes.capacity + step.n_muon_products
        return int(np.clip(_WORK_PER_CALL // work_per_step, 1, step.max_steps))

    def _allocate_dropout(self) -> DropoutMask | None:
        if not self.net.module_.network.dropout.p:
            return None
        n_units = sum(self.layout.layers.hidden_layer_sizes)
        return DropoutMask(
            factors=np.zeros((1, N_WINDOWS + self.passes.capacity), self.layout.dtype),
            windows=np.zeros((self.steps_per_call, n_units), np.int64),
        )

    def _write_loss(self, data: EncodedData) -> None:
        loss = self.net.loss
        outputs = self.passes.outputs
        grad = self.passes.output_gradient
        self.targets = loss_kernels.LossInputs(
            np.ascontiguousarray(data.y), np.ascontiguousarray(data.weight), loss_sum=np.zeros(1)
        )
        self.softness = np.zeros(len(outputs))

        self.tape.add(loss_kernels.clear_padding, grad, Batch.PADDED)
        arguments = outputs, self.targets, *self.source.batch, grad
        if isinstance(loss, losses.SoftLabels):
            self.tape.add(loss_kernels.soft_labels, *arguments)
        elif isinstance(loss, losses.Softmax):
            kernel = loss_kernels.two_classes if len(outputs) == 2 else loss_kernels.softmax
            self.tape.add(kernel, *arguments)
        else:
            kind = _ELEMENTWISE_LOSSES[type(loss)]
            options = _loss_options(loss, len(outputs))
            self.tape.add(loss_kernels.elementwise, *arguments, kind, options, self.softness)

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        self.source.order[: len(batches.order)] = batches.order
        self.targets.loss_sum[0] = 0.0
        softness = self.net.criterion_.softness
        self.softness[:] = 0.0 if softness is None else softness.numpy()

        for first in range(0, len(batches), self.steps_per_call):
            self.check_cancelled()
            stop = first + self.steps_per_call
            rate_factors = factors[first:stop]
            if self.dropout:
                drawn = self._draw_dropout(len(rate_factors), rng)
                self.dropout.factors[:] = drawn.factors
                self.dropout.windows[: len(rate_factors)] = drawn.windows
            self.optimizer_step.schedule(rate_factors)
            self.tape.play(batches.edges[first : stop + 1])
        self.optimizer_step.flush()

        for norm in self.net.module_.network.norms:
            norm.num_batches_tracked += len(batches)
        if self.net.callbacks:  # With no gradients it moves nothing, but a scheduler sees a step.
            self.net.optimizer_.zero_grad()
            self.net.optimizer_.step()
        return self.targets.loss_sum.item() / len(batches.order)

    def _draw_dropout(self, n_steps: int, rng: np.random.Generator) -> DropoutMask:
        p = self.net.module_.network.dropout.p
        n_units = sum(self.layout.layers.hidden_layer_sizes)
        return draw_dropout(p, n_steps, n_units, self.passes.capacity, self.layout.dtype, rng)

    def outputs(self, batches: Batches, training: bool = False) -> np.ndarray:
        if batches not in self._predictions:
            self._predictions[batches] = self._write_prediction(batches)
        tape, source, outputs = self._predictions[batches]
        source.order[:] = batches.order

        n_rows = len(batches.order)
        edges = np.append(np.arange(0, n_rows, self.passes.capacity), n_rows)
        for first in range(0, len(edges) - 1, self.steps_per_call):
            self.check_cancelled()
            tape.play(edges[first : first + self.steps_per_call + 1])
        return outputs.copy()

    def _write_prediction(self, batches: Batches) -> _PredictionTape:
        data = batches.rows.data
        terms = self.source.terms if data is self._training_data else self._term_values(data)
        X = data.X
        if self.layout.by_column:
            X = sparse.csr_array(X)  # X_val may be dense.
        n_rows = len(batches.order)
        source = BatchSource(X, n_rows, terms)
        outputs = np.zeros((n_rows, len(self.passes.outputs)), dtype=self.params.dtype)

        tape = Tape()
        self.passes.forward(tape, source, training=False, dropout=None)
        tape.add(inputs.scatter, self.passes.outputs, Batch.FIRST, Batch.SIZE, outputs)
        return _PredictionTape(tape, source, outputs)

    def close(self) -> None:
        """Give each tensor its own memory again."""
        for tensor in self.layout.tensors:
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        for state in self.net.optimizer_.state.values():
            for name, view in state.items():
                state[name] = view.clone(memory_format=torch.contiguous_format)


def _unsupported_options(optimizer: torch.optim.Optimizer) -> list[str]:
    """Return the names of the options that some group sets as the kernels cannot."""
    names = []
    for name, value in _FIXED_OPTIMIZER_OPTIONS.items():
        if any(group.get(name, value) != value for group in optimizer.param_groups):
            names.append(name)
    return names


def _loss_options(loss: losses.Loss, n_outputs: int) -> np.ndarray:
    """Return each output's power or quantile, or zeros for a loss that has neither."""
    if isinstance(loss, losses.LogLink):
        return np.full(n_outputs, loss.power, dtype=float)
    if loss.quantile_level is None:
        return np.zeros(n_outputs)
    return np.resize(loss.quantile_level, n_outputs).astype(float)
