"""Fill a member's table of statistics, and give each training row values from other rows alone."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from sknest._engines.batches import Data, Rows
from sknest._model.losses import Softmax
from sknest._model.parts.statistics import LevelStatistics
from sknest._training.folds import Fold, deal
from sknest._training.net import Net

_N_FOLDS = 8
_PRIOR_ROWS = 4.0  # A level's mean is drawn towards the overall one, as if by this many rows.
_FAR = 10.0  # Scaled targets are cut off here, so that one outlier does not stand for its level.


def with_statistics(net: Net, train: Rows, valid: Rows | None, updates_table: bool) -> Fold:
    """Return the same rows, with the values of the member's `LevelStatistics` after their own.

    A later call may bring the first call's rows again, or a few new ones. Where it has half of a
    level's count, it is cross-fitted anew. Elsewhere it knows too little, and reads the table.
    """
    if (part := net.architecture.find(LevelStatistics)) is None:
        return train, valid
    data, rows, table = train.data, train.index, net.module_.statistics.table
    codes, y, weight = _codes(part, data)[:, rows], data.y[rows].astype(float), data.weight[rows]
    if isinstance(net.loss, Softmax):
        y = y == np.arange(len(net.classes_))[-part.n_means :]
    copies = math.prod(net.loss.shape)  # Several quantiles have one each.
    y = y[:, copies // 2 :: copies].clip(-_FAR, _FAR)
    known = table.numpy(force=True).copy()
    found, counts = map(np.concatenate, zip(*_tables(part, codes, y, weight), strict=True))
    growth = np.exp(2 * (found[:, -1] - known[:, -1])) if net.history else np.full(len(known), 1)
    if updates_table:
        renewed = (growth > 0.999) & ((counts > 0) | (not net.history))
        known[renewed] = found[renewed]
        table.copy_(torch.from_numpy(known))
    wide = _widened(part, data, known)
    fold = deal(train, _N_FOLDS, net.module__seed)
    for own in fold == np.arange(fold.max() + 1)[:, None]:
        others = _tables(part, codes[:, ~own], y[~own], weight[~own])
        crossed = np.concatenate([values for values, _ in others])
        at = codes[:, own].T + part.starts[:-1]
        values = np.where(growth[at, None] > 0.499, crossed[at], known[at])
        wide.X[rows[own], part.n_columns :] = values.reshape(len(at), -1)
    if valid is None:
        return Rows(wide, rows), None
    held = wide if valid.data is data else _widened(part, valid.data, known)
    return Rows(wide, rows), Rows(held, valid.index)


def _codes(part: LevelStatistics, data: Data) -> np.ndarray:
    return data.X.T[list(part.columns)].astype(np.int32)


def _widened(part: LevelStatistics, data: Data, table: np.ndarray) -> Data:
    values = (
        table[start + each] for start, each in zip(part.starts, _codes(part, data), strict=False)
    )
    return Data(np.concatenate([data.X, *values], axis=1, dtype=data.X.dtype), data.y, data.weight)


def _tables(
    part: LevelStatistics, codes: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's table, and its levels' counts. An unknown level counts as never seen."""
    share = weight / (weight.sum(dtype=float) or 1)
    y = y - share @ y
    y = 2 * y / np.maximum(np.sqrt(share @ y**2), 1e-6)  # The means then spread as inputs do.
    for column, n_levels in zip(codes, part.n_levels, strict=True):
        size, known = n_levels + 1, weight * (column > 0)
        counts = np.bincount(column, known, size)
        means = [np.bincount(column, known * each, size) / (counts + _PRIOR_ROWS) for each in y.T]
        yield np.column_stack([*means, np.log((counts + 1) / (part.n_rows / size + 1)) / 2]), counts
