"""Refuse a model that the memory cannot hold, before any of it is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from sknest._model.architecture import Architecture
from sknest._model.parts.statistics import LevelStatistics

_SMALL = 2**28  # Bytes that are not worth asking the system about.
_CGROUP = Path("/sys/fs/cgroup/memory.max")
_WAY_OUT = "Lower hidden_layer_sizes, feature_channels or n_estimators, or free some memory."


def check_room(architectures: list[Architecture]) -> None:
    # A member has its weights, two moments and a plain copy, and the one in training four more.
    counts = [architecture.n_parameters for architecture in architectures]
    needed = 4 * (sum(counts) + max(counts)) * np.dtype(architectures[0].dtype).itemsize
    if needed > _SMALL and needed > (free := _free_bytes()):
        raise ValueError(
            f"Training {sum(counts):,} parameters needs at least {needed / 1e9:.1f} GB of "
            f"memory, and {free / 1e9:.1f} GB is free. {_WAY_OUT}"
        )


def count_fitting(architectures: list[Architecture], data_bytes: int) -> int:
    """Return how many members can be in training at once. One with statistics copies the data."""
    copies = any(each.find(LevelStatistics) for each in architectures)
    needed = 6 * 4 * max(each.n_parameters for each in architectures) + 2 * copies * data_bytes
    return len(architectures) if needed * len(architectures) < _SMALL else _free_bytes() // needed


def _free_bytes() -> int:
    """Return the least of what the machine, a container and ``ulimit -v`` leave."""
    process = psutil.Process()
    free, used = [psutil.virtual_memory().available], process.memory_info()
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        free.append(int(_CGROUP.read_text()) - used.rss)
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - used.vms)
    return max(min(free), 0)


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """`check_room` counts only the least that is needed, so an allocation may still fail."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        said = str(error)
        if not (isinstance(error, MemoryError) or "allocate" in said.lower()):
            raise
        raise MemoryError(f"Training ran out of memory ({said:.200}). {_WAY_OUT}") from error
