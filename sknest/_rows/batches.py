"""Cut rows into batches, and bring those to a torch device."""

import copy
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknest._rows.encoded_data import EncodedData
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


def take_rows(data: EncodedData, rows: np.ndarray, rows_on_device: Tensor) -> list[Tensor]:
    """Return X, y and the weights of some rows, on the device of ``rows_on_device``.

    Both arguments have the same row numbers. Data that fits on the device is sent there once, and
    other data a few rows at a time.
    """
    device = rows_on_device.device
    if device not in data.on_devices:
        data.on_devices[device] = _send_if_it_fits(data, device)
    tensors = data.on_devices[device]
    if tensors is None:
        return [send(array, device, wait=False) for array in data.dense(rows)]
    return [tensor.index_select(0, rows_on_device) for tensor in tensors]


def _send_if_it_fits(data: EncodedData, device: torch.device) -> list[Tensor] | None:
    arrays = data.X, data.y, data.weight
    if sparse.issparse(data.X) or sum(array.nbytes for array in arrays) > _room(device):
        return None
    return [send(array, device) for array in arrays]


def _room(device: torch.device) -> float:
    """Return the bytes that the data may take: half of what is free, to leave room for training."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] / 2
    if device.type == "mps":
        return torch.mps.recommended_max_memory() / 2
    return np.inf


def send(array: np.ndarray, device: torch.device, wait: bool = True) -> Tensor:
    """Return an array as a tensor on a device. Without ``wait``, CUDA copies in the background."""
    # Joblib hands worker processes read-only arrays, which torch warns about.
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    if device.type == "mps" and tensor.dtype == torch.float64:  # It has no such type.
        tensor = tensor.float()
    if wait or device.type in ("cpu", "mps"):
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
