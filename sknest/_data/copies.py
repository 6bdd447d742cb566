"""Find the rows that are copies of each other, as after a join, a bootstrap or oversampling.

A copy in the holdout of a row that was trained on flatters the model. But in a table of few-valued
columns rows also agree by chance, and new rows will do the same. So equal rows count as copies only
where chance would hardly have made them equal.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from sknest._data.derived import FEW_VALUES
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample

_BLOCK_CELLS = 2**18
_UNLIKELY = 0.05  # The number of equal rows that chance gives a row, for them to be copies.
_LEAST_EXCESS = 3  # Copies must be this many times as common in the table as chance makes them.
# Rows of equal X are repeated measurements if they differ in y more than this share as often as
# any two rows do.
_MOST_CONFLICTS = 0.25
_LEAST_CONFLICTS = 0.01  # If more rows share their X with another y, y is no function of X.
_DROPPED_BITS = np.uint64(12)  # Of a float64, so that rows which differ by rounding are equal.


def find_copies(encoder: Encoder, sample: Sample) -> np.ndarray | None:
    """Number the rows from 0 so that copies share a number, or return None if there are none."""
    if not encoder.in_use:
        return None
    n_rows = len(sample.y)
    x_hashes = np.concatenate([_row_hashes(block) for block in _blocks(encoder, sample)])
    _, firsts, x_sets, x_counts = np.unique(
        x_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == n_rows:
        return None
    y_values = _number_targets(sample.y)
    row_sets = _number(x_sets * n_rows + y_values)
    row_counts = np.bincount(row_sets)[row_sets]
    if row_counts.max() == 1 or row_sets.max() < FEW_VALUES:
        return None
    is_conflicting = row_counts < x_counts[x_sets]
    y_shares = np.bincount(y_values)[y_values] / n_rows

    # First, rows whose X alone is too unlikely to come twice.
    chances, has_many_values = _chances(encoder, sample, firsts, x_counts)
    is_copy = _beyond_chance(x_counts[x_sets] > 1, (n_rows - 1) * chances[x_sets])
    conflicts = (x_counts[x_sets] - row_counts)[is_copy] / (x_counts[x_sets] - 1)[is_copy]
    if conflicts.sum() > _MOST_CONFLICTS * (1 - y_shares[is_copy]).sum():
        is_copy[:] = False
    labels = np.where(is_copy, x_sets, n_rows + np.arange(n_rows))

    # Then, rows whose X may well come twice, but hardly with the same y. That is no evidence if y
    # could simply be a function of a few levels.
    expected = (x_counts[x_sets] - 1) * y_shares
    is_noisy = has_many_values or is_conflicting.mean() > _LEAST_CONFLICTS
    is_judged = ~is_copy & (is_conflicting | is_noisy)
    is_whole_copy = _beyond_chance(row_counts > 1, np.where(is_judged, expected, np.inf))
    labels = np.where(is_whole_copy, 2 * n_rows + row_sets, labels)

    return _number_as_they_come(labels) if (is_copy | is_whole_copy).any() else None


def without_copies(sample: Sample, copies: np.ndarray) -> Sample:
    """Keep the first of each set of copies, with the weight of them all."""
    _, firsts = np.unique(copies, return_index=True)
    rows = np.arange(sample.table.shape[0])[sample.rows][firsts]
    weight = np.bincount(copies, sample.weight / sample.weight.max())
    return sample._replace(rows=rows, y=sample.y[firsts], weight=weight, groups=None)


def _beyond_chance(has_twin: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Mark the rows with an unlikely twin, unless the table has no more than chance would give."""
    is_unlikely = expected < _UNLIKELY
    marked, by_chance = has_twin & is_unlikely, expected[is_unlikely].sum()
    # Twins come in pairs, so their count varies twice as much as that of single events.
    return marked & (marked.sum() > _LEAST_EXCESS * by_chance + 4 * np.sqrt(2 * by_chance))


def _chances(
    encoder: Encoder, sample: Sample, firsts: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the chance that a new row has each distinct X, and whether a number has many values.

    ``firsts`` holds a row with each X, and ``counts`` the number of rows that have it. Towards its
    own chance, an X counts once.
    """
    rows = np.arange(sample.table.shape[0])[sample.rows][firsts]
    blocks = list(_blocks(encoder, sample._replace(rows=rows)))
    if sample.table.is_sparse:
        return _sparse_chances(sparse.vstack(blocks, format="csr"), counts)

    has_many_values = any(
        len(np.unique(knots)) > FEW_VALUES
        for _, numbers, _ in encoder.numbers_with_knots()
        for knots in numbers.quantiles
    )
    n_rows, chances = counts.sum(), np.ones(len(counts))
    prefixes = np.zeros(len(counts), dtype=np.intp)  # Numbers the values of the columns so far.
    for j in range(blocks[0].shape[1]):
        values = _number(np.concatenate([_bits(block[:, j]) for block in blocks]))
        if values.max() + 1 == len(counts) and not has_many_values:
            return counts / n_rows, False  # A level and its attributes, such as a town's.
        longer = _number(prefixes * len(counts) + values)
        # Columns depend on each other, so the other rows that agree so far have their say.
        others_before = np.bincount(prefixes, counts)[prefixes] - counts
        others_after = np.bincount(longer, counts)[longer] - counts
        overall_share = (np.bincount(values, counts)[values] - counts + 1) / n_rows
        chances *= np.maximum(overall_share, others_after / np.maximum(others_before, 1))
        prefixes = longer
        if chances.max() * n_rows**2 < _UNLIKELY:  # No further column could change the verdict.
            break
    return chances, has_many_values


def _sparse_chances(X: sparse.csr_array, counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """Take the stored entries to be independent, and the zeros to be certain."""
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    _, firsts, entries = np.unique(_entry_hashes(X), return_index=True, return_inverse=True)
    shares = (np.bincount(entries, counts[rows])[entries] - counts[rows] + 1) / counts.sum()
    has_many_values = np.bincount(X.indices[firsts]).max(initial=0) > FEW_VALUES
    return np.exp(np.bincount(rows, np.log(shares), X.shape[0])), bool(has_many_values)


def _blocks(encoder: Encoder, sample: Sample) -> Iterator[np.ndarray | sparse.csr_array]:
    """Yield the cells that the model reads, so that an ignored identifier hides no copy."""
    table = sample.table
    rows = np.arange(table.shape[0])[sample.rows]
    if table.is_sparse:
        X = sparse.csr_array(table.matrix[rows], dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        yield X
        return
    size = max(1, _BLOCK_CELLS // table.shape[1])
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        yield np.hstack([group.fingerprints(table, block) for group in encoder.in_use])


def _row_hashes(X: np.ndarray | sparse.csr_array) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return _mixed(_bits(X) ^ _mixed(np.arange(X.shape[1], dtype=np.uint64))).sum(axis=1)
    running = np.zeros(X.nnz + 1, dtype=np.uint64)
    np.cumsum(_entry_hashes(X), out=running[1:])
    return np.diff(running[X.indptr])


def _entry_hashes(X: sparse.csr_array) -> np.ndarray:
    return _mixed(_bits(X.data) ^ _mixed(X.indices.astype(np.uint64)))


def _bits(values: np.ndarray) -> np.ndarray:
    """Return an integer for each float, the same for all NaNs and for both zeros."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return (bits + (np.uint64(1) << _DROPPED_BITS - np.uint64(1))) >> _DROPPED_BITS


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spread every bit over the whole word, as the SplitMix64 generator does."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _number_targets(y: np.ndarray) -> np.ndarray:
    if y.ndim == 1 and y.dtype.kind != "f":
        return _number(y)
    return _number(_row_hashes(y.reshape(len(y), -1).astype(np.float64)))


def _number(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _number_as_they_come(labels: np.ndarray) -> np.ndarray:
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return _number(firsts[numbers])
