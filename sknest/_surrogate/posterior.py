"""Weigh members that have trained on all rows, and keep what their error bars need.

A member's leave-one-out error is too low if it has fitted its activations to the rows. But two
members that overfit do so in different ways, so the distance to the nearest other one exposes it.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree, distance

from sknest._surrogate.blas_threads import one_blas_thread
from sknest._surrogate.error_bars import LaplacePosterior
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.prior import INITIAL_VALUES

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.subset import RowSubset

_N_PROBES = 1000  # Synthetic rows, on which the members are compared.
_MAX_SOURCE_ROWS = 4000  # That the probes take their cells from.
_N_NEIGHBOURS = 10
_VOTE_POWER = 3  # A vote falls as this power of the mean squared error.


def reset_priors_for_new_rows(
    nets: list[NeuralNet], rows: RowSubset, posterior: LaplacePosterior | None
) -> None:
    """Start the precisions and the noise afresh, unless the rows are those of the last call.

    An unknown that earlier rows switched off would otherwise stay off.
    """
    if posterior is not None and posterior.checksum == _checksum(*rows.data.dense(rows.index)):
        return
    for net in nets:
        for name, value in INITIAL_VALUES.items():
            net.module_.get_buffer(name).fill_(value)


def fit_posterior(nets: list[NeuralNet], rows: RowSubset) -> LaplacePosterior:
    """Set each member's noise and vote, and return what the error bars need."""
    X, y, weight = rows.data.dense(rows.index)
    # A repeated row shows nothing new of the function.
    distinct_X, inverse = np.unique(X, axis=0, return_inverse=True)
    distinct_weight = np.bincount(inverse.ravel(), weight)
    probes = _draw_probes(distinct_X)

    covariance_factors, squared_errors, probe_outputs = [], [], []
    with one_blas_thread():
        for net in nets:
            maximizer = EvidenceMaximizer.of(net, rows)
            maximizer.update_noise()  # A fit that was cut short has not measured it yet.
            net.write_tensors({"prior.noise": maximizer.noise})
            maximizer.linearize()
            covariance_factor, leverage = maximizer.covariance_factor_and_leverage()
            covariance_factors.append(np.ascontiguousarray(covariance_factor))
            squared_errors.append(maximizer.leave_one_out_error(leverage))
            probe_outputs.append(maximizer.predict(probes))

    if len(nets) > 1:
        votes = member_votes(np.array(squared_errors), np.array(probe_outputs))
        for net, vote in zip(nets, votes, strict=True):
            net.write_tensors({"vote.weight": np.array(vote)})
    numbers = X[:, : nets[0].architecture.n_numbers]
    return LaplacePosterior(
        covariance_factors=tuple(covariance_factors),
        calibration_factor=_calibration_factor(distinct_weight, X.shape[1]),
        training_box=np.array([numbers.min(axis=0), numbers.max(axis=0)]),
        checksum=_checksum(X, y, weight),
    )


def member_votes(squared_errors: np.ndarray, probe_outputs: np.ndarray) -> np.ndarray:
    """Return the members' weights, with a mean of 1.

    The arguments have the shapes (n_members, n_targets) and (n_members, n_targets, n_probes).
    """
    _, n_targets, n_probes = probe_outputs.shape
    to_nearest = np.empty_like(squared_errors)
    for target in range(n_targets):
        outputs = probe_outputs[:, target]
        distances = np.sort(distance.cdist(outputs, outputs, "sqeuclidean"), axis=1)
        to_nearest[:, target] = distances[:, 1] / n_probes  # The first is to the member itself.
    log_errors = np.log(squared_errors + to_nearest + np.finfo(float).tiny).mean(axis=1)
    votes = np.exp(_VOTE_POWER * (log_errors.min() - log_errors))
    return votes / votes.mean()


def _calibration_factor(weight: np.ndarray, n_columns: int) -> float:
    """Return a factor for the posterior deviation. The rule was fitted for 95% on test functions.

    On a few rows, all members are sure of the same mistake. On many, their mean is better than any.
    Unevenly weighted rows count as fewer, by Kish's formula.
    """
    inverse_effective_rows = np.square(weight / weight.sum()).sum()
    return float(0.25 + 13 * n_columns**0.5 * inverse_effective_rows)


def _checksum(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _draw_probes(X: np.ndarray) -> np.ndarray:
    """Make up rows that lie among those of X, by taking each cell from a neighbour of some row."""
    rng = np.random.default_rng(0)
    X = rng.permutation(X)[:_MAX_SOURCE_ROWS]
    n_neighbours = min(_N_NEIGHBOURS, len(X))
    centres = X[np.arange(_N_PROBES) % len(X)]
    _, neighbours = KDTree(X).query(centres, k=np.arange(1, n_neighbours + 1))
    choices = rng.integers(n_neighbours, size=(_N_PROBES, X.shape[1]))
    source_rows = np.take_along_axis(neighbours, choices, axis=1)
    return np.take_along_axis(X, source_rows, axis=0)
