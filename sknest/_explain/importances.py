"""How much each column matters, from one backward pass over pairs of rows.

Between two rows, a function of one variable acts as the slope of its secant. The folded network is
then linear, and an input's share of the difference in the outputs is its own difference times a
product of matrices. This is the rescale rule of Shrikumar, Greenside and Kundaje's DeepLIFT (2017).
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, Inputs, SplitMember
from sknest._model.losses import Softmax

_SAME = 1e-10  # Closer inputs have a secant that is all rounding.


def importances(ensemble: Ensemble, chunks: Iterable[Any], n_columns: int) -> np.ndarray:
    """Return each column's part of the absolute shares, between each encoded row and the next.

    Each pair probes the outputs in a random direction, so that their number costs nothing.
    """
    rng, total = np.random.default_rng(0), np.zeros(n_columns)
    for X in chunks:
        if X.shape[0] == 1:  # A lone row is compared with the centre.
            X = sparse.csr_array([[1.0], [0.0]]) @ X
        probes = rng.normal(size=(ensemble.targets.n_outputs, X.shape[0]))
        if isinstance(ensemble.targets.loss, Softmax):  # What moves all logits alike does nothing.
            probes -= probes.mean(axis=0)
        probes /= np.linalg.norm(probes, axis=0).clip(min=_SAME)
        total += abs(shares(ensemble, X, probes, n_columns)).sum(axis=1)
    return total / (total.sum() or 1)


def shares(ensemble: Ensemble, X: Any, probes: np.ndarray, n_columns: int) -> Any:
    """Share out how far each row's outputs lie, along its probe, from those of the row before.

    Two columns take half each of what their pair's code does.
    """
    encoded = (_of_entries if sparse.issparse(X) else _of_cells)(ensemble, X, probes)
    return sum(_adder(each, n_columns) @ encoded for each in ensemble.encoder.sources.T) / 2


def _of_cells(ensemble: Ensemble, X: np.ndarray, probes: np.ndarray) -> np.ndarray:
    x, found = Inputs(np, np.ascontiguousarray(X.T)), np.zeros(X.shape[::-1])
    for member, factor in ensemble.opened:
        inputs, own = member.inputs(x), probes * factor
        g = member.layers[0].weight.T @ _at_first_layer(member, inputs, x, own)
        g[: member.skip.shape[1]] += member.skip.T @ own
        found += _adder(member.sources, len(found)) @ (g * _difference(inputs))
    return found


def _of_entries(ensemble: Ensemble, X: sparse.csr_array, probes: np.ndarray) -> sparse.csc_array:
    """The same for sparse rows: only where they differ is there a share."""
    changes = (X - X[np.arange(X.shape[0]) - 1]).tocoo()
    x, slopes = Inputs(np, X.T), np.zeros(changes.nnz)
    for member, factor in ensemble.opened:
        g = _at_first_layer(member, x.columns, x, probes * factor)
        slopes += np.vecdot(member.layers[0].weight.T[changes.col], g.T[changes.row])
    return sparse.csc_array((slopes * changes.data, (changes.col, changes.row)), X.shape[::-1])


def _at_first_layer(member: SplitMember, inputs: Any, x: Inputs, probes: np.ndarray) -> np.ndarray:
    """Return the secant slopes of the probed outputs, in the results of the first matrix."""
    values, g = [inputs], probes
    for step in member.layers:
        values.append(step(values[-1], x))
    for index in range(len(member.layers) - 1, 0, -1):
        if isinstance(step := member.layers[index], Affine):
            g = step.weight.T @ g
        else:
            run, rise = map(_difference, values[index : index + 2])
            run[np.abs(run) < _SAME] = np.inf
            g *= rise / run
    return g


def _difference(h: np.ndarray) -> np.ndarray:
    return h - np.roll(h, 1, axis=1)


def _adder(targets: np.ndarray, n_targets: int) -> sparse.csc_array:
    """Return the matrix that adds row ``i`` to row ``targets[i]``."""
    entries = np.ones(len(targets)), targets, np.arange(len(targets) + 1)
    return sparse.csc_array(entries, shape=(n_targets, len(targets)))
