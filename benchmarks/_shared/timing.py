"""Time calls in turns, so that a drift in the machine's speed falls on them all."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np


def race(
    rounds: int, *calls: Callable[[], Any], clock: Callable[[], float] = time.perf_counter
) -> np.ndarray:
    """Return the least seconds of each call."""
    seconds = np.empty((rounds, len(calls)))
    for round_, index in np.ndindex(seconds.shape):
        start = clock()
        calls[index]()
        seconds[round_, index] = clock() - start
    return seconds.min(axis=0)
