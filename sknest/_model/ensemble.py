"""All that fitting makes, as plain data, and how it predicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._model import folded
from sknest._model.architecture import CHUNK_CELLS, Architecture
from sknest._model.parts import vote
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


@dataclass(frozen=True, eq=False)
class MemberState:
    """One member at one moment."""

    architecture: Architecture
    settings: Settings
    seed: int
    weights: Weights
    moments: Mapping[str, Weights]  # The optimiser's state, by the name of the tensor.
    history: list[dict[str, Any]]
    change: str | None = None  # What a user has changed, beyond the values of the weights.
    in_torch: folded.Step | None = None  # Runs such a member, which no longer folds.

    @cached_property
    def steps(self) -> list[folded.Step]:
        return [self.in_torch] if self.in_torch else self.architecture.fold(self.weights)

    @property
    def vote(self) -> dict[str, np.ndarray]:
        return {k: self.weights[k].astype(np.float64) for k in vote.NAMES if k in self.weights}


@dataclass(frozen=True, eq=False)
class Ensemble:
    encoder: Encoder
    targets: Targets
    problem: Problem
    members: tuple[MemberState, ...] = ()
    engine: str = "torch"

    def outputs(self, xp: Any, X: Any) -> Any:
        """Return the members' weighted mean output for an encoded matrix, in NumPy or ONNX."""
        x = folded.Inputs(xp, xp.ascontiguousarray(X.T))
        factors, shift = self._tally
        total: Any = np.reshape(shift, (-1, 1))
        numbers = x.columns[: self.encoder.n_numbers]
        for member, factor in zip(self.members, factors, strict=True):
            h = numbers
            for step in member.steps:
                h = step(h, x)
            total = h * factor + total
        return total.T

    @cached_property
    def _tally(self) -> tuple[list[Any], Any]:
        return vote.tally(member.vote for member in self.members)

    @property
    def votes(self) -> np.ndarray:
        """The members' weights, which need not sum to 1."""
        return np.array([member.vote.get("vote.weight", 1.0) for member in self.members])

    def predict(self, table: Table, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Decode the outputs, a chunk of rows at a time."""
        size, parts = min(self._chunk_rows, CHUNK_CELLS // table.shape[1] + 1), []
        for start in range(0, table.shape[0], size):
            X = self.encoder.dense(table, slice(start, start + size))
            with np.errstate(all="ignore"):
                outputs = self._in_blocks(X)
                parts.append(decode(outputs))
            overflow = parts[-1].dtype.kind == "f" and not np.isfinite(parts[-1]).all()
            if overflow or not np.isfinite(outputs).all():
                if not all(np.isfinite(w).all() for m in self.members for w in m.weights.values()):
                    raise ValueError("A member has weights that are not finite. Fit afresh.")
                raise ValueError(
                    f"The prediction overflowed: after scaling, X holds {np.abs(X).max():.3g}, far "
                    'outside the training data. Clip X, or fit with scaling="robust".'
                )
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _in_blocks(self, X: np.ndarray) -> np.ndarray:
        n_rows, size = len(X), max(_CACHE_CELLS // self._widest // _LANES, 4) * _LANES
        if n_rows == 1 or self._chunk_rows < _LANES or any(m.change for m in self.members):
            return self.outputs(np, X)
        # BLAS rounds a ragged edge in its own way. With none, equal rows get equal results.
        X = np.resize(X, (n_rows + -n_rows % _LANES, X.shape[1]))
        blocks = [self.outputs(np, X[start : start + size]) for start in range(0, len(X), size)]
        return np.ascontiguousarray(np.concatenate(blocks)[:n_rows])

    @cached_property
    def _widest(self) -> int:
        return max(self.encoder.width, *(folded.cells_per_row(m.steps) for m in self.members))

    @cached_property
    def _chunk_rows(self) -> int:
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
