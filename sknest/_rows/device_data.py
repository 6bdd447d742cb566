"""Bring encoded rows to a torch device, where all copies of the data share one budget."""

import math
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from scipy import sparse
from torch import Tensor

from sknest._rows.encoded_data import EncodedData


@dataclass(frozen=True, eq=False)
class _DeviceCopy:
    """All of one table's X, y and weights on a device."""

    device: torch.device
    tensors: list[Tensor]


_COPIES: weakref.WeakSet[_DeviceCopy] = weakref.WeakSet()  # Each lives as long as its table.
_COPIES_LOCK = threading.Lock()


def take_rows(data: EncodedData, rows: np.ndarray, rows_on_device: Tensor) -> list[Tensor]:
    """Return X, y and the weights of some rows, on the device of ``rows_on_device``.

    Both arguments have the same row numbers. Data that fits on the device is sent there once, and
    other data a few rows at a time.
    """
    device = rows_on_device.device
    if device not in data.on_devices:
        data.on_devices[device] = _copy_if_it_fits(data, device)
    copy = data.on_devices[device]
    if copy is None:
        return [send(array, device, wait=False) for array in data.dense(rows)]
    return [tensor.index_select(0, rows_on_device) for tensor in copy.tensors]


def stream(data: EncodedData, device: torch.device) -> None:
    """Drop the data's copy on a device, and send its rows a few at a time from now on."""
    data.on_devices[device] = None


def is_streamed(data: EncodedData, device: torch.device) -> bool:
    return device in data.on_devices and data.on_devices[device] is None


def _copy_if_it_fits(data: EncodedData, device: torch.device) -> _DeviceCopy | None:
    """A member with target statistics has a table of its own, so there can be many copies.

    Together they may take half of the memory that would be free without them. The other half is
    left for training.
    """
    if sparse.issparse(data.X):
        return None
    arrays = data.X, data.y, data.weight
    if device.type == "cpu":  # The tensors share the arrays' memory.
        return _DeviceCopy(device, [send(array, device) for array in arrays])

    with _COPIES_LOCK:
        resident = resident_bytes(device)
        budget = (_free_bytes(device) + resident) / 2
        if resident + sum(array.nbytes for array in arrays) > budget:
            return None
        copy = _DeviceCopy(device, [send(array, device) for array in arrays])
        _COPIES.add(copy)
        return copy


def resident_bytes(device: torch.device) -> int:
    """Return the size of all the tables that this process keeps on a GPU."""
    copies = [copy for copy in _COPIES if copy.device == device]
    return sum(tensor.nbytes for copy in copies for tensor in copy.tensors)


def _free_bytes(device: torch.device) -> float:
    """Count also what torch holds in its cache, since a new tensor can use that."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":  # It shares the host's memory, of which it may use a part.
        held = torch.mps.driver_allocated_memory()
        cached = held - torch.mps.current_allocated_memory()
        allowed = torch.mps.recommended_max_memory() - held
        return min(allowed, psutil.virtual_memory().available) + cached
    return math.inf


def send(array: np.ndarray, device: torch.device, wait: bool = True) -> Tensor:
    """Return an array as a tensor on a device. Without ``wait``, CUDA copies in the background."""
    # Joblib hands worker processes read-only arrays, which torch warns about.
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    if device.type == "mps" and tensor.dtype == torch.float64:  # It has no such type.
        tensor = tensor.float()
    if wait or device.type in ("cpu", "mps"):
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
