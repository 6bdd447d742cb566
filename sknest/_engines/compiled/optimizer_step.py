"""Write an optimiser's step on a tape."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknest._engines.compiled.buffers import capacity
from sknest._engines.compiled.layout import ParameterLayout
from sknest._engines.compiled.passes import BatchSource
from sknest._kernels import muon, optimizers, sparse
from sknest._kernels.simd import aligned_zeros
from sknest._kernels.tape import Batch, Tape

# The most steps in one call, and the most that are deferred: each goes through all before it.
_MAX_STEPS = 4096


class OptimizerStep:
    """Holds the optimiser's present settings, for each tensor that is not frozen.

    ``step_counts`` has the optimiser's count of steps for each of the layout's tensors.
    """

    def __init__(
        self,
        layout: ParameterLayout,
        params: np.ndarray,
        optimizer: torch.optim.Optimizer,
        step_counts: np.ndarray,
        n_batches: int,
    ) -> None:
        self.layout = layout
        self.params = params
        self.step_counts = step_counts
        self.max_steps = min(n_batches, _MAX_STEPS)
        self.rate_factors = np.zeros(self.max_steps)
        self._read_optimizer(optimizer)

        n_out = self.muon_segments["n_out"]
        n_in = self.muon_segments["n_in"]
        short = int(np.minimum(n_out, n_in).max(initial=0))
        long = int(np.maximum(n_out, n_in).max(initial=0))
        self.muon_scratch = aligned_zeros((2 * long + short, capacity(short)), params.dtype)
        self.n_muon_products = 4 * int(n_out @ n_in) * capacity(short)
        # The parameters that every step moves.
        self.n_dense_params = layout.size - layout.column_stride * layout.layers.n_inputs

        self.lazy_columns = None
        if layout.by_column:
            self.lazy_columns = _LazyColumns(layout, params, self.sparse_segments, self.max_steps)

    def _read_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Make a segment for each tensor that trains, and sort them by their kind of step."""
        tensors = self.layout.tensors
        group_of = {id(p): group for group in optimizer.param_groups for p in group["params"]}
        adam_indices, muon_indices, sparse_indices = [], [], []
        for index, tensor in enumerate(tensors):
            if not tensor.requires_grad or id(tensor) not in group_of:
                continue
            if tensor is self.layout.transposed:
                sparse_indices.append(index)
            elif group_of[id(tensor)].get("orthogonal"):
                muon_indices.append(index)
            else:
                adam_indices.append(index)

        self.trained_indices = adam_indices + muon_indices + sparse_indices
        self.segments = np.zeros(len(self.trained_indices), dtype=optimizers.SEGMENT)
        self.segments["step"] = self.step_counts[self.trained_indices]
        self.segments["rectify"] = isinstance(optimizer, torch.optim.RAdam)
        for segment, index in zip(self.segments, self.trained_indices, strict=True):
            self._fill_segment(segment, tensors[index], group_of[id(tensors[index])])

        edges = [len(adam_indices), len(adam_indices) + len(muon_indices)]
        self.adam_segments, self.muon_segments, self.sparse_segments = np.split(
            self.segments, edges
        )

    def _fill_segment(self, segment: Any, tensor: Tensor, group: dict[str, Any]) -> None:
        segment["start"] = self.layout.start(tensor)
        segment["stop"] = self.layout.stop(tensor)
        if group.get("orthogonal"):
            segment["n_out"], segment["n_in"] = tensor.shape
        segment["rate"] = group["lr"]
        segment["decay"] = group["weight_decay"]
        segment["beta1"], segment["beta2"] = group["betas"]
        segment["epsilon"] = group["eps"]
        segment["l1_penalty"] = group.get("shrink", 0.0)

    def write_before_forward(self, tape: Tape, source: BatchSource) -> None:
        """Write the calls that bring the weights which a batch will read up to date."""
        if self.lazy_columns:
            self.lazy_columns.write_catch_up(tape, source)

    def write_step(self, tape: Tape) -> None:
        """Write the calls that update the parameters, and clear their gradients."""
        params = self.params
        schedule = self.rate_factors, Batch.STEP
        tape.add(optimizers.adam, params, self.adam_segments, *schedule)
        for index in range(len(self.muon_segments)):
            matrix = params, self.muon_segments, index
            tape.add(muon.nesterov_momentum, *matrix)
            tape.add(muon.orthogonal_step, *matrix, self.muon_scratch, *schedule)
        if self.lazy_columns:
            tape.add(sparse.update, *self.lazy_columns.arguments, *schedule)
        if self.layout.bounds.size:
            tape.add(optimizers.clip_to_bounds, params, self.layout.bounds)

    def schedule(self, rate_factors: np.ndarray) -> None:
        """Take the learning rate's factor for each of the next steps, at most `max_steps`."""
        if self.lazy_columns and self.lazy_columns.n_steps + len(rate_factors) > self.max_steps:
            self.lazy_columns.catch_up_all()
        self.rate_factors[: len(rate_factors)] = rate_factors

    def flush(self) -> None:
        """Bring the tensors and the optimiser's state up to date with the steps so far."""
        self.step_counts[self.trained_indices] = self.segments["step"]
        if self.lazy_columns:
            self.lazy_columns.catch_up_all()


class _LazyColumns:
    """The first layer's matrix on sparse rows, whose columns take their steps when next read."""

    def __init__(
        self, layout: ParameterLayout, params: np.ndarray, segments: np.ndarray, max_steps: int
    ) -> None:
        n_columns = layout.layers.n_inputs
        self.deferred = sparse.DeferredSteps(
            counts=np.zeros(2, np.int64),
            listed=np.zeros(n_columns, np.int64),
            n_taken=np.zeros(n_columns, np.int64),
            effects=np.zeros((max_steps + 1, sparse.N_EFFECTS)),
        )
        self._reset()
        # Those that the kernels `catch_up` and `update` begin with.
        self.arguments = params, segments, layout.column_stride, self.deferred
        self._catch_up_tape = Tape()
        self._catch_up_tape.add(sparse.catch_up, *self.arguments)

    @property
    def n_steps(self) -> int:
        """The steps since every column was last up to date."""
        return self.deferred.counts[sparse.N_STEPS]

    def write_catch_up(self, tape: Tape, source: BatchSource) -> None:
        X = source.X
        tape.add(sparse.list_columns, X.indptr, X.indices, *source.batch, self.deferred)
        tape.add(sparse.catch_up, *self.arguments)

    def catch_up_all(self) -> None:
        """List every column, as `sparse.list_columns` would, and take all the deferred steps."""
        deferred = self.deferred
        n_columns = len(deferred.listed)
        deferred.counts[sparse.N_LISTED] = n_columns
        deferred.listed[:] = np.arange(n_columns)
        deferred.n_taken[:] = -1 - deferred.n_taken
        self._catch_up_tape.play()
        self._reset()

    def _reset(self) -> None:
        for array in self.deferred:
            array[:] = 0
        self.deferred.effects[:, [sparse.VALUE_DECAY, sparse.FIRST_DECAY, sparse.SECOND_DECAY]] = 1
