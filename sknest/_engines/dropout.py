"""Dropout for the compiled and the stacked engine, which draw the same masks."""

from typing import NamedTuple

import numpy as np

N_WINDOWS = 8192  # The places in a mask at which a unit's window may start.


class DropoutMask(NamedTuple):
    """One long mask. In each step, each hidden unit is multiplied by its own window of it.

    That costs one draw for each unit of a batch, where torch makes one for each value.
    """

    factors: np.ndarray  # (1, N_WINDOWS + n_samples): 0 for a dropped value, else 1 / (1 - p).
    windows: np.ndarray  # (n_steps, n_units): where each window starts.


def draw_dropout(
    p: float, n_steps: int, n_units: int, n_samples: int, dtype: str, rng: np.random.Generator
) -> DropoutMask:
    """Draw the dropout of some steps, whose batches have at most ``n_samples`` rows.

    The factors follow from the seed of ``rng`` and not from its state, so it does not matter how an
    epoch's steps are cut into calls.
    """
    seed = rng.bit_generator.seed_seq
    from_the_start = np.random.Generator(np.random.SFC64(seed))  # type: ignore[arg-type]
    is_kept = from_the_start.random((1, N_WINDOWS + n_samples), np.float32) >= p
    windows = rng.integers(N_WINDOWS, size=(n_steps, n_units))
    return DropoutMask(is_kept.astype(dtype) / (1 - p), windows)
