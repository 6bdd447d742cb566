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
from sknest._utils.shapes import count_weights

_SECONDS_PER_PRODUCT = 1e-10  # For one core to train one weight on one row.
_PRODUCTS_PER_STEP = 10**6  # The fixed cost of a step on the CPU.
_SAFETY_FACTOR = 2  # A fit with a time limit assumes that it is this much slower.
_GPU_START_SECONDS = 3.0
_GPU_STEP_SECONDS = 2e-3  # To launch one step.


def cautious_epoch_seconds(n_parameters: int, n_rows: int, batch_size: int) -> float:
    """Guess the time of an epoch on one core, on the high side. It counts the steps' fixed cost."""
    n_products = n_rows * (n_parameters + _PRODUCTS_PER_STEP / batch_size)
    return _SAFETY_FACTOR * _SECONDS_PER_PRODUCT * n_products


class Workload(NamedTuple):
    """The size of all members' work in one call."""

    seconds: float  # For the layers' products on one core: what threads or a GPU could share.
    n_steps: int  # On a GPU, where the members of a stack take each step together.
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
        if solver.is_full_batch:
            return cls(seconds, sum(run.max_iter for run in runs), solver.name)
        if stacks and solver.can_stack:
            runs = list(set(runs))
        n_steps = sum(run.max_iter * math.ceil(n_rows / run.batch_size) for run in runs)
        return cls(seconds, n_steps, None)

    def repays_a_gpu(self, n_threads: int, min_speedup: float) -> bool:
        """Tell whether a GPU promises to be so many times as fast as ``n_threads`` cores."""
        gpu_seconds = _GPU_START_SECONDS + _GPU_STEP_SECONDS * self.n_steps
        return self.seconds / n_threads > min_speedup * gpu_seconds
