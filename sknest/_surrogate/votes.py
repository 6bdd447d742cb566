"""Estimate the errors of the members and of the Gaussian process, and weigh them by those.

A member's leave-one-out error is too low if it has fitted its activations to the rows. But two
members that overfit do so in different ways, so the distance to the nearest other one exposes it.
The process has few parameters to overfit with, so its own estimate stands.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree, distance

_N_PROBES = 1000  # Synthetic rows, on which the members are compared.
_MAX_SOURCE_ROWS = 4000  # That the probes take their cells from.
_N_NEIGHBOURS = 10
VOTE_POWER = 3  # A vote falls as this power of the mean squared error.
_FEW_ROWS = 20  # On so many, a member's estimated error is doubled. It is too hopeful there.


class Assessment(NamedTuple):
    """What is known of one member, or of the process. Each array has a row for each mode."""

    noise: np.ndarray  # Its variance.
    leave_one_out_error: np.ndarray  # The mean square.
    posterior_variance: np.ndarray  # Its mean over the probes.
    on_probes: np.ndarray  # The predictions, of shape (n_modes, n_probes).


def log_errors(members: list[Assessment], process: Assessment, n_rows: float) -> np.ndarray:
    """Return the logarithm of each member's mean squared error, and last of the process's."""
    everyone = [*members, process]
    errors = np.array([each.leave_one_out_error + each.posterior_variance for each in everyone])
    errors += np.finfo(float).tiny
    to_nearest = _squared_distances_to_nearest(np.array([each.on_probes for each in everyone]))
    if len(members) == 1:
        # Its only neighbour is the process, which may well be the one that is wrong.
        to_nearest = np.sqrt(to_nearest * errors)
    errors[:-1] += to_nearest[:-1]
    errors[:-1] *= 1 + (_FEW_ROWS / n_rows) ** 2
    return np.log(errors).mean(axis=1)


def shares(log_errors: np.ndarray, power: float) -> np.ndarray:
    """Return weights that add up to 1, and fall as this power of the errors."""
    weights = np.exp(power * (log_errors.min() - log_errors))
    return weights / weights.sum()


def _squared_distances_to_nearest(on_probes: np.ndarray) -> np.ndarray:
    n_predictors, n_modes, n_probes = on_probes.shape
    to_nearest = np.empty((n_predictors, n_modes))
    for mode in range(n_modes):
        outputs = on_probes[:, mode]
        distances = np.sort(distance.cdist(outputs, outputs, "sqeuclidean"), axis=1)
        to_nearest[:, mode] = distances[:, 1] / n_probes  # The first is to itself.
    return to_nearest


def draw_probes(X: np.ndarray, n_numbers: int) -> np.ndarray:
    """Make up encoded rows that lie among the distinct rows of X.

    Each cell comes from a neighbour of some row. Numbers then move up to half way to the next
    value in their column, as members that agree on a grid may differ between its levels.
    """
    rng = np.random.default_rng(0)
    X = rng.permutation(X)[:_MAX_SOURCE_ROWS]
    n_neighbours = min(_N_NEIGHBOURS, len(X))
    centres = X[np.arange(_N_PROBES) % len(X)]
    _, neighbours = KDTree(X).query(centres, k=np.arange(1, n_neighbours + 1))
    choices = rng.integers(n_neighbours, size=(_N_PROBES, X.shape[1]))
    probes = np.take_along_axis(X, np.take_along_axis(neighbours, choices, axis=1), axis=0)

    for column in range(n_numbers):
        values = np.unique(X[:, column])
        if len(values) > 2:  # Two values are most likely a flag.
            ranks = values.searchsorted(probes[:, column]) + rng.uniform(-0.5, 0.5, _N_PROBES)
            probes[:, column] = np.interp(ranks, np.arange(len(values)), values)
    return probes
