"""Encoded data, a member's share of it, and its batches."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from skorch.dataset import Dataset
from torch import Tensor

N_WINDOWS = 8192
_CELLS_PER_ENTRY = 20


@dataclass
class EncodedData:
    """An encoded table with its targets and weights. All members read the same one."""

    X: np.ndarray | sparse.csr_array
    y: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None = None  # Numbered from 0.
    copies: np.ndarray | None = None  # Rows that are copies of each other share a number.
    level_statistics: np.ndarray | None = None  # The table that filled X's last columns, if any.
    _resident: dict[torch.device, list[Tensor] | None] = field(default_factory=dict, repr=False)

    def __sizeof__(self) -> int:
        """Dask asks this to tell data from small arguments."""
        values = self.X.data if sparse.issparse(self.X) else self.X
        return values.nbytes + self.y.nbytes + self.weight.nbytes

    @property
    def is_thin(self) -> bool:
        """Whether X is sparse, with too few entries to gain from being made dense."""
        return sparse.issparse(self.X) and self.X.size * _CELLS_PER_ENTRY <= math.prod(self.X.shape)

    def dense(self, rows: np.ndarray) -> list[np.ndarray]:
        X = self.X[rows]
        return [X.toarray() if sparse.issparse(X) else X, self.y[rows], self.weight[rows]]

    def take(self, rows: np.ndarray, on_device: Tensor) -> list[Tensor]:
        """Return X, y and the weights of some rows, on the device that has their numbers."""
        if (resident := self.resident(on_device.device)) is None:
            return [send(array, on_device.device, wait=False) for array in self.dense(rows)]
        return [tensor.index_select(0, on_device) for tensor in resident]

    def resident(self, device: torch.device) -> list[Tensor] | None:
        """Return the data on the device, or None if it has to be streamed there."""
        if device not in self._resident:
            arrays = self.X, self.y, self.weight
            fits = not sparse.issparse(self.X) and sum(a.nbytes for a in arrays) <= _room(device)
            self._resident[device] = [send(a, device) for a in arrays] if fits else None
        return self._resident[device]


def _room(device: torch.device) -> float:
    """Return the bytes that the data may take: half of what is free, to leave room for training."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] / 2
    return torch.mps.recommended_max_memory() / 2 if device.type == "mps" else np.inf


def send(array: np.ndarray, device: torch.device, wait: bool = True) -> Tensor:
    # Joblib hands worker processes read-only arrays, which torch warns about.
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    if wait or device.type in ("cpu", "mps"):
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


def draw_dropout(
    p: float, shape: tuple[int, int], n_samples: int, dtype: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one long mask, and for each step and unit a place in it.

    That costs one draw for each unit of a batch, where torch makes one for each value. The mask
    follows from the seed alone, so it does not matter how an epoch's steps are cut into calls.
    """
    fresh = np.random.Generator(np.random.SFC64(rng.bit_generator.seed_seq))  # type: ignore[arg-type]
    kept = fresh.random((1, N_WINDOWS + n_samples), np.float32) >= p
    return kept.astype(dtype) / (1 - p), rng.integers(N_WINDOWS, size=shape)


class RowSubset(Dataset):
    """Some rows of the data, as the dataset that skorch's callbacks receive."""

    def __init__(self, data: EncodedData, index: np.ndarray) -> None:
        self.data, self.index = data, index

    @property
    def X(self) -> Any:
        X = self.data.X[self.index]
        return sparse.csr_matrix(X) if sparse.issparse(X) else X  # skorch expects 2-D rows.

    @property
    def y(self) -> np.ndarray:
        return self.data.y[self.index].squeeze(axis=1 if self.data.y.shape[1] == 1 else ())

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        X, y, _ = self.data.dense(self.index[[i]])
        return X[0], y[0].squeeze()


class Batches:
    """One pass over some rows, in batches of at most ``size`` that differ by at most one row.

    Even sizes leave no stub of a batch to take a noisy step, or to break batch norm.
    """

    def __init__(self, rows: RowSubset, size: int, device: torch.device, smallest: int = 1) -> None:
        self.rows, self.device, self.order = rows, device, rows.index
        self.smallest = smallest
        self.cut(-(-len(rows) // size))

    def cut(self, count: int) -> None:
        """Make so many batches, as far as there are rows."""
        n_rows = len(self.rows)
        count = max(1, min(count, n_rows // self.smallest))
        self.edges, self.largest = np.arange(count + 1) * n_rows // count, -(-n_rows // count)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def stretch(self, first: int, count: int) -> "Batches":
        """Return so many of the batches, or those that are left."""
        part, edges = copy.copy(self), self.edges[first : first + count + 1]
        part.order, part.edges = self.order[edges[0] : edges[-1]], edges - edges[0]
        return part

    def __iter__(self) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        order = send(self.order, self.device, wait=False)
        for start, stop in pairwise(self.edges.tolist()):
            X, y, weight = self.rows.data.take(self.order[start:stop], order[start:stop])
            yield {"X": X, "weight": weight}, y.squeeze(1)
