"""The compiled form of an ensemble, which predicts large batches."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._model import folded
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.compiled.members import add_outputs
from sknest._model.compiled.scaling import apply_compiled
from sknest._model.compiled.steps import KernelMember, convert_members
from sknest._model.vote import Combination

_CACHED_CELLS = 2**17  # So many encoded cells stay in the cache until the members have read them.
_MIN_CHUNK_ROWS = 5000  # Each chunk writes a tape of calls, which its rows should repay.


class _FoldedMember(Protocol):
    @property
    def steps(self) -> list[folded.Step]: ...


# A member is converted once, as it is folded once. The result is not kept on the member, which may
# be pickled, since its layout suits only this processor.
CONVERTED: WeakKeyDictionary[_FoldedMember, KernelMember] = WeakKeyDictionary()


class CompiledEnsemble:
    """Its methods do what those of `Ensemble` do. Threads may share it, and run at once."""

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[_FoldedMember],
        combination: Combination,
        n_outputs: int,
    ) -> None:
        self._encoder = encoder
        new = {member: member.steps for member in members if member not in CONVERTED}
        converted = convert_members(list(new.values()), encoder.n_numbers)
        CONVERTED.update(zip(new, converted, strict=True))
        self._members = [CONVERTED[member] for member in members]
        self._combination = combination
        self._n_outputs = n_outputs

    def chunks(self, table: Table) -> Iterator[np.ndarray]:
        """Yield the encoded rows in order. They need not be short, as no layer is held for all."""
        encoder = self._encoder
        width = max(table.shape[1], encoder.width, encoder.derived.edges.size, self._n_outputs)
        size = min(max(_CACHED_CELLS // width, _MIN_CHUNK_ROWS), CHUNK_CELLS // width + 1)
        for start in range(0, table.shape[0], size):
            yield encoder.dense_by(apply_compiled, table, slice(start, start + size))

    def outputs(self, X: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_outputs). It is stored by column, which is faster to decode."""
        factors, shift = self._combination
        total = np.empty((self._n_outputs, len(X)))
        total[:] = np.reshape(shift, (-1, 1))
        self._add_outputs(X, factors, [total] * len(factors))
        return total.T

    def member_outputs(self, X: np.ndarray) -> np.ndarray:
        """Return (n_members, n_outputs, n_rows)."""
        n_members = len(self._combination.factors)
        outputs = np.zeros((n_members, self._n_outputs, len(X)))
        self._add_outputs(X, [1.0] * n_members, list(outputs))
        return outputs

    def _add_outputs(self, X: np.ndarray, factors: list[Any], totals: list[np.ndarray]) -> None:
        assert X.shape[1:] == (self._encoder.width,), "The kernels check no bounds."
        columns = np.ascontiguousarray(X.T, np.float64)
        add_outputs(self._members, columns, self._encoder.n_numbers, factors, totals)
