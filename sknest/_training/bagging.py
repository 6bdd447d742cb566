"""Share the rows among the members, and train them side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sknest._training.batches import Data, Rows
from sknest._training.monitor import Monitor
from sknest._training.net import Net

Fold = tuple[Rows, Rows | None]


def draw_folds(
    data: Data, stratify: bool, n_members: int, fraction: float, seed: int
) -> list[Fold]:
    """Hold out a different ``fraction`` of the rows from each member, as far as there are rows.

    Each class is spread evenly around a circle in random order, and each member takes the next
    arc. A class of one row is always trained on, and no arc takes a whole class.
    """
    rng, n_rows = np.random.default_rng(seed), len(data.y)
    strata = data.y[:, 0].astype(np.intp) if stratify else np.zeros(n_rows, dtype=np.intp)
    counts, order = np.bincount(strata), rng.permutation(n_rows)
    order = order[np.argsort(strata[order], kind="stable")]
    rank = np.empty(n_rows)
    rank[order] = np.arange(n_rows) - np.repeat(np.cumsum(counts) - counts, counts)
    sizes = counts[strata]
    position = (rank + rng.random(len(counts))[strata]) / sizes
    arc = np.minimum(fraction, (sizes - 1) / sizes)
    folds: list[Fold] = []
    for member in range(n_members):
        held = (position - member * fraction) % 1 < arc
        valid = Rows(data, np.flatnonzero(held)) if held.any() else None
        folds.append((Rows(data, np.flatnonzero(~held)), valid))
    return folds


def train_members(
    nets: list[Net], folds: Sequence[Fold], engine: str, n_jobs: int | None, verbose: bool
) -> list[Net]:
    """Return the trained nets. They are copies if joblib was set to use other processes."""
    monitor = Monitor(len(nets) * nets[0].settings.max_iter, verbose)
    tasks = [
        delayed(_train)(net, engine, monitor, *_apart(train), *_apart(valid))
        for net, (train, valid) in zip(nets, folds, strict=True)
    ]
    finished = False
    try:
        nets = Parallel(n_jobs=n_jobs if len(nets) > 1 else 1, prefer="threads")(tasks)
        finished = True
    finally:
        monitor.close(finished)
    return nets


def _apart(rows: Rows | None) -> tuple[Data, np.ndarray] | tuple[()]:
    """Dask sends a large argument once for all members, but only if it stands on its own."""
    return () if rows is None else (rows.data, rows.index)


def _train(net: Net, engine: str, monitor: Monitor, data: Data, index: Any, *valid: Any) -> Net:
    with monitor.running():
        return net.train_on(Rows(data, index), Rows(*valid) if valid else None, engine, monitor)
