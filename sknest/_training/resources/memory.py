"""Refuse a model that the memory cannot hold, before any of it is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil

from sknest._model.architecture import Architecture
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.terms import TermActivations
from sknest._training.resources import cgroups

_NEGLIGIBLE_BYTES = 2**28  # For less, the system is not asked what is free.
_TRAINING_BYTES_PER_PARAMETER = 6 * 4  # Six copies in float32.
_WAY_OUT = "Lower hidden_layer_sizes, feature_channels or n_estimators, or free some memory."


def check_free_memory(architectures: list[Architecture]) -> None:
    """Raise ValueError if even the least that these members need is not free."""
    # A member has its weights, two moments and a plain copy, and the one in training four more.
    counts = [architecture.n_parameters for architecture in architectures]
    needed = 4 * (sum(counts) + max(counts)) * np.dtype(architectures[0].dtype).itemsize
    if needed <= _NEGLIGIBLE_BYTES:
        return
    free = _free_bytes()
    if needed > free:
        raise ValueError(
            f"Training {sum(counts):,} parameters needs at least {needed / 1e9:.1f} GB of "
            f"memory, and {free / 1e9:.1f} GB is free. {_WAY_OUT}"
        )


def max_concurrent_members(architectures: list[Architecture], data_bytes: int) -> int:
    """Return how many members can be in training at once."""
    n_parameters = max(architecture.n_parameters for architecture in architectures)
    bytes_per_member = _TRAINING_BYTES_PER_PARAMETER * n_parameters
    if any(architecture.find(LevelStatistics) for architecture in architectures):
        bytes_per_member += 2 * data_bytes  # Such a member makes a wider copy of the data.
    if any(architecture.find(TermActivations) for architecture in architectures):
        bytes_per_member += 2 * data_bytes  # For the values of its terms.
    if bytes_per_member * len(architectures) < _NEGLIGIBLE_BYTES:
        return len(architectures)
    return _free_bytes() // bytes_per_member


def _free_bytes() -> int:
    """Return the least of what the machine, a container or a batch job, and ``ulimit -v`` leave."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available]
    group_limit = cgroups.memory_limit()
    if group_limit is not None:
        free.append(group_limit - used.rss)
    if psutil.LINUX:
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            free.append(limit - used.vms)
    return max(min(free), 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Python, torch's allocators, CUDA's driver, cuBLAS and MPS each say so in their own way."""
    message = str(error).lower()
    phrases = "allocate", "out of memory", "alloc_failed"
    return isinstance(error, MemoryError) or any(phrase in message for phrase in phrases)


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Add advice to a failed allocation, since `check_free_memory` counts only the least need."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise MemoryError(f"Training ran out of memory ({error!s:.200}). {_WAY_OUT}") from error
