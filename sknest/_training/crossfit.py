"""Fill a member's table of statistics, and give each training row values from other rows alone."""

import numpy as np
import torch

from sknest._data.derived import FEWEST_ROWS, count_different
from sknest._model.parts.statistics import LevelStatistics, moments, summarised_targets
from sknest._rows.batches import EncodedData, RowSubset
from sknest._rows.folds import Fold, deal
from sknest._training.members.net import Net

_N_FOLDS = 8
_PRIOR_ROWS = 4.0  # A level's mean is drawn towards the overall one, as if by this many rows.


def with_statistics(net: Net, train: RowSubset, valid: RowSubset | None) -> Fold:
    """Return the same rows, with the values of the member's `LevelStatistics` after their own.

    The stored table counts all rows of the call, even those that this member holds out. If the
    members' tables differed by a row, subtracting them would give that row's target. Training does
    not read it: held-out rows get the statistics of the training rows, and each training row those
    of the other parts.

    A later call may bring the first call's rows again, or a few new ones. Where it has half of a
    level's count, it is cross-fitted anew. Elsewhere it knows too little, and reads the table. It
    renews the levels of which it has as many rows as the table had.
    """
    if (part := net.architecture.find(LevelStatistics)) is None:
        return train, valid
    data, table = train.data, net.module_.statistics.table
    summary = _Summary(part, net, data)
    stored = table.numpy(force=True).copy()

    fresh = summary.table(np.arange(len(data.y)))
    # For each level, its count in this call over that in the table, with one added to both.
    growth = np.exp(2 * (fresh[:, -1] - stored[:, -1])) if net.history else np.ones(len(stored))
    stored = np.where(growth[:, None] > 0.999, fresh, stored).astype(stored.dtype)
    table.copy_(torch.from_numpy(stored))

    def table_without_leaks(rows: np.ndarray) -> np.ndarray:
        return np.where(growth[:, None] > 0.499, summary.table(rows), stored)

    holds_out = len(train) < len(data.y)
    wide = _widened(part, data, table_without_leaks(train.index) if holds_out else stored)
    parts = deal(train, _N_FOLDS, net.module__seed)
    for index in range(parts.max() + 1):
        own, others = train.index[parts == index], train.index[parts != index]
        values = table_without_leaks(others)[summary.codes[:, own].T + part.starts[:-1]]
        wide.X[own, part.n_columns :] = values.reshape(len(own), -1)
    if valid is None:
        return RowSubset(wide, train.index), None
    held = wide if valid.data is data else _widened(part, valid.data, stored)
    return RowSubset(wide, train.index), RowSubset(held, valid.index)


class _Summary:
    """Makes a member's table from any of a call's rows."""

    def __init__(self, part: LevelStatistics, net: Net, data: EncodedData) -> None:
        self.part, self.codes, self.copies = part, _codes(part, data), data.copies
        self.weight = data.weight.astype(float)
        y = summarised_targets(data.y, net.loss, len(net.classes_))
        # A model of format 2 did not keep the moments of its first call.
        centre, deviation = part.moments if part.moments.size else moments(y, self.weight)
        self.y = 2 * (y - centre) / deviation  # The means then spread as inputs do.

        # What an unknown level has for a count. It stays as it is when levels are added.
        if net.history:
            self.baselines = net.module_.statistics.table.numpy(force=True)[part.starts[:-1], -1]
        else:
            even_count = part.n_rows / (np.array(part.n_levels) + 1)
            self.baselines = (-np.log(even_count + 1) / 2).astype(net.architecture.dtype)

    def table(self, rows: np.ndarray) -> np.ndarray:
        """A level with too few different rows among these counts as never seen."""
        copies = None if self.copies is None else self.copies[rows]
        weight, y, blocks = self.weight[rows], self.y[rows], []
        # Counts are scaled to all of the call's rows, which the stored table has.
        scale = self.weight.sum() / (weight.sum() or 1)
        columns = zip(self.codes[:, rows], self.part.n_levels, self.baselines, strict=True)
        for codes, n_levels, baseline in columns:
            size = n_levels + 1
            codes = _without_rare_levels(codes, copies, size)
            known = weight * (codes > 0)
            counts = np.bincount(codes, known, size)
            sums = [np.bincount(codes, known * target, size) for target in y.T]
            means = [each / (counts + _PRIOR_ROWS) for each in sums]
            blocks.append(np.column_stack([*means, np.log1p(scale * counts) / 2 + baseline]))
        return np.concatenate(blocks)


def _without_rare_levels(codes: np.ndarray, copies: np.ndarray | None, size: int) -> np.ndarray:
    counts = count_different(codes, copies, size)
    is_kept = counts >= FEWEST_ROWS
    is_kept[0] = False
    # One or two rows that were left over would show in the difference from the overall mean.
    is_hidden = is_kept.any() and counts[~is_kept].sum() < FEWEST_ROWS
    return np.where(is_kept[codes], codes, counts.argmax() if is_hidden else 0)


def _codes(part: LevelStatistics, data: EncodedData) -> np.ndarray:
    return data.X.T[list(part.columns)].astype(np.int32)


def _widened(part: LevelStatistics, data: EncodedData, table: np.ndarray) -> EncodedData:
    values = (
        table[start + each] for start, each in zip(part.starts, _codes(part, data), strict=False)
    )
    X = np.concatenate([data.X, *values], axis=1, dtype=data.X.dtype)
    return EncodedData(X, data.y, data.weight, level_statistics=table)
