"""Choose the units and each column's option that add the least loss within a budget."""

from typing import NamedTuple

import numpy as np

from sknest._distill.pruning.column_options import Options
from sknest._distill.pruning.sensitivity import Sensitivity
from sknest._distill.student import Student, StudentSpec

# The widths of a hidden layer. Multiples of four fill the vectors of the serving kernels.
WIDTHS = np.array([2, 3, 4, 6, *range(8, 32, 4), *range(32, 64, 8), *range(64, 193, 16)])
_UNIT_LOSS_FACTOR = 0.25  # Training wins back most of what a narrower layer loses.
# A column may matter in rare rows, which the sample and the first student underrate.
_DROP_LOSS_FACTOR = 3.0
_RIDGE = 1e-4  # As a share of the units' mean variance.
# Whatever the budget, pruning may add this share to the student's loss. A column goes if it is
# worth less than that, and has less than the second share of all the columns' effects.
_NEGLIGIBLE_LOSS = 0.1
_NEGLIGIBLE_EFFECT = 1e-4
_MAX_PRICE = 10.0  # Of one parameter, as a multiple of the loss without any.
_TINY = 1e-30
_N_BISECTIONS = 20


class Selection(NamedTuple):
    options: np.ndarray  # For each encoded column, the index of its option.
    is_kept: np.ndarray  # For each encoded column.
    units: tuple[np.ndarray, ...]  # For each hidden layer, the indices of those that stay.


class _Choice(NamedTuple):
    options: np.ndarray
    is_kept: np.ndarray
    widths: tuple[int, int]
    n_parameters: int
    loss: float


def select(
    student: Student,
    spec: StudentSpec,
    sensitivity: Sensitivity,
    options: list[Options],
) -> Selection:
    max_parameters = spec.max_parameters
    orders = []
    unit_losses = []
    for layer, affine in enumerate(student.split.layers[2::2], start=1):
        effects = sensitivity.roots[layer] @ affine.weight
        order, losses = _order_units(sensitivity.inputs[layer], effects)
        orders.append(order)
        unit_losses.append(_UNIT_LOSS_FACTOR * losses)

    sources = student.encoder.sources[:, 0]
    problem = _Knapsack(spec, options, sources, unit_losses, sensitivity.present_loss)
    first_widths = WIDTHS[len(orders[0]) >= WIDTHS].tolist()
    choices = [problem.best_within(max_parameters, width) for width in first_widths]
    within_budget = [choice for choice in choices if choice.n_parameters <= max_parameters]
    best = min(within_budget, key=lambda choice: choice.loss)
    units = [np.sort(order[:width]) for order, width in zip(orders, best.widths, strict=True)]
    return Selection(best.options, best.is_kept, tuple(units))


def _order_units(values: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove a layer's units one by one, each time the one that the others stand in for best.

    ``values`` is (n_units, n_rows), and ``effects`` has a column for each unit. Return the units
    from the most needed, and the loss for each count of kept units from 0.
    """
    n_units = len(values)
    covariance = np.cov(values)
    ridge = _RIDGE * np.trace(covariance) / n_units + _TINY
    inverse = np.linalg.inv(covariance + ridge * np.eye(n_units))
    remaining = list(range(n_units))
    removed = []
    losses = [0.0]
    while remaining:
        added_losses = (effects[:, remaining] ** 2).sum(axis=0) / inverse.diagonal()[remaining]
        unit = remaining.pop(added_losses.argmin())
        removed.append(unit)
        losses.append(losses[-1] + added_losses.min())
        stand_ins = inverse[unit] / inverse[unit, unit]
        effects = effects - np.outer(effects[:, unit], stand_ins)
        inverse = inverse - np.outer(inverse[:, unit], stand_ins)
    return np.array(removed[::-1]), np.array(losses[::-1])


class _Knapsack:
    """Given a price for one parameter, everything takes its cheapest option on its own.

    The price that just meets the budget is then found by bisection.
    """

    def __init__(
        self,
        spec: StudentSpec,
        options: list[Options],
        sources: np.ndarray,
        unit_losses: list[np.ndarray],
        present_loss: float,
    ) -> None:
        self.spec = spec
        self.first_losses, self.second_losses = unit_losses
        self.second_widths = WIDTHS[len(self.second_losses) > WIDTHS]

        # The options of all encoded columns, end to end.
        self.n_inputs = np.concatenate([column.n_inputs for column in options])
        self.n_weights = np.concatenate([column.n_weights for column in options])
        self.losses = np.concatenate([column.losses for column in options])
        self.counts = np.array([len(column.losses) for column in options])
        self.starts = self.counts.cumsum() - self.counts

        # The encoded columns of one column of the table stay or go together.
        _, self.table_columns = np.unique(sources, return_inverse=True)
        losses_without = [column.loss_without for column in options]
        losses = np.bincount(self.table_columns, losses_without)
        self.losses_without = _DROP_LOSS_FACTOR * losses
        negligible = min(_NEGLIGIBLE_EFFECT * losses.sum(), _NEGLIGIBLE_LOSS * present_loss)
        self.does_something = losses > negligible

        loss_without_any = self.losses_without.sum() + self.second_losses[0]
        self.highest_price = _MAX_PRICE * loss_without_any + _TINY
        self.lowest_price = _NEGLIGIBLE_LOSS * present_loss / spec.max_parameters + _TINY

    def best_within(self, max_parameters: int, first_width: int) -> _Choice:
        """Return the smallest choice if none is within the budget."""
        low, high = np.log([self.lowest_price, max(self.highest_price, self.lowest_price)])
        for _ in range(_N_BISECTIONS):
            middle = (low + high) / 2
            if self._at_price(np.exp(middle), first_width).n_parameters <= max_parameters:
                high = middle
            else:
                low = middle
        return self._at_price(np.exp(high), first_width)

    def _at_price(self, price: float, first_width: int) -> _Choice:
        sizes = self.n_inputs * first_width + self.n_weights
        totals = self.losses + price * sizes
        least_totals = np.minimum.reduceat(totals, self.starts)
        cheapest = np.flatnonzero(totals == least_totals.repeat(self.counts))
        chosen = cheapest[np.searchsorted(cheapest, self.starts)]

        stays = np.bincount(self.table_columns, least_totals) < self.losses_without
        stays &= self.does_something
        stays[self.losses_without.argmax()] = True  # A network needs an input.
        is_kept = stays[self.table_columns]

        other_sizes = self.spec.count_beyond_first_layer(first_width, self.second_widths)
        second = (self.second_losses[self.second_widths] + price * other_sizes).argmin()
        second_width = int(self.second_widths[second])

        loss = self.losses[chosen[is_kept]].sum() + self.losses_without[~stays].sum()
        return _Choice(
            options=chosen - self.starts,
            is_kept=is_kept,
            widths=(first_width, second_width),
            n_parameters=int(sizes[chosen[is_kept]].sum() + other_sizes[second]),
            loss=loss + self.first_losses[first_width] + self.second_losses[second_width],
        )
