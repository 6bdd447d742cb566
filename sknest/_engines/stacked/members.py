"""Members of one design as one torch model, whose tensors have a leading axis for the members.

It computes what `Member.forward` does. Values have the shape (n_members, n_neurons, n_samples).
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sknest._model.member import Member, tensors
from sknest._model.parts.inputs import Embeddings
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.terms import term_channels
from sknest.nn import _functional
from sknest.nn._indexing import select_rows

# A tensor whose name contains one of these is not stacked.
_LEFT_WITH_MEMBERS = "vote.", "statistics.", ".blend", ".num_batches_tracked"
_ACTIVATIONS = "network.activations."


class StackedMembers:
    """Holds a stacked copy of the members' tensors, each under a key.

    A key is the name that the tensor has in each member. Only the embedding tables, which differ
    in shape, are flattened into one tensor with the key ``"embeddings"``.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self.architecture = members[0].architecture
        self.member_tensors = [tensors(member) for member in members]

        self.names: dict[str, list[str]] = defaultdict(list)
        """The names of a member's tensors behind each key."""
        for name in self.member_tensors[0]:
            if not any(fragment in name for fragment in _LEFT_WITH_MEMBERS):
                key = "embeddings" if name.startswith("embeddings.") else name
                self.names[key].append(name)

        self.tensors: dict[str, Tensor] = {}
        for key, names in self.names.items():
            self.tensors[key] = self.join(key, self.member_tensors)
            if self.member_tensors[0][names[0]].requires_grad:
                self.tensors[key] = torch.nn.Parameter(self.tensors[key])

        network: Any = members[0].network
        self.norms = network.norms
        self.activations = self._stack_activations(network.activations)
        self.bounds = {key: self._stack_bounds(key, members) for key in members[0]._bounds}

        if embeddings := self.architecture.find(Embeddings):
            device = self.tensors["embeddings"].device
            index = _embedding_index(embeddings, len(members))
            self.embedding_index = [torch.from_numpy(array).to(device) for array in index]

    def _stack_activations(self, activations: Any) -> Any:
        """An activation has an axis for its functions already. The members' follow each other."""
        stacked = copy.deepcopy(activations)
        for key, tensor in self.tensors.items():
            if key.startswith(_ACTIVATIONS):
                module, _, name = key.removeprefix(_ACTIVATIONS).rpartition(".")
                setattr(stacked.get_submodule(module), name, tensor)
        return stacked

    def _stack_bounds(self, key: str, members: Sequence[Member]) -> tuple[Tensor, Tensor]:
        low = self.join(key, [{key: member._bounds[key][0]} for member in members])
        high = self.join(key, [{key: member._bounds[key][1]} for member in members])
        return low.to(self.tensors[key]), high.to(self.tensors[key])

    def join(self, key: str, members: Sequence[Mapping[str, Tensor]]) -> Tensor:
        """Stack what each member has under the names of one key."""
        parts = [member[name].detach() for member in members for name in self.names[key]]
        if key == "embeddings":
            return torch.cat([table.flatten() for table in parts])
        if key.startswith(_ACTIVATIONS):
            return torch.cat(parts)
        return torch.stack(parts)

    def split(self, key: str, joined: Tensor) -> list[dict[str, Tensor]]:
        """Undo `join`, with views."""
        shapes = {name: self.member_tensors[0][name].shape for name in self.names[key]}
        sizes = [shape.numel() for shape in shapes.values()]
        members = []
        for flat in joined.detach().view(len(self.member_tensors), -1):
            parts = zip(shapes, flat.split(sizes), strict=True)
            members.append({name: part.view(shapes[name]) for name, part in parts})
        return members

    def views(self) -> list[dict[str, Tensor]]:
        """Return each member's tensors as they now are."""
        members = [dict(member) for member in self.member_tensors]
        for key, tensor in self.tensors.items():
            for member, views in zip(members, self.split(key, tensor), strict=True):
                member.update(views)
        return members

    def __call__(self, x: Tensor, training: bool, masks: Sequence[Tensor] = ()) -> Tensor:
        """``masks`` has each hidden layer's factors of dropout."""
        numbers = x[:, : self.architecture.n_numbers]
        h = self._inputs(numbers, x)
        activations = self._activation_functions()
        for layer, activate in enumerate(activations):
            h = activate(self._linear(layer, h))
            if self.norms:
                h = self._normalise(layer, h, training)
            if masks:
                h = h * masks[layer].view_as(h)
        h = self._linear(len(activations), h)
        for key in "shortcut", "trend.slopes":
            if key in self.tensors:
                h = torch.baddbmm(h, self.tensors[key], numbers)
        return h

    def _inputs(self, numbers: Tensor, x: Tensor) -> Tensor:
        """Return what the first layer reads."""
        parts = [numbers]
        if "features.weight" in self.tensors:
            parts.append(self._feature_channels(x))
        if "terms.weight" in self.tensors:
            parts.append(self._term_channels(x))
        if "embeddings" in self.tensors:
            parts.append(self._embed(x))
        if statistics := self.architecture.find(LevelStatistics):
            parts.append(x[:, statistics.n_columns :])
        h = torch.cat(parts, 1) if len(parts) > 1 else numbers
        if "gain" in self.tensors:
            h = h * self.tensors["gain"][..., None]
        return h

    def _feature_channels(self, x: Tensor) -> Tensor:
        slopes, intercepts = self.tensors["features.lines"][..., None].unbind(1)
        ramps = torch.addcmul(intercepts, x[:, : slopes.shape[1], None], slopes)
        return (self.tensors["features.weight"] @ ramps.clamp_(-0.5, 0.5)).flatten(1, 2)

    def _term_channels(self, x: Tensor) -> Tensor:
        names = "operand_knots", "operand_heights", "coefficients", "knots", "weight"
        own = {name: self.tensors[f"terms.{name}"] for name in names}
        return term_channels(x[:, : own["operand_knots"].shape[1]], **own)

    def _embed(self, x: Tensor) -> Tensor:
        columns, starts, widths = self.embedding_index
        codes = x.index_select(1, columns).long()
        # An unknown level has code 0, and reads the zero that is put before the tables.
        positions = torch.addcmul(starts, codes, widths).mul_(codes.sign())
        tables = functional.pad(self.tensors["embeddings"], (1, 0))
        return select_rows(tables, positions)

    def _linear(self, layer: int, h: Tensor) -> Tensor:
        weight = self.tensors[f"network.linears.{layer}.weight"]
        bias = self.tensors[f"network.linears.{layer}.bias"]
        return torch.baddbmm(bias[..., None], weight, h)

    def _activation_functions(self) -> list[Callable[[Tensor], Tensor]]:
        """Gather the weights of an activation once, however many layers share it."""
        n_members = len(self.member_tensors)
        functions = {module: _as_function(module, n_members) for module in set(self.activations)}
        return [functions[module] for module in self.activations]

    def _normalise(self, layer: int, h: Tensor, training: bool) -> Tensor:
        """Treat the neurons of all members as the channels of one batch norm."""

        def flat(name: str) -> Tensor:
            return self.tensors[f"network.norms.{layer}.{name}"].view(-1)

        normalised = functional.batch_norm(
            h.reshape(1, -1, h.shape[2]),
            flat("running_mean"),
            flat("running_var"),
            flat("weight"),
            flat("bias"),
            training=training,
            momentum=self.norms[layer].momentum,
            eps=self.norms[layer].eps,
        )
        return normalised.view_as(h)


def _as_function(activation: Any, n_members: int) -> Callable[[Tensor], Tensor]:
    """Return a function that applies a stacked activation, with its weights as they now are."""
    if activation.height == 1:
        return torch.relu
    n_functions = n_members * activation.n_functions
    grid = activation._lookup
    if grid is not None:
        return lambda z: grid.look_up(z.view(n_functions, -1)).view_as(z)
    weights = activation._weights()
    sizes = activation.hidden_layer_sizes
    if not weights.is_cpu:  # Cutting them up in each layer would cost a GPU more launches.
        levels = _functional.affine_maps(weights, sizes)
        return lambda z: _functional.nested(z.view(n_functions, -1), levels).view_as(z)
    return lambda z: _functional.evaluate(z.view(n_functions, -1), weights, sizes).reshape(z.shape)


def _embedding_index(
    embeddings: Embeddings, n_members: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the column of codes, the start and the width for each of the embedded values.

    Such a value lies at ``start + code * width`` in the flattened tables, after one leading zero.
    The shapes are (n_values,), (n_members, n_values, 1) and (n_values, 1).
    """
    n_levels, widths = np.array([slot.shape for slot in embeddings.slots()]).T
    table_ends = np.cumsum(n_levels * widths)
    code_zero = 1 + table_ends - (n_levels + 1) * widths  # One row before the table's first.
    within_row = np.concatenate([np.arange(width) for width in widths])
    member_starts = table_ends[-1] * np.arange(n_members)[:, None]
    starts = member_starts + code_zero.repeat(widths) + within_row
    return np.repeat(embeddings.columns, widths), starts[..., None], widths.repeat(widths)[:, None]
