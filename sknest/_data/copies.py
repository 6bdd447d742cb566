"""Find the rows that are copies of each other, as after a join, a bootstrap or oversampling.

A copy in the holdout of a row that was trained on flatters the model. But in a table of few-valued
columns rows also agree by chance, and new rows will do the same. So equal rows count as copies only
where chance would hardly have made them equal.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.derived import FEW_VALUES
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample

# Numbers of equal rows that chance gives a row. Below the first, its twins are taken for copies.
# Below the second, it is rare enough to show whether the whole table was copied.
_UNLIKELY, _UNCOMMON = 0.05, 0.9
_LEAST_EXCESS = 2.5  # Copies must be this many times as common in the table as chance makes them.
_FEWEST_SETS = 16  # Fewer different rows show nothing, and could have a common factor by chance.
_LEAST_MULTIPLICITY = 1.3  # A bootstrap has each of its rows 1.58 times.
# Rows of equal X are repeated measurements if they differ in y more than this share as often as
# any two rows do.
_MOST_CONFLICTS = 0.25
_DROPPED_BITS = np.uint64(12)  # Of a float64, so that rows which differ by rounding are equal.


class _Twins(NamedTuple):
    """For each row, what it shares with others."""

    x_sets: np.ndarray  # Rows of equal X have one number.
    row_sets: np.ndarray  # And so have rows that are equal in both X and y.
    y_values: np.ndarray  # And rows of equal y.
    x_counts: np.ndarray  # The size of its set.
    row_counts: np.ndarray
    y_shares: np.ndarray  # Of the table's rows, with its own set counted once.
    by_chance: np.ndarray  # How many other rows chance would give its X.


def find_copies(encoder: Encoder, sample: Sample) -> np.ndarray | None:
    """Number the rows from 0 so that copies share a number, or return None if there are none."""
    if not encoder.in_use:
        return None
    n_rows = len(sample.y)
    x_hashes = np.concatenate(
        [_row_hashes(block) for block in _fingerprint_blocks(encoder, sample)]
    )
    _, firsts, x_sets, x_counts = np.unique(
        x_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == n_rows:
        return None
    y_values = _number_targets(sample.y)
    row_sets = _number(x_sets * n_rows + y_values)
    row_counts = np.bincount(row_sets)[row_sets]
    if row_counts.max() == 1 or row_sets.max() < _FEWEST_SETS:
        return None
    chances, has_many_values = _chances(encoder, sample, firsts, x_counts)
    twins = _Twins(
        x_sets=x_sets,
        row_sets=row_sets,
        y_values=y_values,
        x_counts=x_counts[x_sets],
        row_counts=row_counts,
        y_shares=(np.bincount(y_values)[y_values] - row_counts + 1) / n_rows,
        by_chance=(n_rows - 1) * chances[x_sets],
    )

    is_noisy = has_many_values or _y_varies_for_one_x(twins)

    # Each kind of evidence overrules the one before, and has its own range of labels.
    labels = _labels_in_a_copied_table(twins, is_noisy)
    labels = np.where(_has_unlikely_y(twins, is_noisy), n_rows + row_sets, labels)
    labels = np.where(_has_unlikely_x(twins), 2 * n_rows + x_sets, labels)
    copies = _number_as_they_come(labels)
    return copies if copies.max() + 1 < n_rows else None


def without_copies(sample: Sample, copies: np.ndarray) -> Sample:
    """Keep the first of each set of copies, with the weight of them all."""
    _, firsts = np.unique(copies, return_index=True)
    rows = np.arange(sample.table.shape[0])[sample.rows][firsts]
    weight = np.bincount(copies, sample.weight / sample.weight.max())
    return sample._replace(rows=rows, y=sample.y[firsts], weight=weight, groups=None)


def _y_varies_for_one_x(twins: _Twins) -> bool:
    """Tell whether rows that share their X by chance mostly differ in y.

    If only a few do, y is a function of X with exceptions, as in a price list.
    """
    has_twin = twins.x_counts > 1
    meets_another_original = -np.expm1(-twins.by_chance / twins.row_counts)
    expected = (meets_another_original * (1 - twins.y_shares))[has_twin].sum()
    return (twins.row_counts < twins.x_counts).sum() > expected / 2


def _has_unlikely_x(twins: _Twins) -> np.ndarray:
    """Mark the rows whose X alone is too unlikely to come twice."""
    marked = _beyond_chance(twins.x_counts > 1, twins.by_chance)
    return marked & (not _are_repeated_measurements(twins, marked))


def _has_unlikely_y(twins: _Twins, is_noisy: bool) -> np.ndarray:
    """Mark the rows whose X may well come twice, but hardly with the same y.

    That is no evidence unless y ``is_noisy``, as it could simply be a function of a few levels.
    """
    is_conflicting, has_twin = twins.row_counts < twins.x_counts, twins.row_counts > 1
    expected = np.where(is_conflicting | is_noisy, (twins.x_counts - 1) * twins.y_shares, np.inf)
    if twins.y_values.max() >= FEW_VALUES:
        # Even one copied row must not pass for three, or a statistic would store its target.
        return has_twin & (expected < _UNLIKELY)
    return _beyond_chance(has_twin, expected)


def _labels_in_a_copied_table(twins: _Twins, is_noisy: bool) -> np.ndarray:
    """Label copies where no single row proves them, but the uncommon rows together do.

    Each class has a multiplicity of its own, as oversampling copies only some. A common row's set
    is split into as many originals as that multiplicity suggests.
    """
    n_rows, is_uncommon = len(twins.row_sets), twins.by_chance < _UNCOMMON
    classes = twins.y_values if twins.y_values.max() < FEW_VALUES else np.zeros(n_rows, np.intp)
    is_all_copied = _are_copied(twins, is_uncommon)
    n_originals = twins.row_counts.copy()
    for each in np.unique(classes):
        in_class = classes == each
        counts, judged = twins.row_counts[in_class], in_class & is_uncommon
        # After a join, or a table's concatenation with itself, every count has the same factor.
        factor = np.gcd.reduce(counts)
        has_factor = factor > 1 and len(np.unique(twins.row_sets[in_class])) >= _FEWEST_SETS
        # So it has in a lookup table that lists every X, but there new rows will be the same.
        lists_every_x = not is_noisy and twins.by_chance[in_class].mean() > factor / 2
        if has_factor and not lists_every_x:
            n_originals[in_class] = counts // factor
        elif judged.any() and (is_all_copied or _are_copied(twins, judged)):
            multiplicity = judged.sum() / (1 / twins.row_counts[judged]).sum()
            if multiplicity > _LEAST_MULTIPLICITY:
                n_originals[in_class] = np.round(counts / multiplicity).clip(min=1)
                n_originals[judged] = 1

    order = np.argsort(twins.row_sets, kind="stable")
    starts = np.searchsorted(twins.row_sets[order], twins.row_sets[order])
    labels = np.empty(n_rows, dtype=np.intp)
    labels[order] = starts + (np.arange(n_rows) - starts) % n_originals[order]
    return labels


def _are_copied(twins: _Twins, judged: np.ndarray) -> bool:
    """Tell whether these rows repeat far more often than chance would have them."""
    once_a_set = 1 / twins.row_counts[judged]
    n_repeats = judged.sum() - once_a_set.sum()
    # A set that occurs at all has half as many repeats as each of its rows has twins.
    expected = once_a_set @ twins.by_chance[judged] / 2
    is_beyond_chance = n_repeats > _LEAST_EXCESS * expected + 4 * np.sqrt(expected + 1)
    return is_beyond_chance and not _are_repeated_measurements(twins, judged)


def _are_repeated_measurements(twins: _Twins, judged: np.ndarray) -> bool:
    """Tell whether rows of equal X differ in y too often. Those that are twins by chance may."""
    judged = judged & (twins.x_counts > 1)
    n_twins = twins.x_counts[judged] - 1
    conflicts = (twins.x_counts - twins.row_counts)[judged] / n_twins
    allowed = np.minimum(_MOST_CONFLICTS + twins.by_chance[judged] / n_twins, 1)
    return conflicts.sum() > allowed @ (1 - twins.y_shares[judged])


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
    blocks = list(_fingerprint_blocks(encoder, sample._replace(rows=rows)))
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


def _fingerprint_blocks(
    encoder: Encoder, sample: Sample
) -> Iterator[np.ndarray | sparse.csr_array]:
    """Yield the cells that the model reads, so that an ignored identifier hides no copy."""
    table = sample.table
    if table.is_sparse:
        X = sparse.csr_array(table.matrix[sample.rows], dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        yield X
        return
    for rows in table.split_rows(sample.rows):
        yield np.hstack([group.fingerprints(table, rows) for group in encoder.in_use])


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
