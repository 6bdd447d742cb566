"""Cut rows into batches."""

import copy
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from sknest._rows.device_data import send, take_rows
from sknest._rows.subset import RowSubset


class Batches:
    """One pass over some rows, in batches of at most ``size`` that differ by at most one row.

    Even sizes leave no stub of a batch to take a noisy step, or to break batch norm. Batch ``k``
    has the rows ``order[edges[k] : edges[k + 1]]`` of the data.
    """

    def __init__(self, rows: RowSubset, size: int, device: torch.device, min_size: int = 1) -> None:
        self.rows = rows
        self.device = device
        self.min_size = min_size
        self.order = rows.index
        self.cut(-(-len(rows) // size))

    def cut(self, count: int) -> None:
        """Make so many batches, as far as there are rows."""
        n_rows = len(self.rows)
        count = max(1, min(count, n_rows // self.min_size))
        self.edges = np.arange(count + 1) * n_rows // count
        self.max_size = -(-n_rows // count)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def take_batches(self, first: int, count: int) -> "Batches":
        """Return ``count`` of the batches from ``first`` on, or those that are left."""
        edges = self.edges[first : first + count + 1]
        part = copy.copy(self)
        part.order = self.order[edges[0] : edges[-1]]
        part.edges = edges - edges[0]
        return part

    def __iter__(self) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        """Yield each batch in the form that skorch takes."""
        order_on_device = send(self.order, self.device, wait=False)
        for start, stop in pairwise(self.edges.tolist()):
            rows = self.order[start:stop]
            X, y, weight = take_rows(self.rows.data, rows, order_on_device[start:stop])
            yield {"X": X, "weight": weight}, y.squeeze(1)
