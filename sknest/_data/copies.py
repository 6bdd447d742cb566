"""Find the rows that are copies of each other, as after a join, a bootstrap or oversampling.

If a validation row has a copy among the training rows, the model looks better than it is. But in a
table of few-valued columns rows also agree by chance, and new rows will do the same. So equal rows
count as copies only where chance would hardly have made them equal.

Below, a row's matches are the other rows that are equal to it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.columns.base import FEW_VALUES
from sknest._data.encoder import Encoder
from sknest._data.row_hashes import entry_hashes, rounded_bits, row_hashes, row_ids, value_ids
from sknest._data.sample import Sample

_UNLIKELY = 0.05  # If chance gives a row fewer matches than this, those that it has are copies.
_UNCOMMON = 0.9  # Rows with fewer matches by chance show whether the whole table was copied.
_MIN_EXCESS = 2.5  # Copies must be this many times as common in the table as chance makes them.
_MIN_DEVIATIONS = 4  # And they must exceed that by this many standard deviations.
# Fewer distinct rows are no evidence, and their counts could have a common factor by chance.
_MIN_DISTINCT_ROWS = 16
_MIN_MULTIPLICITY = 1.3  # A bootstrap has each of its rows 1.58 times.
# Rows of equal X are repeated measurements if they differ in y more than this share as often as
# any two rows do.
_MAX_CONFLICTS = 0.25


class _RowMatches(NamedTuple):
    """How each row compares with the others. Every field has shape (n_rows,)."""

    x_ids: np.ndarray  # The same for rows of equal X.
    y_ids: np.ndarray  # The same for rows of equal y.
    xy_ids: np.ndarray  # The same for rows that are equal in both.
    x_counts: np.ndarray  # The number of rows with its X, itself included.
    xy_counts: np.ndarray  # The number of rows with its X and its y, itself included.
    y_shares: np.ndarray  # The share of rows with its y. It and its matches count as one row.
    expected_x_matches: np.ndarray  # How many other rows would have its X by chance.


def find_copies(encoder: Encoder, sample: Sample) -> np.ndarray | None:
    """Number the rows from 0 so that copies share a number, or return None if there are none."""
    if not encoder.in_use:
        return None
    n_rows = len(sample.y)
    x_hashes = np.concatenate([row_hashes(block) for block in _fingerprint_blocks(encoder, sample)])
    _, first_rows, x_ids, x_counts = np.unique(
        x_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first_rows) == n_rows:
        return None
    y_ids = _target_ids(sample.y)
    xy_ids = value_ids(x_ids * n_rows + y_ids)
    xy_counts = np.bincount(xy_ids)[xy_ids]
    if xy_counts.max() == 1 or xy_ids.max() < _MIN_DISTINCT_ROWS:
        return None

    probabilities, has_many_values = _x_probabilities(encoder, sample, first_rows, x_counts)
    matches = _RowMatches(
        x_ids=x_ids,
        y_ids=y_ids,
        xy_ids=xy_ids,
        x_counts=x_counts[x_ids],
        xy_counts=xy_counts,
        y_shares=(np.bincount(y_ids)[y_ids] - xy_counts + 1) / n_rows,
        expected_x_matches=(n_rows - 1) * probabilities[x_ids],
    )
    is_noisy = has_many_values or _y_varies_for_one_x(matches)

    # Each kind of evidence overrules the one before, and has its own range of labels.
    labels = _labels_in_a_copied_table(matches, is_noisy)
    labels = np.where(_has_unlikely_y(matches, is_noisy), n_rows + xy_ids, labels)
    labels = np.where(_has_unlikely_x(matches), 2 * n_rows + x_ids, labels)
    copies = _ids_by_first_occurrence(labels)
    return copies if copies.max() + 1 < n_rows else None


def without_copies(sample: Sample, copies: np.ndarray) -> Sample:
    """Keep the first of each set of copies, with the weight of them all."""
    _, first_rows = np.unique(copies, return_index=True)
    rows = sample.table.row_numbers(sample.rows)[first_rows]
    weight = np.bincount(copies, sample.weight / sample.weight.max())
    return sample._replace(rows=rows, y=sample.y[first_rows], weight=weight, groups=None)


def _y_varies_for_one_x(matches: _RowMatches) -> bool:
    """Tell whether rows that share their X by chance mostly differ in y.

    If only a few do, y is a function of X with exceptions, as in a price list.
    """
    has_match = matches.x_counts > 1
    # The probability that some row has the same X without being a copy.
    p_chance_match = -np.expm1(-matches.expected_x_matches / matches.xy_counts)
    expected_conflicts = (p_chance_match * (1 - matches.y_shares))[has_match].sum()
    n_conflicts = (matches.xy_counts < matches.x_counts).sum()
    return n_conflicts > expected_conflicts / 2


def _has_unlikely_x(matches: _RowMatches) -> np.ndarray:
    """Mark the rows whose X alone is too unlikely to come twice."""
    is_copy = _beyond_chance(matches.x_counts > 1, matches.expected_x_matches)
    if _are_repeated_measurements(matches, is_copy):
        return np.zeros_like(is_copy)
    return is_copy


def _has_unlikely_y(matches: _RowMatches, is_noisy: bool) -> np.ndarray:
    """Mark the rows whose X may well come twice, but hardly with the same y.

    That is no evidence unless y ``is_noisy``, as it could simply be a function of a few levels.
    """
    has_conflict = matches.xy_counts < matches.x_counts
    has_match = matches.xy_counts > 1
    expected_matches = np.where(
        has_conflict | is_noisy, (matches.x_counts - 1) * matches.y_shares, np.inf
    )
    if matches.y_ids.max() >= FEW_VALUES:
        # Even one copied row must not count as three, or a statistic would store its target.
        return has_match & (expected_matches < _UNLIKELY)
    return _beyond_chance(has_match, expected_matches)


def _labels_in_a_copied_table(matches: _RowMatches, is_noisy: bool) -> np.ndarray:
    """Label copies where no single row proves them, but the uncommon rows together do.

    Each set of equal rows takes as many labels, in turn, as it is thought to have originals.
    """
    n_rows = len(matches.xy_ids)
    n_originals = _count_originals(matches, is_noisy)
    order = np.argsort(matches.xy_ids, kind="stable")
    sorted_ids = matches.xy_ids[order]
    set_starts = np.searchsorted(sorted_ids, sorted_ids)
    labels = np.empty(n_rows, dtype=np.intp)
    labels[order] = set_starts + (np.arange(n_rows) - set_starts) % n_originals[order]
    return labels


def _count_originals(matches: _RowMatches, is_noisy: bool) -> np.ndarray:
    """Estimate, for each row, how many of the rows that equal it were there before any copying.

    Each class has a multiplicity of its own, as oversampling copies only some classes.
    """
    has_classes = matches.y_ids.max() < FEW_VALUES
    classes = matches.y_ids if has_classes else np.zeros_like(matches.y_ids)
    is_uncommon = matches.expected_x_matches < _UNCOMMON
    is_all_copied = _are_copied(matches, is_uncommon)
    n_originals = matches.xy_counts.copy()
    for class_id in np.unique(classes):
        in_class = classes == class_id
        uncommon_in_class = in_class & is_uncommon
        counts = matches.xy_counts[in_class]
        # After a join, or a table's concatenation with itself, every count has the same factor.
        factor = np.gcd.reduce(counts)
        has_factor = factor > 1 and len(np.unique(matches.xy_ids[in_class])) >= _MIN_DISTINCT_ROWS
        # So it has in a lookup table that lists every X, but there new rows will be the same.
        lists_every_x = not is_noisy and matches.expected_x_matches[in_class].mean() > factor / 2
        if has_factor and not lists_every_x:
            n_originals[in_class] = counts // factor
        elif uncommon_in_class.any() and (is_all_copied or _are_copied(matches, uncommon_in_class)):
            n_distinct = (1 / matches.xy_counts[uncommon_in_class]).sum()
            multiplicity = uncommon_in_class.sum() / n_distinct
            if multiplicity > _MIN_MULTIPLICITY:
                n_originals[in_class] = np.round(counts / multiplicity).clip(min=1)
                n_originals[uncommon_in_class] = 1
    return n_originals


def _are_copied(matches: _RowMatches, mask: np.ndarray) -> bool:
    """Tell whether the rows in the mask repeat far more often than they would by chance."""
    weights = 1 / matches.xy_counts[mask]  # Those of a set of equal rows add up to 1.
    n_repeats = mask.sum() - weights.sum()
    # A set that occurs at all has half as many repeats as each of its rows has matches.
    expected = weights @ matches.expected_x_matches[mask] / 2
    threshold = _MIN_EXCESS * expected + _MIN_DEVIATIONS * np.sqrt(expected + 1)
    return n_repeats > threshold and not _are_repeated_measurements(matches, mask)


def _are_repeated_measurements(matches: _RowMatches, mask: np.ndarray) -> bool:
    """Tell whether the rows in the mask differ in y from their matches too often to be copies."""
    mask = mask & (matches.x_counts > 1)
    n_matches = matches.x_counts[mask] - 1
    conflict_shares = (matches.x_counts - matches.xy_counts)[mask] / n_matches
    # The matches that chance explains are free to differ.
    allowed_shares = np.minimum(_MAX_CONFLICTS + matches.expected_x_matches[mask] / n_matches, 1)
    return conflict_shares.sum() > allowed_shares @ (1 - matches.y_shares[mask])


def _beyond_chance(has_match: np.ndarray, expected_matches: np.ndarray) -> np.ndarray:
    """Mark the rows with an unlikely match, unless the table has no more than chance would give."""
    is_unlikely = expected_matches < _UNLIKELY
    has_unlikely_match = has_match & is_unlikely
    expected = expected_matches[is_unlikely].sum()
    # Matches come in pairs, so their count has twice the variance of a Poisson count.
    threshold = _MIN_EXCESS * expected + _MIN_DEVIATIONS * np.sqrt(2 * expected)
    if has_unlikely_match.sum() > threshold:
        return has_unlikely_match
    return np.zeros_like(has_unlikely_match)


def _x_probabilities(
    encoder: Encoder, sample: Sample, first_rows: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the probability of each distinct X, and whether it has text or many-valued numbers.

    ``first_rows`` holds a row with each X, and ``counts`` the number of rows that have it. In the
    estimate of its own probability, an X counts once.
    """
    rows = sample.table.row_numbers(sample.rows)[first_rows]
    blocks = list(_fingerprint_blocks(encoder, sample._replace(rows=rows)))
    if sample.table.is_sparse:
        return _sparse_x_probabilities(sparse.vstack(blocks, format="csr"), counts)

    has_many_values = encoder.text is not None or any(
        len(np.unique(knots)) > FEW_VALUES
        for _, numbers, _ in encoder.numbers_with_knots()
        for knots in numbers.quantiles
    )
    n_rows = counts.sum()
    n_distinct = len(counts)

    def count_other_rows(ids: np.ndarray) -> np.ndarray:
        """Count, for each distinct X, the rows that have its id but another X."""
        return np.bincount(ids, counts)[ids] - counts

    probabilities = np.ones(n_distinct)
    prefix_ids = np.zeros(n_distinct, dtype=np.intp)  # The same where the columns so far are equal.
    for j in range(blocks[0].shape[1]):
        cell_ids = value_ids(np.concatenate([rounded_bits(block[:, j]) for block in blocks]))
        if cell_ids.max() + 1 == n_distinct and not has_many_values:
            return counts / n_rows, False  # This column settles the others, as a town's name does.
        longer_prefix_ids = value_ids(prefix_ids * n_distinct + cell_ids)
        marginal = (count_other_rows(cell_ids) + 1) / n_rows
        # Columns depend on each other, so a value may be commoner among the rows that agree so far.
        n_agreeing = np.maximum(count_other_rows(prefix_ids), 1)
        conditional = count_other_rows(longer_prefix_ids) / n_agreeing
        probabilities *= np.maximum(marginal, conditional)
        prefix_ids = longer_prefix_ids
        if probabilities.max() * n_rows**2 < _UNLIKELY:  # No further column could change a label.
            break
    return probabilities, has_many_values


def _sparse_x_probabilities(X: sparse.csr_array, counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """As `_x_probabilities`, with the stored entries taken as independent, and zeros as certain."""
    entry_rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    _, first_entries, entry_ids = np.unique(entry_hashes(X), return_index=True, return_inverse=True)
    n_other_rows = np.bincount(entry_ids, counts[entry_rows])[entry_ids] - counts[entry_rows]
    shares = (n_other_rows + 1) / counts.sum()
    probabilities = np.exp(np.bincount(entry_rows, np.log(shares), X.shape[0]))
    has_many_values = np.bincount(X.indices[first_entries]).max(initial=0) > FEW_VALUES
    return probabilities, bool(has_many_values)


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


def _target_ids(y: np.ndarray) -> np.ndarray:
    if y.ndim == 1 and y.dtype.kind != "f":
        return value_ids(y)
    return row_ids(y.reshape(len(y), -1).astype(np.float64))


def _ids_by_first_occurrence(labels: np.ndarray) -> np.ndarray:
    _, first_rows, ids = np.unique(labels, return_index=True, return_inverse=True)
    return value_ids(first_rows[ids])
