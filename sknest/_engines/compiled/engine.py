"""Epochs in Numba, on the module's and the optimiser's own tensors."""

import numpy as np
import torch
from scipy import sparse
from skorch import NeuralNet

from sknest._engines.compiled.layout import Layout, aligned, layout_obstacle
from sknest._engines.compiled.program import Dropout, N, Program, Source
from sknest._engines.compiled.updates import Updates
from sknest._engines.eager import EagerEngine, first_present
from sknest._kernels import inputs, jit
from sknest._kernels import losses as kernels
from sknest._kernels.dense import MEAN, SQUARE, VALUE
from sknest._kernels.tape import Tape
from sknest._model import losses
from sknest._model.parts.inputs import Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.trend import Trend
from sknest._rows.batches import N_WINDOWS, Batches, EncodedData, draw_dropout

# Weights times rows. Ctrl-C is seen between calls, a few times a second.
_WORK_PER_CALL = 2 * 10**9
_WORK_PER_ROW, _WORK_PER_ENTRY = 2000, 50  # Beside its products; and for each unit that it feeds.
_MOMENTS = {"exp_avg": MEAN, "exp_avg_sq": SQUARE}
_LOSS_KERNELS = {
    losses.Sigmoid: "sigmoid",
    losses.SquaredError: "squared_error",
    losses.AbsoluteError: "absolute_error",
    losses.Huber: "absolute_error",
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
            f"solver={net.settings.solver!r}": not net.solver.has_kernels,
            "a callback that acts on batches": net.has_batch_callbacks(),
            f"the loss {type(net.loss).__name__}": type(net.loss)
            not in (*_LOSS_KERNELS, losses.Softmax),
            f"the optimizer's options {odd}": odd,
            "a trend under a link": net.architecture.find(Trend) and not net.loss.predicts_y,
            "Numba's compiler turned off by NUMBA_DISABLE_JIT": not jit.can_compile(),
        }
        return first_present(found) or net.user_edit() or layout_obstacle(net.module_)

    def open(self, batches: Batches) -> None:
        """Move the weights and the optimiser's state into the flat array, and write the tape."""
        net, data = self.net, batches.rows.data
        self.layout = layout = Layout(net.module_, data.is_thin and self._can_follow_entries())
        self.params = aligned((4, layout.starts[-1]), layout.dtype)
        self.steps = np.zeros(len(layout.tensors), dtype=np.float32)
        for index, tensor in enumerate(layout.tensors):
            views = layout.views(self.params, tensor)
            tensor.data = views[VALUE].copy_(tensor.detach())
            if isinstance(tensor, torch.nn.Parameter):
                state = net.optimizer_.state[tensor]
                adopted = {name: views[row] for name, row in _MOMENTS.items()}
                adopted["step"] = torch.from_numpy(self.steps[index : index + 1].reshape(()))
                for name, view in adopted.items():
                    state[name] = view.copy_(state[name]) if name in state else view
        self.program = Program(layout, self.params, batches.largest, data.X.shape[1])
        self.updates = Updates(layout, self.params, net.optimizer_, self.steps, len(batches))
        self.predictions: dict[int, tuple[Tape, Source, np.ndarray]] = {}
        self.trends: dict[int, np.ndarray] = {}
        self._write_training(batches)

    def _can_follow_entries(self) -> bool:
        """Tell whether the first layer can read and update only the columns that a batch has."""
        a, first = self.net.architecture, self.net.module_.network.linears[0].weight
        groups = (g for g in self.net.optimizer_.param_groups if first in set(g["params"]))
        is_adam = any(not (g.get("orthogonal") or g.get("shrink")) for g in groups)
        is_bare = all(isinstance(part, Gains | Layers) for part in a.parts)
        return is_adam and is_bare and first.requires_grad and not a.directions.numbers

    def _write_training(self, batches: Batches) -> None:
        data, program, layout = batches.rows.data, self.program, self.layout
        self.source = source = Source.of(data.X, len(batches.order))
        touched = layout.pitch and layout.pitch * source.X.starts[-1].item() // len(data.y)
        cost = (self.updates.size + _WORK_PER_ROW + _WORK_PER_ENTRY * touched) * program.capacity
        self.stride = int(
            np.clip(_WORK_PER_CALL // (cost + self.updates.cost), 1, self.updates.room)
        )
        self.dropout = None
        if self.net.module_.network.dropout.p:
            windows = np.zeros((self.stride, sum(layout.shape.hidden_layer_sizes)), np.int64)
            self.dropout = Dropout(
                np.zeros((1, N_WINDOWS + program.capacity), layout.dtype), windows
            )
        # The kernels know no trend. A loss that gets one reads only the error, so y can lose it.
        y = data.y if layout.trend is None else data.y - self._trend(data)
        self.targets = kernels.LossInputs(
            np.ascontiguousarray(y), np.ascontiguousarray(data.weight), np.zeros(1)
        )
        self.tape = tape = Tape()
        self.updates.before_step(tape, source)
        program.forward(tape, source, True, self.dropout)
        self._write_loss(tape)
        program.backward(tape, source, self.dropout)
        self.updates.step(tape)

    def _write_loss(self, tape: Tape) -> None:
        loss, outputs, g = self.net.loss, self.program.outputs, self.program.output_gradient
        given = outputs, self.targets, *self.source.batch, g
        option = loss.power if isinstance(loss, losses.LogLink) else loss.level or 0.0
        self.options = np.resize(option, len(outputs)).astype(float)
        self.softness = np.zeros(len(outputs))
        tape.add(kernels.clear, g, N)
        if isinstance(loss, losses.Softmax):
            tape.add(kernels.two_classes if len(outputs) == 2 else kernels.softmax, *given)
        else:
            kind = kernels.ELEMENTWISE.index(_LOSS_KERNELS[type(loss)])
            tape.add(kernels.elementwise, *given, kind, self.options, self.softness)

    def _trend(self, data: EncodedData) -> np.ndarray:
        if id(data) not in self.trends:
            slopes = self.layout.trend.slopes.numpy().astype(data.y.dtype)
            self.trends[id(data)] = data.X[:, : slopes.shape[1]] @ slopes.T
        return self.trends[id(data)]

    def _dropout(self, n_steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        p, layout = self.net.module_.network.dropout.p, self.layout
        shape = n_steps, sum(layout.shape.hidden_layer_sizes)
        return draw_dropout(p, shape, self.program.capacity, layout.dtype, rng)

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        self.source.order[: len(batches.order)] = batches.order
        self.targets.tally[0] = 0.0
        softness = self.net.criterion_.softness
        self.softness[:] = 0.0 if softness is None else softness.numpy()
        for first in range(0, len(batches), self.stride):
            self.check_cancelled()
            own = factors[first : first + self.stride]
            if self.dropout:
                self.dropout.mask[:], self.dropout.windows[: len(own)] = self._dropout(
                    len(own), rng
                )
            self.updates.prepare(own)
            self.tape.play(batches.edges[first : first + self.stride + 1])
        self.updates.settle()
        for norm in self.net.module_.network.norms:
            norm.num_batches_tracked += len(batches)
        if self.net.callbacks:  # With no gradients it moves nothing, but a scheduler sees a step.
            self.net.optimizer_.zero_grad()
            self.net.optimizer_.step()
        return self.targets.tally.item() / len(batches.order)

    def outputs(self, batches: Batches, training: bool = False) -> np.ndarray:
        data, program, n_rows = batches.rows.data, self.program, len(batches.order)
        if id(batches) not in self.predictions:
            X = sparse.csr_array(data.X) if self.layout.pitch else data.X  # X_val may be dense.
            tape, source = Tape(), Source.of(X, n_rows)
            found = np.zeros((n_rows, len(program.outputs)), dtype=self.params.dtype)
            program.forward(tape, source, False, None)
            tape.add(inputs.scatter, program.outputs, *source.batch[1:], found)
            self.predictions[id(batches)] = tape, source, found
        tape, source, found = self.predictions[id(batches)]
        source.order[:] = batches.order
        edges = np.append(np.arange(0, n_rows, program.capacity), n_rows)
        for first in range(0, len(edges) - 1, self.stride):
            self.check_cancelled()
            tape.play(edges[first : first + self.stride + 1])
        return found + (0 if self.layout.trend is None else self._trend(data)[batches.order])

    def close(self) -> None:
        """Give each tensor its own memory again."""
        contiguous = torch.contiguous_format
        for tensor in self.layout.tensors:
            tensor.data = tensor.data.clone(memory_format=contiguous)
        for state in self.net.optimizer_.state.values():
            state.update({name: t.clone(memory_format=contiguous) for name, t in state.items()})
