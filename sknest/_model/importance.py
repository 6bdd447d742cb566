"""How much each column matters, from one backward pass over pairs of rows.

Between two rows, a function of one variable acts as the slope of its secant. The folded network is
then linear, and an input's share of the difference in the outputs is its own difference times a
product of matrices. This is the rescale rule of Shrikumar, Greenside and Kundaje's DeepLIFT (2017).
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, Inputs, Opened
from sknest._model.losses import Softmax

_SAME = 1e-10  # Closer inputs have a secant that is all rounding.


def importances(ensemble: Ensemble, chunks: Iterable[np.ndarray], n_columns: int) -> np.ndarray:
    """Return each column's part of the absolute shares, between each encoded row and the next.

    Each pair probes the outputs in a random direction, so that their number costs nothing.
    """
    rng, total = np.random.default_rng(0), np.zeros(n_columns)
    for X in chunks:
        X = X if len(X) > 1 else np.vstack([X, 0 * X])  # A lone row is compared with the centre.
        probes = rng.normal(size=(ensemble.targets.n_outputs, len(X)))
        if isinstance(ensemble.targets.loss, Softmax):  # What moves all logits alike does nothing.
            probes -= probes.mean(axis=0)
        probes /= np.linalg.norm(probes, axis=0).clip(min=_SAME)
        total += np.abs(shares(ensemble, X, probes, n_columns)).sum(axis=1)
    return total / (total.sum() or 1)


def shares(ensemble: Ensemble, X: np.ndarray, probes: np.ndarray, n_columns: int) -> np.ndarray:
    """Share out how far each row's outputs lie, along its probe, from those of the row before.

    Two columns take half each of what their pair's code does.
    """
    x, encoded = Inputs(np, np.ascontiguousarray(X.T)), np.zeros(X.shape[::-1])
    for member, factor in ensemble.opened:
        encoded += _adder(member.sources, len(encoded)) @ _of_inputs(member, x, probes * factor)
    return sum(_adder(each, n_columns) for each in ensemble.encoder.sources.T) @ encoded / 2


def _of_inputs(member: Opened, x: Inputs, probes: np.ndarray) -> np.ndarray:
    values, g = [member.inputs(x)], probes
    for step in member.layers:
        values.append(step(values[-1], x))
    for index, step in reversed([*enumerate(member.layers)]):
        if isinstance(step, Affine):
            g = step.weight.T @ g
        else:
            run, rise = map(_difference, values[index : index + 2])
            run[np.abs(run) < _SAME] = np.inf
            g *= rise / run
    g[: member.skip.shape[1]] += member.skip.T @ probes
    return g * _difference(values[0])


def _difference(h: np.ndarray) -> np.ndarray:
    return h - np.roll(h, 1, axis=1)


def _adder(targets: np.ndarray, n_targets: int) -> sparse.csc_array:
    """Return the matrix that adds row ``i`` to row ``targets[i]``."""
    entries = np.ones(len(targets)), targets, np.arange(len(targets) + 1)
    return sparse.csc_array(entries, shape=(n_targets, len(targets)))
