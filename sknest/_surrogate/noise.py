"""The parameter ``noise``: its checks, and its value for the encoded targets."""

from typing import Any

import numpy as np

from sknest._model.parts.modes import MAX_PLAIN_OUTPUTS
from sknest._model.targets import Targets, Values
from sknest._surrogate.process.fit import MAX_ROWS

# These are on the scale of the encoded y, whose deviation is 1.
TOLERATED_MISS = 1e-4
_MAX_DEVIATION = 1e100  # Its square must not overflow.


def encode_noise(noise: Any, targets: Targets) -> tuple[float, ...]:
    """Return each encoded target's variance, or nothing if the noise is to be estimated."""
    if noise is None:
        return ()
    assert isinstance(targets, Values)
    spread = targets.spread.ravel()
    deviations = np.ravel(noise).astype(float)
    if len(deviations) not in (1, len(spread)):
        raise ValueError(
            f"noise must be one deviation, or one for each of the {len(spread)} targets; got "
            f"{len(deviations)}. For a deviation of each row, give sample_weight as the inverse of "
            "its square."
        )
    if len(spread) > MAX_PLAIN_OUTPUTS and deviations.any() and not deviations.all():
        raise ValueError(
            f"More than {MAX_PLAIN_OUTPUTS} targets are fitted through shared modes, so noise must "
            "be 0 for all of them or for none. Give the exact ones a small deviation, or fit them "
            "apart."
        )
    with np.errstate(over="ignore"):
        return tuple((np.minimum(deviations / spread, _MAX_DEVIATION) ** 2).tolist())


def check_points(X: np.ndarray, exact_y: np.ndarray, row_numbers: np.ndarray) -> None:
    """Raise ValueError unless a function can pass through these encoded rows and raw targets."""
    _, firsts, inverse = np.unique(X, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > MAX_ROWS:
        raise ValueError(
            f"noise=0 passes through at most {MAX_ROWS:,} points; got {len(firsts):,}. Fit on "
            'fewer, or leave noise at "auto".'
        )
    first_of_row = firsts[inverse.ravel()]
    differs = abs(exact_y - exact_y[first_of_row]) > TOLERATED_MISS * np.ptp(exact_y, axis=0)
    (differing,) = np.nonzero(differs.any(axis=1))
    if len(differing):
        first, second = row_numbers[[first_of_row[differing[0]], differing[0]]]
        raise ValueError(
            f"noise=0 passes through every point, but rows {first} and {second} have the same X "
            'and another y. Remove one, or leave noise at "auto".'
        )
