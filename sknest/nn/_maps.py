"""The affine maps of a sub-network, stacked over the functions of one activation.

Calling one returns its weights as the kernels read them: for each function, the matrix row by
row and then the bias.
"""

import torch
from torch import Tensor, nn


def _pack(weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([weight.flatten(1), bias], dim=1)


class FreeMap(nn.Module):
    """A map whose entries are all trained."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self) -> Tensor:
        return _pack(self.weight, self.bias)


class FixedMap(nn.Module):
    """The map that places a grid's knots."""

    packed: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("packed", _pack(weight, bias))

    def forward(self) -> Tensor:
        return self.packed


class GridMap(nn.Module):
    """A map from evenly spaced hinges, trained through its values at their knots.

    A hinge's weight moves everything to its right, but a value acts only between its neighbours,
    which is far better conditioned. One value past the last knot sets the final slope.
    """

    def __init__(self, weight: Tensor, bias: Tensor, spacing: float) -> None:
        super().__init__()
        self.spacing = spacing
        rises = torch.cat([bias[..., None], spacing * weight.cumsum(-1)], dim=-1)
        self.values = nn.Parameter(rises.cumsum(-1))

    def forward(self) -> Tensor:
        slopes = self.values.diff() / self.spacing
        return _pack(torch.cat([slopes[..., :1], slopes.diff()], dim=-1), self.values[..., 0])
