"""Encode a sample, and share its rows among the members."""

import hashlib

import numpy as np

from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble
from sknest._rows.batches import EncodedData, RowSubset
from sknest._utils.warn import warn

Fold = tuple[RowSubset, RowSubset | None]


def encode(
    ensemble: Ensemble, sample: Sample, dtype: str, copies: np.ndarray | None = None
) -> RowSubset:
    """Copies stay together as a group does, unless the sample has groups of its own."""
    groups = copies if sample.groups is None else sample.groups
    X = ensemble.encoder.encode(sample.table, sample.rows, dtype)
    y, weight = (
        ensemble.targets.encode(sample.y, sample.y_name),
        sample.weight / ensemble.problem.weight_unit,
    )
    with np.errstate(over="ignore"):  # Training reports an infinite loss.
        data = EncodedData(X, np.ascontiguousarray(y, dtype), weight.astype(dtype), groups, copies)
    return RowSubset(data, np.arange(len(y)))


def draw_folds(
    data: EncodedData, stratify: bool, n_folds: int, fraction: float, seed: int
) -> list[Fold]:
    """Hold out a different ``fraction`` of the rows in each fold, as far as there are rows.

    Each class is spread evenly around a circle in random order, and each fold takes the next
    arc. A class of one row is always trained on, and no arc takes a whole class. A group goes
    round the circle as one row would, of the rarest class in it.
    """
    strata = data.y[:, 0].astype(np.intp) if stratify else np.zeros(len(data.y), dtype=np.intp)
    if data.groups is not None:
        strata = _rarest(strata, data.groups)
        if len(strata) < 2:
            raise ValueError(
                "Early stopping holds out whole groups, so it needs at least 2; got 1. Leave out "
                "groups, pass X_val, or set early_stopping=False."
            )
        fraction = max(fraction, 1 / np.bincount(strata).max())  # Or a member would get none.
    rng, n_rows = np.random.default_rng(seed), len(strata)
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
        held = held if data.groups is None else held[data.groups]
        valid = RowSubset(data, np.flatnonzero(held)) if held.any() else None
        folds.append((RowSubset(data, np.flatnonzero(~held)), valid))
    if data.groups is not None and not any(valid for _, valid in folds):
        warn(
            "No rows can be held out, as each class lies in one group. So there is no early "
            "stopping. Leave out groups, pass X_val, or set early_stopping=False."
        )
    return folds


def checksum(held: RowSubset) -> str:
    """The first fold and the targets tell, all but surely, whether a call has the same folds."""
    return hashlib.sha256(held.index.tobytes() + held.data.y.tobytes()).hexdigest()[:16]


def _rarest(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    by_rarity = np.argsort(np.bincount(classes)[classes], kind="stable")
    return classes[by_rarity][np.unique(groups[by_rarity], return_index=True)[1]]


def deal(rows: RowSubset, n_parts: int, seed: int) -> np.ndarray:
    """Give each row one of so many parts at random, and a group's rows the same."""
    rng, groups = np.random.default_rng(seed), rows.data.groups
    if groups is None:
        return rng.permutation(len(rows)) % n_parts
    present, inverse = np.unique(groups[rows.index], return_inverse=True)
    return rng.permutation(len(present))[inverse] % n_parts
