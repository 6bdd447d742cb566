"""Evaluate nested activations: unfused, as the formula reads, or fused through their pieces.

Both take ``x`` of shape (n_functions, n), ``weights`` of shape (n_functions, n_levels, size) with
the innermost level first, and the hidden layer sizes that the levels share. Neither takes an
infinite ``x``, where ``inf - inf`` and ``0 * inf`` arise; `end_lines` gives the limits there.
"""

import math
import sys
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sknest._kernels import jit, pieces
from sknest._kernels.activation import fused_backward, fused_forward
from sknest._kernels.simd import TILE
from sknest._kernels.tape import Tape

_ROW = 8 * TILE


def unfused(x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Hold one copy of ``x`` for each unit of each level. Works wherever torch does."""
    return nested(x, affine_maps(weights, sizes))


def affine_maps(weights: Tensor, sizes: tuple[int, ...]) -> list[list[tuple[Tensor, Tensor]]]:
    """Cut the weights into each level's matrices and biases, as views."""
    shapes = [(n_out, n) for n_in, n_out in pairwise((1, *sizes, 1)) for n in (n_in, 1)]
    levels = []
    for level in weights.unbind(1):
        parts = level.split([n_rows * n_columns for n_rows, n_columns in shapes], 1)
        found = [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]
        levels.append(list(zip(found[::2], found[1::2], strict=True)))
    return levels


def nested(x: Tensor, levels: list[list[tuple[Tensor, Tensor]]]) -> Tensor:
    """Apply the last level, which those before it activate."""
    if not levels:
        return torch.relu(x)
    hidden = x.unsqueeze(1)
    for layer, (matrix, bias) in enumerate(levels[-1]):
        if layer:
            hidden = nested(hidden.flatten(1), levels[:-1]).reshape(hidden.shape)
        hidden = torch.baddbmm(bias, matrix, hidden)
    return hidden.squeeze(1)


def end_lines(levels: list[list[tuple[Tensor, Tensor]]]) -> tuple[Tensor, Tensor]:
    """Return the slopes and intercepts of the first and last pieces, of shape (n_functions, 2)."""
    like = levels[0][0][1].new_ones(len(levels[0][0][1]), 1, 1)
    outwards = torch.cat([-like, like], 2)
    slopes, intercepts = outwards.relu(), torch.zeros_like(outwards)  # Those of ReLU.
    for depth, level in enumerate(levels):
        # Far out, each unit is rate * abs(x) + offset.
        rate, offset = outwards, torch.zeros_like(outwards)
        for layer, (matrix, bias) in enumerate(level):
            if layer:
                slope, intercept = (_by_sign(rate, each) for each in (slopes, intercepts))
                at_rest = nested(offset.flatten(1), levels[:depth]).reshape(offset.shape)
                offset = torch.where(rate == 0, at_rest, slope * offset + intercept)
                rate = slope * rate
            # Autocast would round a matrix product, and could make a slight slope flat.
            rate, offset = ((matrix[..., None] * t[:, None]).sum(2) for t in (rate, offset))
            offset = offset + bias
        slopes, intercepts = rate * outwards, offset
    return slopes[:, 0], intercepts[:, 0]


def _by_sign(x: Tensor, ends: Tensor) -> Tensor:
    return torch.where(x < 0, ends[..., :1], ends[..., 1:])


def limits(x: Tensor, slopes: Tensor, intercepts: Tensor) -> Tensor:
    """Follow the end pieces to an infinite ``x``. A slope's gradient would be infinite too."""
    slope = _by_sign(x, slopes.detach())
    return torch.where(slope == 0, _by_sign(x, intercepts), slope * x)


def is_known_finite(x: Tensor) -> bool:
    """Look at the values if that is allowed. One sum costs far less than finding the limits."""
    if not _are_concrete(x) or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        return False
    return math.isfinite(x.detach().sum(dtype=torch.promote_types(x.dtype, torch.float32)))


def evaluate(x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Use the fused form where it applies, and the unfused form elsewhere."""
    weights = weights.to(x.dtype)
    if (
        _are_ordinary(x, weights)
        and x.numel()
        and jit.can_compile()
        and pieces.can_tabulate(sizes, weights.shape[1], len(weights))
    ):
        return _Fused.apply(x, weights, sizes)
    return unfused(x, weights, sizes)


class _Probe(torch.autograd.Function):
    """Raises under any transform of ``torch.func``, as it has no ``setup_context``."""

    forward = staticmethod(lambda ctx: None)


def _are_ordinary(*tensors: Tensor) -> bool:
    """Tell whether a kernel can read these tensors."""
    return _are_concrete(*tensors) and all(
        tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64) for tensor in tensors
    )


def _are_concrete(*tensors: Tensor) -> bool:
    """Tell whether these tensors hold values, with nothing tracing or transforming them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    make_fx = sys.modules.get("torch.fx.experimental.proxy_tensor")  # Too slow to import here.
    try:
        _Probe.apply()
        return not (make_fx and make_fx.get_proxy_mode()) and all(
            type(tensor) in (Tensor, torch.nn.Parameter)
            and tensor.data_ptr()  # Raises for a batch of gradients.
            and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
            for tensor in tensors
        )
    except RuntimeError:
        return False


def _as_rows(x: Tensor) -> Tensor:
    if spare := -x.shape[1] % _ROW:
        x = torch.nn.functional.pad(x, (0, spare))
    return x.detach().contiguous().view(len(x), -1, _ROW)


def _allocate(weights: Tensor, sizes: tuple[int, ...]) -> pieces.PieceTables:
    return pieces.allocate(sizes, weights.detach().double().contiguous().numpy())


def _tape(tables: pieces.PieceTables, kernel: jit.taped, *tensors: Tensor) -> Tape:
    tape = Tape()
    tape.add(pieces.tabulate, tables)
    tape.add(kernel, tables.tables, tables.n_knots, *(each.numpy() for each in tensors))
    return tape


class _Fused(torch.autograd.Function):
    """Saves its input and nothing of the units in between."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, sizes: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.sizes, rows = sizes, _as_rows(x)
        out = torch.empty_like(rows)
        _tape(_allocate(weights, sizes), fused_forward, rows, out).play()
        # Detached, because autograd forbids changing a view that a Function returns in place.
        return out.flatten(1)[:, : x.shape[1]].detach()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weights = ctx.saved_tensors
        twice = torch.is_grad_enabled()
        if twice or not _are_ordinary(g):
            with torch.enable_grad():
                # Aliases keep the two derivatives partial when x itself came from these weights.
                both = [
                    t.view_as(t) if t.requires_grad else t.detach().requires_grad_()
                    for t in (x, weights)
                ]
                y = unfused(both[0], both[1], ctx.sizes)
            d_x, d_weights = torch.autograd.grad(y, both, g, create_graph=twice)
            return d_x, d_weights, None
        rows, tables = _as_rows(x), _allocate(weights, ctx.sizes)
        out = torch.empty_like(rows)
        tape = _tape(tables, fused_backward, rows, _as_rows(g), out)
        tape.add(pieces.pull_back, tables)
        tape.play()
        return out.flatten(1)[:, : x.shape[1]], torch.from_numpy(tables.gradients).to(x.dtype), None
