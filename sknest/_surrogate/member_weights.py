"""Weigh members that have trained on all rows, and keep what their error bars need.

A member's leave-one-out error is flattering if it has bent its shapes to the rows. But two members
that did so bend in different ways, so the distance to the nearest other member exposes it.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree, distance

from sknest._surrogate.blas_threads import one_blas_thread
from sknest._surrogate.error_bars import LaplacePosterior
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.prior import STARTS

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.batches import RowSubset

_N_PROBES, _N_NEIGHBOURS = 1000, 10
_SHARPNESS = 3  # A vote falls as this power of the mean squared error.


def reset_priors_for_new_rows(
    nets: list[NeuralNet], rows: RowSubset, posterior: LaplacePosterior | None
) -> None:
    """What other rows switched off would stay off, so a warm start on new ones lifts the priors."""
    if posterior is None or posterior.checksum != _checksum(*rows.data.dense(rows.index)):
        for net in nets:
            for name, value in STARTS.items():
                net.module_.get_buffer(name).fill_(value)


def weigh_members(nets: list[NeuralNet], rows: RowSubset) -> LaplacePosterior:
    """Set the votes, and return what the error bars need."""
    X, y, weight = rows.data.dense(rows.index)
    distinct, which = np.unique(X, axis=0, return_inverse=True)  # Repeats show nothing new of f.
    probes, roots, misses, opinions = _probes(distinct), [], [], []
    with one_blas_thread():
        for net in nets:
            found = EvidenceMaximizer.of(net, rows)
            found.linearise()  # A fit that was cut short has not measured its noise yet.
            found.noise = found.likeliest_noise(found.spread()[1])
            net.write_tensors({"prior.noise": found.noise})
            found.linearise()
            root, leverage = found.spread()
            left_out = (found.outputs - found.y) / (1 - leverage).clip(1e-6)
            roots.append(np.ascontiguousarray(root))
            misses.append(left_out**2 @ found.weight / len(rows))
            opinions.append(found.tangent.outputs(found.point, found.tangent.given(probes)))
    if len(nets) > 1:
        for net, vote in zip(nets, votes(np.array(misses), np.array(opinions)), strict=True):
            net.write_tensors({"vote.weight": np.array(vote)})
    numbers, masses = X[:, : nets[0].architecture.n_numbers], np.bincount(which.ravel(), weight)
    box = np.array([numbers.min(axis=0), numbers.max(axis=0)])
    return LaplacePosterior(
        tuple(roots), _stretch(masses, X.shape[1]), box, _checksum(X, y, weight)
    )


def _stretch(masses: np.ndarray, n_columns: int) -> float:
    """Return a factor for the members' doubt, which was fitted to give 95% on test functions.

    On a few rows, all members are sure of the same mistake. On many, their mean is better than any.
    Unevenly weighted rows count as fewer, by Kish's formula.
    """
    return float(0.25 + 13 * n_columns**0.5 * np.square(masses / masses.sum()).sum())


def _checksum(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


def votes(misses: np.ndarray, opinions: np.ndarray) -> np.ndarray:
    """Take squared errors at (member, target), and outputs at (member, target, probe)."""
    gaps = np.array([distance.cdist(each, each, "sqeuclidean") for each in opinions.swapaxes(0, 1)])
    nearest = np.sort(gaps, axis=2)[:, :, 1].T / opinions.shape[2]
    logs = np.log(misses + nearest + np.finfo(float).tiny).mean(axis=1)
    shares = np.exp(_SHARPNESS * (logs.min() - logs))
    return shares / shares.mean()


def _probes(distinct: np.ndarray) -> np.ndarray:
    """Make up rows that lie among these, by taking each cell from one of a row's neighbours."""
    rng = np.random.default_rng(0)
    X = rng.permutation(distinct)[: 4 * _N_PROBES]
    ranks = np.arange(min(_N_NEIGHBOURS, len(X))) + 1
    neighbours = KDTree(X).query(X[np.arange(_N_PROBES) % len(X)], ranks)[1]
    chosen = rng.integers(neighbours.shape[1], size=(_N_PROBES, X.shape[1]))
    return np.take_along_axis(X, np.take_along_axis(neighbours, chosen, axis=1), axis=0)
