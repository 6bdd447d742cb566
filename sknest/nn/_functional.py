"""Evaluate nested activations: unfused, as the formula reads, or fused through their pieces.

Both take ``x`` of shape (n_functions, n), ``weights`` of shape (n_functions, n_levels, size) with
the innermost level first, and the hidden layer sizes that the levels share. Neither takes an
infinite ``x``, where ``inf - inf`` and ``0 * inf`` arise; `_limits` gives the limits there.
"""

import sys
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sknest._kernels import availability, pieces
from sknest._kernels.activation import fused_backward, fused_forward
from sknest._kernels.decorators import taped
from sknest._kernels.simd import TILE
from sknest._kernels.tape import Tape

Level = list[tuple[Tensor, Tensor]]
"""The affine maps of one sub-network: a matrix of shape (n_functions, n_out, n_in) and a bias of
shape (n_functions, n_out, 1) for each."""

_ROW_LENGTH = 8 * TILE  # The fused kernels take their input in rows of this many numbers.


def unfused(x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Hold one copy of ``x`` for each unit of each level. Works wherever torch does."""
    return nested(x, affine_maps(weights, sizes))


def affine_maps(weights: Tensor, sizes: tuple[int, ...]) -> list[Level]:
    """Cut the weights into each level's matrices and biases, as views."""
    shapes = []
    for n_in, n_out in pairwise((1, *sizes, 1)):
        shapes += [(n_out, n_in), (n_out, 1)]
    levels = []
    for level in weights.unbind(1):
        parts = level.split([n_rows * n_columns for n_rows, n_columns in shapes], 1)
        tensors = [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]
        levels.append(list(zip(tensors[::2], tensors[1::2], strict=True)))
    return levels


def nested(x: Tensor, levels: list[Level]) -> Tensor:
    """Apply the last level, whose units are activated by the levels before it."""
    if not levels:
        return torch.relu(x)
    hidden = x.unsqueeze(1)
    for layer, (matrix, bias) in enumerate(levels[-1]):
        if layer > 0:
            hidden = nested(hidden.flatten(1), levels[:-1]).reshape(hidden.shape)
        hidden = torch.baddbmm(bias, matrix, hidden)
    return hidden.squeeze(1)


def evaluate(x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Use the fused form where it applies, and the unfused form elsewhere."""
    weights = weights.to(x.dtype)
    if (
        _kernels_can_read(x, weights)
        and x.numel()
        and availability.can_compile()
        and pieces.can_tabulate(sizes, weights.shape[1], len(weights))
    ):
        return _Fused.apply(x, weights, sizes)
    return unfused(x, weights, sizes)


class _TransformDetector(torch.autograd.Function):
    """Raises under any transform of ``torch.func``, because it has no ``setup_context``."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _kernels_can_read(*tensors: Tensor) -> bool:
    """Tell whether a kernel can read these tensors."""
    return are_concrete(*tensors) and all(
        tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) for tensor in tensors
    )


def are_concrete(*tensors: Tensor) -> bool:
    """Tell whether these tensors hold values, with nothing tracing or transforming them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    make_fx = sys.modules.get("torch.fx.experimental.proxy_tensor")  # Too slow to import here.
    try:
        _TransformDetector.apply()
        if make_fx and make_fx.get_proxy_mode():
            return False
        return all(
            type(tensor) in (Tensor, torch.nn.Parameter)
            and tensor.data_ptr()  # Raises for a batch of gradients.
            and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
            for tensor in tensors
        )
    except RuntimeError:
        return False


def _as_rows(x: Tensor) -> Tensor:
    """Pad ``x`` with zeros, and give it the shape (n_functions, n_rows, _ROW_LENGTH)."""
    padding = -x.shape[1] % _ROW_LENGTH
    if padding:
        x = torch.nn.functional.pad(x, (0, padding))
    return x.detach().contiguous().view(len(x), -1, _ROW_LENGTH)


def _allocate(weights: Tensor, sizes: tuple[int, ...]) -> pieces.PieceTables:
    return pieces.allocate(sizes, weights.detach().double().contiguous().numpy())


def _tape(tables: pieces.PieceTables, kernel: taped, *tensors: Tensor) -> Tape:
    """Return a tape that finds the pieces, and then runs a kernel with them on these tensors."""
    tape = Tape()
    tape.add(pieces.tabulate, tables)
    tape.add(kernel, tables.tables, tables.n_knots, *(tensor.numpy() for tensor in tensors))
    return tape


class _Fused(torch.autograd.Function):
    """Saves its input for the backward pass, and nothing of the units in between."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.sizes = sizes
        rows = _as_rows(x)
        out = torch.empty_like(rows)
        _tape(_allocate(weights, sizes), fused_forward, rows, out).play()
        # Detached, because autograd forbids changing a view that a Function returns in place.
        return out.flatten(1)[:, : x.shape[1]].detach()

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weights = ctx.saved_tensors
        # Gradients are on here only if this pass will itself be differentiated.
        if torch.is_grad_enabled() or not _kernels_can_read(d_output):
            d_x, d_weights = _unfused_gradients(x, weights, ctx.sizes, d_output)
        else:
            d_x, d_weights = _fused_gradients(x, weights, ctx.sizes, d_output)
        return d_x, d_weights, None


def _fused_gradients(
    x: Tensor, weights: Tensor, sizes: tuple[int, ...], d_output: Tensor
) -> tuple[Tensor, Tensor]:
    rows = _as_rows(x)
    d_rows = torch.empty_like(rows)
    tables = _allocate(weights, sizes)
    tape = _tape(tables, fused_backward, rows, _as_rows(d_output), d_rows)
    tape.add(pieces.pull_back, tables)
    tape.play()
    return d_rows.flatten(1)[:, : x.shape[1]], torch.from_numpy(tables.gradients).to(x.dtype)


def _unfused_gradients(
    x: Tensor, weights: Tensor, sizes: tuple[int, ...], d_output: Tensor
) -> tuple[Tensor, ...]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the two derivatives partial when x itself came from these weights.
        x = _differentiable_alias(x)
        weights = _differentiable_alias(weights)
        y = unfused(x, weights, sizes)
    return torch.autograd.grad(y, [x, weights], d_output, create_graph=create_graph)


def _differentiable_alias(tensor: Tensor) -> Tensor:
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
