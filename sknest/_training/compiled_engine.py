"""Epochs in Numba, on the module's and the optimiser's own tensors."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

from sknest._kernels import network
from sknest._kernels.dense import GRADIENT, MEAN, SQUARE, VALUE
from sknest._kernels.losses import LOSSES
from sknest._kernels.optimizers import SEGMENT
from sknest._training.batches import Batches
from sknest._training.layout import Layout, read_only

if TYPE_CHECKING:
    from sknest._training.net import Net

_WORK_PER_CALL = (
    2 * 10**9
)  # Weights times rows. Ctrl-C is seen between calls, a few times a second.
_WINDOWS = 8192
_MOMENTS = {"exp_avg": MEAN, "exp_avg_sq": SQUARE}


class CompiledEngine:
    """While it is open, the tensors are views of one flat array, which the kernels update."""

    converged = False

    def __init__(self, net: "Net") -> None:
        self.net, self.layout = net, Layout(net.module_)
        self.dtype = np.dtype(self.layout.architecture.dtype)
        self.capacity = 0
        self._adopt()

    def _adopt(self) -> None:
        """Move the weights and the optimiser's state into the flat array."""
        layout, optimizer = self.layout, self.net.optimizer_
        self.params = layout.gather(4, self.dtype)
        self.steps = np.zeros(len(layout.tensors), dtype=np.float32)
        for index, (tensor, start) in enumerate(zip(layout.tensors, layout.starts, strict=False)):
            views = [
                torch.from_numpy(row[start : start + tensor.numel()].reshape(tensor.shape))
                for row in self.params
            ]
            tensor.data = views[VALUE]
            if isinstance(tensor, torch.nn.Parameter):
                state = optimizer.state[tensor]
                adopted = {name: views[row] for name, row in _MOMENTS.items()}
                adopted["step"] = torch.from_numpy(self.steps[index : index + 1].reshape(()))
                for name, view in adopted.items():
                    state[name] = view.copy_(state[name]) if name in state else view
        self.adopted = self._fingerprint()

    def _fingerprint(self) -> list[object]:
        # Holding the state itself keeps its identity from being reused.
        self.state = self.net.optimizer_.state
        return [id(self.state), len(self.state), *(t.data_ptr() for t in self.layout.tensors)]

    def _prepare(self, n_samples: int) -> None:
        if self.net.module_ is not self.layout.member:
            self.layout, self.capacity, self.adopted = Layout(self.net.module_), 0, []
        if self._fingerprint() != self.adopted:  # A callback has replaced something.
            self._adopt()
        if n_samples > self.capacity:
            self.capacity = n_samples
            self.tables, self.work = self.layout.scratch(n_samples, self.dtype)

    def _segments(self) -> tuple[np.ndarray, list[int]]:
        """Read the optimiser's present settings, for each tensor that is not frozen."""
        optimizer, layout = self.net.optimizer_, self.layout
        groups = {id(p): group for group in optimizer.param_groups for p in group["params"]}
        rectify = isinstance(optimizer, torch.optim.RAdam)
        records, indices, steps = [], [], self.steps.tolist()
        for index, tensor in enumerate(layout.tensors):
            if tensor.requires_grad and (group := groups.get(id(tensor))):
                place = *layout.starts[index : index + 2], steps[index], rectify
                records.append(
                    (*place, group["lr"], group["weight_decay"], *group["betas"], group["eps"])
                )
                indices.append(index)
        return np.array(records, dtype=SEGMENT), indices

    def _dropout(self, n_steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw one long mask, and for each step and unit a place in it.

        That costs one draw for each unit of a batch, where torch makes one for each value.
        """
        p = self.net.module_.network.dropout.p
        if not p:
            return self.work.live, np.zeros((n_steps, 0), dtype=np.int64)
        mask = (rng.random((1, _WINDOWS + self.work.live.size), np.float32) >= p).astype(self.dtype)
        return mask / (1 - p), rng.integers(_WINDOWS, size=(n_steps, len(self.work.moments)))

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        """Pass over the batches once, and return the mean loss."""
        self._prepare(batches.largest)
        data, objective = batches.rows.data, self.net.criterion_
        segments, indices = self._segments()
        self.params[GRADIENT] = 0
        is_sparse = sparse.issparse(data.X)
        cost = (self.params.shape[1] + 2000) * self.work.live.size
        stride = 1 if is_sparse else max(1, _WORK_PER_CALL // cost)
        total = 0.0
        for first in range(0, len(batches), stride):
            self.net.monitor.check()
            edges = batches.edges[first : first + stride + 1]
            arrays, order = [data.X, data.y, data.weight], batches.order[edges[0] : edges[-1]]
            if is_sparse:
                arrays, order = data.dense(order), np.arange(len(order))
            dropout = self._dropout(len(edges) - 1, rng)
            total += network.train(
                self.params, self.layout.plan, self.tables, self.work, segments,
                *map(read_only, (*arrays, order)), edges - edges[0], factors[first:][:stride],
                LOSSES.index(objective.loss), objective.quantile, *dropout,
            )  # fmt: skip
        self.steps[indices] = segments["step"]
        for norm in self.net.module_.network.norms:
            norm.num_batches_tracked += len(batches)
        # Without this, torch's schedulers warn that no step was taken.
        vars(self.net.optimizer_)["_opt_called"] = True
        return total / len(batches.order)

    def outputs(self, batches: Batches) -> np.ndarray:
        """Return the network's outputs, as it predicts."""
        self._prepare(min(len(batches.order), 128) if not self.capacity else 0)
        parts = []
        for rows in np.split(batches.order, batches.edges[1:-1]):
            self.net.monitor.check()
            X = batches.rows.data.X
            if sparse.issparse(X):
                X, rows = batches.rows.data.dense(rows)[0], np.arange(len(rows))
            parts.append(self.layout.outputs(self.params, self.tables, self.work, X, rows))
        return np.concatenate(parts)

    def close(self) -> None:
        """Give each tensor its own memory again."""
        for tensor in self.layout.tensors:
            tensor.data = tensor.data.clone()
        for state in self.net.optimizer_.state.values():
            state.update({name: value.clone() for name, value in state.items()})
