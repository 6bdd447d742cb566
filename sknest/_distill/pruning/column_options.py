"""The ways to keep each encoded column with fewer parameters, and the loss that each would add.

A column's effect is what it adds to the first layer's outputs, in units in which a squared change
is a rise of the loss.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from sknest._data.columns.base import FEW_VALUES
from sknest._distill.student import Student
from sknest._rows.encoded_data import EncodedData
from sknest._rows.sampling import draw_by_weight

MAX_COMMON_LEVELS = 100  # A level with at least one in so many rows stays while its column does.
_N_LEVEL_COUNTS = 128  # The numbers of levels that are tried for a column.
_MAX_ROWS_FOR_KNOTS = 8192
_EMBEDDING_DEVIATION = 0.5  # Of each dimension of a pruned embedding, over the rows.
# Training wins back part of what a narrower embedding loses, but nothing of a dropped level.
_NARROWING_LOSS_FACTOR = 0.5


@dataclass(frozen=True, eq=False)
class Options:
    """The three vectors have an entry for each way to keep one encoded column."""

    n_inputs: np.ndarray  # Of the first layer.
    n_weights: np.ndarray  # Of its feature activations or its embedding.
    losses: np.ndarray
    loss_without: float  # If the column is dropped.


@dataclass(frozen=True, eq=False)
class KnotOptions(Options):
    """An option has the first few knots of `order`. With none, only the number itself is read."""

    order: np.ndarray  # The indices of the knots, from the most needed.
    n_knots: np.ndarray  # Of each option.

    def kept_knots(self, option: int) -> np.ndarray:
        return np.sort(self.order[: self.n_knots[option]])


class PrunedEmbedding(NamedTuple):
    codes: np.ndarray  # The kept ones, in rising order.
    level_share: float  # Of the known cells, the share that has one of those.
    table: np.ndarray  # (n_codes, width)
    weight: np.ndarray  # The first layer's for that table, as (n_units, width).


@dataclass(frozen=True, eq=False)
class LevelOptions(Options):
    """An option has the first few principal components, of the first few levels of `order`."""

    order: np.ndarray  # The codes, from the most needed.
    shares: np.ndarray  # Of the rows, for each code from 0.
    components: np.ndarray  # (n_codes, width)
    first_layer_outputs: np.ndarray  # (n_codes, n_units): what each code adds to them.

    def embedding(self, option: int) -> PrunedEmbedding:
        width = self.n_inputs[option]
        codes = np.sort(self.order[: self.n_weights[option] // width])
        is_unknown = ~np.isin(np.arange(len(self.shares)), codes)

        # All other codes become unknown, whose vector is zero. So zero is put at their mean.
        table = self.components[:, :width]
        if self.shares[is_unknown].any():
            table = table - np.average(table[is_unknown], axis=0, weights=self.shares[is_unknown])
        root_shares = np.sqrt(self.shares)[:, None]
        weight = np.linalg.lstsq(
            self.components[:, :width] * root_shares, self.first_layer_outputs * root_shares
        )[0]
        level_share = self.shares[codes].sum() / (self.shares[1:].sum() or 1)
        return PrunedEmbedding(codes, level_share, table[codes], weight.T)


def column_options(student: Student, data: EncodedData, root: np.ndarray) -> list[Options]:
    """Return the options of each encoded column. ``root`` is the first layer's `Sensitivity`."""
    encoder = student.encoder
    weight = student.split.layers[0].weight
    effects = root @ weight
    options: list[Options] = []

    if student.knots:
        rows = draw_by_weight(data.weight, min(len(data.y), _MAX_ROWS_FOR_KNOTS))
        needs_knots = encoder.needs_knots
        for column, knots in enumerate(student.knots):
            nearest = np.searchsorted((knots[:-1] + knots[1:]) / 2, data.X[rows, column])
            shares = np.bincount(nearest, minlength=len(knots)) / len(rows)
            channels = student.heights[column] @ effects[:, student.appended_inputs(column)].T
            curve = channels + np.outer(knots, effects[:, column])
            n_channels = student.heights[column].shape[1]
            options.append(_knot_options(knots, curve, shares, n_channels, needs_knots[column]))

    plain = slice(len(options), encoder.n_numbers)
    losses = _variances(data.X[:, plain], data.weight) * (effects[:, plain] ** 2).sum(axis=0)
    one, zero = np.ones(1, np.int64), np.zeros(1, np.int64)
    options += [Options(one, zero, zero, loss) for loss in losses.tolist()]

    for column in range(encoder.n_numbers, encoder.width):
        outputs = student.embedding(column) @ weight[:, student.appended_inputs(column)].T
        counts = np.bincount(data.X[:, column].astype(np.intp), data.weight, len(outputs))
        width = len(student.appended_inputs(column))
        options.append(_level_options(outputs, root, counts / counts.sum(), width))
    return options


def _variances(X: Any, weight: np.ndarray) -> np.ndarray:
    if sparse.issparse(X):
        return mean_variance_axis(X, axis=0, weights=weight.astype(X.dtype))[1]
    shares = weight / weight.sum()
    return shares @ (X - shares @ X) ** 2


def _knot_options(
    knots: np.ndarray, curve: np.ndarray, shares: np.ndarray, n_channels: int, needs_knots: bool
) -> KnotOptions:
    """``curve`` is the effect at each knot, and ``shares`` the rows that are nearest to each."""
    curve = curve - shares @ curve
    order, losses = _order_knots(knots, curve, shares)
    n_knots = np.arange(len(order) - len(losses) + 1, len(order) + 1)
    n_inputs = np.full(len(losses), 1 + n_channels)
    n_weights = (n_knots - 1) * n_channels
    loss_without = shares @ (curve**2).sum(axis=1)
    if needs_knots:
        return KnotOptions(n_inputs, n_weights, losses, loss_without, order, n_knots)

    centred = knots - shares @ knots
    explained_by_a_line = (((shares * centred) @ curve) ** 2).sum() / (shares @ centred**2 or 1)
    return KnotOptions(
        n_inputs=np.append(1, n_inputs),
        n_weights=np.append(0, n_weights),
        losses=np.append(max(loss_without - explained_by_a_line, 0), losses),
        loss_without=loss_without,
        order=order,
        n_knots=np.append(0, n_knots),
    )


def _order_knots(
    knots: np.ndarray, curve: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Start with the two ends, and keep adding the knot that the chords miss most.

    Return the knots' indices in that order, and the loss with the ends alone and after each knot.
    """
    # The curve lies in a space of few dimensions, and the work grows with those that are kept.
    left, singular_values, _ = np.linalg.svd(curve, full_matrices=False)
    curve = (left * singular_values)[:, singular_values > 1e-9 * singular_values[0]]

    order = sorted({0, len(knots) - 1})
    is_kept = np.isin(np.arange(len(knots)), order)
    errors = np.zeros(len(knots))
    losses = []

    def measure_chord(start: int, end: int) -> None:
        inner = slice(start + 1, end)
        fractions = (knots[inner] - knots[start]) / (knots[end] - knots[start])
        chord = curve[start] + np.outer(fractions, curve[end] - curve[start])
        errors[inner] = ((curve[inner] - chord) ** 2).sum(axis=1)

    measure_chord(order[0], order[-1])
    while True:
        losses.append(shares @ errors)
        if is_kept.all():
            return np.array(order), np.array(losses)
        # Split the chord that has the most loss, at the knot that is farthest from it.
        chord_ids = is_kept.cumsum()
        chord_losses = np.bincount(chord_ids, shares * errors)
        start = int(np.where(is_kept, -1, chord_losses[chord_ids]).argmax()) - 1
        end = start + 1 + int(is_kept[start + 1 :].argmax())
        index = start + 1 + int(errors[start + 1 : end].argmax())
        order.append(index)
        is_kept[index] = True
        errors[index] = 0
        measure_chord(start, index)
        measure_chord(index, end)


def _level_options(
    outputs: np.ndarray, root: np.ndarray, shares: np.ndarray, max_width: int
) -> LevelOptions:
    """``outputs`` is what each code adds to the first layer's, and ``shares`` are its rows."""
    outputs = outputs - shares @ outputs
    effects = outputs @ root.T
    variances, directions = np.linalg.eigh(effects.T @ (effects * shares[:, None]))
    variances = variances[::-1][:max_width].clip(min=0)
    components = effects @ directions[:, ::-1][:, :max_width]

    # What each level explains, with the first one, two and more components.
    explained = (shares[:, None] * components**2).cumsum(axis=1)
    n_levels = len(shares) - 1
    is_fixed = (shares[1:] >= 1 / MAX_COMMON_LEVELS) | (n_levels <= FEW_VALUES)
    order = 1 + np.lexsort([-explained[1:, -1], ~is_fixed])
    fewest = max(is_fixed.sum(), min(n_levels, 2))
    counts = np.unique(np.geomspace(fewest, n_levels, _N_LEVEL_COUNTS).round().astype(np.int64))

    total = variances.sum()
    of_all_levels = explained.sum(axis=0)
    of_kept_levels = explained[0] + explained[order].cumsum(axis=0)[counts - 1]
    losses = _NARROWING_LOSS_FACTOR * (total - of_all_levels) + (of_all_levels - of_kept_levels)
    widths = np.broadcast_to(np.arange(1, len(variances) + 1), losses.shape)
    deviations = np.sqrt(variances.clip(min=1e-6 * variances[0] + 1e-30))
    return LevelOptions(
        n_inputs=widths.ravel(),
        n_weights=(widths * counts[:, None]).ravel(),
        losses=losses.ravel().clip(min=0),
        loss_without=total,
        order=order,
        shares=shares,
        components=components * (_EMBEDDING_DEVIATION / deviations),
        first_layer_outputs=outputs,
    )
