"""One member's outputs at the inner steps of some paths, in Numba."""

from typing import Any

import numpy as np

from sknest._explain.path_member import PathMember
from sknest._explain.path_steps import PathSteps
from sknest._kernels.prediction import paths as path_kernels
from sknest._kernels.prediction import steps as kernels
from sknest._kernels.simd import aligned_zeros, padded
from sknest._kernels.tape import Batch, Tape
from sknest._model import folded
from sknest._model.compiled.steps import NeuronHinges, Panels

_BLOCK_STEPS = 8 * kernels.ROWS_AT_ONCE  # Their two buffers stay in the first-level cache.


class CompiledPathMember:
    """The fast twin of a `PathMember`, whose later layers all have kernels."""

    def __init__(self, member: PathMember) -> None:
        self.member = member
        self.layers: list[Panels | NeuronHinges] = []
        self.max_width = width = member.width
        for step in member.later_layers:
            if isinstance(step, folded.Affine):
                self.layers.append(self._converted(Panels.of(step.weight, step.bias)))
                width = len(step.weight)
                self.max_width = max(self.max_width, width)
            elif isinstance(step, folded.Hinges):
                self.layers.append(self._converted(NeuronHinges.of(step)))
            else:
                self.layers.append(self._converted(NeuronHinges.relu(width)))

    def _converted(self, step: Any) -> Any:
        fields = list(step)
        for index, field in enumerate(fields):
            if isinstance(field, np.ndarray):
                fields[index] = aligned_zeros(field.shape, self.member.dtype)
                fields[index][:] = field
        return type(step)(*fields)

    def add_outputs(self, steps: PathSteps, x: folded.Inputs, totals: np.ndarray) -> None:
        """Add the outputs, times the factor, to ``totals`` of shape (n_outputs, n_steps)."""
        member = self.member
        changes = steps.changes
        n_steps, n_terms = changes.shape
        terms = aligned_zeros((n_terms, padded(member.width)), member.dtype)
        sums = aligned_zeros((len(steps.start_rows), padded(member.width)), member.dtype)
        member.write_terms(steps, x, terms, sums)

        h, out = aligned_zeros((2, _BLOCK_STEPS, padded(self.max_width)), member.dtype)
        tape = Tape()
        matrix = changes.indptr, changes.indices, changes.data
        block = Batch.FIRST, Batch.SIZE
        tape.add(path_kernels.take_steps, *matrix, terms, steps.places, *block, sums, h)
        for layer in self.layers:
            if isinstance(layer, Panels):
                tape.add(kernels.add_product, h, Batch.SIZE, layer.panels, layer.bias, 0, out)
            else:
                tape.add(kernels.apply_hinges, h, Batch.SIZE, *layer, out)
            h, out = out, h
        tape.add(kernels.add_outputs, h, *block, np.array([member.factor], np.float64), totals)
        tape.play(np.append(np.arange(0, n_steps, _BLOCK_STEPS), n_steps))
