"""Read a Dask array or a memory-mapped file a block of rows at a time."""

import math
import sys
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.table import as_array

BLOCK_CELLS = 2**22
_ROW_OVERHEAD = 8  # A row's target, weight and positions, counted as cells.
_RUNS_PER_BLOCK = 64
# A block takes rows from each of so many stretches of X, in case it is sorted. Dask computes the
# whole of a chunk to give any part of it, so a pass may compute a large chunk this many times.
_N_STRETCHES = 16

Block = list[slice]


def needs_streaming(X: Any) -> bool:
    """Tell whether X is a matrix that is not in memory, and is longer than a block."""
    if _is_dask(X):
        _check_known(X, "X")
    return _is_lazy(X) and X.ndim == 2 and X.shape[0] > _block_rows(X)


class Blocks:
    """X, y and the weights, cut into runs of rows that are cheap to read on their own."""

    def __init__(self, X: Any, y: Any, weight: Any) -> None:
        self.n_rows, self.size = X.shape[0], _block_rows(X)
        if weight is None or np.isscalar(weight):
            weight = np.broadcast_to(1.0 if weight is None else weight, self.n_rows)
        self._arrays = X, self._beside(y, "y"), self._beside(weight, "sample_weight")
        if _is_dask(X):
            self._rows_per_block = max(self.size, *X.chunks[0])
            longest_run = math.ceil(self._rows_per_block / _N_STRETCHES)
            chunks = pairwise(accumulate(X.chunks[0], initial=0))
        else:
            self._rows_per_block, chunks = self.size, pairwise([0, self.n_rows])
            longest_run = math.ceil(self.size / _RUNS_PER_BLOCK)
        edges = [*(row for chunk in chunks for row in range(*chunk, longest_run)), self.n_rows]
        self._runs = [slice(*ends) for ends in pairwise(edges)]

    def _beside(self, values: Any, name: str) -> Any:
        if _is_dask(values):
            _check_known(values, name)
        elif not _is_lazy(values):
            values = values.tocsr() if sparse.issparse(values) else as_array(values)
        if values.shape[:1] != (self.n_rows,):
            raise ValueError(
                f"{name} needs an entry for each of the {self.n_rows:,} rows of X; got shape "
                f"{values.shape}."
            )
        return values

    def plan(self, rng: np.random.Generator | None = None) -> list[Block]:
        """Deal the runs into blocks. Shuffled, a block of a sorted file still holds some of all."""
        # They are equally long, as a stub would end the pass with noisy steps on a few stretches.
        n_blocks = max(self.n_rows // self._rows_per_block, 1)
        blocks: list[Block] = [[] for _ in range(n_blocks)]
        n_dealt = 0
        for index in self._mixed_order(rng) if rng else range(len(self._runs)):
            run = self._runs[index]
            blocks[n_dealt * n_blocks // self.n_rows].append(run)
            n_dealt += run.stop - run.start
        return blocks

    def _mixed_order(self, rng: np.random.Generator) -> np.ndarray:
        """Order the runs by taking a random one from each stretch in turn."""
        stretches = np.array_split(np.arange(len(self._runs)), _N_STRETCHES)
        turns = np.concatenate([rng.permutation(len(each)) for each in stretches])
        return np.argsort(turns, kind="stable")

    def read(self, block: Block) -> list[Any]:
        """Return the block's X, y and weights, in memory."""
        parts = [[array[run] for run in block] for array in self._arrays]
        if any(map(_is_dask, self._arrays)):
            # One call, so that what X and y have in common is computed once.
            parts = sys.modules["dask"].compute(*parts)
        return [stack(each) for each in parts]


def stack(parts: Any) -> Any:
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
