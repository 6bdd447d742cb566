"""Encode a sample, and share its rows among the members."""

import hashlib

import numpy as np

from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble
from sknest._rows.encoded_data import EncodedData
from sknest._rows.subset import RowSubset
from sknest._utils.warn import warn

Fold = tuple[RowSubset, RowSubset | None]
"""The rows that a member trains on, and those that it validates on, if any."""


def encode(
    ensemble: Ensemble, sample: Sample, dtype: str, copies: np.ndarray | None = None
) -> RowSubset:
    """Return all the rows of a sample, as the ensemble's members read them.

    Copies stay together as a group does, unless the sample has groups of its own.
    """
    groups = copies if sample.groups is None else sample.groups
    X = ensemble.encoder.encode(sample.table, sample.rows, dtype)
    y = ensemble.targets.encode(sample.y, sample.y_name)
    weight = sample.weight / ensemble.problem.weight_unit
    y_dtype = "float64" if ensemble.targets.loss.needs_exact_y else dtype
    with np.errstate(over="ignore"):  # Training reports an infinite loss.
        y = np.ascontiguousarray(y, y_dtype)
        data = EncodedData(X, y, weight.astype(dtype), groups, copies)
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
        strata = _rarest_class_by_group(strata, data.groups)
        if len(strata) < 2:
            raise ValueError(
                "Early stopping holds out whole groups, so it needs at least 2; got 1. Leave out "
                "groups, pass X_val, or set early_stopping=False."
            )
        fraction = max(fraction, 1 / np.bincount(strata).max())  # Or a member would get none.

    positions = _spread_around_circle(strata, np.random.default_rng(seed))
    class_sizes = np.bincount(strata)[strata]
    arc = np.minimum(fraction, (class_sizes - 1) / class_sizes)
    folds: list[Fold] = []
    for fold in range(n_folds):
        is_held_out = (positions - fold * fraction) % 1 < arc
        if data.groups is not None:
            is_held_out = is_held_out[data.groups]
        train = RowSubset(data, np.flatnonzero(~is_held_out))
        valid = RowSubset(data, np.flatnonzero(is_held_out)) if is_held_out.any() else None
        folds.append((train, valid))

    if data.groups is not None and all(valid is None for _, valid in folds):
        warn(
            "No rows can be held out, as each class lies in one group. So there is no early "
            "stopping. Leave out groups, pass X_val, or set early_stopping=False."
        )
    return folds


def _rarest_class_by_group(classes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    by_rarity = np.argsort(np.bincount(classes)[classes], kind="stable")
    _, first_of_group = np.unique(groups[by_rarity], return_index=True)
    return classes[by_rarity][first_of_group]


def _spread_around_circle(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a position in [0, 1) for each row. Those of a class are evenly spaced."""
    n_rows = len(classes)
    counts = np.bincount(classes)
    shuffled = rng.permutation(n_rows)
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    rank_in_class = np.empty(n_rows)
    rank_in_class[by_class] = np.arange(n_rows) - np.repeat(np.cumsum(counts) - counts, counts)
    class_offsets = rng.random(len(counts))
    return (rank_in_class + class_offsets[classes]) / counts[classes]


def checksum(held_out: RowSubset) -> str:
    """The first fold and the targets tell, all but surely, whether a call has the same folds."""
    return hashlib.sha256(held_out.index.tobytes() + held_out.data.y.tobytes()).hexdigest()[:16]


def assign_parts(rows: RowSubset, n_parts: int, seed: int) -> np.ndarray:
    """Give each row one of so many parts at random, and a group's rows the same."""
    rng = np.random.default_rng(seed)
    if rows.data.groups is None:
        return rng.permutation(len(rows)) % n_parts
    groups, group_of_row = np.unique(rows.data.groups[rows.index], return_inverse=True)
    return rng.permutation(len(groups))[group_of_row] % n_parts
