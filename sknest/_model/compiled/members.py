"""Run an ensemble's members through the kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sknest._kernels.prediction import steps as kernels
from sknest._kernels.simd import LANES, TILE, aligned_zeros
from sknest._kernels.tape import Batch, Tape
from sknest._model.compiled.steps import (
    ChannelLines,
    KernelMember,
    KernelStep,
    LookupTables,
    NeuronHinges,
    TermSteps,
    round_up,
)

# A block's buffers stay in the second-level cache, and its rows share each reading of the weights.
_BLOCK_CELLS = 2**15
_ROW_MULTIPLE = math.lcm(kernels.ROWS_AT_ONCE, TILE)
_CACHE_LINE_CELLS = 8


def add_outputs(
    members: Sequence[KernelMember],
    columns: np.ndarray,
    n_numbers: int,
    factors: Sequence[Any],
    totals: Sequence[np.ndarray],
) -> None:
    """Add each member's outputs times its factor to its total. Calls share no buffers.

    ``columns`` holds the encoded rows, transposed. A total is (n_outputs, n_rows), and members may
    share one.
    """
    writer = _TapeWriter(columns, n_numbers, max(member.max_width for member in members))
    for member, factor, total in zip(members, factors, totals, strict=True):
        outputs = writer.add_member(member.steps)
        scale = np.array([factor], np.float64)
        writer.tape.add(kernels.add_outputs, outputs, Batch.FIRST, Batch.SIZE, scale, total)
    n_rows = columns.shape[1]
    writer.tape.play(np.append(np.arange(0, n_rows, writer.block_rows), n_rows))


class _TapeWriter:
    """Holds the buffers of one call, and writes down what is done to each block of rows."""

    def __init__(self, columns: np.ndarray, n_numbers: int, max_width: int) -> None:
        self.tape = Tape()
        self._columns = columns
        self._n_numbers = n_numbers
        # Rows lie an odd number of cache lines apart, or they would compete for the same few.
        n_columns = round_up(max_width + LANES, 2 * _CACHE_LINE_CELLS) + _CACHE_LINE_CELLS
        self.block_rows = round_up(_BLOCK_CELLS // n_columns + 1, _ROW_MULTIPLE)
        # The inputs start with the numbers, which no member overwrites. The others take turns.
        self._inputs, self._even, self._odd = aligned_zeros(
            (3, self.block_rows, n_columns), np.float64
        )
        self.tape.add(
            kernels.copy_numbers, columns, Batch.FIRST, Batch.SIZE, self._n_numbers, self._inputs
        )
        self._searches: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        self._operands: dict[bytes, np.ndarray] = {}

    def _search(self, step: ChannelLines) -> tuple[np.ndarray, np.ndarray]:
        """Return the buffers of the pieces and distances. Only a key's first member fills them."""
        if step.key not in self._searches:
            shape = len(step.lines), self.block_rows
            found = np.empty(shape, np.int64), aligned_zeros(shape, np.float64)
            block = self._columns, Batch.FIRST, Batch.SIZE
            self.tape.add(kernels.find_pieces, *block, *step.pieces, *found)
            self._searches[step.key] = found
        return self._searches[step.key]

    def _append_terms(self, step: TermSteps, h: np.ndarray, width: int) -> None:
        """Write the results from column ``width`` on. The layers' two buffers are still free."""
        add = self.tape.add
        n_rows = Batch.SIZE
        key, lines, coefficients, activations = step
        if key not in self._operands:
            operands = self._operands[key] = aligned_zeros(h.shape, np.float64)
            found = self._search(lines)
            add(kernels.append_channels, *found, n_rows, lines.lines, lines.n_channels, operands, 0)
        matrix = coefficients.panels, coefficients.bias
        add(kernels.add_product, self._operands[key], n_rows, *matrix, 0, self._even)
        add(kernels.apply_hinges, self._even, n_rows, *activations, self._odd)
        add(kernels.append_columns, self._odd, n_rows, coefficients.width, h, width)

    def add_member(self, steps: list[KernelStep]) -> np.ndarray:
        """Write down a member's steps, and return the buffer that will hold its outputs."""
        add = self.tape.add
        n_rows = Batch.SIZE
        h = self._inputs
        width = self._n_numbers
        for step in steps:
            out = self._odd if h is self._even else self._even
            if isinstance(step, ChannelLines):
                found = self._search(step)
                add(kernels.append_channels, *found, n_rows, step.lines, step.n_channels, h, width)
                width += len(step.lines) * step.n_channels
            elif isinstance(step, LookupTables):
                block = self._columns, Batch.FIRST, n_rows
                add(kernels.append_vectors, *block, step.tables, step.vectors, h, width)
                width += step.width
            elif isinstance(step, TermSteps):
                self._append_terms(step, h, width)
                width += step.coefficients.width
            elif isinstance(step, NeuronHinges):
                add(kernels.apply_hinges, h, n_rows, *step, out)
                h = out
            elif step.bias is None:
                add(kernels.add_product, self._inputs, n_rows, step.panels, h, 1, out)
                h = out
            else:
                add(kernels.add_product, h, n_rows, step.panels, step.bias, 0, out)
                h = out
                width = step.width
        return h
