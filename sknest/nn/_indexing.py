"""Indexing whose sums have a fixed order, so that a seed gives the same model every time.

When an index repeats, its gradients are summed. On the CPU, ``gather`` and ``embedding`` add them
in order, and advanced indexing does not. On CUDA it is the other way round: advanced indexing
sorts the indices first, and the others use atomic additions.
"""

import torch
from torch import Tensor


def gather_columns(table: Tensor, index: Tensor) -> Tensor:
    """Return ``table[i, index[i, j]]`` for each ``i`` and ``j``."""
    if table.is_cpu:
        return table.gather(1, index)
    rows = torch.arange(len(table), device=table.device)
    return table[rows[:, None], index]


def select_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return ``table[index]``."""
    if not table.is_cpu:
        return table[index]
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def add_at_rows(total: Tensor, index: Tensor, values: Tensor) -> None:
    """Add each ``values[i, j, k]`` to ``total[i, index[i, j, k], k]``, in place."""
    if total.is_cpu:
        total.scatter_add_(1, index, values)
        return
    first = torch.arange(total.shape[0], device=total.device)
    last = torch.arange(total.shape[2], device=total.device)
    total.index_put_((first[:, None, None], index, last), values, accumulate=True)
