"""The rows that a student trains on: real and synthetic ones, with the teacher's outputs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.row_hashes import row_hashes
from sknest._distill.transfer.raw_rows import RawRows
from sknest._distill.transfer.synthetic_rows import RowSampler
from sknest._distill.transfer.teachers import LabelledRows, Teacher
from sknest._rows.encoded_data import EncodedData
from sknest._training.resources.budget import Budget
from sknest._utils.progress import blocks, with_progress
from sknest._utils.warn import already_warned

_MAX_REAL_ROWS = 500_000
_MAX_CELLS = 2**26  # Of the real rows, and again of the synthetic ones.
_MIN_ROWS = 1000  # Of each, however wide they are.
# Real rows are repeated up to this many for each synthetic one, since new rows are more like them.
_REAL_PER_SYNTHETIC = 0.5
_MAX_TEST_ROWS = 1000
_MAX_TEST_SHARE = 0.2  # Of the synthetic rows.
_MIN_NEW_SHARE = 0.1  # If fewer test rows are new, the table has few possible rows.
# Batches start small, so that a time limit is noticed, and grow to where the teacher is fast.
_FIRST_BATCH_ROWS = 1000
MAX_BATCH_ROWS = 10_000
_MAX_BATCH_CELLS = 2**22


class RealRows(NamedTuple):
    raw: RawRows
    rows: np.ndarray  # Those of its rows that count.
    data: EncodedData  # Those rows, as the teacher's encoder gives them. Its y is not read.


class TransferSet(NamedTuple):
    real: np.ndarray  # The indices into the real data of the rows that the teacher has labelled.
    real_outputs: np.ndarray
    X: Any  # The rows to train on, in float32.
    outputs: np.ndarray
    weight: np.ndarray  # Its mean is 1.
    test: LabelledRows  # Further synthetic rows, for ``fidelity_``.


def make_transfer_set(
    teacher: Teacher,
    real: RealRows,
    n_outputs: int,
    n_synthetic: int,
    budget: Budget,
    verbose: bool,
    rng: np.random.Generator,
) -> TransferSet:
    X = real.data.X
    n_rows = X.shape[0]
    cells_per_row = n_outputs + (2 * X.size // n_rows if sparse.issparse(X) else X.shape[1])
    max_rows = max(_MAX_CELLS // cells_per_row, _MIN_ROWS)
    batch_rows = int(np.clip(_MAX_BATCH_CELLS // cells_per_row, 1, MAX_BATCH_ROWS))

    # Label the real rows.
    shuffled = rng.permutation(n_rows)[: min(max_rows, _MAX_REAL_ROWS)]
    batches = _batches(len(shuffled), batch_rows, budget.share(0.5))
    real_outputs = np.concatenate(
        [teacher.label_real(X[shuffled[batch]], shuffled[batch]) for batch in batches]
    )
    indices = shuffled[: len(real_outputs)]
    if not np.isfinite(real_outputs).all():
        raise ValueError("The teacher's predictions for X must be finite. Check how it was fitted.")

    # Label the synthetic rows.
    n_test = min(_MAX_TEST_ROWS, int(_MAX_TEST_SHARE * n_synthetic), batch_rows)
    n_synthetic = min(n_synthetic - n_test, max_rows)
    batches = _batches(n_synthetic, batch_rows, budget)
    synthetic = []
    with already_warned():  # The cells are those of X.
        sampler = RowSampler(
            real.raw, real.rows, real.data, teacher.encoder, teacher.takes_new_strings, rng
        )
        for batch in with_progress(batches, n_synthetic, "Asking the teacher" if verbose else None):
            labelled = teacher.label_synthetic(sampler.draw(batch.stop - batch.start), rng)
            synthetic.append(_usable(labelled))
        test = _usable(teacher.label_synthetic(sampler.draw(n_test, typical=True), rng))

    # Join them. The synthetic rows were drawn by the weights, so they all weigh the same.
    n_labelled = sum(len(part.outputs) for part in synthetic)
    n_repeats = max(round(_REAL_PER_SYNTHETIC * n_labelled / len(indices)), 1)
    parts = [LabelledRows(X[indices].astype(np.float32), real_outputs)] * n_repeats + synthetic
    stack = sparse.vstack if sparse.issparse(X) else np.vstack
    all_X = stack([part.X for part in parts])
    outputs = np.concatenate([part.outputs for part in parts])
    real_weight = real.data.weight[indices].astype(float)
    weight = np.append(np.tile(real_weight / real_weight.mean(), n_repeats), np.ones(n_labelled))
    return TransferSet(indices, real_outputs, all_X, outputs, weight, _new_rows(test, all_X))


def _batches(n_rows: int, max_size: int, budget: Budget) -> Iterator[slice]:
    """Yield slices of growing size, up to ``n_rows`` or until the time is spent."""
    start = 0
    size = min(_FIRST_BATCH_ROWS, -(-n_rows // 4))
    while start < n_rows:
        stop = min(start + min(size, max_size), n_rows)
        yield slice(start, stop)
        if budget.is_spent:
            return
        start = stop
        size *= 2


def _new_rows(test: LabelledRows, X: Any) -> LabelledRows:
    """Leave out the rows that X has too, unless it has nearly all that are possible."""
    # With few hashes, NumPy 2.0 would choose a lookup table, and overflow in it.
    new = np.flatnonzero(~np.isin(_hashes(test.X), _hashes(X), kind="sort"))
    if len(new) < _MIN_NEW_SHARE * len(test.outputs):
        return test
    return LabelledRows(test.X[new], test.outputs[new])


def _hashes(X: Any) -> np.ndarray:
    chunks = blocks(X.shape[0], _MAX_BATCH_CELLS * X.shape[0] // max(X.size, 1))
    hashes = [row_hashes(X[chunk].astype(np.float64)) for chunk in chunks]
    return np.concatenate([np.zeros(0, np.uint64), *hashes])


def _usable(labelled: LabelledRows) -> LabelledRows:
    """Leave out the rows that the teacher could not predict, such as for a logarithm of zero."""
    is_finite = np.flatnonzero(np.isfinite(labelled.outputs).all(axis=1))
    return LabelledRows(labelled.X[is_finite].astype(np.float32), labelled.outputs[is_finite])
