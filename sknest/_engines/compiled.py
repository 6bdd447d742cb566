"""Epochs in Numba, on the module's and the optimiser's own tensors."""

import numpy as np
import torch
from scipy import sparse
from skorch import NeuralNet

from sknest._engines.batches import Batches, Data, draw_dropout
from sknest._engines.eager import EagerEngine, first_present
from sknest._engines.layout import Layout, layout_obstacle, read_only
from sknest._kernels import jit, network
from sknest._kernels.dense import MEAN, SQUARE, VALUE
from sknest._kernels.losses import LOSSES
from sknest._kernels.optimizers import SEGMENT
from sknest._model import losses
from sknest._model.parts.trend import Trend

# Weights times rows. Ctrl-C is seen between calls, a few times a second.
_WORK_PER_CALL = 2 * 10**9
_MOMENTS = {"exp_avg": MEAN, "exp_avg_sq": SQUARE}
_LOSS_KERNELS = {
    losses.Softmax: "softmax",
    losses.Sigmoid: "sigmoid",
    losses.SquaredError: "squared_error",
    losses.AbsoluteError: "absolute_error",
    losses.Poisson: "poisson",
    losses.Gamma: "tweedie",
    losses.Tweedie: "tweedie",
    losses.Quantile: "quantile",
}


class CompiledEngine(EagerEngine):
    """While it is open, the tensors are views of one flat array, which the kernels update."""

    name = "compiled"

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        groups = net.optimizer_.param_groups
        options = (("amsgrad", False), ("maximize", False), ("decoupled_weight_decay", True))
        odd = [name for name, usual in options if any(g.get(name, usual) != usual for g in groups)]
        found = {
            f"device={str(net.device)!r}": torch.device(net.device).type != "cpu",
            f"solver={net.settings.solver!r}": net.settings.solver
            not in ("adamw", "radam", "muon"),
            "a callback that acts on batches": net.has_batch_callbacks(),
            f"the loss {type(net.loss).__name__}": type(net.loss) not in _LOSS_KERNELS,
            f"the optimizer's options {odd}": odd,
            "a trend under a link": net.architecture.find(Trend) and not net.loss.predicts_y,
            "Numba's compiler turned off by NUMBA_DISABLE_JIT": not jit.can_compile(),
        }
        return first_present(found) or net.customisation() or layout_obstacle(net.module_)

    def open(self, batches: Batches) -> None:
        """Move the weights and the optimiser's state into the flat array."""
        self.layout = layout = Layout(self.net.module_)
        self.params = layout.gather()
        self.steps = np.zeros(len(layout.tensors), dtype=np.float32)
        for index, (tensor, start) in enumerate(zip(layout.tensors, layout.starts, strict=False)):
            views = [
                torch.from_numpy(row[start : start + tensor.numel()].reshape(tensor.shape))
                for row in self.params
            ]
            tensor.data = views[VALUE]
            if isinstance(tensor, torch.nn.Parameter):
                state = self.net.optimizer_.state[tensor]
                adopted = {name: views[row] for name, row in _MOMENTS.items()}
                adopted["step"] = torch.from_numpy(self.steps[index : index + 1].reshape(()))
                for name, view in adopted.items():
                    state[name] = view.copy_(state[name]) if name in state else view
        self.segments, self.trained = self._segments()
        shape = batches.largest, batches.rows.data.X.shape[1]
        self.tables, self.work = layout.scratch(*shape, self.segments)
        # The kernels know no trend. A loss that gets one reads only the error, so y can lose it.
        self.data = batches.rows.data
        self.trends: dict[int, np.ndarray] = {}
        if layout.trend is not None:
            self.data = Data(self.data.X, self.data.y - self._trend(self.data), self.data.weight)

    def _trend(self, data: Data) -> np.ndarray:
        if id(data) not in self.trends:
            slopes = self.layout.trend.slopes.numpy().astype(data.y.dtype)
            self.trends[id(data)] = data.X[:, : slopes.shape[1]] @ slopes.T
        return self.trends[id(data)]

    def _segments(self) -> tuple[np.ndarray, list[int]]:
        """Read the optimiser's present settings, for each tensor that is not frozen."""
        optimizer, layout = self.net.optimizer_, self.layout
        groups = {id(p): group for group in optimizer.param_groups for p in group["params"]}
        rectify = isinstance(optimizer, torch.optim.RAdam)
        records, indices, steps = [], [], self.steps.tolist()
        for index, tensor in enumerate(layout.tensors):
            if tensor.requires_grad and (group := groups.get(id(tensor))):
                place = *layout.starts[index : index + 2], steps[index], rectify
                shape = tensor.shape if group.get("orthogonal") else (0, 0)
                adam = group["lr"], group["weight_decay"], *group["betas"], group["eps"]
                records.append((*place, *shape, *adam, group.get("shrink", 0.0)))
                indices.append(index)
        return np.array(records, dtype=SEGMENT), indices

    def _dropout(self, n_steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        p, live = self.net.module_.network.dropout.p, self.work.live
        if not p:
            return live, np.zeros((n_steps, 0), dtype=np.int64)
        return draw_dropout(p, (n_steps, len(self.work.moments)), live.size, live.dtype.name, rng)

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        data, loss = self.data, self.net.loss
        option = loss.power if isinstance(loss, losses.LogLink) else loss.level or 0.0
        options = np.resize(option, self.layout.shape.sizes[-1]), self.net.criterion_.softness
        kernel = LOSSES.index(_LOSS_KERNELS[type(loss)]), options
        is_sparse = sparse.issparse(data.X)
        cost = (self.params.shape[1] + 2000) * self.work.live.size
        n_orthogonal = int(self.segments["n_out"] @ self.segments["n_in"])
        cost += 4 * n_orthogonal * self.work.matrices.shape[1]  # Muon's products.
        stride = 1 if is_sparse else max(1, _WORK_PER_CALL // cost)
        total = 0.0
        for first in range(0, len(batches), stride):
            self.check_cancelled()
            edges = batches.edges[first : first + stride + 1]
            arrays, order = [data.X, data.y, data.weight], batches.order[edges[0] : edges[-1]]
            if is_sparse:
                arrays, order = data.dense(order), np.arange(len(order))
            dropout = self._dropout(len(edges) - 1, rng)
            total += network.train(
                self.params, self.layout.plan, self.tables, self.work, self.segments,
                *map(read_only, (*arrays, order)), edges - edges[0], factors[first:][:stride],
                *kernel, *dropout,
            )  # fmt: skip
        self.steps[self.trained] = self.segments["step"]
        for norm in self.net.module_.network.norms:
            norm.num_batches_tracked += len(batches)
        if self.net.callbacks:  # With no gradients it moves nothing, but a scheduler sees a step.
            self.net.optimizer_.zero_grad()
            self.net.optimizer_.step()
        return total / len(batches.order)

    def outputs(self, batches: Batches, training: bool = False) -> np.ndarray:
        parts = []
        for rows in np.split(batches.order, batches.edges[1:-1]):
            self.check_cancelled()
            X = batches.rows.data.X
            if sparse.issparse(X):
                X, rows = batches.rows.data.dense(rows)[0], np.arange(len(rows))
            parts.append(self.layout.outputs(self.params, self.tables, self.work, X, rows))
        if self.layout.trend is None:
            return np.concatenate(parts)
        return np.concatenate(parts) + self._trend(batches.rows.data)[batches.order]

    def close(self) -> None:
        """Give each tensor its own memory again."""
        for tensor in self.layout.tensors:
            tensor.data = tensor.data.clone()
        for state in self.net.optimizer_.state.values():
            state.update({name: value.clone() for name, value in state.items()})
