"""The value of a nested activation at an infinite input.

The formula would meet ``inf - inf`` and ``0 * inf`` there. But the function's first and last pieces
are straight, so its limits follow from their lines.
"""

import math

import torch
from torch import Tensor

from sknest.nn._functional import Level, are_concrete, nested


def is_known_finite(x: Tensor) -> bool:
    """Look at the values if that is allowed. One sum costs far less than finding the limits."""
    if not are_concrete(x) or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        return False
    return math.isfinite(x.detach().sum(dtype=torch.promote_types(x.dtype, torch.float32)))


def end_lines(levels: list[Level]) -> tuple[Tensor, Tensor]:
    """Return the slopes and intercepts of the first and last pieces, of shape (n_functions, 2)."""
    _, first_bias = levels[0][0]
    ones = first_bias.new_ones(len(first_bias), 1, 1)
    signs = torch.cat([-ones, ones], 2)  # Of x, at the two ends.

    # The end lines of the level below, which at first is ReLU.
    slopes = signs.relu()
    intercepts = torch.zeros_like(signs)
    for depth, level in enumerate(levels):
        # Far out, each unit is rate * abs(x) + offset.
        rate = signs
        offset = torch.zeros_like(signs)
        for layer, (matrix, bias) in enumerate(level):
            if layer > 0:
                # A unit that grows follows an end line of its activation. Another stays constant.
                slope = _at_end(rate, slopes)
                intercept = _at_end(rate, intercepts)
                constant = nested(offset.flatten(1), levels[:depth]).reshape(offset.shape)
                offset = torch.where(rate == 0, constant, slope * offset + intercept)
                rate = slope * rate
            rate = _matmul_without_autocast(matrix, rate)
            offset = _matmul_without_autocast(matrix, offset) + bias
        slopes = rate * signs
        intercepts = offset
    return slopes[:, 0], intercepts[:, 0]


def limits(x: Tensor, slopes: Tensor, intercepts: Tensor) -> Tensor:
    """Follow the end lines to an infinite ``x`` of shape (n_functions, n)."""
    slope = _at_end(x, slopes.detach())  # Its gradient would be infinite.
    return torch.where(slope == 0, _at_end(x, intercepts), slope * x)


def _at_end(x: Tensor, ends: Tensor) -> Tensor:
    """Take the first of each pair of ``ends`` where ``x`` is negative, and otherwise the second."""
    return torch.where(x < 0, ends[..., :1], ends[..., 1:])


def _matmul_without_autocast(left: Tensor, right: Tensor) -> Tensor:
    """Autocast would round a matrix product, and could make a slight slope flat."""
    return (left[..., None] * right[:, None]).sum(2)
