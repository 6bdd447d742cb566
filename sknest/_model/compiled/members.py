"""Run an ensemble's members through the kernels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sknest._kernels.prediction import steps as kernels
from sknest._kernels.simd import LANES, TILE, aligned_zeros
from sknest._kernels.tape import Batch, Tape
from sknest._model import folded
from sknest._model.compiled.steps import (
    ChannelLines,
    KernelStep,
    LookupTables,
    NeuronHinges,
    Panels,
    RampPieces,
    round_up,
    tabulate_ramps,
)

# A block's buffers stay in the second-level cache, and its rows share each reading of the weights.
_BLOCK_CELLS = 2**15
_ROW_MULTIPLE = math.lcm(kernels.ROWS_AT_ONCE, TILE)
_CACHE_LINE_CELLS = 8


class CompiledMembers:
    """The members' steps as the kernels read them. Calls share no memory that they write to."""

    def __init__(self, members: Sequence[list[folded.Step]], n_numbers: int) -> None:
        self.n_numbers = n_numbers
        self.pieces: dict[bytes, RampPieces] = {}
        self.max_width = n_numbers
        with np.errstate(all="ignore"):  # Weights that are not finite are reported by the caller.
            lines = self._tabulate_ramps(members)
        self.members = [self._convert(steps, lines) for steps in members]

    def _tabulate_ramps(self, members: Sequence[list[folded.Step]]) -> dict[int, ChannelLines]:
        """Find the pieces of each key, and return the lines of each `Ramps` by its ``id``."""
        by_key = defaultdict(list)
        for steps in members:
            for step in steps:
                if isinstance(step, folded.Ramps):
                    by_key[step.key].append(step)
        lines: dict[int, ChannelLines] = {}
        for key, alike in by_key.items():
            self.pieces[key] = RampPieces.of(alike[0])
            lines.update(zip(map(id, alike), tabulate_ramps(alike, self.pieces[key]), strict=True))
        return lines

    def _convert(
        self, steps: list[folded.Step], lines: dict[int, ChannelLines]
    ) -> list[KernelStep]:
        converted: list[KernelStep] = []
        width = self.n_numbers
        for step in steps:
            if isinstance(step, folded.Ramps):
                converted.append(lines[id(step)])
                width += len(step.sources)
            elif isinstance(step, folded.Lookup):
                converted.append(LookupTables.of(step))
                width += len(step.columns)
            elif isinstance(step, folded.Affine):
                converted.append(Panels.of(step.weight, step.bias))
                width = len(step.weight)
            elif isinstance(step, folded.Skip):
                converted.append(Panels.of(step.weight, bias=None))
            elif isinstance(step, folded.Hinges):
                converted.append(NeuronHinges.of(step))
            else:
                assert isinstance(step, folded.ReLU)
                converted.append(NeuronHinges.relu(width))
            self.max_width = max(self.max_width, width)
        return converted

    def add_outputs(
        self, columns: np.ndarray, factors: Sequence[Any], totals: Sequence[np.ndarray]
    ) -> None:
        """Add each member's outputs times its factor to its total.

        ``columns`` holds the encoded rows, transposed. A total is (n_outputs, n_rows), and members
        may share one.
        """
        writer = _TapeWriter(self, columns)
        for steps, factor, total in zip(self.members, factors, totals, strict=True):
            outputs = writer.add_member(steps)
            scale = np.array([factor], np.float64)
            writer.tape.add(kernels.add_outputs, outputs, Batch.FIRST, Batch.SIZE, scale, total)
        n_rows = columns.shape[1]
        writer.tape.play(np.append(np.arange(0, n_rows, writer.block_rows), n_rows))


class _TapeWriter:
    """Holds the buffers of one call, and writes down what is done to each block of rows."""

    def __init__(self, members: CompiledMembers, columns: np.ndarray) -> None:
        self.tape = Tape()
        self._columns = columns
        self._n_numbers = members.n_numbers
        # Rows lie an odd number of cache lines apart, or they would compete for the same few.
        n_columns = round_up(members.max_width + LANES, 2 * _CACHE_LINE_CELLS) + _CACHE_LINE_CELLS
        self.block_rows = round_up(_BLOCK_CELLS // n_columns + 1, _ROW_MULTIPLE)
        # The inputs start with the numbers, which no member overwrites. The others take turns.
        self._inputs, self._even, self._odd = aligned_zeros(
            (3, self.block_rows, n_columns), np.float64
        )
        self.tape.add(
            kernels.copy_numbers, columns, Batch.FIRST, Batch.SIZE, self._n_numbers, self._inputs
        )
        self._searches = {key: self._add_search(pieces) for key, pieces in members.pieces.items()}

    def _add_search(self, pieces: RampPieces) -> tuple[np.ndarray, np.ndarray]:
        shape = len(pieces.edges), self.block_rows
        found = np.empty(shape, np.int64), aligned_zeros(shape, np.float64)
        self.tape.add(kernels.find_pieces, self._columns, Batch.FIRST, Batch.SIZE, *pieces, *found)
        return found

    def add_member(self, steps: list[KernelStep]) -> np.ndarray:
        """Write down a member's steps, and return the buffer that will hold its outputs."""
        add = self.tape.add
        n_rows = Batch.SIZE
        h = self._inputs
        width = self._n_numbers
        for step in steps:
            out = self._odd if h is self._even else self._even
            if isinstance(step, ChannelLines):
                found = self._searches[step.key]
                add(kernels.append_channels, *found, n_rows, step.lines, step.n_channels, h, width)
                width += len(step.lines) * step.n_channels
            elif isinstance(step, LookupTables):
                block = self._columns, Batch.FIRST, n_rows
                add(kernels.append_vectors, *block, step.tables, step.vectors, h, width)
                width += step.width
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
