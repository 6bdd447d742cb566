"""Error bars from members that are linear in their unknowns, near the likeliest ones (Laplace)."""

from collections.abc import Sequence

import numpy as np

from sknest._model.architecture import CHUNK_CELLS, Architecture
from sknest._model.parts.base import Weights
from sknest._model.tangent import Tangent

_LEAST_SHARE = 1e-6  # Members with less of the vote are not worth their time.
_DISSENT = 2 / 3  # A disagreement counts by this power of the vote, so that minorities are heard.


def stretch_for(n_rows: int, n_columns: int) -> float:
    """Return a factor for the members' doubt, which was fitted to give 95% on test functions.

    On a few rows, all members are sure of the same mistake. On many, their mean is better than any.
    """
    return 0.25 + 13 * n_columns**0.5 / n_rows


class ErrorBars:
    def __init__(
        self, members: Sequence[tuple[Architecture, Weights]], votes: np.ndarray,
        roots: Sequence[np.ndarray], stretch: float,
    ) -> None:  # fmt: skip
        kept = np.flatnonzero(votes >= _LEAST_SHARE * votes.sum()).tolist()
        self.members = [(Tangent(*members[index]), roots[index]) for index in kept]
        self.votes, self.stretch = votes[kept], stretch
        noises = [tangent.weights["prior.noise"] for tangent, _ in self.members]
        self.noise = np.average(noises, axis=0, weights=self.votes)
        widest = max(len(root) for _, root in self.members) * len(self.noise)
        self.chunk_rows = max(CHUNK_CELLS // widest, 1)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the deviation at (row, target), on the scale of the encoded y."""
        means, variances = [], []
        for tangent, root in self.members:
            outputs, jacobian = tangent.linearised(tangent.start, tangent.given(X))
            whitened = (root @ jacobian.reshape(len(root), -1)).reshape(jacobian.shape)
            means.append(outputs)
            variances.append(np.einsum("uor,uor->or", whitened, whitened))
        departures = means - np.average(means, axis=0, weights=self.votes)
        doubt = np.average(variances, axis=0, weights=self.votes)
        doubt += np.average(departures**2, axis=0, weights=self.votes**_DISSENT)
        return np.sqrt(self.noise + self.stretch**2 * doubt.T)
