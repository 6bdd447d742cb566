"""The values of a function in every cell of a grid."""

import numpy as np

from sknest._approximators.constructive.forms import TheoremForm
from sknest._approximators.constructive.request import NetworkRequest
from sknest._utils.progress import blocks
from sknest.exact._domain import Rounding, Target, sample_outputs
from sknest.exact._smooth.samples import rounding_at_nodes

_FIRST_CALL_POINTS = 64
_MAX_CALL_POINTS = 2**16
_MAX_CALL_VALUES = 2**22  # Points times features.


def sample_cells(
    f: Target, form: TheoremForm, request: NetworkRequest, verbose: bool
) -> tuple[np.ndarray, Rounding]:
    """Return the values of f, of shape (n_cells, n_outputs), and their rounding.

    A short first call shows the number of outputs, so that too many are refused at once.
    """
    grid = form.grid
    request.check_limits(form, n_outputs=1)
    n_first = min(grid.n_cells, _FIRST_CALL_POINTS)
    first_values, coarsest = sample_outputs(f, grid.points(slice(0, n_first), form.anchor))
    n_outputs = first_values.shape[1]
    request.check_limits(form, n_outputs)

    values = np.empty((grid.n_cells, n_outputs))
    values[:n_first] = first_values
    points_per_call = min(_MAX_CALL_POINTS, _MAX_CALL_VALUES // len(grid.box))
    for block in blocks(grid.n_cells, points_per_call, "Sampling f" if verbose else None):
        cells = slice(max(block.start, n_first), block.stop)
        if cells.start < cells.stop:
            values[cells], rounding = sample_outputs(f, grid.points(cells, form.anchor), n_outputs)
            coarsest = max(coarsest, rounding)
    return values, max(rounding_at_nodes(y, coarsest) for y in values.T)
