"""Epochs in torch for several members at once. Within one, the host never waits for the device."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor

from sknest._engines.compiled.layout import capacity, unknown_part
from sknest._engines.eager import first_present, shrink
from sknest._engines.stacked.members import StackedMembers
from sknest._model.parts.inputs import Embeddings
from sknest._rows.batches import Batches, EncodedData, draw_dropout, send

_BLOCK_CELLS = 2**22  # The batches of several steps are gathered at once.


class StackedEngine:
    """While it is open, the members' own tensors and optimisers are out of date."""

    name, converged = "torch", False

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        found = {
            f"solver={net.settings.solver!r}": not net.solver.can_stack,
            "callbacks": net.callbacks,
            "an optimizer with groups of its own": not net.owns_optimizer
            or "param_groups" in net.get_params_for("optimizer"),
            "frozen weights": not all(p.requires_grad for p in net.module_.parameters()),
            "weights that were frozen for a time": len(_step_counts(net)) > 1,
        }
        return first_present(found) or net.user_edit() or unknown_part(net.architecture)

    @staticmethod
    def likeness(net: NeuralNet, batches: Batches) -> Hashable:
        """Return what the members of one stack have in common."""
        a, tables = net.architecture, net.architecture.find(Embeddings)
        design = tuple(a.slots()), a.directions, tables and tables.widths
        shape = [getattr(a.layers, name) for name in (*a.layers.parameters, "norm_epsilon", "grid")]
        options = net.settings, repr(net.get_params_for("optimizer")), *_step_counts(net)
        # Rows that only fill up a batch would count in its statistics.
        sizes = len(batches.order) if a.layers.batch_norm else len(batches)
        return *design, *shape, *options, len(net.history), sizes, batches.rows.data.X.shape[1]

    def __init__(self, nets: Sequence[NeuralNet], check_cancelled: Callable[[], None]) -> None:
        self.nets, self.check_cancelled = nets, check_cancelled
        self.device = torch.device(nets[0].device)
        self.members = members = StackedMembers([net.module_ for net in nets])
        self.trained = {key: t for key, t in members.tensors.items() if t.requires_grad}
        self.optimizer = self._joined_optimizer()

    def _joined_optimizer(self) -> torch.optim.Optimizer:
        """Make one like the first member's, with the moments of all."""
        first, own = self.nets[0], self.members.own
        keys = {own[0][self.members.bundles[key][0]]: key for key in self.trained}
        groups = [
            group | {"params": [self.trained[keys[p]] for p in group["params"] if p in keys]}
            for group in first.optimizer_.param_groups
        ]
        optimizer = first.optimizer(groups, lr=first.lr, **first.get_params_for("optimizer"))
        states = [
            {name: net.optimizer_.state.get(tensor) for name, tensor in named.items()}
            for net, named in zip(self.nets, own, strict=True)
        ]
        for tensor, key in keys.items():
            for kind, value in first.optimizer_.state.get(tensor, {}).items():
                each = [{n: state[n][kind] for n in self.members.bundles[key]} for state in states]
                joined = value.clone() if kind == "step" else self.members.join(key, each)
                optimizer.state[self.trained[key]][kind] = joined
        return optimizer

    def tensors(self) -> list[dict[str, Tensor]]:
        return self.members.views()

    def train(
        self, parts: Sequence[Batches], factors: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[float]:
        """Pass over each member's batches once, and return their mean losses."""
        rows, sizes, widths = _side_by_side(parts)
        steps = zip(factors.tolist(), self._masks(parts, widths, rngs), strict=True)
        groups, criterion = self.optimizer.param_groups, self.nets[0].criterion_
        softness = None
        if criterion.softness is not None:
            softness = torch.stack([net.criterion_.softness for net in self.nets])
        rates, total = (
            [group["lr"] for group in groups],
            torch.zeros(len(parts), device=self.device),
        )
        for block, counts in _blocks(widths, len(parts) * parts[0].rows.data.X.shape[1]):
            X, y, weight = self._gather([part.rows.data for part in parts], rows[:, block])
            size = send(sizes[:, block].T.astype(np.float32), self.device, wait=False)
            weight, found = weight * size.sign(), []
            shares = weight / size.clamp(min=1)
            batches = zip(X.split(counts, 2), y.split(counts), shares.split(counts), strict=True)
            for (x, target, share), (factor, masks) in zip(batches, steps, strict=False):
                self.check_cancelled()
                outputs = self.members(x, True, masks).permute(2, 0, 1).flatten(0, 1)
                row_softness = None if softness is None else softness.repeat(len(target), 1)
                losses = criterion.of_rows(outputs, target.flatten(0, 1), row_softness)
                losses.backward(share.flatten())
                found.append(losses.detach())
                for group, rate in zip(groups, rates, strict=True):
                    group["lr"] = rate * factor
                self._update()
            total = total + (torch.cat(found).view_as(weight) * weight).sum(0)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        for norm in (norm for net in self.nets for norm in net.module_.network.norms):
            norm.num_batches_tracked += len(widths)
        return [loss / len(part.order) for loss, part in zip(total.tolist(), parts, strict=True)]

    @torch.no_grad()
    def _update(self) -> None:
        self.optimizer.step()
        shrink(self.optimizer)
        for key, bounds in self.members.bounds.items():
            self.trained[key].clamp_(*bounds)
        for tensor in self.trained.values():
            tensor.grad = None

    def _masks(
        self, parts: Sequence[Batches], widths: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> Iterator[list[Tensor]]:
        """Yield each step's factors of dropout. They are those of the compiled engine."""
        a, p = self.nets[0].architecture, self.nets[0].module_.network.dropout.p
        if not (p and (hidden := a.layers.hidden_layer_sizes)):
            yield from [[]] * len(widths)
            return
        drawn = [
            draw_dropout(p, (len(widths), sum(hidden)), capacity(part.largest), a.dtype, rng)
            for part, rng in zip(parts, rngs, strict=True)
        ]
        starts = np.cumsum([0, *(mask.size for mask, _ in drawn[:-1])])
        windows = np.stack([each for _, each in drawn], axis=1) + starts[:, None]
        masks = send(np.concatenate([mask[0] for mask, _ in drawn]), self.device, wait=False)
        layers = [
            send(each.reshape(len(widths), -1).copy(), self.device, wait=False)
            for each in np.split(windows, np.cumsum(hidden[:-1], dtype=int), axis=2)
        ]
        for step, width in enumerate(widths.tolist()):
            stretches = masks.unfold(0, width, 1)
            yield [stretches.index_select(0, each[step]) for each in layers]

    def _gather(self, data: Sequence[EncodedData], rows: np.ndarray) -> list[Tensor]:
        """Return X by member, column and row, and y and the weights by row and member."""
        indices = send(np.ascontiguousarray(rows), self.device, wait=False)
        found = (
            each.take(index, on_device)
            for each, index, on_device in zip(data, rows, indices, strict=True)
        )
        X, y, weight = zip(*found, strict=True)
        return [torch.stack([each.T for each in X]), torch.stack(y, 1), torch.stack(weight, 1)]

    @torch.no_grad()
    def outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        """Return each member's outputs for its own rows, as it predicts."""
        lengths, data = [len(each.order) for each in batches], [each.rows.data for each in batches]
        rows = np.stack([np.resize(each.order, max(lengths)) for each in batches])
        size, parts = max(self.nets[0].architecture.chunk_rows // len(batches), 1), []
        for start in range(0, rows.shape[1], size):
            self.check_cancelled()
            parts.append(self.members(self._gather(data, rows[:, start : start + size])[0], False))
        found = torch.cat(parts, 2).cpu().numpy()
        return [each.T[:length].copy() for each, length in zip(found, lengths, strict=True)]

    def unreported_outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        return self.outputs(batches)  # A stack has no callbacks to report to.

    def loss_has_changed(self) -> None:
        """Each epoch reads the criteria afresh."""

    @torch.no_grad()
    def close(self) -> None:
        """Hand the weights and the moments back to the members."""
        own = self.members.own
        for named, views in zip(own, self.members.views(), strict=True):
            for name, tensor in named.items():
                tensor.copy_(views[name])
        for key, joined in self.trained.items():
            for kind, value in self.optimizer.state.get(joined, {}).items():
                steps: Any = [dict.fromkeys(self.members.bundles[key], value.float())] * len(own)
                pieces = steps if kind == "step" else self.members.split(key, value)
                for net, named, each in zip(self.nets, own, pieces, strict=True):
                    for name, piece in each.items():
                        net.optimizer_.state[named[name]][kind] = piece.clone()


def _step_counts(net: NeuralNet) -> set[float]:
    states = [net.optimizer_.state.get(p, {}) for p in net.module_.parameters()]
    steps = [state["step"] for state in states if "step" in state]
    return {*(torch.stack(steps).tolist() if steps else ()), *[0.0] * (len(steps) < len(states))}


def _side_by_side(parts: Sequence[Batches]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill each batch up to the width of its step, by repeating its last row.

    Returns each member's rows, the size of each row's batch or 0 for a repeat, and the widths.
    """
    edges = np.array([part.edges for part in parts])
    widths = np.diff(edges).max(axis=0)
    step = np.arange(len(widths)).repeat(widths)
    place, sizes = np.arange(len(step)) - (widths.cumsum() - widths)[step], np.diff(edges)[:, step]
    positions = edges[:, step] + np.minimum(place, sizes - 1)
    rows = np.stack([part.order[each] for part, each in zip(parts, positions, strict=True)])
    return rows, sizes * (place < sizes), widths


def _blocks(widths: np.ndarray, cells_per_row: int) -> Iterator[tuple[slice, list[int]]]:
    """Yield the rows of some steps at a time, and those steps' widths."""
    size, start = max(_BLOCK_CELLS // (cells_per_row * int(widths.max())), 1), 0
    for first in range(0, len(widths), size):
        counts = widths[first : first + size].tolist()
        yield slice(start, start := start + sum(counts)), counts
