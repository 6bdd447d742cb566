"""How much the loss would rise if a student's layers changed, measured on a sample of rows.

The loss is taken to be quadratic. For each layer, one matrix stands for its curvature in the
layer's outputs at every row. That is the Kronecker-factored form of Optimal Brain Surgeon.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sknest._distill.objective import Objective
from sknest._distill.student import Student
from sknest._model.folded import Inputs, cells_per_row
from sknest._rows.encoded_data import EncodedData
from sknest._rows.sampling import draw_by_weight

_MIN_ROWS = 256
_MAX_ROWS = 2048
_MAX_CELLS = 2**23
_STEP = 1e-4  # Of the finite difference that gives an activation's slope.


class Sensitivity(NamedTuple):
    """Each list has an entry for each affine map. Values have a column for each of `rows`."""

    rows: np.ndarray
    inputs: list[Any]
    outputs: list[np.ndarray]
    roots: list[np.ndarray]  # A change d of a map's outputs adds about |root @ d|**2 to the loss.
    present_loss: float  # By how much the student misses its teacher, in the same units.


def measure_sensitivity(
    student: Student, data: EncodedData, objective: Objective, rng: np.random.Generator
) -> Sensitivity:
    split = student.split
    steps = split.layers[1:] if sparse.issparse(data.X) else [*split.input_steps, *split.layers]
    n_rows = int(np.clip(_MAX_CELLS // cells_per_row(steps), _MIN_ROWS, _MAX_ROWS))
    rows = draw_by_weight(data.weight, n_rows)
    x, first_inputs = read_inputs(student, data.X[rows])
    affine_maps = split.layers[::2]
    activations = split.layers[1::2]

    inputs = [first_inputs]
    outputs = [affine_maps[0](first_inputs, x)]
    for activation, affine in zip(activations, affine_maps[1:], strict=True):
        inputs.append(activation(outputs[-1], x))
        outputs.append(affine(inputs[-1], x))

    y = data.y[rows].astype(float)
    gradient = objective.random_gradients(y, rng).T
    errors = outputs[-1] - objective.best_outputs(y).T
    present_loss = np.mean((gradient * errors).sum(axis=0) ** 2)
    roots = [_root(gradient)]
    for layer in reversed(range(len(activations))):
        slopes = (activations[layer](outputs[layer] + _STEP, x) - inputs[layer + 1]) / _STEP
        gradient = slopes * (affine_maps[layer + 1].weight.T @ gradient)
        roots.insert(0, _root(gradient))
    return Sensitivity(rows, inputs, outputs, roots, present_loss)


def read_inputs(student: Student, X: Any) -> tuple[Inputs, Any]:
    """Return some encoded rows as the folded steps take them, and what the first layer reads."""
    columns = X.astype(np.float64).T
    if sparse.issparse(X):
        return Inputs(np, columns), columns  # A sparse table has neither knots nor codes.
    x = Inputs(np, np.ascontiguousarray(columns))
    return x, student.split.inputs(x)


def _root(gradients: np.ndarray) -> np.ndarray:
    """Return R such that ``R.T @ R`` is the mean outer product of the gradients' columns."""
    return np.linalg.qr(gradients.T, mode="r") / np.sqrt(gradients.shape[1])
