"""Encode a sample, and share its rows among the members."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from sknest._data.sample import Sample
from sknest._engines.batches import Data, Rows
from sknest._model.ensemble import Ensemble
from sknest._model.settings import Settings

Fold = tuple[Rows, Rows | None]


def encode(ensemble: Ensemble, sample: Sample, dtype: str) -> Rows:
    X = ensemble.encoder.encode(sample.table, sample.rows, dtype)
    y, weight = (
        ensemble.targets.encode(sample.y, sample.y_name),
        sample.weight / ensemble.problem.weight_unit,
    )
    with np.errstate(over="ignore"):  # Training reports an infinite loss.
        data = Data(X, np.ascontiguousarray(y, dtype), weight.astype(dtype))
    return Rows(data, np.arange(len(y)))


def places(members: list[Settings]) -> list[int]:
    """Return each member's fold. Those of one recipe take turns, so unlike ones can be compared."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [next(counters[each.recipe]) for each in members]


def draw_folds(data: Data, stratify: bool, n_folds: int, fraction: float, seed: int) -> list[Fold]:
    """Hold out a different ``fraction`` of the rows in each fold, as far as there are rows.

    Each class is spread evenly around a circle in random order, and each fold takes the next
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
    for fold in range(n_folds):
        held = (position - fold * fraction) % 1 < arc
        valid = Rows(data, np.flatnonzero(held)) if held.any() else None
        folds.append((Rows(data, np.flatnonzero(~held)), valid))
    return folds
