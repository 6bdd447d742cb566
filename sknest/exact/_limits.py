"""How large a network may be. Constructions estimate their size and ask here before they start."""

from sknest.exact._numbers import describe

MAX_HEIGHT = 64
MAX_BITS = 2**30
# Wiring is a Python loop over the non-zero weights, so this limits the time of a build.
MAX_WEIGHTS = 2_000_000


def check_size(*, n_weights: int, n_bits: int = 0, advice: str) -> None:
    """Refuse a network whose estimated size is over a limit; `advice` names the way out."""
    if n_bits > MAX_BITS:
        raise ValueError(
            f"This network needs an estimated {describe(n_bits)} bits, but the limit is "
            f"{MAX_BITS:,}. {advice}"
        )
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"This network would take too long to build: it needs an estimated "
            f"{describe(n_weights)} non-zero weights, but the limit is {MAX_WEIGHTS:,}. {advice}"
        )
