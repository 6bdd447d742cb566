"""The members with their encoder and targets, as plain data, and how they predict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from sknest._data.encoder import Encoder
from sknest._data.few_rows.encoder import CellEncoder
from sknest._data.table import Table
from sknest._model import folded, vote
from sknest._model.architecture import CHUNK_CELLS, Architecture
from sknest._model.compiled import choice
from sknest._model.parts.base import Weights
from sknest._model.settings import Settings
from sknest._model.split_member import SplitMember
from sknest._model.targets import Targets
from sknest._model.waves import WaveNetwork

if TYPE_CHECKING:
    from sknest._model.compiled.ensemble import CompiledEnsemble

_BLOCK_CELLS = 2**16  # The folded steps are fastest on arrays that stay in the cache.
_ROW_MULTIPLE = 32  # A block has a multiple of this many rows, which fills BLAS's vectors.
_MIN_BLOCK_ROWS = 4 * _ROW_MULTIPLE


@dataclass(frozen=True)
class Problem:
    """What the first call to ``fit`` or ``partial_fit`` saw, and what it decided for good."""

    n_rows: int
    streamed: bool  # Whether that call was partial_fit.
    weight_unit: float  # Its mean sample weight. Later calls keep their weights on this scale.
    seed: int
    fixed: dict[str, Any]  # The parameters that cannot change. "auto" if members differ in one.


def as_stored(value: Any) -> Any:
    """Return a parameter's value as `Problem.fixed` holds it."""
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True, eq=False)
class MemberState:
    """A snapshot of one member, in NumPy."""

    architecture: Architecture
    settings: Settings
    seed: int
    weights: Weights
    optimizer_state: Mapping[str, Weights]  # By the name of the tensor.
    history: list[dict[str, Any]]
    edited_layer: str | None = None  # One whose structure, options or hooks a user has changed.
    torch_step: folded.Step | None = None  # Runs a changed member, which cannot be folded.

    @cached_property
    def steps(self) -> list[folded.Step]:
        return [self.torch_step] if self.torch_step else self.architecture.fold(self.weights)

    @property
    def vote(self) -> dict[str, np.ndarray]:
        """The tensors of its `Vote`, by name. Empty if it has none."""
        names = [name for name in vote.NAMES if name in self.weights]
        return {name: self.weights[name].astype(np.float64) for name in names}


def best_epoch(history: list[dict[str, Any]]) -> int:
    """Return the epoch, from 1, whose weights a member has."""
    return history[-1].get("best_epoch", len(history)) if history else 0


@dataclass(frozen=True, eq=False)
class Ensemble:
    """All that a prediction needs.

    A table is encoded in chunks, which bound the memory. A chunk passes through the members in
    smaller blocks, which stay in the cache. That is done in NumPy or, for a large batch, in Numba.
    The two round differently, so all the chunks of a table take the same way.
    """

    encoder: Encoder
    targets: Targets
    problem: Problem
    members: tuple[MemberState, ...] = ()
    # A surrogate adds Gaussian processes to its members, which then have only a share of the vote.
    waves: tuple[WaveNetwork, ...] = ()
    members_share: float = 1.0

    def without_waves(self) -> "Ensemble":
        return replace(self, waves=(), members_share=1.0)

    # How the members are combined.

    @property
    def votes(self) -> np.ndarray:
        """The members' weights, which need not sum to 1."""
        return np.array([member.vote.get(vote.WEIGHT, 1.0) for member in self.members])

    @property
    def factors(self) -> list[Any]:
        """What each member's outputs are multiplied by."""
        return self._combination.factors

    @property
    def shift(self) -> Any:
        """What is added to the weighted sum of the members' outputs."""
        return self._combination.shift

    @cached_property
    def _combination(self) -> vote.Combination:
        factors, shift = vote.combine(member.vote for member in self.members)
        return vote.Combination([factor * self.members_share for factor in factors], shift)

    @cached_property
    def networks(self) -> list[tuple[list[folded.Step], Any]]:
        """The steps and the factor of each member and then of each network of waves."""
        networks = zip((member.steps for member in self.members), self.factors, strict=True)
        return [*networks, *((network.steps, 1.0) for network in self.waves)]

    @cached_property
    def split_members(self) -> list[tuple[SplitMember, float]]:
        """Each of `networks`, split at its first layer. Empty if one cannot be split."""
        pairs = []
        for steps, factor in self.networks:
            split = SplitMember.of(steps, self.encoder.n_numbers)
            if split is None:
                return []
            pairs.append((split, factor))
        return pairs

    # Prediction.

    def predict(self, table: Table, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return ``decode`` of the outputs for each row of the table."""
        compiled = self.compiled_for(table)
        get_outputs = compiled.outputs if compiled else self.in_numpy
        chunks = compiled.chunks(table) if compiled else self.chunks(table)
        predictions = [self._decoded(X, get_outputs, decode) for X in chunks]
        joined = predictions[0] if len(predictions) == 1 else np.concatenate(predictions)
        return np.ascontiguousarray(joined)

    def predict_few(
        self, rows: Sequence[Sequence[Any]], decode: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray | None:
        """As `predict`, for a few rows of cells. Return None if they need the checks of a table."""
        if self._cell_encoder is None or len(rows) > self.chunk_rows:
            return None
        X = self._cell_encoder.encode(rows)
        return None if X is None else self._decoded(X, self.in_numpy, decode)

    @cached_property
    def _cell_encoder(self) -> CellEncoder | None:
        return CellEncoder.of(self.encoder)

    def _decoded(
        self,
        X: Any,
        get_outputs: Callable[[Any], np.ndarray],
        decode: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            outputs = get_outputs(X)
            decoded = decode(outputs)
        self.check_finite(X, outputs, decoded)
        return decoded

    def chunks(self, table: Table) -> Iterator[Any]:
        """Yield the encoded rows in order, as sparse matrices if the members can read those."""
        encode: Callable[[Table, slice], Any]
        sparse_columns = self.encoder.sparse_group(table)
        if sparse_columns and self.reads_sparse:
            encode = sparse_columns.encode_sparse
            size = self.sparse_chunk_rows
        else:
            encode = self.encoder.dense
            size = min(self.chunk_rows, CHUNK_CELLS // table.shape[1] + 1)
        for start in range(0, table.shape[0], size):
            yield encode(table, slice(start, start + size))

    def in_blocks(self, X: Any) -> np.ndarray:
        """Return `outputs` for one chunk: up to `chunk_rows` or `sparse_chunk_rows`.

        A dense chunk may be longer, unless a user has edited a member.
        """
        compiled = None if sparse.issparse(X) else self._compiled_if_it_pays(len(X))
        return np.ascontiguousarray(compiled.outputs(X)) if compiled else self.in_numpy(X)

    def in_numpy(self, X: Any) -> np.ndarray:
        """As `in_blocks`, but never in the kernels, which a first use would have to compile."""
        n_rows = X.shape[0]
        if n_rows == 1 and type(X) is np.ndarray and self._has_row_steps:
            return self._row_outputs(X[0])[None]
        cells_per_row = self._sparse_cells_per_row if sparse.issparse(X) else self._cells_per_row
        is_too_wide_to_pad = cells_per_row * _ROW_MULTIPLE > CHUNK_CELLS
        if n_rows == 1 or is_too_wide_to_pad or any(member.edited_layer for member in self.members):
            return self.outputs(np, X)

        # BLAS rounds the rows that do not fill a vector in another way. So the first rows are
        # repeated as padding, and then equal rows get equal results.
        n_padding_rows = -n_rows % _ROW_MULTIPLE
        rows = np.arange(n_rows + n_padding_rows) % n_rows
        size = max(_BLOCK_CELLS // cells_per_row, _MIN_BLOCK_ROWS)
        size -= size % _ROW_MULTIPLE
        blocks = [
            self.outputs(np, X[rows[start : start + size]]) for start in range(0, len(rows), size)
        ]
        return np.ascontiguousarray(np.concatenate(blocks)[:n_rows])

    @cached_property
    def _has_row_steps(self) -> bool:
        return all(type(step) in folded.ROW_STEPS for steps, _ in self.networks for step in steps)

    def _row_outputs(self, row: np.ndarray) -> np.ndarray:
        """As `outputs`, from one vector to another."""
        inputs = folded.Inputs(np, row)
        numbers = row[: self.encoder.n_numbers]
        total = self.shift
        for steps, factor in self.networks:
            h = numbers
            step: Any
            for step in steps:
                h = step.of_row(h, inputs)
            total = h * factor + total
        return total

    def outputs(self, xp: Any, X: Any) -> Any:
        """Combine the outputs of all `networks` for encoded rows, into (n_rows, n_outputs).

        ``xp`` is NumPy or an ONNX graph.
        """
        total: Any = np.reshape(self.shift, (-1, 1))
        all_steps, factors = zip(*self.networks, strict=True)
        for outputs, factor in zip(self._run(all_steps, xp, X), factors, strict=True):
            total = outputs * factor + total
        return total.T

    def member_outputs(self, xp: Any, X: Any) -> Iterator[Any]:
        """Yield each member's outputs for encoded rows, as (n_outputs, n_rows)."""
        return self._run([member.steps for member in self.members], xp, X)

    def wave_outputs(self, X: Any) -> Any:
        """Return what the waves add for encoded rows: (n_rows, n_outputs), or 0 without any."""
        if not self.waves:
            return 0.0
        all_steps = [network.steps for network in self.waves]
        starts = range(0, X.shape[0], self.chunk_rows)
        chunks = (X[start : start + self.chunk_rows] for start in starts)
        return np.hstack([sum(self._run(all_steps, np, chunk)) for chunk in chunks]).T

    def _run(self, all_steps: Iterable[list[folded.Step]], xp: Any, X: Any) -> Iterator[Any]:
        if sparse.issparse(X):
            inputs = folded.Inputs(xp, X.T)
            numbers = inputs.columns
        else:
            inputs = folded.Inputs(xp, xp.ascontiguousarray(X.T))
            numbers = inputs.columns[: self.encoder.n_numbers]
        for steps in all_steps:
            h = numbers
            for step in steps:
                h = step(h, inputs)
            yield h

    # The kernels.

    def compiled_for(self, table: Table) -> "CompiledEnsemble | None":
        """Return the compiled form if it is to predict a table. Ask once: NumPy's work adds up."""
        if self.encoder.sparse_group(table) and self.reads_sparse:
            return None
        return self._compiled_if_it_pays(table.shape[0])

    def _compiled_if_it_pays(self, n_rows: int) -> "CompiledEnsemble | None":
        if n_rows < choice.MIN_ROWS or self._numpy_seconds_per_row is None:
            return None
        if not choice.LOADER.is_worth_using(n_rows * self._numpy_seconds_per_row):
            return None
        from sknest._model.compiled.ensemble import CompiledEnsemble

        n_outputs = self.targets.n_outputs
        return CompiledEnsemble(self.encoder, self.members, self._combination, n_outputs)

    @cached_property
    def _numpy_seconds_per_row(self) -> float | None:
        return choice.numpy_seconds_per_row(step for steps, _ in self.networks for step in steps)

    # The sizes of chunks.

    @cached_property
    def reads_sparse(self) -> bool:
        """Whether rows may stay sparse, because only each member's first matrix reads them."""
        if not self.split_members:
            return False
        return not any(member.input_steps or member.skip.any() for member, _ in self.split_members)

    @cached_property
    def chunk_rows(self) -> int:
        limits = [member.architecture.chunk_rows for member in self.members if member.edited_layer]
        limits.append(max(1, CHUNK_CELLS // self._cells_per_row))
        return min(limits)

    @property
    def sparse_chunk_rows(self) -> int:
        cells_per_row = max(self._sparse_cells_per_row, self.targets.n_outputs, _ROW_MULTIPLE)
        return max(1, CHUNK_CELLS // cells_per_row)

    @cached_property
    def _cells_per_row(self) -> int:
        widest_step = max(folded.cells_per_row(steps) for steps, _ in self.networks)
        return max(self.encoder.width, widest_step)

    @cached_property
    def _sparse_cells_per_row(self) -> int:
        """The first step's input is sparse, and does not count."""
        return max(folded.cells_per_row(steps[1:]) for steps, _ in self.networks)

    # Checks.

    def check_finite(self, X: np.ndarray, *results: np.ndarray) -> None:
        """Raise ValueError, with the cause, if a result for the encoded rows X is not finite."""
        if all(map(_is_finite, results)):
            return
        for member in self.members:
            if not all(np.isfinite(array).all() for array in member.weights.values()):
                raise ValueError("A member has weights that are not finite. Fit afresh.")
        raise ValueError(
            f"The prediction overflowed: after scaling, X holds {abs(X).max():.3g}, far "
            'outside the training data. Clip X, or fit with scaling="robust".'
        )

    def check_unchanged(self, purpose: str) -> None:
        """Raise ValueError if a user has changed more of a member than its weights."""
        for index, member in enumerate(self.members):
            if member.edited_layer:
                raise ValueError(
                    f"{purpose} takes members as they were built, with any weights, but "
                    f"nets_[{index}].{member.edited_layer} has other layers, options or hooks. "
                    "Undo that change, or export model.module_ with torch.export."
                )


def _is_finite(result: np.ndarray) -> bool:
    # For one row, counting takes half the time of ``all``.
    return result.dtype.kind != "f" or np.count_nonzero(np.isfinite(result)) == result.size
