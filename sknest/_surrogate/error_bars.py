"""A surrogate's standard deviations, covariances and samples, in the units of y."""

from collections.abc import Iterator

import numpy as np

from sknest._data.table import Table
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.parts.modes import OutputModes
from sknest._model.targets import Values
from sknest._surrogate.laplace import LaplacePosterior
from sknest._surrogate.linearization import linear_name
from sknest._surrogate.posterior import Posterior
from sknest._surrogate.spread import ErrorTerm, Spread
from sknest._utils.warn import warn

MAX_RESULT_CELLS = 2**28  # Of a covariance, or of a set of samples.


class ErrorBars:
    """The errors of a new y about its prediction. It holds tables that are costly to build."""

    def __init__(self, ensemble: Ensemble, posterior: Posterior | LaplacePosterior) -> None:
        assert isinstance(ensemble.targets, Values)
        self.ensemble = ensemble
        self.posterior = posterior
        self.y_shape = ensemble.targets.y_shape
        self.y_scale = ensemble.targets.spread.ravel()
        self._spread_of = posterior.spread_function(ensemble)
        cells_per_row = posterior.cells_per_row(ensemble)
        self.chunk_rows = min(max(CHUNK_CELLS // cells_per_row, 1), ensemble.chunk_rows)

    @property
    def noise(self) -> np.ndarray:
        """The standard deviation of each target's noise."""
        deviations = np.sqrt(self.posterior.noise_of(self.ensemble)) * self.y_scale
        return deviations.reshape(self.y_shape)

    def deviations(self, table: Table) -> np.ndarray:
        """Return an array of shape (n_rows, *y_shape)."""
        variances = np.hstack([spread.variance() for spread in self._spreads(table)])
        return (np.sqrt(variances.T) * self.y_scale).reshape(-1, *self.y_shape)

    def covariances(self, table: Table) -> np.ndarray:
        """Return an array of shape (n_rows, n_rows, *y_shape)."""
        n_rows = table.shape[0]
        shape = n_rows, n_rows, *self.y_shape
        _check_size(shape, "return_cov=True", "Ask for fewer rows, or use return_std or sample_y.")
        spread = Spread.concatenate(list(self._spreads(table)))
        covariances = np.empty((len(self.y_scale), n_rows, n_rows))
        for output, scale in enumerate(self.y_scale):
            np.multiply(spread.covariance(output), scale**2, out=covariances[output])
        return np.moveaxis(covariances, 0, -1).reshape(shape)

    def sample(self, table: Table, n_samples: int, rng: np.random.RandomState) -> np.ndarray:
        """Return an array of shape (n_rows, *y_shape, n_samples)."""
        shape = table.shape[0], *self.y_shape, n_samples
        _check_size(shape, "sample_y", "Ask for fewer rows, or fewer samples.")
        errors = np.empty((table.shape[0], len(self.y_scale), n_samples))
        normals = None
        start = 0
        for spread in self._spreads(table):
            if normals is None:
                normals = spread.draw_normals(n_samples, rng)
            chunk = spread.sample(normals, n_samples, rng).swapaxes(0, 1)
            errors[start : start + len(chunk)] = chunk * self.y_scale[:, None]
            start += len(chunk)
        return errors.reshape(shape)

    def _spreads(self, table: Table) -> Iterator[Spread]:
        """Yield the spread of each chunk of rows."""
        self._warn_of_constant_targets()
        encoder = self.ensemble.encoder
        for start in range(0, table.shape[0], self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            X = encoder.dense(table, rows)
            with np.errstate(all="ignore"):
                spread = self._with_novelty(self._spread_of(X), X, encoder.unseen(table, rows))
                self.ensemble.check_finite(X, np.sqrt(spread.variance().T) * self.y_scale)
            yield spread

    def _with_novelty(self, spread: Spread, X: np.ndarray, is_unseen: np.ndarray) -> Spread:
        """Add an error that grows with a row's distance from the training box.

        Far from the data, all members may agree on nonsense. This is next to nothing near the box,
        and y's own deviation at one side's length from it. Rows share it as far as they leave the
        box in the same direction.
        """
        low, high = self.posterior.training_box
        numbers = X[:, : len(low)]
        overshoots = (numbers - numbers.clip(low, high)) / np.where(high > low, high - low, 1)
        distance = abs(overshoots).max(axis=1, initial=0)
        deviation = np.minimum(distance**4, distance)
        lengths = np.linalg.norm(overshoots, axis=1)
        directions = overshoots.T / np.where(lengths > 0, lengths, 1)
        beyond_box = ErrorTerm(np.tile(deviation, (len(self.y_scale), 1)), directions[:, None])

        # A row with a gap or a level that training did not see is as uncertain as y itself.
        unseen_variance = np.where(is_unseen, 1 - deviation.clip(max=1) ** 2, 0)
        return Spread([*spread.terms, beyond_box], spread.independent + unseen_variance)

    def _warn_of_constant_targets(self) -> None:
        """Such a target leaves its weights at zero. In a curve, a fixed start is no surprise."""
        member = self.ensemble.members[0]
        if member.architecture.find(OutputModes):
            return
        last_layer = len(member.architecture.layers.hidden_layer_sizes)
        if not member.weights[linear_name(last_layer, "weight")].any(axis=1).all():
            warn(
                "A target had one value in all the training rows, so nothing shows how far it may "
                "vary, and its standard deviation means nothing. Fit on rows in which it differs."
            )


def _check_size(shape: tuple[int, ...], purpose: str, remedy: str) -> None:
    if np.prod(shape, dtype=float) > MAX_RESULT_CELLS:
        raise ValueError(
            f"{purpose} returns at most {MAX_RESULT_CELLS:,} values, but this result would have "
            f"the shape {shape}. {remedy}"
        )
