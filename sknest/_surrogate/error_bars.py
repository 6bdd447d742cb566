"""Error bars from members that are linear in their unknowns, near the likeliest ones (Laplace)."""

from dataclasses import dataclass

import numpy as np

from sknest._data.table import Table
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._surrogate.linearization import Linearization
from sknest._utils.warn import warn

_LEAST_SHARE = 1e-6  # Members with less of the vote are not worth their time.
_DISSENT = 2 / 3  # A disagreement counts by this power of the vote, so that minorities are heard.


@dataclass(frozen=True, eq=False)
class LaplacePosterior:
    """What the training rows left open."""

    roots: tuple[np.ndarray, ...]  # For each member, R such that R.T @ R is its covariance.
    stretch: float  # What the deviations that follow from those are multiplied by.
    box: np.ndarray  # The least and the most of each encoded number.
    checksum: str  # Of the rows.


class ErrorBars:
    def __init__(self, ensemble: Ensemble, doubt: LaplacePosterior) -> None:
        self.ensemble = ensemble
        votes = ensemble.votes
        kept = np.flatnonzero(votes >= _LEAST_SHARE * votes.sum()).tolist()
        self.members = []
        for index in kept:
            member = ensemble.members[index]
            linearization = Linearization(member.architecture, member.weights)
            self.members.append((linearization, doubt.roots[index]))
        self.votes, self.doubt = votes[kept], doubt
        noises = [tangent.weights["prior.noise"] for tangent, _ in self.members]
        self.noise = np.average(noises, axis=0, weights=self.votes)
        widest = max(len(root) for _, root in self.members) * len(self.noise)
        self.chunk_rows = max(CHUNK_CELLS // widest, 1)

    def predict(self, table: Table) -> np.ndarray:
        """Return the standard deviation of each new y about its prediction."""
        encoder, targets = self.ensemble.encoder, self.ensemble.targets
        assert isinstance(targets, Values)
        chunks = []
        for start in range(0, table.shape[0], self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            X = encoder.dense(table, rows)
            with np.errstate(all="ignore"):
                scaled = self._deviations(X, encoder.unseen(table, rows))
                deviations = scaled.reshape(-1, *targets.y_shape) * targets.spread
            self.ensemble.check_finite(X, deviations)
            chunks.append(deviations)
        return np.concatenate(chunks)

    def _deviations(self, X: np.ndarray, is_unseen: np.ndarray) -> np.ndarray:
        """Return the deviation at (row, target), on the scale of the encoded y."""
        if any(tangent.has_flat_output for tangent, _ in self.members):
            warn(
                "A target had one value in all the training rows, so nothing shows how far it may "
                "vary, and its standard deviation means nothing. Fit on rows in which it differs."
            )
        means, variances = [], []
        for tangent, root in self.members:
            outputs, jacobian = tangent.linearised(tangent.start, tangent.given(X))
            whitened = (root @ jacobian.reshape(len(root), -1)).reshape(jacobian.shape)
            means.append(outputs)
            variances.append(np.einsum("uor,uor->or", whitened, whitened))
        departures = means - np.average(means, axis=0, weights=self.votes)
        variance = np.average(variances, axis=0, weights=self.votes)
        variance += np.average(departures**2, axis=0, weights=self.votes**_DISSENT)
        ignorance = np.maximum(self._remoteness(X), is_unseen)[:, None]
        return np.sqrt(self.noise + self.doubt.stretch**2 * variance.T + ignorance**2)

    def _remoteness(self, X: np.ndarray) -> np.ndarray:
        """Far from the data, activations level off, and all members may agree on nonsense.

        This is next to nothing near the box, and y's own deviation at one side's length from it.
        """
        (low, high), numbers = self.doubt.box, X[:, : self.doubt.box.shape[1]]
        sides = np.where(high > low, high - low, 1)
        beyond = (abs(numbers - numbers.clip(low, high)) / sides).max(axis=1, initial=0)
        return np.minimum(beyond**4, beyond)
