"""One member's outputs at the inner steps of some paths, in Numba."""

from typing import Any, NamedTuple

import numpy as np

from sknest._explain.path_member import PathMember
from sknest._explain.path_steps import PathSteps
from sknest._kernels.prediction import paths as kernels
from sknest._kernels.prediction.steps import add_outputs, apply_hinges
from sknest._kernels.simd import TILE, aligned_zeros, padded
from sknest._kernels.tape import Batch, Tape
from sknest._model.compiled.steps import NeuronHinges
from sknest._model.folded import Affine, Hinges, Inputs

_BLOCK_STEPS = 8 * kernels.ROWS_AT_ONCE  # Their two buffers stay in the first-level cache.


class _Call(NamedTuple):
    """A kernel that maps one buffer to the other."""

    kernel: Any
    arrays: list[np.ndarray]


class CompiledPathMember:
    """The fast twin of a `PathMember` whose activations are all `Hinges` or `ReLU`."""

    def __init__(self, member: PathMember) -> None:
        self.member = member
        self.calls: list[_Call] = []
        self.max_width = width = member.width
        for step in member.later_layers[:-1]:
            if isinstance(step, Affine):
                width = len(step.weight)
                self.max_width = max(self.max_width, width)
                arrays = [self._panels(step.weight), self._padded(step.bias.T)]
                self.calls.append(_Call(kernels.multiply, arrays))
            else:
                is_relu = not isinstance(step, Hinges)
                hinges = NeuronHinges.relu(width) if is_relu else NeuronHinges.of(step)
                self.calls.append(_Call(apply_hinges, [self._padded(array) for array in hinges]))

    def _padded(self, matrix: np.ndarray) -> np.ndarray:
        """Append columns of zeros, up to whole tiles."""
        n_rows, n_columns = matrix.shape
        result = aligned_zeros((n_rows, padded(n_columns)), self.member.dtype)
        result[:, :n_columns] = matrix
        return result

    def _panels(self, weight: np.ndarray) -> np.ndarray:
        n_inputs = weight.shape[1]
        by_panel = self._padded(weight.T).reshape(n_inputs, -1, TILE).swapaxes(0, 1)
        return self._padded(by_panel.reshape(-1, TILE)).reshape(by_panel.shape)

    def add_outputs(self, steps: PathSteps, x: Inputs, totals: np.ndarray) -> None:
        """Add the outputs, times the factor, to ``totals`` of shape (n_outputs, n_steps)."""
        member = self.member
        terms = aligned_zeros((steps.n_terms, padded(member.width)), member.dtype)
        sums = aligned_zeros((len(steps.start_rows), padded(member.width)), member.dtype)
        member.write_terms(steps, x, terms, sums)

        tape = Tape()
        block = Batch.FIRST, Batch.SIZE
        h, out = aligned_zeros((2, _BLOCK_STEPS, padded(self.max_width)), member.dtype)
        tape.add(kernels.take_steps, steps.edges, steps.swaps, terms, steps.places, *block, sums, h)
        for kernel, arrays in self.calls:
            tape.add(kernel, h, Batch.SIZE, *arrays, out)
            h, out = out, h
        if member.later_layers:
            last = member.later_layers[-1]
            weight = self._padded(member.factor * last.weight)
            bias = (member.factor * last.bias).astype(np.float64)
            tape.add(kernels.add_last_layer, h, *block, weight, bias, totals)
        else:
            tape.add(add_outputs, h, *block, np.array([member.factor], np.float64), totals)
        tape.play(np.append(np.arange(0, steps.n_steps, _BLOCK_STEPS), steps.n_steps))
