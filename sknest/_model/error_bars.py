"""Error bars from members that are linear in their unknowns, near the likeliest ones (Laplace)."""

from collections.abc import Sequence

import numpy as np

from sknest._model.architecture import CHUNK_CELLS, Architecture
from sknest._model.parts.base import Weights
from sknest._model.tangent import Tangent

_LEAST_SHARE = 1e-6  # Members with less of the vote are not worth their time.


class ErrorBars:
    def __init__(
        self, members: Sequence[tuple[Architecture, Weights]], roots: Sequence[np.ndarray],
        votes: np.ndarray,
    ) -> None:  # fmt: skip
        kept = np.flatnonzero(votes >= _LEAST_SHARE * votes.sum()).tolist()
        self.members = [(Tangent(*members[index]), roots[index]) for index in kept]
        self.shares = votes[kept] / votes[kept].sum()
        widest = max(len(root) * tangent.prior.n_outputs for tangent, root in self.members)
        self.chunk_rows = max(CHUNK_CELLS // widest, 1)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the deviation at (row, target), on the scale of the encoded y."""
        means, variances = [], []
        for tangent, root in self.members:
            outputs, jacobian = tangent.linearised(tangent.start, tangent.given(X))
            doubt = np.square(root @ jacobian.reshape(len(root), -1)).sum(axis=0)
            means.append(outputs)
            variances.append(doubt.reshape(outputs.shape) + tangent.weights["prior.noise"][:, None])
        departures = means - np.tensordot(self.shares, means, 1)
        return np.sqrt(np.tensordot(self.shares, variances + departures**2, 1)).T
