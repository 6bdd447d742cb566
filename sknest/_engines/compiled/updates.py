"""Write an optimiser's step on a tape."""

import numpy as np
import torch

from sknest._engines.compiled.layout import Layout, aligned, capacity
from sknest._engines.compiled.program import STEP, Source
from sknest._kernels import muon, optimizers, sparse
from sknest._kernels.tape import Tape

_MOST_STEPS = 4096  # In one call, and in arrears: each step goes through all those before it.
_MUON, _BY_COLUMN = 1, 2  # The segments with these steps follow those of plain Adam.


class Updates:
    """Holds the optimiser's present settings, for each tensor that is not frozen."""

    def __init__(
        self, layout: Layout, params: np.ndarray, optimizer: torch.optim.Optimizer,
        steps: np.ndarray, n_batches: int,
    ) -> None:  # fmt: skip
        self.layout, self.params, self.steps = layout, params, steps
        self.room = min(n_batches, _MOST_STEPS)
        self.factors = np.zeros(self.room)
        groups = {id(p): group for group in optimizer.param_groups for p in group["params"]}
        rectify, found = isinstance(optimizer, torch.optim.RAdam), []
        for index, tensor in enumerate(layout.tensors):
            if tensor.requires_grad and (group := groups.get(id(tensor))):
                place = *layout.starts[index : index + 2], steps[index], rectify
                shape = tensor.shape if group.get("orthogonal") else (0, 0)
                adam = group["lr"], group["weight_decay"], *group["betas"], group["eps"]
                kind = _BY_COLUMN if tensor is layout.transposed else _MUON * any(shape)
                found.append((kind, index, (*place, *shape, *adam, group.get("shrink", 0.0))))
        found.sort()
        self.trained = [index for _, index, _ in found]
        self.segments = np.array([record for *_, record in found], dtype=optimizers.SEGMENT)
        edges = np.searchsorted([kind for kind, *_ in found], [_MUON, _BY_COLUMN])
        self.plain, self.matrices, self.by_column = np.split(self.segments, edges)
        sides = np.sort([self.matrices["n_out"], self.matrices["n_in"]], axis=0)
        short, long = sides.max(axis=1, initial=0).tolist()
        self.scratch = aligned((2 * long + short, capacity(short)), params.dtype)
        self.cost = 4 * int(sides[0] @ sides[1]) * capacity(short)  # Of Muon's products.
        self.size = params.shape[1] - layout.pitch * layout.shape.n_inputs  # What every step moves.
        if layout.pitch:
            listed, settled = np.zeros((2, layout.shape.n_inputs), np.int64)
            effects = np.zeros((self.room + 1, sparse.N_EFFECTS))
            self.arrears = sparse.Arrears(np.zeros(2, np.int64), listed, settled, effects)
            self.catching_up = Tape()
            self.catching_up.add(sparse.catch_up, *self._lazy())
            self._clear_arrears()

    def _lazy(self) -> tuple[object, ...]:
        return self.params, self.by_column, self.layout.pitch, self.arrears

    def before_step(self, tape: Tape, source: Source) -> None:
        if self.layout.pitch:
            tape.add(sparse.list_columns, *source.X[:2], *source.batch, self.arrears)
            tape.add(sparse.catch_up, *self._lazy())

    def step(self, tape: Tape) -> None:
        params, rate = self.params, (self.factors, STEP)
        tape.add(optimizers.adam, params, self.plain, *rate)
        for index in range(len(self.matrices)):
            tape.add(muon.look_ahead, params, self.matrices, index)
            tape.add(muon.orthogonal_step, params, self.matrices, index, self.scratch, *rate)
        if self.layout.pitch:
            tape.add(sparse.update, *self._lazy(), *rate)
        if self.layout.bounds.size:
            tape.add(optimizers.project, params, self.layout.bounds)

    def prepare(self, factors: np.ndarray) -> None:
        """Take the rate's factor for each of the next steps."""
        if self.layout.pitch and self.arrears.counts[sparse.STEP] + len(factors) > self.room:
            self.settle()
        self.factors[: len(factors)] = factors

    def settle(self) -> None:
        """Make the tensors and the optimiser's state whole."""
        self.steps[self.trained] = self.segments["step"]
        if self.layout.pitch:
            counts, listed, settled, _ = self.arrears
            counts[sparse.N_LISTED], listed[:] = len(listed), np.arange(len(listed))
            settled[:] = -1 - settled
            self.catching_up.play()
            self._clear_arrears()

    def _clear_arrears(self) -> None:
        for each in self.arrears:
            each[:] = 0
        self.arrears.effects[:, [sparse.KEEP, sparse.FIRST_DECAY, sparse.SECOND_DECAY]] = 1
