"""The members with their encoder and targets, as plain data, and how they predict."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._model import folded, vote
from sknest._model.architecture import CHUNK_CELLS, Architecture
from sknest._model.parts.base import Weights
from sknest._model.settings import Settings
from sknest._model.targets import Targets

_CACHE_CELLS = 2**16  # The folded steps are fastest on arrays that stay in the cache.
_LANES = 32


@dataclass(frozen=True)
class Problem:
    """What the first call to ``fit`` or ``partial_fit`` saw, and what it settled."""

    n_rows: int
    streamed: bool
    weight_unit: float  # Its mean weight. Later calls keep their weights on this scale.
    seed: int
    fixed: dict[str, Any]  # The parameters that cannot change. "auto" if members differ in one.


def as_stored(value: Any) -> Any:
    """Return a parameter's value as `Problem.fixed` holds it."""
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True, eq=False)
class MemberState:
    """One member at one moment."""

    architecture: Architecture
    settings: Settings
    seed: int
    weights: Weights
    optimizer_state: Mapping[str, Weights]  # By the name of the tensor.
    history: list[dict[str, Any]]
    change: str | None = None  # What a user has changed, beyond the values of the weights.
    in_torch: folded.Step | None = None  # Runs such a member, which no longer folds.

    @cached_property
    def steps(self) -> list[folded.Step]:
        return [self.in_torch] if self.in_torch else self.architecture.fold(self.weights)

    @property
    def vote(self) -> dict[str, np.ndarray]:
        return {k: self.weights[k].astype(np.float64) for k in vote.NAMES if k in self.weights}


def best_epoch(history: list[dict[str, Any]]) -> int:
    """Return the epoch, from 1, whose weights a member has."""
    return history[-1].get("best_epoch", len(history)) if history else 0


@dataclass(frozen=True, eq=False)
class Ensemble:
    encoder: Encoder
    targets: Targets
    problem: Problem
    members: tuple[MemberState, ...] = ()

    def outputs(self, xp: Any, X: Any) -> Any:
        """Return the members' weighted mean output for an encoded matrix, in NumPy or ONNX."""
        factors, shift = self._tally
        total: Any = np.reshape(shift, (-1, 1))
        for outputs, factor in zip(self.member_outputs(xp, X), factors, strict=True):
            total = outputs * factor + total
        return total.T

    def member_outputs(self, xp: Any, X: Any) -> Iterator[Any]:
        x = folded.Inputs(xp, X.T if sparse.issparse(X) else xp.ascontiguousarray(X.T))
        numbers = x.columns if sparse.issparse(X) else x.columns[: self.encoder.n_numbers]
        for member in self.members:
            h = numbers
            for step in member.steps:
                h = step(h, x)
            yield h

    @cached_property
    def _tally(self) -> tuple[list[Any], Any]:
        return vote.tally(member.vote for member in self.members)

    @property
    def factors(self) -> list[Any]:
        """What each member's outputs are multiplied by."""
        return self._tally[0]

    @property
    def shift(self) -> Any:
        """What the weighted sum of the members' outputs gets."""
        return self._tally[1]

    @cached_property
    def opened(self) -> list[tuple[folded.SplitMember, float]]:
        """Each member with its factor, or none at all if one cannot be opened."""
        found = [
            folded.SplitMember.of(member.steps, self.encoder.n_numbers) for member in self.members
        ]
        return list(zip(filter(None, found), self._tally[0], strict=True)) if all(found) else []

    @cached_property
    def reads_sparse(self) -> bool:
        """Whether rows may stay sparse, as only each member's first matrix reads them."""
        is_bare = (not (each.widening or each.skip.any()) for each, _ in self.opened)
        return bool(self.opened) and all(is_bare)

    @property
    def votes(self) -> np.ndarray:
        """The members' weights, which need not sum to 1."""
        return np.array([member.vote.get("vote.weight", 1.0) for member in self.members])

    def predict(self, table: Table, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Decode the outputs, a chunk of rows at a time."""
        parts = []
        for X in self.chunks(table):
            with np.errstate(all="ignore"):
                outputs = self.in_blocks(X)
                parts.append(decode(outputs))
            self.check_finite(X, outputs, parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def chunks(self, table: Table) -> Iterator[Any]:
        size = min(self.chunk_rows, CHUNK_CELLS // table.shape[1] + 1)
        encode: Callable[[Table, slice], Any] = self.encoder.dense
        if (numbers := self.encoder.keeping_sparse(table)) and self.reads_sparse:
            size, encode = self.sparse_chunk_rows, numbers.encode_sparse
        for start in range(0, table.shape[0], size):
            yield encode(table, slice(start, start + size))

    def check_finite(self, X: np.ndarray, *results: np.ndarray) -> None:
        if all(each.dtype.kind != "f" or np.isfinite(each).all() for each in results):
            return
        if not all(np.isfinite(w).all() for m in self.members for w in m.weights.values()):
            raise ValueError("A member has weights that are not finite. Fit afresh.")
        raise ValueError(
            f"The prediction overflowed: after scaling, X holds {abs(X).max():.3g}, far "
            'outside the training data. Clip X, or fit with scaling="robust".'
        )

    def in_blocks(self, X: Any) -> np.ndarray:
        """Return `outputs` in NumPy, for up to `chunk_rows` rows or `sparse_chunk_rows`."""
        n_rows, widest = X.shape[0], self._widest_inside if sparse.issparse(X) else self._widest
        if n_rows == 1 or widest * _LANES > CHUNK_CELLS or any(m.change for m in self.members):
            return self.outputs(np, X)
        # BLAS rounds a ragged edge in its own way. With none, equal rows get equal results.
        rows = np.arange(n_rows + -n_rows % _LANES) % n_rows
        size = max(_CACHE_CELLS // widest // _LANES, 4) * _LANES
        blocks = [self.outputs(np, X[rows[k : k + size]]) for k in range(0, len(rows), size)]
        return np.ascontiguousarray(np.concatenate(blocks)[:n_rows])

    @cached_property
    def _widest(self) -> int:
        return max(self.encoder.width, *(folded.cells_per_row(m.steps) for m in self.members))

    @cached_property
    def _widest_inside(self) -> int:
        return max(folded.cells_per_row(member.steps[1:]) for member in self.members)

    @property
    def sparse_chunk_rows(self) -> int:
        return max(1, CHUNK_CELLS // max(self._widest_inside, self.targets.n_outputs, _LANES))

    @cached_property
    def chunk_rows(self) -> int:
        in_torch = (member.architecture.chunk_rows for member in self.members if member.change)
        return min([max(1, CHUNK_CELLS // self._widest), *in_torch])

    def check_unchanged(self, purpose: str) -> None:
        for index, member in enumerate(self.members):
            if member.change:
                raise ValueError(
                    f"{purpose} takes members as they were built, with any weights, but "
                    f"nets_[{index}].{member.change} has other layers, options or hooks. Undo "
                    "that change, or export model.module_ with torch.export."
                )
