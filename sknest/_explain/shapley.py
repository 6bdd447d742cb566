"""Estimate Shapley values by sampling orders of the columns.

A path leads from a background row to the explained row. Its steps take the explained row's values
one column at a time, in some order. The change in prediction at a step is that column's
contribution, and the Shapley value is its mean over all orders and all background rows. Each
background row gets orders of its own, so that their errors cancel.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from sknest._model.architecture import CHUNK_CELLS

# One round spends at least so many steps, and so many paths, on each explained row.
_MIN_STEPS = 1800
_MIN_PATHS = 100
_MAX_ROUNDS = 32
_TOLERANCE = 0.07  # For the sum of a row's standard errors, over that of its absolute values.
_MAX_COLUMNS_FOR_ALL_ORDERS = 3
_MAX_COLUMNS_ALWAYS_REVERSED = 16
_MAX_STEPS_AT_ONCE = 8192


class PathPredictor(Protocol):
    def __call__(
        self, rows: np.ndarray, background_rows: np.ndarray, masks: np.ndarray
    ) -> np.ndarray:
        """Return a prediction for each explained row, path and step, flattened in that order.

        ``rows`` are indices into X, and ``background_rows`` holds the start of each path. ``masks``
        has the shape (n_paths, n_columns, n_steps), and is true where a column has the explained
        row's value. The start counts as a step, so n_steps is n_columns + 1.
        """


class _Orders(NamedTuple):
    """A batch of orders of the columns."""

    background_rows: np.ndarray  # (n_orders,)
    # (n_orders, n_directions, n_columns): when each column's turn comes, in the order itself and,
    # if there are two directions, in its reverse.
    ranks: np.ndarray
    weight: np.ndarray  # (n_orders,): over all the batches of a round, these sum to 1.


def shapley_values(
    predictor: PathPredictor, shape: tuple[int, int, int], background_weight: np.ndarray
) -> np.ndarray:
    """Return an array of that shape: (n_rows, n_columns, n_predictions). The weights sum to 1.

    A row gets further rounds of orders for as long as its values depend much on the order.
    """
    n_rows, n_columns, _ = shape
    rng = np.random.default_rng(0)
    value_sums = np.zeros(shape)
    variance_sums = np.zeros(shape)
    n_rounds = np.zeros(n_rows)
    rows = np.arange(n_rows)  # Those that need another round.
    max_rounds = 1 if n_columns <= _MAX_COLUMNS_FOR_ALL_ORDERS else _MAX_ROUNDS
    for _ in range(max_rounds):
        _add_round(value_sums, variance_sums, predictor, rows, background_weight, rng)
        n_rounds[rows] += 1
        errors = np.sqrt(variance_sums[rows]).sum(axis=(1, 2))
        sizes = np.abs(value_sums[rows]).sum(axis=(1, 2))
        rows = rows[errors > _TOLERANCE * sizes]
        if not len(rows):
            break
    return value_sums / n_rounds[:, None, None]


def _add_round(
    value_sums: np.ndarray,
    variance_sums: np.ndarray,
    predictor: PathPredictor,
    rows: np.ndarray,
    background_weight: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Add an estimate for some rows, and the variance it would have if reversing did not help."""
    _, n_columns, n_predictions = value_sums.shape
    n_steps = n_columns + 1
    max_masked_rows = CHUNK_CELLS // max(n_columns, n_predictions)
    steps_per_batch = min(max_masked_rows, _MAX_STEPS_AT_ONCE)
    for orders in _draw_orders(background_weight, n_columns, steps_per_batch, rng):
        n_orders, n_directions, _ = orders.ranks.shape
        background_rows = orders.background_rows.repeat(n_directions)
        masks = orders.ranks.reshape(-1, n_columns, 1) < np.arange(n_steps)
        chunk_rows = max(max_masked_rows // (len(masks) * n_steps), 1)
        for start in range(0, len(rows), chunk_rows):
            chunk = rows[start : start + chunk_rows]
            paths = predictor(chunk, background_rows, masks)
            paths = paths.reshape(len(chunk), n_orders, n_directions, n_steps, n_predictions)
            by_step = np.diff(paths, axis=3)
            by_column = np.take_along_axis(by_step, orders.ranks[None, ..., None], axis=3)
            # The letters stand for order, row, column and prediction.
            value_sums[chunk] += np.einsum("o,rocp->rcp", orders.weight, by_column.mean(axis=2))
            variances = by_column.var(axis=2)
            variance_sums[chunk] += np.einsum("o,rocp->rcp", orders.weight**2, variances)


def _draw_orders(
    background_weight: np.ndarray, n_columns: int, steps_per_batch: int, rng: np.random.Generator
) -> Iterator[_Orders]:
    """Yield the orders of one round, in batches.

    Unless columns and background rows are both many, each order is also taken in reverse. The two
    are together exact where columns interact in pairs at most. A background row's further orders
    are rotations of its first, so that each column comes early and late equally often.
    """
    n_steps = n_columns + 1
    background_rows = np.flatnonzero(background_weight)
    if n_columns <= _MAX_COLUMNS_FOR_ALL_ORDERS:
        paths_per_row = math.factorial(n_columns)  # The rotations and their reverses are all.
    else:
        paths_per_row = math.ceil(max(_MIN_STEPS / n_steps, _MIN_PATHS) / len(background_rows))
    n_directions = 2 if paths_per_row > 1 or n_columns <= _MAX_COLUMNS_ALWAYS_REVERSED else 1
    n_rotations = min(math.ceil(paths_per_row / n_directions), n_columns)
    n_shuffles = max(round(paths_per_row / n_directions / n_rotations), 1)

    shifts = np.arange(n_rotations)[:, None] * n_columns // n_rotations
    row_of_shuffle = background_rows.repeat(n_shuffles)
    shuffles_per_batch = max(steps_per_batch // (n_directions * n_rotations * n_steps), 1)
    for start in range(0, len(row_of_shuffle), shuffles_per_batch):
        rows = row_of_shuffle[start : start + shuffles_per_batch]
        shuffles = rng.random((len(rows), 1, n_columns)).argsort()
        ranks = ((shuffles + shifts) % n_columns).reshape(-1, 1, n_columns)
        if n_directions == 2:
            ranks = np.concatenate([ranks, n_columns - 1 - ranks], axis=1)
        rows = rows.repeat(n_rotations)
        yield _Orders(rows, ranks, background_weight[rows] / (n_rotations * n_shuffles))
