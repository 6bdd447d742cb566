"""Estimate how long training will take, before any of it has been timed.

The estimates count products of a weight and a row. They choose the device and the number of
threads, and give a fit with a time limit its first guess at an epoch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from sknest._model.architecture import Architecture
from sknest._model.settings import Settings
from sknest._registry import make_solver
from sknest._solvers.base import FullBatchSolver
from sknest._utils.shapes import count_weights

_SECONDS_PER_PRODUCT = 1e-10  # For one core to train one weight on one row.
_PRODUCTS_PER_STEP = 10**6  # The fixed cost of a step on the CPU.
_SAFETY_FACTOR = 2  # A fit with a time limit assumes that it is this much slower.
_GPU_START_SECONDS = 3.0
_GPU_OPERATION_SECONDS = 15e-6  # For torch to launch one operation.
_GPU_WAIT_SECONDS = 50e-6  # For the host to wait until the device is idle, and read a value.
_OPERATIONS_PER_BATCH = 135  # A step, or a full-batch solver's pass over one more chunk of rows.


def cautious_epoch_seconds(n_parameters: int, n_rows: int, batch_size: int) -> float:
    """Guess the time of an epoch on one core, on the high side. It counts the steps' fixed cost."""
    n_products = n_rows * (n_parameters + _PRODUCTS_PER_STEP / batch_size)
    return _SAFETY_FACTOR * _SECONDS_PER_PRODUCT * n_products


class Workload(NamedTuple):
    """The size of all members' work in one call."""

    seconds: float  # For the layers' products on one core: what threads or a GPU could share.
    launch_seconds: float  # For the host to drive a GPU, however fast that computes.
    full_batch_solver: str | None  # The solver's name, if it is a full-batch one.

    @classmethod
    def of(
        cls, members: Sequence[tuple[Architecture, Settings]], n_rows: int, stacks: bool = True
    ) -> Self:
        """``stacks`` tells whether members with equal settings may train as one stack."""
        products_per_row = sum(
            count_weights(architecture.layers.sizes) * settings.max_iter
            for architecture, settings in members
        )
        seconds = _SECONDS_PER_PRODUCT * products_per_row * n_rows

        runs = [settings for _, settings in members]
        solver = make_solver(runs[0].solver)
        if isinstance(solver, FullBatchSolver):
            launch_seconds = sum(
                settings.max_iter * _iteration_seconds(solver, architecture, n_rows)
                for architecture, settings in members
            )
            return cls(seconds, launch_seconds, solver.name)

        if stacks and solver.can_stack:  # The members of a stack take each step together.
            runs = list(set(runs))
        n_steps = sum(run.max_iter * math.ceil(n_rows / run.batch_size) for run in runs)
        return cls(seconds, n_steps * _OPERATIONS_PER_BATCH * _GPU_OPERATION_SECONDS, None)

    def repays_a_gpu(self, n_threads: int, min_speedup: float) -> bool:
        """Tell whether a GPU promises to be so many times as fast as ``n_threads`` cores."""
        gpu_seconds = _GPU_START_SECONDS + self.launch_seconds
        return self.seconds / n_threads > min_speedup * gpu_seconds


def _iteration_seconds(solver: FullBatchSolver, architecture: Architecture, n_rows: int) -> float:
    """Return the time that the host takes to drive a GPU through one iteration."""
    n_more_chunks = math.ceil(n_rows / architecture.chunk_rows) - 1
    n_operations = solver.operations_per_iteration + _OPERATIONS_PER_BATCH * n_more_chunks
    return n_operations * _GPU_OPERATION_SECONDS + solver.waits_per_iteration * _GPU_WAIT_SECONDS
