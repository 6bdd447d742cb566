"""What a trained member predicts for rows that it did not train on."""

from typing import NamedTuple, Self

import numpy as np

from sknest._rows.subset import RowSubset

_MAX_CELLS = 2**18  # Of one member's outputs. Rows beyond these would change no weight.


class HeldOutOutputs(NamedTuple):
    """A member's outputs for some of its held-out rows."""

    rows: np.ndarray  # (n_rows,): their numbers in the encoded data.
    outputs: np.ndarray  # (n_rows, n_outputs)

    @classmethod
    def of(cls, valid: RowSubset, outputs: np.ndarray) -> Self:
        """Keep the outputs of as many of the validation rows as fit, in a random order."""
        count = min(len(valid), max(_MAX_CELLS // outputs.shape[1], 1))
        chosen = np.random.default_rng(0).permutation(len(valid))[:count]
        return cls(valid.index[chosen], outputs[chosen])
