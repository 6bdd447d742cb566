"""Epochs in torch for several members at once. Within one, the host never waits for the device."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor

from sknest._engines.base import MultiMemberEngine
from sknest._engines.compiled.buffers import capacity
from sknest._engines.dropout import draw_dropout
from sknest._engines.eager import shrink
from sknest._engines.parts import unknown_part
from sknest._engines.stacked.members import StackedMembers
from sknest._model.parts.inputs import Embeddings
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._rows.batches import Batches
from sknest._rows.device_data import send, take_rows
from sknest._rows.encoded_data import EncodedData

_BLOCK_CELLS = 2**22  # The batches of several steps are gathered at once.


class _AlignedBatches(NamedTuple):
    """The members' batches, each filled up to the width of its step by repeating its last row."""

    rows: np.ndarray  # (n_members, widths.sum()): the rows of all steps in turn.
    batch_sizes: np.ndarray  # Like rows: the true size of each row's batch, or 0 for a repeat.
    widths: np.ndarray  # (n_steps,): the size of each step's largest batch.


class StackedEngine(MultiMemberEngine):
    """While it is open, the members' own tensors and optimisers are out of date."""

    name = "torch"
    converged = False

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        """Name something about the net that a stack would not honour."""
        if not net.solver.can_stack:
            return f"solver={net.settings.solver!r}"
        if net.callbacks:
            return "callbacks"
        if not net.owns_optimizer or "param_groups" in net.get_params_for("optimizer"):
            return "an optimizer with groups of its own"
        if not all(tensor.requires_grad for tensor in net.module_.parameters()):
            return "frozen weights"
        if len(_step_counts(net)) > 1:
            return "weights that were frozen for a time"
        if net.architecture.find(PrunedFeatureActivations):
            return "columns with different numbers of knots"
        return net.user_edit() or unknown_part(net.architecture)

    @staticmethod
    def stack_key(net: NeuralNet, batches: Batches) -> Hashable:
        """Return a key that is equal for members that can share a stack."""
        architecture = net.architecture
        layers = architecture.layers
        embeddings = architecture.find(Embeddings)
        layer_options = (*layers.parameters, "norm_epsilon", "grid")
        return (
            tuple(architecture.slots()),
            architecture.directions,
            embeddings.widths if embeddings else None,
            tuple(getattr(layers, name) for name in layer_options),
            net.settings,
            repr(net.get_params_for("optimizer")),
            frozenset(_step_counts(net)),
            len(net.history),
            # Rows that only fill up a batch would count in a norm's statistics.
            len(batches.order) if layers.batch_norm else len(batches),
            batches.rows.data.X.shape[1],
        )

    def __init__(self, nets: Sequence[NeuralNet], check_cancelled: Callable[[], None]) -> None:
        self.nets = nets
        self.check_cancelled = check_cancelled
        self.device = torch.device(nets[0].device)
        self.stack = StackedMembers([net.module_ for net in nets])
        self.trained = {
            key: tensor for key, tensor in self.stack.tensors.items() if tensor.requires_grad
        }
        self.optimizer = self._stacked_optimizer()

    def _stacked_optimizer(self) -> torch.optim.Optimizer:
        """Make one like the first member's, with the moments of all."""
        first = self.nets[0]
        stack = self.stack
        # One of the first member's tensors stands for each stacked one.
        key_of = {stack.member_tensors[0][stack.names[key][0]]: key for key in self.trained}
        groups = []
        for group in first.optimizer_.param_groups:
            stacked = [self.trained[key_of[p]] for p in group["params"] if p in key_of]
            groups.append(group | {"params": stacked})
        optimizer = first.optimizer(groups, lr=first.lr, **first.get_params_for("optimizer"))

        for tensor, key in key_of.items():
            for entry, value in first.optimizer_.state.get(tensor, {}).items():
                joined = value.clone() if entry == "step" else self._join_moments(key, entry)
                optimizer.state[self.trained[key]][entry] = joined
        return optimizer

    def _join_moments(self, key: str, entry: str) -> Tensor:
        """Stack one entry of the members' optimiser states, such as ``"exp_avg"``."""
        moments = []
        for net, tensors in zip(self.nets, self.stack.member_tensors, strict=True):
            state = net.optimizer_.state
            moments.append({name: state[tensors[name]][entry] for name in self.stack.names[key]})
        return self.stack.join(key, moments)

    def tensors(self) -> list[dict[str, Tensor]]:
        return self.stack.views()

    def train(
        self, parts: Sequence[Batches], factors: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[float]:
        aligned = _align(parts)
        data = [part.rows.data for part in parts]
        rate_factors = iter(factors.tolist())
        masks = self._dropout_masks(parts, aligned.widths, rngs)
        softness = None
        if self.nets[0].criterion_.softness is not None:
            softness = torch.stack([net.criterion_.softness for net in self.nets])

        loss_sums = torch.zeros(len(parts), device=self.device)
        for block, widths in _blocks(aligned.widths, len(parts) * data[0].X.shape[1]):
            X, y, weight = self._gather(data, aligned.rows[:, block])
            batch_sizes = self._send(aligned.batch_sizes[:, block].T.astype(np.float32))
            weight = weight * batch_sizes.sign()  # A repeated row counts for nothing.
            shares = weight / batch_sizes.clamp(min=1)
            batches = zip(X.split(widths, 2), y.split(widths), shares.split(widths), strict=True)
            losses = []
            for x, target, share in batches:
                self.check_cancelled()
                losses.append(self._backpropagate(x, target, share, next(masks), softness))
                self._update(next(rate_factors))
            loss_sums = loss_sums + (torch.cat(losses).view_as(weight) * weight).sum(0)

        for net in self.nets:
            for norm in net.module_.network.norms:
                norm.num_batches_tracked += len(aligned.widths)
        return [
            loss / len(part.order) for loss, part in zip(loss_sums.tolist(), parts, strict=True)
        ]

    def _backpropagate(
        self, x: Tensor, y: Tensor, shares: Tensor, masks: list[Tensor], softness: Tensor | None
    ) -> Tensor:
        """Set the gradients for one batch, and return the losses by row and member, flattened.

        ``shares`` is the weight of each of those losses in its member's objective.
        """
        outputs = self.stack(x, training=True, masks=masks).permute(2, 0, 1).flatten(0, 1)
        if softness is not None:
            softness = softness.repeat(len(y), 1)
        losses = self.nets[0].criterion_.of_rows(outputs, y.flatten(0, 1), softness)
        losses.backward(shares.flatten())
        return losses.detach()

    @torch.no_grad()
    def _update(self, rate_factor: float) -> None:
        groups = self.optimizer.param_groups
        rates = [group["lr"] for group in groups]
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate * rate_factor
        self.optimizer.step()
        shrink(self.optimizer)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

        for key, (low, high) in self.stack.bounds.items():
            self.trained[key].clamp_(low, high)
        for tensor in self.trained.values():
            tensor.grad = None

    def _dropout_masks(
        self, parts: Sequence[Batches], widths: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> Iterator[list[Tensor]]:
        """Yield, for each step, each hidden layer's factors. They are the compiled engine's."""
        architecture = self.nets[0].architecture
        hidden_sizes = architecture.layers.hidden_layer_sizes
        p = self.nets[0].module_.network.dropout.p
        n_steps = len(widths)
        if not (p and hidden_sizes):
            for _ in range(n_steps):
                yield []
            return

        n_units = sum(hidden_sizes)
        masks = [
            draw_dropout(p, n_steps, n_units, capacity(part.max_size), architecture.dtype, rng)
            for part, rng in zip(parts, rngs, strict=True)
        ]
        # The members' masks are laid end to end, and their windows move with them.
        factors = self._send(np.concatenate([mask.factors[0] for mask in masks]))
        starts = np.cumsum([0, *(mask.factors.size for mask in masks[:-1])])
        windows = np.stack([mask.windows for mask in masks], axis=1) + starts[:, None]
        windows_by_layer = [
            self._send(layer_windows.reshape(n_steps, -1).copy())
            for layer_windows in np.split(windows, np.cumsum(hidden_sizes[:-1], dtype=int), axis=2)
        ]
        for step, width in enumerate(widths.tolist()):
            every_window = factors.unfold(0, width, 1)
            yield [every_window.index_select(0, layer[step]) for layer in windows_by_layer]

    def _send(self, array: np.ndarray) -> Tensor:
        return send(array, self.device, wait=False)

    def _gather(
        self, data: Sequence[EncodedData], rows: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return X by member, column and row, and y and the weights by row and member."""
        rows_on_device = self._send(np.ascontiguousarray(rows))
        taken = [take_rows(*member) for member in zip(data, rows, rows_on_device, strict=True)]
        X, y, weight = zip(*taken, strict=True)
        return torch.stack([x.T for x in X]), torch.stack(y, 1), torch.stack(weight, 1)

    @torch.no_grad()
    def outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        data = [member.rows.data for member in batches]
        lengths = [len(member.order) for member in batches]
        rows = np.stack([np.resize(member.order, max(lengths)) for member in batches])

        chunk_size = max(self.nets[0].architecture.chunk_rows // len(batches), 1)
        chunks = []
        for start in range(0, rows.shape[1], chunk_size):
            self.check_cancelled()
            X, _, _ = self._gather(data, rows[:, start : start + chunk_size])
            chunks.append(self.stack(X, training=False))
        outputs = torch.cat(chunks, 2).cpu().numpy()
        return [member.T[:length].copy() for member, length in zip(outputs, lengths, strict=True)]

    def unreported_outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        return self.outputs(batches)  # A stack has no callbacks to report to.

    def loss_has_changed(self) -> None:
        """Each epoch reads the criteria afresh."""

    @torch.no_grad()
    def close(self) -> None:
        """Hand the weights and the moments back to the members."""
        for tensors, views in zip(self.stack.member_tensors, self.stack.views(), strict=True):
            for name, tensor in tensors.items():
                tensor.copy_(views[name])
        for key, tensor in self.trained.items():
            for entry, value in self.optimizer.state.get(tensor, {}).items():
                self._hand_back_state(key, entry, value)

    def _hand_back_state(self, key: str, entry: str, value: Tensor) -> None:
        stack = self.stack
        if entry == "step":
            values = [dict.fromkeys(stack.names[key], value.float())] * len(self.nets)
        else:
            values = stack.split(key, value)
        for net, tensors, by_name in zip(self.nets, stack.member_tensors, values, strict=True):
            for name, member_value in by_name.items():
                net.optimizer_.state[tensors[name]][entry] = member_value.clone()


def _step_counts(net: NeuralNet) -> set[float]:
    """Return the distinct numbers of steps that the net's parameters have taken."""
    states = [net.optimizer_.state.get(tensor, {}) for tensor in net.module_.parameters()]
    steps = [state["step"] for state in states if "step" in state]
    counts: set[float] = set()
    if steps:
        counts.update(torch.stack(steps).tolist())  # Stacked, they need one wait for the device.
    if len(steps) < len(states):
        counts.add(0.0)
    return counts


def _align(parts: Sequence[Batches]) -> _AlignedBatches:
    edges = np.array([part.edges for part in parts])
    sizes = np.diff(edges)
    widths = sizes.max(axis=0)

    # For each column of the result: its step, its place in that step, and the batches' sizes there.
    step = np.arange(len(widths)).repeat(widths)
    place = np.arange(len(step)) - (widths.cumsum() - widths)[step]
    batch_sizes = sizes[:, step]

    positions = edges[:, step] + np.minimum(place, batch_sizes - 1)
    rows = np.stack([part.order[index] for part, index in zip(parts, positions, strict=True)])
    return _AlignedBatches(rows, np.where(place < batch_sizes, batch_sizes, 0), widths)


def _blocks(widths: np.ndarray, cells_per_row: int) -> Iterator[tuple[slice, list[int]]]:
    """Yield the aligned rows of some steps at a time, and those steps' widths."""
    n_steps = max(_BLOCK_CELLS // (cells_per_row * int(widths.max())), 1)
    start = 0
    for first in range(0, len(widths), n_steps):
        block_widths = widths[first : first + n_steps].tolist()
        stop = start + sum(block_widths)
        yield slice(start, stop), block_widths
        start = stop
