"""Choose the crosses of a classifier: pairs of columns whose cells get target statistics.

A cell is a level or a bin of one column together with one of the other, such as a month and a day.
"""

from itertools import combinations

import numpy as np

from sknest._data.columns.base import FEW_VALUES
from sknest._data.derived import MIN_ROWS, Cross
from sknest._data.encoder import Encoder
from sknest._training.interactions.residuals import (
    additive_residuals,
    as_bins,
    bin_edges,
    few_targets,
)

_MAX_CROSSES = 6
_MAX_COLUMNS = 25  # Those that matter most on their own are paired, which makes 300 pairs.
_SHORTLIST = 3 * _MAX_CROSSES
_ROWS_PER_CELL = 20  # On average, if both columns are cut into bins.
_MIN_BINS = 3
_MAX_BINS = 32
_MAX_CELLS = 2**20
_PRIOR_ROWS = 5.0  # A cell's mean is drawn towards zero, as if by this many rows.
_STEP_SIZE = 0.3  # The share of a chosen cross's effect that is taken out of the residuals.
# The search sees the rows that members hold out, so it must take no cross by chance.
_MIN_Z_SCORE = 4.0


def choose_crosses(
    encoder: Encoder,
    X: np.ndarray,
    numbers: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
    excluded: np.ndarray,
) -> tuple[list[Cross], dict[int, tuple[np.ndarray, np.ndarray]]]:
    """Return pairs of encoded columns, and the `bin_edges` of each number among those columns.

    X holds encoded rows without copies, and ``numbers`` their `Encoder.columns_with_knots`. No
    column in ``excluded`` is crossed.
    """
    weight = weight / weight.mean()
    targets = few_targets(targets, np.random.default_rng(0))
    n_bins = int(np.clip((len(X) / _ROWS_PER_CELL) ** 0.5, _MIN_BINS, _MAX_BINS))
    bins = {j: as_bins(column, n_bins) for j, column in enumerate(numbers.T) if j not in excluded}
    bins |= {j: X[:, j].astype(np.intp) for j in range(encoder.n_numbers, encoder.own_width)}
    if len(bins) < 2:
        return [], {}

    centred = (targets - np.average(targets, axis=0, weights=weight)).T
    strongest = sorted(bins, key=lambda j: -_z_score(bins[j], centred * weight))[:_MAX_COLUMNS]
    sizes = {j: int(bins[j].max()) + 1 for j in strongest}
    sources = encoder.sources[:, 0]
    # The cells of two such numbers would only put steps into what the network learns smoothly.
    continuous = {j for j in strongest if j < len(numbers.T) and _has_many_values(numbers[:, j])}
    candidates = [
        (first, second)
        for first, second in combinations(sorted(strongest), 2)
        if sources[first] != sources[second]
        and not {first, second} <= continuous
        and sizes[first] * sizes[second] <= _MAX_CELLS
    ]

    def cells(cross: Cross) -> np.ndarray:
        first, second = cross
        return bins[first] * sizes[second] + bins[second]

    codes = X[:, encoder.n_numbers : encoder.own_width]
    weighted = additive_residuals(X[:, : encoder.n_numbers], codes, targets, weight) * weight
    crosses: list[Cross] = []
    while candidates and len(crosses) < _MAX_CROSSES:
        scores = {cross: _z_score(cells(cross), weighted) for cross in candidates}
        best, *candidates = sorted(scores, key=lambda cross: -scores[cross])[:_SHORTLIST]
        if scores[best] < _MIN_Z_SCORE:
            break
        crosses.append(best)
        best_cells = cells(best)
        cell_weights = np.bincount(best_cells, weight) + _PRIOR_ROWS
        for target in weighted:
            means = np.bincount(best_cells, target) / cell_weights
            target -= _STEP_SIZE * weight * means[best_cells]

    crossed_numbers = sorted({j for cross in crosses for j in cross if j < numbers.shape[1]})
    return crosses, {j: bin_edges(numbers[:, j], n_bins) for j in crossed_numbers}


def _has_many_values(values: np.ndarray) -> bool:
    return len(np.unique(values)) > FEW_VALUES


def _z_score(cells: np.ndarray, residuals: np.ndarray) -> float:
    """Measure how much the residuals of different rows agree within a cell, against chance.

    The statistic sums the products of all such pairs of residuals. If the cells mean nothing, the
    products are uncorrelated and have a mean of zero, so their squares sum to its variance.
    """
    counts = np.bincount(cells)
    factors = np.where(counts > MIN_ROWS, 1 / (counts + _PRIOR_ROWS), 0.0)
    total = 0.0
    variance = 0.0
    for residual in residuals:
        squares = residual**2
        sums_of_squares = np.bincount(cells, squares)
        total += (factors * (np.bincount(cells, residual) ** 2 - sums_of_squares)).sum()
        variance += 2 * (factors**2 * (sums_of_squares**2 - np.bincount(cells, squares**2))).sum()
    return total / variance**0.5 if variance > 0 else 0.0
