"""What each step of some paths changes in a member's first layer. It is the same for all members.

The first layer is a sum of one term for each source. A source is a column of the table, or a pair
of columns whose levels have a code together. A step takes out the term of its column's old value,
puts in that of the new one, and does likewise for each pair that the column is in.

Only the inner steps are listed. A step is left out if both rows have the same value in its column,
and so is the step that arrives at the explained row, whose prediction is known.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sknest._data.derived import DerivedCodes
from sknest._data.encoder import Encoder
from sknest._explain.shapley import Paths


def source_of_encoded_columns(encoder: Encoder, n_columns: int) -> np.ndarray:
    """Number the sources: the table's columns, and then the pairs, whose codes are the last."""
    n_pairs = len(encoder.derived.pairs)
    own_columns = encoder.sources[: encoder.width - n_pairs, 0]
    return np.append(own_columns, n_columns + np.arange(n_pairs))


class _Swaps(NamedTuple):
    """At each of some steps, one term takes the place of another."""

    steps: np.ndarray
    old_terms: np.ndarray
    new_terms: np.ndarray


class _Numbering(NamedTuple):
    """The inner steps are numbered by depth: the first of every path, then the second, and so on.

    Within a depth, the longest paths come first. So each depth continues the leading paths of the
    one before, and a path has the same place in all.
    """

    longest_first: np.ndarray  # (n_paths,): the path in each place.
    depth_sizes: np.ndarray  # How many steps each depth has.
    column_steps: np.ndarray  # (n_paths, n_columns): the step that changes each, or -1 for none.
    prediction_indices: np.ndarray

    @classmethod
    def of(cls, paths: Paths, differs: np.ndarray, n_rows: int) -> Self:
        """``differs`` tells in which columns each path's ends differ. They are among ``n_rows``."""
        n_paths, n_columns = paths.ranks.shape
        # Count the changes that each path has made, at its start and after each column's turn.
        n_changes = np.zeros((n_paths, n_columns + 1), dtype=np.intp)
        after_turn = paths.ranks + 1 + (n_columns + 1) * np.arange(n_paths)[:, None]
        n_changes.ravel()[after_turn] = differs
        np.cumsum(n_changes, axis=1, out=n_changes)
        lengths = n_changes[:, -1]

        longest_first = np.argsort(-lengths, kind="stable")
        places = np.argsort(longest_first)
        # A path has an inner step at each depth from 1 that is below its length.
        depth_sizes = n_paths - np.bincount(lengths).cumsum()[1:-1]
        steps = np.cumsum([0, *depth_sizes])[n_changes - 1] + places[:, None]

        has_arrived = n_changes == lengths[:, None]
        column_steps = np.where(differs & ~has_arrived.take(after_turn), steps.take(after_turn), -1)
        indices = np.where(has_arrived, paths.rows[:, None], n_rows + steps)
        indices = np.where(n_changes == 0, paths.background_rows[:, None], indices)
        return cls(longest_first, depth_sizes, column_steps, indices)


@dataclass(frozen=True)
class PathSteps:
    """The inner steps of a batch of paths, in the order of their `_Numbering`."""

    X: np.ndarray  # The encoded rows that the terms are computed from.
    term_rows: list[range]  # For each source, the rows of X for which it has a term, in order.
    start_rows: np.ndarray  # For the path in each place, the row of X at which it starts.
    depth_sizes: np.ndarray
    swaps: np.ndarray  # (n_swaps, 2): the term that is taken out, and the one that is put in.
    edges: np.ndarray  # (n_steps + 1,): where each step's swaps begin.
    # (n_paths, n_columns + 1): where each path's predictions lie, if those of the encoded rows that
    # were given are followed by those of the inner steps.
    prediction_indices: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, X: np.ndarray, paths: Paths, is_read: np.ndarray) -> Self:
        """The paths' rows and background rows are both indices into the encoded rows X.

        ``is_read`` tells for each column of the table whether the model depends on it.
        """
        n_rows = len(X)
        numbering = _Numbering.of(paths, _differing_columns(encoder, X, paths) & is_read, n_rows)
        steps = numbering.column_steps

        term_rows = [range(n_rows if last_step >= 0 else 0) for last_step in steps.max(axis=0)]
        first_terms = np.cumsum([0, *map(len, term_rows)])
        old_terms = first_terms[:-1] + paths.background_rows[:, None]
        new_terms = first_terms[:-1] + paths.rows[:, None]
        all_swaps = [_Swaps(steps, old_terms, new_terms)]
        if encoder.derived.pairs:
            codes, pair_swaps = _swaps_of_pairs(encoder, X, paths, steps, first_terms[-1])
            all_swaps += pair_swaps
            term_rows += [range(n_rows, n_rows + len(own_codes)) for own_codes in codes]
            X = _with_rows_of_codes(X, codes)

        swaps, edges = _sorted_by_step(all_swaps, numbering.depth_sizes.sum())
        return cls(
            X=X,
            term_rows=term_rows,
            start_rows=paths.background_rows[numbering.longest_first],
            depth_sizes=numbering.depth_sizes,
            swaps=swaps,
            edges=edges,
            prediction_indices=numbering.prediction_indices,
        )

    @property
    def n_steps(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def n_terms(self) -> int:
        return sum(map(len, self.term_rows))

    @cached_property
    def swap_matrix(self) -> sparse.csr_array:
        """The matrix that maps the terms to what each step adds."""
        signs = np.tile(np.array([-1, 1], dtype=np.float32), len(self.swaps))
        entries = signs, self.swaps.ravel(), 2 * self.edges
        return sparse.csr_array(entries, shape=(self.n_steps, self.n_terms))

    @cached_property
    def places(self) -> np.ndarray:
        """The place of each step's path."""
        return np.concatenate([np.arange(size) for size in self.depth_sizes])


def _differing_columns(encoder: Encoder, X: np.ndarray, paths: Paths) -> np.ndarray:
    """Tell in which of the table's columns the ends of each path are encoded differently."""
    n_columns = paths.ranks.shape[1]
    distinct, inverse = np.unique(paths.rows * len(X) + paths.background_rows, return_inverse=True)
    rows, background_rows = np.divmod(distinct, len(X))
    differs = np.zeros((n_columns, len(distinct)), dtype=bool)
    # The derived codes follow from these encoded columns.
    for values, column in zip(X.T[: encoder.own_width], encoder.sources[:, 0], strict=False):
        differs[column] |= values[rows] != values[background_rows]
    return differs.T[inverse]


def _swaps_of_pairs(
    encoder: Encoder, X: np.ndarray, paths: Paths, steps: np.ndarray, first_term: int
) -> tuple[list[np.ndarray], list[_Swaps]]:
    """Return the codes that each pair takes on the paths, and the swaps between their terms.

    A pair starts with the background row's code, has that of a mixed row once the earlier of its
    columns has changed, and ends with the explained row's.
    """
    pairs = _single_pairs(encoder.derived)
    all_codes = []
    swaps = []
    for index, single_pair in enumerate(pairs):
        pair_column = encoder.width - len(pairs) + index
        first, second, _ = encoder.derived.pairs[index]
        columns = encoder.sources[pair_column]
        ranks = paths.ranks[:, columns]
        is_earlier = ranks <= ranks[:, ::-1]
        rows = np.where(is_earlier, paths.rows[:, None], paths.background_rows[:, None])
        mixed = single_pair.append(np, X[rows, [first, second]])[:, -1]
        own = X[:, pair_column]
        codes = np.array([own[paths.background_rows], mixed, own[paths.rows]], dtype=np.intp)

        # Each code that occurs gets one term.
        occurs = np.bincount(codes.ravel()) > 0
        start, middle, end = (first_term + occurs.cumsum() - 1)[codes]
        all_codes.append(np.flatnonzero(occurs))
        first_term += len(all_codes[-1])

        own_steps = steps[:, columns]
        earlier_steps, later_steps = np.where(is_earlier[:, :1], own_steps, own_steps[:, ::-1]).T
        swaps += [_Swaps(earlier_steps, start, middle), _Swaps(later_steps, middle, end)]
    return all_codes, swaps


def _single_pairs(derived: DerivedCodes) -> list[DerivedCodes]:
    """Return for each pair what appends its code to a matrix of only its two columns."""
    all_keys = np.split(derived.keys, np.cumsum(derived.n_keys[:-1], dtype=np.intp))
    return [
        DerivedCodes(pairs=((0, 1, n_second_levels),), n_keys=(len(keys),), keys=keys)
        for (_, _, n_second_levels), keys in zip(derived.pairs, all_keys, strict=True)
    ]


def _with_rows_of_codes(X: np.ndarray, codes: list[np.ndarray]) -> np.ndarray:
    """Append rows that hold the given codes of each pair. Nothing else in them is used."""
    rows = X[:1].repeat(max(map(len, codes)), axis=0)
    for column, own_codes in zip(rows.T[-len(codes) :], codes, strict=True):
        column[: len(own_codes)] = own_codes
    return np.vstack([X, rows])


def _sorted_by_step(swaps: list[_Swaps], n_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `swaps` and `edges`, without the swaps that have no step or change nothing."""
    kept_steps = []
    kept_terms = []
    for steps, old_terms, new_terms in swaps:
        kept = np.flatnonzero((steps >= 0) & (old_terms != new_terms))
        kept_steps.append(steps.take(kept))
        kept_terms.append(np.column_stack([old_terms.take(kept), new_terms.take(kept)]))
    steps = np.concatenate(kept_steps)
    # NumPy sorts short integers in linear time.
    order = np.argsort(steps.astype(np.min_scalar_type(n_steps)), kind="stable")
    edges = np.append(0, np.bincount(steps).cumsum())
    return np.concatenate(kept_terms).take(order, axis=0), edges
