"""The derivatives of a member's outputs by its parameters, row by row.

Rows do not interact, so one backward pass from an output's sum gives every row's own gradient at
the result of every layer. A layer's input and that gradient then give its part of the Jacobian.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from sknest._model.member import Member
from sknest._model.parts.inputs import Embeddings, FeatureActivations
from sknest._model.parts.layers import Layers
from sknest.nn import FeatureActivation, NestActivation, NestNet, _functional
from sknest.nn._maps import GridMap

PARTS = FeatureActivations, Embeddings, Layers
"""The parts that are differentiated here."""

_Blocks = Iterator[tuple[Tensor, Tensor]]
"""Parameters, each with its gradients: its own shape, and then an axis for the rows."""


def jacobians(
    member: Member, weights: Sequence[Tensor], x: Tensor, scale: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each output at the rows ``x``, and its derivatives by ``weights`` times ``scale``.

    The derivatives have a row for each number in ``weights``, and a column for each row of ``x``.
    """
    outputs, calls = _trace(member, x)
    sizes = [weight.numel() for weight in weights]
    for output in outputs.unbind(dim=1):
        jacobian = x.new_zeros(sum(sizes), len(x))
        places = dict(zip(weights, jacobian.split(sizes), strict=True))
        gradients = torch.autograd.grad(output, [y for *_, y in calls], scale, retain_graph=True)
        for (layer, given, _), g in zip(calls, gradients, strict=True):
            with torch.no_grad():
                for weight, block in _blocks(member, layer, x, given, g):
                    if weight in places:  # Added, as several layers may share an activation.
                        places[weight].view(block.shape).add_(block)
        yield output.detach(), jacobian


def _trace(member: Member, x: Tensor) -> tuple[Tensor, list[tuple[nn.Module, Tensor, Tensor]]]:
    """Return the outputs, and each call of a layer with its input and its result."""
    calls = []

    def record(layer: nn.Module, args: tuple[Any, ...], result: Tensor) -> None:
        calls.append((layer, args[0].detach(), result.requires_grad_()))

    def record_input(network: nn.Module, args: tuple[Any, ...]) -> None:
        record(network, args, args[0])

    with ExitStack() as hooks:
        for layer in member.modules():
            if isinstance(layer, nn.Linear | NestActivation | FeatureActivation):
                hooks.enter_context(layer.register_forward_hook(record))
        if hasattr(member, "embeddings"):
            network = member.get_submodule("network")
            hooks.enter_context(network.register_forward_pre_hook(record_input))
        return member(x), calls


def _blocks(member: Member, layer: nn.Module, rows: Tensor, x: Tensor, g: Tensor) -> _Blocks:
    """Differentiate one call of a layer, which took ``x`` and whose result has gradient ``g``."""
    if isinstance(layer, nn.Linear):
        g = g.T.contiguous()
        yield layer.weight, g[:, None] * x.T.contiguous()
        yield layer.bias, g
    elif isinstance(layer, FeatureActivation):
        g = g.T.unflatten(0, (-1, layer.n_channels, 1))
        yield layer.weight, g * layer._ramps(x).permute(1, 2, 0)[:, None]
    elif isinstance(layer, NestNet):
        yield from _embeddings(member, rows, g.T)
    elif isinstance(layer, NestActivation) and layer.height > 1:
        # Each function, each of its neurons, and each row.
        x, g = (t.T.reshape(layer.n_functions, -1, len(t)) for t in (x, g))
        yield from _nested(layer, x, g) if layer._lookup is None else _grid(layer._lookup, x, g)


def _embeddings(member: Member, rows: Tensor, g: Tensor) -> _Blocks:
    tables = list(member.get_submodule("embeddings").parameters())
    widths = [table.shape[1] for table in tables]
    embeddings = member.architecture.find(Embeddings)
    assert embeddings is not None
    parts, all_codes = g[-sum(widths) :].split(widths), rows[:, embeddings.columns].T
    for table, codes, part in zip(tables, all_codes, parts, strict=True):
        levels = torch.arange(1, len(table) + 1, device=g.device)
        yield table, (levels[:, None, None] == codes) * part


def _grid(grid: GridMap, x: Tensor, g: Tensor) -> _Blocks:
    """Each input touches only the few values around it."""
    first, shares = grid.shares(x)
    block = x.new_zeros(len(x), grid.values.shape[-1], x.shape[-1])
    for offset, share in enumerate(shares.unbind(dim=-1)):
        block[:, offset:].scatter_add_(1, first, g * share)
    yield grid.values, block[:, None]


def _nested(activation: NestActivation, x: Tensor, g: Tensor) -> _Blocks:
    """Give each row its own copy of the sub-network's weights, and differentiate by the copies."""
    trained = [p for p in activation.parameters() if p.requires_grad]
    if not trained:
        return
    x, g = (t.permute(2, 0, 1).flatten(0, 1) for t in (x, g))
    with torch.enable_grad():
        weights = activation._weights()
        copies = weights.detach().repeat(len(x) // len(weights), 1, 1).requires_grad_()
        y = _functional.unfused(x, copies, activation.hidden_layer_sizes)
    by_copy = torch.autograd.grad(y, copies, g)[0].unflatten(0, (-1, len(weights)))
    blocks = torch.autograd.grad(weights, trained, by_copy, is_grads_batched=True)
    yield from zip(trained, (block.movedim(0, -1) for block in blocks), strict=True)
