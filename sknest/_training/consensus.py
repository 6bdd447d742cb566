"""Weigh members that have trained on all rows, and keep what their error bars need.

A member's leave-one-out error is flattering if it has bent its shapes to the rows. But two members
that did so bend in different ways, so the distance to the nearest other member exposes it.
"""

import numpy as np
from scipy.spatial import KDTree, distance

from sknest._engines.batches import Rows
from sknest._model.member import tensors
from sknest._training.evidence import one_blas_thread, posterior_of, write
from sknest._training.net import Net

_N_PROBES, _N_NEIGHBOURS = 1000, 10
_SHARPNESS = 3  # A vote falls as this power of the mean squared error.


def settle(nets: list[Net], rows: Rows) -> tuple[np.ndarray, ...]:
    """Set the votes, and return a root of each member's covariance."""
    probes, roots, misses, opinions = _probes(rows), [], [], []
    with one_blas_thread():
        for net in nets:
            found = posterior_of(net, rows)
            found.linearise()  # A fit that was cut short has not measured its noise yet.
            found.noise = found.likeliest_noise(found.spread()[1])
            write(tensors(net.module_), {"prior.noise": found.noise})
            found.linearise()
            root, leverage = found.spread()
            left_out = (found.outputs - found.y) / (1 - leverage).clip(1e-6)
            roots.append(np.ascontiguousarray(root))
            misses.append(left_out**2 @ found.weight / len(rows))
            opinions.append(found.tangent.outputs(found.point, found.tangent.given(probes)))
    if len(nets) > 1:
        for net, vote in zip(nets, votes(np.array(misses), np.array(opinions)), strict=True):
            write(tensors(net.module_), {"vote.weight": np.array(vote)})
    return tuple(roots)


def votes(misses: np.ndarray, opinions: np.ndarray) -> np.ndarray:
    """Take squared errors at (member, target), and outputs at (member, target, probe)."""
    gaps = np.array([distance.cdist(each, each, "sqeuclidean") for each in opinions.swapaxes(0, 1)])
    nearest = np.sort(gaps, axis=2)[:, :, 1].T / opinions.shape[2]
    logs = np.log(misses + nearest + np.finfo(float).tiny).mean(axis=1)
    shares = np.exp(_SHARPNESS * (logs.min() - logs))
    return shares / shares.mean()


def _probes(rows: Rows) -> np.ndarray:
    """Make up rows that lie among these, by taking each cell from one of a row's neighbours."""
    rng = np.random.default_rng(0)
    drawn = rows.data.dense(rng.permutation(rows.index)[: 4 * _N_PROBES])[0]
    X = rng.permutation(np.unique(drawn, axis=0))  # Or repeats would be each other's neighbours.
    ranks = np.arange(min(_N_NEIGHBOURS, len(X))) + 1
    neighbours = KDTree(X).query(X[np.arange(_N_PROBES) % len(X)], ranks)[1]
    chosen = rng.integers(neighbours.shape[1], size=(_N_PROBES, X.shape[1]))
    return np.take_along_axis(X, np.take_along_axis(neighbours, chosen, axis=1), axis=0)
