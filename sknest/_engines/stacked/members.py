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
from sknest.nn import _functional

Named = Mapping[str, Tensor]
_LEFT_WITH_MEMBERS = "vote.", "statistics.", ".blend", ".num_batches_tracked"


class StackedMembers:
    def __init__(self, members: Sequence[Member]) -> None:
        self.architecture, self.own = members[0].architecture, list(map(tensors, members))
        self.bundles: dict[str, list[str]] = defaultdict(list)
        """The names of the tensors behind each stacked one. All embedding tables make one."""
        for name in self.own[0]:
            if not any(mark in name for mark in _LEFT_WITH_MEMBERS):
                self.bundles["embeddings" if name.startswith("embeddings.") else name].append(name)
        self.tensors = {key: self.join(key, self.own) for key in self.bundles}
        for key, (name, *_) in self.bundles.items():
            if self.own[0][name].requires_grad:
                self.tensors[key] = torch.nn.Parameter(self.tensors[key])
        # An activation has an axis for its functions already, and the members' follow each other.
        network: Any = members[0].network
        self.activations, self.norms = copy.deepcopy(network.activations), network.norms
        for key, tensor in self.tensors.items():
            if (path := key.removeprefix("network.activations.")) != key:
                owner, _, name = path.rpartition(".")
                setattr(self.activations.get_submodule(owner), name, tensor)
        self.bounds = {
            key: [
                self.join(key, [{key: each._bounds[key][side]} for each in members]).to(tensor)
                for side in (0, 1)
            ]
            for key, tensor in self.tensors.items()
            if key in members[0]._bounds
        }
        if tables := self.architecture.find(Embeddings):
            places = _places_in_tables(tables, len(members))
            self.places = [
                torch.from_numpy(a).to(self.tensors["embeddings"].device) for a in places
            ]

    def join(self, key: str, members: Sequence[Named]) -> Tensor:
        """Stack what each member has under the names of one bundle."""
        found = [[each[name].detach() for name in self.bundles[key]] for each in members]
        if key == "embeddings":
            return torch.cat([table.flatten() for tables in found for table in tables])
        return (torch.cat if ".activations." in key else torch.stack)([t for (t,) in found])

    def split(self, key: str, joined: Tensor) -> list[dict[str, Tensor]]:
        """Undo `join`, with views."""
        like = {name: self.own[0][name] for name in self.bundles[key]}
        sizes = [tensor.numel() for tensor in like.values()]
        return [
            {name: t.view_as(like[name]) for name, t in zip(like, row.split(sizes), strict=True)}
            for row in joined.detach().view(len(self.own), -1)
        ]

    def views(self) -> list[dict[str, Tensor]]:
        """Return each member's tensors as they now are."""
        found = [dict(each) for each in self.own]
        for key, tensor in self.tensors.items():
            for own, views in zip(found, self.split(key, tensor), strict=True):
                own.update(views)
        return found

    def __call__(self, x: Tensor, training: bool, masks: Sequence[Tensor] = ()) -> Tensor:
        """``masks`` has each hidden layer's factors of dropout."""
        t, numbers = self.tensors, x[:, : self.architecture.n_numbers]
        h, activate = self._inputs(numbers, x), self._activations()
        for layer in range(len(activate) + 1):
            weight, bias = (t[f"network.linears.{layer}.{name}"] for name in ("weight", "bias"))
            h = torch.baddbmm(bias[..., None], weight, h)
            if layer < len(activate):
                h = activate[layer](h)
                h = self._normalise(layer, h, training) if self.norms else h
                h = h * masks[layer].view_as(h) if masks else h
        for key in "shortcut", "trend.slopes":
            h = torch.baddbmm(h, t[key], numbers) if key in t else h
        return h

    def _inputs(self, numbers: Tensor, x: Tensor) -> Tensor:
        t, parts = self.tensors, [numbers]
        if "features.weight" in t:
            slopes, intercepts = t["features.lines"][..., None].unbind(1)
            ramps = torch.addcmul(intercepts, x[:, : slopes.shape[1], None], slopes)
            parts.append((t["features.weight"] @ ramps.clamp_(-0.5, 0.5)).flatten(1, 2))
        if "embeddings" in t:
            columns, starts, widths = self.places
            codes = x.index_select(1, columns).long()
            # An unknown level has code 0, and reads the zero that is put before the tables.
            places = torch.addcmul(starts, codes, widths).mul_(codes.sign())
            values = functional.pad(t["embeddings"], (1, 0)).index_select(0, places.view(-1))
            parts.append(values.view_as(places))
        if statistics := self.architecture.find(LevelStatistics):
            parts.append(x[:, statistics.n_columns :])
        h = torch.cat(parts, 1) if len(parts) > 1 else numbers
        return h * t["gain"][..., None] if "gain" in t else h

    def _activations(self) -> list[Callable[[Tensor], Tensor]]:
        """Gather the weights of an activation once, however many layers share it."""
        distinct = {each: _applier(each, len(self.own)) for each in set(self.activations)}
        return [distinct[each] for each in self.activations]

    def _normalise(self, layer: int, h: Tensor, training: bool) -> Tensor:
        norm, names = self.norms[layer], ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, shift = (
            self.tensors[f"network.norms.{layer}.{name}"].view(-1) for name in names
        )
        rows = h.reshape(1, -1, h.shape[2])
        options = training, norm.momentum, norm.eps
        return functional.batch_norm(rows, mean, variance, gain, shift, *options).view_as(h)


def _applier(activation: Any, n_members: int) -> Callable[[Tensor], Tensor]:
    if activation.height == 1:
        return torch.relu
    n_functions, sizes = n_members * activation.n_functions, activation.hidden_layer_sizes
    if (grid := activation._lookup) is not None:
        return lambda z: grid.look_up(z.view(n_functions, -1)).view_as(z)
    weights = activation._weights()
    if not weights.is_cpu:  # Cutting them up in each layer would cost a GPU more launches.
        levels = _functional.affine_maps(weights, sizes)
        return lambda z: _functional.nested(z.view(n_functions, -1), levels).view_as(z)
    return lambda z: _functional.evaluate(z.view(n_functions, -1), weights, sizes).reshape(z.shape)


def _places_in_tables(tables: Embeddings, n_members: int) -> list[np.ndarray]:
    """Return each result's column of codes, start and width. It reads start + code * width."""
    n_levels, widths = np.array([slot.shape for slot in tables.slots()]).T
    ends = np.cumsum(n_levels * widths)
    within = np.concatenate([np.arange(width) for width in widths])
    starts = 1 + np.repeat(ends - (n_levels + 1) * widths, widths) + within
    starts = starts + ends[-1] * np.arange(n_members)[:, None]
    return [np.repeat(tables.columns, widths), starts[..., None], widths.repeat(widths)[:, None]]
