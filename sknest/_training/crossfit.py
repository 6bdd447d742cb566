"""Fill a member's table of statistics, and give each training row values from other rows alone."""

import numpy as np
import torch

from sknest._data.derived import MIN_ROWS, count_distinct_rows
from sknest._model.parts.statistics import LevelStatistics, moments, targets_to_average
from sknest._rows.encoded_data import EncodedData
from sknest._rows.folds import Fold, assign_parts
from sknest._rows.subset import RowSubset
from sknest._training.members.net import Net

_N_FOLDS = 8
_PRIOR_ROWS = 4.0  # A level's mean is drawn towards the overall one, as if by this many rows.
# A later call's count of a level, over the stored count, less a margin for rounding.
_MIN_RATIO_TO_REPLACE = 0.999
_MIN_RATIO_TO_CROSS_FIT = 0.499


def with_statistics(net: Net, train: RowSubset, valid: RowSubset | None) -> Fold:
    """Return the same rows, with the values of the member's `LevelStatistics` after their own.

    The stored table counts all rows of the call, even those that this member holds out. If the
    members' tables differed by a row, subtracting them would give that row's target. Training does
    not read it: held-out rows get the statistics of the training rows, and each training row those
    of the other folds.

    A later call may bring the first call's rows again, or a few new ones. A level of which it has
    at least half the stored count is cross-fitted again. Of any other it knows too little, and
    reads the table. If it has the whole count, its statistics also replace the stored ones.
    """
    part = net.architecture.find(LevelStatistics)
    if part is None:
        return train, valid
    data = train.data
    counter = _LevelCounter(part, net, data)
    stored, count_ratios = _update_stored_table(net, counter.table(np.arange(len(data.y))))
    is_cross_fitted = count_ratios[:, None] > _MIN_RATIO_TO_CROSS_FIT

    def table_from(rows: np.ndarray) -> np.ndarray:
        return np.where(is_cross_fitted, counter.table(rows), stored)

    holds_out = len(train) < len(data.y)
    extended = _append_statistics(part, data, table_from(train.index) if holds_out else stored)
    fold_of_row = assign_parts(train, _N_FOLDS, net.module__seed)
    for fold in range(fold_of_row.max() + 1):
        rows = train.index[fold_of_row == fold]
        other_rows = train.index[fold_of_row != fold]
        table_rows = counter.codes[:, rows].T + part.starts[:-1]
        statistics = table_from(other_rows)[table_rows]
        extended.X[rows, part.n_columns :] = statistics.reshape(len(rows), -1)

    train = RowSubset(extended, train.index)
    if valid is None:
        return train, None
    valid_data = extended if valid.data is data else _append_statistics(part, valid.data, stored)
    return train, RowSubset(valid_data, valid.index)


def _update_stored_table(net: Net, new_table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Store the statistics of the levels that this call knows at least as well as the table did.

    Return the table, and each level's count in this call over its former count, each plus one.
    """
    tensor = net.module_.statistics.table
    old_table = tensor.numpy(force=True)
    if net.history:  # The last column is half the logarithm of the count plus one, and a constant.
        count_ratios = np.exp(2 * (new_table[:, -1] - old_table[:, -1]))
    else:
        count_ratios = np.ones(len(old_table))
    is_replaced = count_ratios[:, None] > _MIN_RATIO_TO_REPLACE
    table = np.where(is_replaced, new_table, old_table).astype(old_table.dtype)
    tensor.copy_(torch.from_numpy(table))
    return table, count_ratios


class _LevelCounter:
    """Makes a member's table of statistics from any of a call's rows."""

    def __init__(self, part: LevelStatistics, net: Net, data: EncodedData) -> None:
        self.part = part
        self.codes = _codes(part, data)
        self.copies = data.copies
        self.weight = data.weight.astype(float)
        y = targets_to_average(data.y, net.loss, len(net.classes_))
        # A model of format 2 did not keep the moments of its first call.
        centre, deviation = part.moments if part.moments.size else moments(y, self.weight)
        self.y = 2 * (y - centre) / deviation  # The means then spread as inputs do.

        # For each column, what an unknown level has for a count. Added levels do not change it.
        if net.history:
            self.baselines = net.module_.statistics.table.numpy(force=True)[part.starts[:-1], -1]
        else:
            even_count = part.n_rows / (np.array(part.n_levels) + 1)
            self.baselines = (-np.log(even_count + 1) / 2).astype(net.architecture.dtype)

    def table(self, rows: np.ndarray) -> np.ndarray:
        """Return a row for each code of each column: its mean targets, and then its count."""
        copies = None if self.copies is None else self.copies[rows]
        weight = self.weight[rows]
        y = self.y[rows]
        # Counts are scaled to all of the call's rows, which the stored table has.
        scale = self.weight.sum() / (weight.sum() or 1)
        blocks = []
        columns = zip(self.codes[:, rows], self.part.n_levels, self.baselines, strict=True)
        for codes, n_levels, baseline in columns:
            n_codes = n_levels + 1
            codes = _hide_rare_levels(codes, copies, n_codes)
            known_weight = np.where(codes > 0, weight, 0)
            counts = np.bincount(codes, known_weight, n_codes)
            means = [
                np.bincount(codes, known_weight * target, n_codes) / (counts + _PRIOR_ROWS)
                for target in y.T
            ]
            log_counts = np.log1p(scale * counts) / 2 + baseline
            blocks.append(np.column_stack([*means, log_counts]))
        return np.concatenate(blocks)


def _hide_rare_levels(codes: np.ndarray, copies: np.ndarray | None, n_codes: int) -> np.ndarray:
    """Recode the levels with too few different rows, so that they count as never seen."""
    counts = count_distinct_rows(codes, copies, n_codes)
    is_common = counts >= MIN_ROWS
    is_common[0] = False
    # If only one or two rows were left over, the difference from the overall mean would give their
    # targets away. They then join the largest level.
    too_few_left = is_common.any() and counts[~is_common].sum() < MIN_ROWS
    replacement = counts.argmax() if too_few_left else 0
    return np.where(is_common[codes], codes, replacement)


def _codes(part: LevelStatistics, data: EncodedData) -> np.ndarray:
    """Return the codes that the part reads, as (n_columns, n_rows)."""
    return data.X.T[list(part.columns)].astype(np.int32)


def _append_statistics(part: LevelStatistics, data: EncodedData, table: np.ndarray) -> EncodedData:
    """Return a copy of the data, in which each row is followed by its levels' rows of the table."""
    columns = zip(part.starts[:-1], _codes(part, data), strict=True)
    statistics = [table[start + codes] for start, codes in columns]
    X = np.concatenate([data.X, *statistics], axis=1, dtype=data.X.dtype)
    # Where the data is streamed, so is this wider copy.
    streamed = {device: None for device, copy in data.on_devices.items() if copy is None}
    return EncodedData(X, data.y, data.weight, level_statistics=table, on_devices=streamed)
