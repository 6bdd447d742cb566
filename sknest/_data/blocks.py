"""Read a Dask array or a memory-mapped file a block of rows at a time.

A run is a range of consecutive rows, which is cheap to read. A block is a list of runs, and is what
training holds in memory at one time.
"""

import math
import sys
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.table import as_array

BLOCK_CELLS = 2**22  # The size of a block, unless a Dask array has larger chunks.
_ROW_OVERHEAD = 8  # A row's target, weight and positions, counted as cells.
_RUNS_PER_BLOCK = 64  # In a memory-mapped file.
# A block takes rows from this many sections of X, in case X is sorted. Dask computes the whole of
# a chunk to give any part of it, so a pass may compute a large chunk this many times.
_N_SECTIONS = 16

Block = list[slice]


def needs_streaming(X: Any) -> bool:
    """Tell whether X is a matrix that is not in memory, and is longer than a block."""
    if _is_dask(X):
        _check_known(X, "X")
    return _is_lazy(X) and X.ndim == 2 and X.shape[0] > _block_rows(X)


class RowBlocks:
    """X, y and the weights, cut into runs of rows that can be read on their own."""

    def __init__(self, X: Any, y: Any, weight: Any) -> None:
        self.n_rows = X.shape[0]
        self.size = _block_rows(X)
        if weight is None:
            weight = 1.0
        if np.isscalar(weight):
            weight = np.broadcast_to(weight, self.n_rows)
        self._arrays = (X, self._as_rows(y, "y"), self._as_rows(weight, "sample_weight"))

        if _is_dask(X):
            chunk_sizes = X.chunks[0]
            self._rows_per_block = max(self.size, *chunk_sizes)
            longest_run = math.ceil(self._rows_per_block / _N_SECTIONS)
        else:
            chunk_sizes = (self.n_rows,)
            self._rows_per_block = self.size
            longest_run = math.ceil(self.size / _RUNS_PER_BLOCK)
        self._runs = []
        for chunk_start, chunk_stop in pairwise(accumulate(chunk_sizes, initial=0)):
            for start in range(chunk_start, chunk_stop, longest_run):
                self._runs.append(slice(start, min(start + longest_run, chunk_stop)))

    def _as_rows(self, values: Any, name: str) -> Any:
        """Return y or the weights as an array that can be sliced, with an entry for each row."""
        if _is_dask(values):
            _check_known(values, name)
        elif sparse.issparse(values):
            values = values.tocsr()
        elif not _is_lazy(values):
            values = as_array(values)
        if values.shape[:1] != (self.n_rows,):
            raise ValueError(
                f"{name} needs an entry for each of the {self.n_rows:,} rows of X; got shape "
                f"{values.shape}."
            )
        return values

    def plan(self, rng: np.random.Generator | None = None) -> list[Block]:
        """Divide the runs among blocks. With ``rng``, each block has rows from all over X."""
        # The blocks are equally long. A short last one would end the pass with noisy steps on
        # only a few sections.
        n_blocks = max(self.n_rows // self._rows_per_block, 1)
        blocks: list[Block] = [[] for _ in range(n_blocks)]
        order = range(len(self._runs)) if rng is None else self._shuffled_order(rng)
        n_assigned_rows = 0
        for index in order:
            run = self._runs[index]
            blocks[n_assigned_rows * n_blocks // self.n_rows].append(run)
            n_assigned_rows += run.stop - run.start
        return blocks

    def _shuffled_order(self, rng: np.random.Generator) -> np.ndarray:
        """Order the runs by taking a random one from each section in turn."""
        sections = np.array_split(np.arange(len(self._runs)), _N_SECTIONS)
        turns = np.concatenate([rng.permutation(len(section)) for section in sections])
        return np.argsort(turns, kind="stable")

    def read(self, block: Block) -> list[Any]:
        """Return the block's X, y and weights, in memory."""
        runs_by_array = [[array[run] for run in block] for array in self._arrays]
        if any(map(_is_dask, self._arrays)):
            # One call, so that what X and y have in common is computed once.
            runs_by_array = sys.modules["dask"].compute(*runs_by_array)
        return [stack(runs) for runs in runs_by_array]


def stack(parts: Any) -> Any:
    """Join the rows of some arrays, which are all dense or all sparse."""
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])


def _block_rows(X: Any) -> int:
    return max(4, BLOCK_CELLS // (X.shape[1] + _ROW_OVERHEAD))


def _is_dask(array: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(array, sys.modules["dask.array"].Array)


def _is_lazy(array: Any) -> bool:
    return isinstance(array, np.memmap) or _is_dask(array)


def _check_known(array: Any, name: str) -> None:
    if any(map(math.isnan, array.shape)):
        raise ValueError(
            f"partial_fit needs the sizes of a Dask array's chunks, but {name} has shape "
            f"{array.shape}. Call {name}.compute_chunk_sizes() first."
        )
