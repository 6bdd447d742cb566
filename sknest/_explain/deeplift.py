"""How much each column matters, from one backward pass over pairs of rows.

Between two rows, a function of one variable acts as the slope of its secant. The folded network is
then linear, and an input's share of the difference in the outputs is its own difference times a
product of matrices. This is the rescale rule of Shrikumar, Greenside and Kundaje's DeepLIFT (2017),
who call that product the input's multiplier.

As in the folded form, a matrix has a row for each neuron and a column for each sample.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, Inputs
from sknest._model.losses import Softmax
from sknest._model.split_member import SplitMember

_MIN_DIFFERENCE = 1e-10  # The secant between closer inputs is all rounding.


def importances(ensemble: Ensemble, chunks: Iterable[Any], n_columns: int) -> np.ndarray:
    """Return each column's part of the absolute `contributions`, over chunks of encoded rows.

    Each pair of rows projects the outputs on a random direction, so their number costs nothing.
    """
    rng = np.random.default_rng(0)
    totals = np.zeros(n_columns)
    for X in chunks:
        if X.shape[0] == 1:
            X = sparse.csr_array([[1.0], [0.0]]) @ X  # A lone row is paired with a row of zeros.
        directions = rng.normal(size=(ensemble.targets.n_outputs, X.shape[0]))
        if isinstance(ensemble.targets.loss, Softmax):  # What moves all logits alike does nothing.
            directions -= directions.mean(axis=0)
        directions /= np.linalg.norm(directions, axis=0).clip(min=_MIN_DIFFERENCE)
        totals += abs(contributions(ensemble, X, directions, n_columns)).sum(axis=1)
    return totals / (totals.sum() or 1)


def contributions(ensemble: Ensemble, X: Any, directions: np.ndarray, n_columns: int) -> Any:
    """Split the difference between each row's outputs and the previous row's among the columns.

    ``directions`` has the shape (n_outputs, n_rows), and each difference is taken along its row's.
    The result has the shape (n_columns, n_rows), and is sparse if X is.
    """
    if sparse.issparse(X):
        by_encoded_column = _sparse_contributions(ensemble, X, directions)
    else:
        by_encoded_column = _dense_contributions(ensemble, X, directions)
    # Each encoded column has two sources, which take half each. Only for a pair's code they differ.
    first, second = (
        _summing_matrix(sources, n_columns) @ by_encoded_column
        for sources in ensemble.encoder.sources.T
    )
    return (first + second) / 2


def _dense_contributions(ensemble: Ensemble, X: np.ndarray, directions: np.ndarray) -> np.ndarray:
    n_rows, n_encoded = X.shape
    x = Inputs(np, np.ascontiguousarray(X.T))
    total = np.zeros((n_encoded, n_rows))
    for member, factor in ensemble.split_members:
        inputs = member.inputs(x)
        at_outputs = directions * factor
        multipliers = member.layers[0].weight.T @ _backpropagate(member, inputs, x, at_outputs)
        multipliers[: member.skip.shape[1]] += member.skip.T @ at_outputs
        total += _summing_matrix(member.sources, n_encoded) @ (multipliers * _differences(inputs))
    return total


def _sparse_contributions(
    ensemble: Ensemble, X: sparse.csr_array, directions: np.ndarray
) -> sparse.csc_array:
    """Only the entries in which two rows differ contribute, so only those are computed."""
    n_rows, n_encoded = X.shape
    differences = (X - X[np.arange(n_rows) - 1]).tocoo()
    rows, columns = differences.row, differences.col
    x = Inputs(np, X.T)
    multipliers = np.zeros(differences.nnz)
    for member, factor in ensemble.split_members:
        at_first_layer = _backpropagate(member, x.columns, x, directions * factor)
        multipliers += np.vecdot(member.layers[0].weight.T[columns], at_first_layer.T[rows])
    return sparse.csc_array((multipliers * differences.data, (columns, rows)), (n_encoded, n_rows))


def _backpropagate(
    member: SplitMember, inputs: Any, x: Inputs, at_outputs: np.ndarray
) -> np.ndarray:
    """Carry the multipliers from a member's outputs back to the results of its first matrix."""
    activations = [inputs]
    for step in member.layers:
        activations.append(step(activations[-1], x))

    multipliers = at_outputs
    for index in reversed(range(1, len(member.layers))):
        step = member.layers[index]
        if isinstance(step, Affine):
            multipliers = step.weight.T @ multipliers
        else:
            run = _differences(activations[index])
            rise = _differences(activations[index + 1])
            run[np.abs(run) < _MIN_DIFFERENCE] = np.inf
            multipliers *= rise / run
    return multipliers


def _differences(values: np.ndarray) -> np.ndarray:
    """Subtract from each sample the one before it, and from the first the last."""
    return values - np.roll(values, 1, axis=1)


def _summing_matrix(destinations: np.ndarray, n_rows: int) -> sparse.csc_array:
    """Return the matrix that adds row ``i`` of another to row ``destinations[i]``."""
    n_sources = len(destinations)
    entries = np.ones(n_sources), destinations, np.arange(n_sources + 1)
    return sparse.csc_array(entries, shape=(n_rows, n_sources))
