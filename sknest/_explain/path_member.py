"""One member's outputs at the inner steps of some paths, in NumPy."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sknest._explain.path_steps import PathSteps
from sknest._model.folded import Inputs, cells_per_row
from sknest._model.split_member import SplitMember

_BLOCK_CELLS = 2**18  # In the widest array of the steps that go through the layers together.


class PathMember:
    """A member whose first layer is kept as a sum of terms, as `PathSteps` describes."""

    def __init__(
        self, member: SplitMember, factor: float, sources: np.ndarray, dtype: DTypeLike
    ) -> None:
        """``sources`` holds the source of each encoded column."""
        self.member = member
        self.factor = factor
        self.dtype = dtype
        first_layer, *later_layers = member.layers
        self.later_layers = [_converted(step, dtype) for step in later_layers]
        self.width = len(first_layer.bias)

        # The inputs are sorted, so that those of one source are neighbours.
        input_sources = sources[member.sources]
        self._input_order = np.argsort(input_sources, kind="stable")
        self._weight = first_layer.weight.T[self._input_order].astype(dtype)
        self._input_edges = np.cumsum([0, *np.bincount(input_sources)]).tolist()

    def write_terms(
        self, steps: PathSteps, x: Inputs, terms: np.ndarray, start_sums: np.ndarray
    ) -> None:
        """Fill in the terms, and the first layer's results at the start of each path.

        Both arrays hold zeros, and may have more columns than the layer has neurons.
        """
        inputs = self.member.inputs(x)
        first_layer = self.member.layers[0]
        n_starts = steps.start_rows.max() + 1  # The background rows come first.
        sums = first_layer(inputs[:, :n_starts], x).T.astype(self.dtype, order="C")
        start_sums[:, : self.width] = sums.take(steps.start_rows, axis=0)

        inputs = inputs[self._input_order].astype(self.dtype).T
        first_term = 0
        # The last sources may have no inputs.
        for rows, (first, last) in zip(steps.term_rows, pairwise(self._input_edges), strict=False):
            if rows:
                out = terms[first_term : first_term + len(rows), : self.width]
                own_inputs = inputs[rows.start : rows.stop, first:last]
                np.matmul(own_inputs, self._weight[first:last], out=out)
                first_term += len(rows)

    def add_outputs(self, steps: PathSteps, x: Inputs, totals: np.ndarray) -> None:
        """Add the outputs, times the factor, to ``totals`` of shape (n_outputs, n_steps)."""
        terms = np.zeros((steps.n_terms, self.width), self.dtype)
        previous = np.zeros((len(steps.start_rows), self.width), self.dtype)
        self.write_terms(steps, x, terms, previous)

        sums = steps.swap_matrix @ terms
        for start, stop in pairwise(np.cumsum([0, *steps.depth_sizes])):
            sums[start:stop] += previous[: stop - start]
            previous = sums[start:stop]

        block_size = max(_BLOCK_CELLS // cells_per_row(self.later_layers), 1)
        for start in range(0, steps.n_steps, block_size):
            h = sums[start : start + block_size].T
            for step in self.later_layers:
                h = step(h, x)
            totals[:, start : start + block_size] += self.factor * h


def _converted(step: Any, dtype: DTypeLike) -> Any:
    if not isinstance(step, tuple):  # A ReLU, which has no arrays.
        return step
    fields = [field.astype(dtype) if isinstance(field, np.ndarray) else field for field in step]
    return type(step)(*fields)
