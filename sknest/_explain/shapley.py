"""Shapley values, by walking from a background row to the explained one a column at a time.

What a step changes is that column's share, and the Shapley value is its mean over all orders and
all background rows. Each background row gets orders of its own, so that their errors cancel.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.table import Table
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Inputs, SplitMember

Walk = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes some explained rows, each walk's background row, and masks of the rows' own columns.

The masks have the shape (n_walks, n_columns, n_columns + 1). It returns a prediction for each row,
walk and step, in that order.
"""

_LEAST_STEPS, _LEAST_WALKS = 1800, 100  # For each explained row, in one round.
_MOST_ROUNDS, _TOLERATED_DOUBT = 32, 0.07
_MOST_EXACT_COLUMNS, _MOST_PAIRED_COLUMNS = 3, 16
_MOST_STEPS = 8192  # That are prepared at once.
_BLOCK = 1024  # Steps that go through the layers together, in the cache.


def shapley_values(walk: Walk, shape: tuple[int, ...], weight: np.ndarray) -> np.ndarray:
    """Return an array of shape (n_rows, n_columns, n_predictions). ``weight`` sums to 1.

    A row gets further rounds while its values are small beside what the order changes in them.
    """
    sums, n_rounds = np.zeros((2, *shape)), np.zeros((shape[0], 1, 1))
    rows, rng = np.arange(shape[0]), np.random.default_rng(0)
    for _ in range(_MOST_ROUNDS if shape[1] > _MOST_EXACT_COLUMNS else 1):
        _add_round(sums, walk, rows, weight, rng)
        n_rounds[rows] += 1
        values, variances = sums[:, rows]
        doubt, size = np.sqrt(variances).sum(axis=(1, 2)), np.abs(values).sum(axis=(1, 2))
        if not len(rows := rows[doubt > _TOLERATED_DOUBT * size]):
            break
    return sums[0] / n_rounds


def _add_round(
    sums: np.ndarray, walk: Walk, chosen: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> None:
    """Add an estimate, and the variance that it would have if reversing an order did not help."""
    (values, variances), (n_columns, n_predictions) = sums, sums.shape[2:]
    room = CHUNK_CELLS // max(n_columns, n_predictions)
    for others, turns, share in _walks(weight, n_columns, min(room, _MOST_STEPS), rng):
        masks = turns.reshape(-1, n_columns, 1) < np.arange(n_columns + 1)
        size = max(room // masks[:, 0].size, 1)
        for rows in np.split(chosen, range(size, len(chosen), size)):
            path = walk(rows, others.repeat(turns.shape[1]), masks)
            path = path.reshape(len(rows), *turns.shape[:2], -1, n_predictions)
            steps = np.take_along_axis(np.diff(path, axis=3), turns[None, ..., None], axis=3)
            values[rows] += np.einsum("w,rwcp->rcp", share, steps.mean(axis=2))
            variances[rows] += np.einsum("w,rwcp->rcp", share**2, steps.var(axis=2))


def _walks(
    weight: np.ndarray, n_columns: int, n_steps: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield, for some orders at a time, their background rows, their columns' turns and weights.

    The turns' second axis holds an order and, unless columns and rows are many, its reverse. The
    two are together exact where columns act in pairs at most. A row's further orders are rotations,
    so that each column comes early and late equally often.
    """
    others = np.flatnonzero(weight)
    n_each = math.ceil(max(_LEAST_STEPS / (n_columns + 1), _LEAST_WALKS) / len(others))
    if n_columns <= _MOST_EXACT_COLUMNS:
        n_each = math.factorial(n_columns)  # These are all the orders.
    n_ways = 2 if n_each > 1 or n_columns <= _MOST_PAIRED_COLUMNS else 1
    n_rotations = min(math.ceil(n_each / n_ways), n_columns)
    n_orders = max(round(n_each / n_ways / n_rotations), 1)
    shifts = np.arange(n_rotations)[:, None] * n_columns // n_rotations
    size = max(n_steps // (n_ways * n_rotations * (n_columns + 1)), 1)
    others = others.repeat(n_orders)
    for rows in np.split(others, range(size, len(others), size)):
        turns = (rng.random((len(rows), 1, n_columns)).argsort() + shifts) % n_columns
        ways = np.stack([turns, n_columns - 1 - turns][:n_ways], axis=2)
        rows = rows.repeat(n_rotations)
        yield rows, ways.reshape(-1, n_ways, n_columns), weight[rows] / (n_rotations * n_orders)


@dataclass
class FoldedWalk:
    """Walks inside the members. A step only changes its own column's term of the first layer.

    So no row is built, read or encoded for it, and what is left runs in float32.
    """

    ensemble: Ensemble
    table: Table
    background: Table
    decode: Callable[[np.ndarray], np.ndarray]

    def __call__(self, rows: np.ndarray, others: np.ndarray, masks: np.ndarray) -> np.ndarray:
        encoder, n_columns = self.ensemble.encoder, masks.shape[1]
        distinct, others = np.unique(others, return_inverse=True)
        X = np.vstack([encoder.dense(self.table, rows), encoder.dense(self.background, distinct)])
        x, others, owners = Inputs(np, X.T.copy()), others + len(rows), encoder.sources[:, 0]
        own = masks.astype(np.float32)
        outputs = np.zeros((len(rows), self.ensemble.targets.n_outputs, *masks[:, 0].shape))
        for member, factor in self.ensemble.opened:
            terms = _terms(member, x, owners[member.sources], n_columns)
            outputs += factor * _outputs(member, terms[: len(rows)], terms[others], own)
        path = outputs.transpose(0, 2, 3, 1) + self.ensemble.shift
        ends = self.ensemble.outputs(np, X)
        differs = np.zeros((n_columns, len(rows), len(others)), dtype=bool)
        np.logical_or.at(differs, owners, X.T[:, : len(rows), None] != X.T[:, None, others])
        n_changed = (differs.T.astype(np.float32) @ own).swapaxes(0, 1)
        path = _without_rounding(path, n_changed, ends[others], ends[: len(rows)])
        return self.decode(path.reshape(-1, path.shape[-1]))


def _without_rounding(
    path: np.ndarray, n_changed: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Give each walk its float64 ends, and make a step that changes no value change nothing."""
    path[:, :, 0] = starts
    path = np.where((n_changed == n_changed[..., -1:])[..., None], ends[:, None, None], path)
    moves = (np.diff(n_changed, prepend=-1) > 0) * np.arange(path.shape[2])
    return np.take_along_axis(path, np.maximum.accumulate(moves, axis=2)[..., None], axis=2)


def _terms(member: SplitMember, x: Inputs, owners: np.ndarray, n_columns: int) -> np.ndarray:
    """Return what each column of each row adds to the first layer, and then to the outputs."""
    inputs, first, skip = member.inputs(x).astype(np.float32), member.layers[0].weight, member.skip
    weight = np.zeros((len(inputs), len(first) + len(skip)), dtype=np.float32)
    weight[:, : len(first)], weight[: skip.shape[1], len(first) :] = first.T, skip.T
    n_rows = inputs.shape[1]
    places = owners[:, None] + n_columns * np.arange(n_rows)
    entries = inputs.ravel(), places.ravel(), n_rows * np.arange(len(inputs) + 1)
    by_column = sparse.csc_array(entries, shape=(n_rows * n_columns, len(inputs)))
    return (by_column @ weight).reshape(n_rows, n_columns, -1).swapaxes(1, 2)


def _outputs(
    member: SplitMember, own: np.ndarray, others: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Return one member's outputs, of shape (n_rows, n_outputs, n_walks, n_columns + 1)."""
    first, *layers = map(_narrowed, member.layers)
    width, x, size = len(first.bias), Inputs(np, None), max(_BLOCK // masks.shape[2], 1)
    found = np.empty((len(own), len(member.skip), *masks[:, 0].shape), dtype=np.float32)
    for walks in (slice(start, start + size) for start in range(0, len(masks), size)):
        flat = masks[walks].swapaxes(0, 1).reshape(masks.shape[1], -1)
        base = np.empty((own.shape[1], flat.shape[1]), dtype=np.float32)
        by_walk = base.reshape(len(base), -1, masks.shape[2]).swapaxes(0, 1)
        np.matmul(others[walks], 1 - masks[walks], out=by_walk)
        base[:width] += first.bias
        for row, terms in zip(found, own, strict=True):
            z = terms @ flat
            z += base
            h = z[:width]
            for step in layers:
                h = step(h, x)
            row[:, walks] = (h + z[width:]).reshape(len(row), -1, masks.shape[2])
    return found


def _narrowed(step: Any) -> Any:
    if not isinstance(step, tuple):
        return step
    return type(step)(*(a.astype(np.float32) if isinstance(a, np.ndarray) else a for a in step))
