"""Estimate Shapley values by sampling orders of the columns.

A path leads from a background row to the explained row. Its steps take the explained row's values
one column at a time, in some order. The change in prediction at a step is that column's
contribution, and the Shapley value is its mean over all orders and all background rows.

In the first round, every background row gets equally many orders. If a row's values depend much on
the order, a second round adds more, mainly for the background rows that make them so.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from sknest._explain.orders import draw_lone_ranks, draw_ranks
from sknest._model.architecture import CHUNK_CELLS

MAX_EXACT_COLUMNS = 3

# The first round spends at least so many steps, and so many paths, on each explained row.
_MIN_STEPS = 1800
_MIN_PATHS = 100
_MAX_COLUMNS_ALWAYS_REVERSED = 32
_TOLERANCE = 0.065  # For the sum of a row's standard errors, over that of its absolute values.
# The second round aims no lower than the first's variance over this. Where columns and background
# rows are both many, the first round is costly already, and the second aims at less.
_MAX_VARIANCE_REDUCTION = 32
_MAX_VARIANCE_REDUCTION_IF_WIDE = 4
_MAX_NARROW_COLUMNS = 16
# One or two orders measure a deviation badly, so each also gets this share of the mean of all.
_SHARE_OF_MEAN_DEVIATION = 0.3
_MAX_ROWS_AT_ONCE = 64  # A batch of paths then joins few explained rows with few background rows.


class Paths(NamedTuple):
    rows: np.ndarray  # (n_paths,): the explained row at which each ends.
    background_rows: np.ndarray  # (n_paths,): the background row at which each starts.
    ranks: np.ndarray  # (n_paths, n_columns): when each column's turn comes, from 0.


class PathPredictor(Protocol):
    max_steps: int  # In one call, so that its memory is bounded.

    def __call__(self, paths: Paths) -> np.ndarray:
        """Return the predictions along each path, as (n_paths, n_columns + 1, n_predictions)."""


def shapley_values(
    predictor: PathPredictor, shape: tuple[int, int, int], background_weight: np.ndarray
) -> np.ndarray:
    """Return an array of that shape: (n_rows, n_columns, n_predictions). The weights sum to 1."""
    n_rows, n_columns, n_predictions = shape
    background_rows = np.flatnonzero(background_weight)
    sampler = _Sampler.of(predictor, n_columns, n_predictions, len(background_rows))

    # Each pair of an explained row and a background row holds its own values between the rounds.
    max_pairs = max(CHUNK_CELLS // (n_columns * n_predictions), 1)
    groups = np.array_split(background_rows, math.ceil(len(background_rows) / max_pairs))
    rows_at_once = min(max_pairs // len(groups[0]), _MAX_ROWS_AT_ONCE)

    values = np.zeros(shape)
    for start in range(0, n_rows, rows_at_once):
        rows = np.arange(start, min(start + rows_at_once, n_rows))
        for group in groups:
            values[rows] += sampler.estimate(rows, group, background_weight[group])
    return values


@dataclass(frozen=True)
class _Sampler:
    """Arrays over pairs have an axis for the background rows, and then one for the explained."""

    predictor: PathPredictor
    n_columns: int
    n_predictions: int
    n_first_orders: int  # For each background row.
    n_directions: int  # 2 if each order is also taken in reverse.
    max_reduction: int  # Of the variance, by the second round.

    @classmethod
    def of(
        cls, predictor: PathPredictor, n_columns: int, n_predictions: int, n_background: int
    ) -> Self:
        """Unless columns and background rows are both many, each order is also taken in reverse.

        The two are together exact where columns interact in pairs at most.
        """
        if n_columns <= MAX_EXACT_COLUMNS:
            n_paths = math.factorial(n_columns)  # The first orders and their reverses are all.
        else:
            n_paths = math.ceil(max(_MIN_STEPS / (n_columns + 1), _MIN_PATHS) / n_background)
        n_directions = 2 if n_paths > 1 or n_columns <= _MAX_COLUMNS_ALWAYS_REVERSED else 1
        n_orders = math.ceil(n_paths / n_directions)
        is_wide = n_paths == 1 and n_columns > _MAX_NARROW_COLUMNS
        max_reduction = _MAX_VARIANCE_REDUCTION_IF_WIDE if is_wide else _MAX_VARIANCE_REDUCTION
        return cls(predictor, n_columns, n_predictions, n_orders, n_directions, max_reduction)

    def estimate(
        self, rows: np.ndarray, background_rows: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return these background rows' part of the values of some rows."""
        n_orders = np.full((len(background_rows), len(rows)), self.n_first_orders)
        sums, variance_sums = self._sum_over_orders(rows, background_rows, 0, n_orders)
        if self.n_columns > MAX_EXACT_COLUMNS and self.n_directions == 2:
            first = self.n_first_orders
            n_orders = _orders_needed(
                sums / first, variance_sums / first, weight, first, self.max_reduction
            )
            further_sums, _ = self._sum_over_orders(rows, background_rows, first, n_orders - first)
            sums += further_sums
        # The letters stand for background row, explained row, column and prediction.
        return np.einsum("br,brcp->rcp", weight[:, None] / n_orders, sums)

    def _sum_over_orders(
        self, rows: np.ndarray, background_rows: np.ndarray, first_order: int, n_orders: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add up the mean and the variance of the two directions' contributions, for each pair."""
        shape = *n_orders.shape, self.n_columns, self.n_predictions
        sums = np.zeros((n_orders.size, *shape[2:]))
        variance_sums = np.zeros_like(sums)

        # All the pairs' orders are numbered one after the other, and taken in batches.
        edges = np.append(0, n_orders.cumsum())
        batch_size = max(self.predictor.max_steps // (self.n_directions * (self.n_columns + 1)), 1)
        for start in range(0, edges[-1], batch_size):
            numbers = np.arange(start, min(start + batch_size, edges[-1]))
            pairs = np.searchsorted(edges, numbers, side="right") - 1
            background_index, row_index = np.divmod(pairs, len(rows))
            forward, backward = self._contributions(
                rows[row_index],
                background_rows[background_index],
                first_order + numbers - edges[pairs],
            )

            distinct, firsts = np.unique(pairs, return_index=True)
            sums[distinct] += np.add.reduceat(forward + backward, firsts) / 2
            variance_sums[distinct] += np.add.reduceat((forward - backward) ** 2, firsts) / 4
        return sums.reshape(shape), variance_sums.reshape(shape)

    def _contributions(
        self, rows: np.ndarray, background_rows: np.ndarray, order_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's contribution in each order, and in its reverse if that is taken."""
        if self.n_directions == 1:
            paths = Paths(rows, background_rows, draw_lone_ranks(background_rows, self.n_columns))
        else:
            ranks = draw_ranks(background_rows, order_indices, self.n_columns)
            ranks = np.vstack([ranks, self.n_columns - 1 - ranks])
            paths = Paths(np.tile(rows, 2), np.tile(background_rows, 2), ranks)

        by_step = np.diff(self.predictor(paths), axis=1).reshape(-1, self.n_predictions)
        steps = paths.ranks + self.n_columns * np.arange(len(paths.ranks))[:, None]
        by_column = by_step.take(steps, axis=0)
        return by_column[: len(rows)], by_column[-len(rows) :]


def _orders_needed(
    values: np.ndarray,
    variances: np.ndarray,
    weight: np.ndarray,
    n_first_orders: int,
    max_reduction: int,
) -> np.ndarray:
    """Return how many orders each pair is to have in all, as (n_background, n_rows).

    ``values`` and ``variances`` are each pair's, from the first round. The variance is that of one
    order if reversing it did not help, so it errs on the high side.
    """
    sizes = abs(np.einsum("b,brcp->rcp", weight, values)).sum(axis=(1, 2))
    errors = np.sqrt(np.einsum("b,brcp->rcp", weight**2, variances) / n_first_orders)
    # If these background rows are only a part of all, their errors cancel against the others'.
    tolerance = _TOLERANCE / np.sqrt(weight.sum())
    reduction = (errors.sum(axis=(1, 2)) / (tolerance * sizes)) ** 2
    reduction = np.minimum(reduction, max_reduction)

    # Neyman's allocation: the fewest orders are needed if each pair's follow its deviation.
    deviations = np.sqrt(variances.sum(axis=(2, 3)))
    deviations += _SHARE_OF_MEAN_DEVIATION * np.average(deviations, axis=0, weights=weight)
    deviations *= weight[:, None]
    shares = deviations * deviations.sum(axis=0) / (deviations**2).sum(axis=0)
    wanted = np.ceil(n_first_orders * reduction * shares)

    # A row whose predictions are constant, or have overflowed, has NaN here.
    needs_more = (reduction > 1) & (wanted > n_first_orders) & np.isfinite(wanted)
    return np.where(needs_more, wanted, n_first_orders).astype(np.int64)
