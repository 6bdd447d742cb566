"""The rows that text is learned from, and the strings of one column in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from sknest._data.columns.text import encode_rows
from sknest._data.row_hashes import row_ids, value_ids
from sknest._data.sample import Sample
from sknest._data.table import Index, Table
from sknest._data.text.pieces import read_strings
from sknest._data.text.projection import TextProjection
from sknest._model.parts.statistics import targets_to_average
from sknest._model.targets import Targets
from sknest._training.text.ridge import FoldedRidge, RidgeFit

_N_FOLDS = 8
_MIN_WEIGHT = 1e-12  # Of a row, as a share of the largest. A smaller one could round to zero.


@dataclass(frozen=True)
class TextRows:
    """The training rows that text is learned from."""

    table: Table
    rows: Index
    # Makes (n_rows, n_targets): scaled values, or an indicator for each class. Few tables need it.
    make_targets: Callable[[], np.ndarray]
    weight: np.ndarray
    copies: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Sample, targets: Targets, copies: np.ndarray | None) -> Self:
        def make_targets() -> np.ndarray:
            return targets_to_average(targets.encode(sample.y), targets.loss, targets.n_outputs)

        return cls(sample.table, sample.rows, make_targets, sample.weight, copies, sample.groups)

    @cached_property
    def targets(self) -> np.ndarray:
        return self.make_targets()

    @cached_property
    def originals(self) -> np.ndarray:
        """A number for each row, which its copies share."""
        return np.arange(len(self.weight)) if self.copies is None else self.copies

    @cached_property
    def unit_weight(self) -> np.ndarray:
        """The weights, scaled to a total of the number of different rows."""
        weight = (self.weight / self.weight.max()).clip(min=_MIN_WEIGHT)
        return weight * ((self.originals.max() + 1) / weight.sum())

    @cached_property
    def target_means(self) -> np.ndarray:
        return np.average(self.targets, axis=0, weights=self.unit_weight)

    @cached_property
    def centred_targets(self) -> np.ndarray:
        """Of shape (n_targets, n_rows)."""
        return (self.targets - self.target_means).T


class TextColumn:
    """One column's strings in the training rows."""

    def __init__(self, training: TextRows, j: int) -> None:
        self.training = training
        self.position = j
        self.strings, self.indices = read_strings(training.table, j, training.rows)

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each row. Rows that share it count once, and lie in one fold.

        Beside the known copies, those are the rows of a string that always has the same target.
        They may be copies too, which a table with few other columns would not show.
        """
        target_ids = row_ids(self.training.targets)
        some_target = np.empty(len(self.strings), dtype=target_ids.dtype)
        some_target[self.indices] = target_ids
        has_one_target = np.bincount(self.indices, target_ids != some_target[self.indices]) == 0
        originals = len(self.strings) + self.training.originals
        return value_ids(np.where(has_one_target[self.indices], self.indices, originals))

    @cached_property
    def n_rows(self) -> np.ndarray:
        """For each string, its number of different rows."""
        return np.bincount(self.indices, 1 / np.bincount(self.units)[self.units])

    def fit_scores(self, vectors: sparse.csr_array, targets: np.ndarray) -> RidgeFit:
        units = self.units if self.training.groups is None else self.training.groups
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
        return FoldedRidge(vectors, self.indices, folds, self.training.unit_weight).fit(targets)

    def keep_in_table(self, projection: TextProjection, encoded: np.ndarray) -> None:
        """Leave the training rows' encoding in the table, where `Text` finds it.

        Rows that do not train, since their weight is zero, are encoded as new rows would be.
        """
        table = self.training.table
        all_encoded = np.empty((table.shape[0], projection.width), np.float32)
        all_encoded[self.training.rows] = encoded
        others = np.delete(np.arange(table.shape[0]), self.training.rows)
        if len(others):
            all_encoded[others] = encode_rows(projection, table, self.position, others)
        table.encoded_text[self.position] = all_encoded
