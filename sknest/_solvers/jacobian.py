"""The derivatives of a member's outputs by its parameters, row by row.

Rows do not interact, so one backward pass from an output's sum gives every row's own gradient at
the result of every layer. A layer's input and that gradient then give its part of the Jacobian.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sknest._model.member import Member
from sknest._model.parts.inputs import Embeddings, FeatureActivations
from sknest._model.parts.layers import Layers
from sknest.nn import FeatureActivation, NestActivation, NestNet, _functional
from sknest.nn._indexing import add_at_rows
from sknest.nn._maps import GridMap
from sknest.nn._spline import Spline

PARTS = FeatureActivations, Embeddings, Layers
"""The parts that are differentiated here."""

_Blocks = Iterator[tuple[Tensor, Tensor]]
"""Parameters, each with its gradients: its own shape, and then an axis for the rows."""


class _LayerCall(NamedTuple):
    layer: nn.Module
    inputs: Tensor
    result: Tensor


def jacobians(
    member: Member, weights: Sequence[Tensor], x: Tensor, scale: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each output at the rows ``x``, and its derivatives by ``weights`` times ``scale``.

    The derivatives have a row for each number in ``weights``, and a column for each row of ``x``.
    """
    outputs, calls = _trace(member, x)
    sizes = [weight.numel() for weight in weights]
    results = [call.result for call in calls]
    for output in outputs.unbind(dim=1):
        jacobian = x.new_zeros(sum(sizes), len(x))
        views = dict(zip(weights, jacobian.split(sizes), strict=True))
        gradients = torch.autograd.grad(output, results, scale, retain_graph=True)
        with torch.no_grad():
            for call, gradient in zip(calls, gradients, strict=True):
                for weight, block in _blocks(member, x, call, gradient):
                    if weight in views:  # Added, as several layers may share an activation.
                        views[weight].view(block.shape).add_(block)
        yield output.detach(), jacobian


def _trace(member: Member, x: Tensor) -> tuple[Tensor, list[_LayerCall]]:
    """Run the member. Return its outputs, and each call of a layer that has parameters."""
    calls = []

    def record(layer: nn.Module, args: tuple[Any, ...], result: Tensor) -> None:
        calls.append(_LayerCall(layer, args[0].detach(), result.requires_grad_()))

    def record_input(network: nn.Module, args: tuple[Any, ...]) -> None:
        """Embeddings are no layer that is called. Their result ends the network's input."""
        record(network, args, args[0])

    with ExitStack() as hooks:
        for layer in member.modules():
            if isinstance(layer, nn.Linear | NestActivation | FeatureActivation):
                hooks.enter_context(layer.register_forward_hook(record))
        if hasattr(member, "embeddings"):
            network = member.get_submodule("network")
            hooks.enter_context(network.register_forward_pre_hook(record_input))
        return member(x), calls


def _blocks(member: Member, x: Tensor, call: _LayerCall, gradient: Tensor) -> _Blocks:
    """Differentiate one call of a layer, from the gradient at its result, (n_rows, width)."""
    layer = call.layer
    if isinstance(layer, nn.Linear):
        by_neuron = gradient.T.contiguous()
        yield layer.weight, by_neuron[:, None] * call.inputs.T.contiguous()
        yield layer.bias, by_neuron
    elif isinstance(layer, FeatureActivation):
        by_channel = gradient.T.unflatten(0, (-1, layer.n_channels, 1))
        ramps = layer._ramps(call.inputs).permute(1, 2, 0)  # (n_features, n_ramps, n_rows)
        yield layer.weight, by_channel * ramps[:, None]
    elif isinstance(layer, NestNet):
        yield from _embedding_blocks(member, x, gradient.T)
    elif isinstance(layer, NestActivation) and layer.height > 1:
        shape = layer.n_functions, -1, len(x)  # The middle axis has a function's neurons.
        inputs = call.inputs.T.reshape(shape)
        gradient = gradient.T.reshape(shape)
        if layer._lookup is None:
            yield from _nested_blocks(layer, inputs, gradient)
        else:
            yield from _grid_blocks(layer._lookup, inputs, gradient)


def _embedding_blocks(member: Member, x: Tensor, gradient: Tensor) -> _Blocks:
    """``gradient`` is that at the network's input, as (n_inputs, n_rows)."""
    tables = list(member.get_submodule("embeddings").parameters())
    widths = [table.shape[1] for table in tables]
    embeddings = member.architecture.find(Embeddings)
    assert embeddings is not None
    all_codes = x[:, embeddings.columns].T
    by_table = gradient[-sum(widths) :].split(widths)
    for table, codes, by_vector in zip(tables, all_codes, by_table, strict=True):
        levels = torch.arange(1, len(table) + 1, device=gradient.device)
        is_level = levels[:, None, None] == codes
        yield table, is_level * by_vector


def _grid_blocks(grid: GridMap | Spline, inputs: Tensor, gradient: Tensor) -> _Blocks:
    """Each input touches only the few values around it."""
    n_functions, _, n_rows = inputs.shape
    first, shares = grid.shares(inputs)
    block = inputs.new_zeros(n_functions, grid.values.shape[-1], n_rows)
    for offset, share in enumerate(shares.unbind(dim=-1)):
        add_at_rows(block[:, offset:], first, gradient * share)
    yield grid.values, block[:, None]


def _nested_blocks(activation: NestActivation, inputs: Tensor, gradient: Tensor) -> _Blocks:
    """Give each row its own copy of the sub-network's weights, and differentiate by the copies."""
    trained = [parameter for parameter in activation.parameters() if parameter.requires_grad]
    if not trained:
        return
    # Both become (n_rows * n_functions, n_neurons), as if each row had functions of its own.
    inputs = inputs.permute(2, 0, 1).flatten(0, 1)
    gradient = gradient.permute(2, 0, 1).flatten(0, 1)
    with torch.enable_grad():
        weights = activation._weights()
        copies = weights.detach().repeat(len(inputs) // len(weights), 1, 1).requires_grad_()
        result = _functional.unfused(inputs, copies, activation.hidden_layer_sizes)
    (by_copy,) = torch.autograd.grad(result, copies, gradient)
    by_row = by_copy.unflatten(0, (-1, len(weights)))
    blocks = torch.autograd.grad(weights, trained, by_row, is_grads_batched=True)
    for parameter, block in zip(trained, blocks, strict=True):
        yield parameter, block.movedim(0, -1)
