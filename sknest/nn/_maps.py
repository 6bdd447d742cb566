"""The affine maps of a sub-network, stacked over the functions of one activation.

Calling one returns its weights as the kernels read them: for each function, the matrix row by
row and then the bias.
"""

import torch
from torch import Tensor, nn

from sknest._utils.shapes import KnotGrid, grid_heights, grid_hinges
from sknest.nn._indexing import gather_columns


def _pack(weight: Tensor, bias: Tensor) -> Tensor:
    return torch.cat([weight.flatten(1), bias], dim=1)


def cubic_b_splines(t: Tensor) -> Tensor:
    """Return the four uniform cubic B-splines that act at each ``t`` in [0, 1], on a new axis."""
    s = 1 - t
    cubics = [s**3, 4 - 6 * t**2 + 3 * t**3, 4 - 6 * s**2 + 3 * s**3, t**3]
    return torch.stack(cubics, dim=-1) / 6


class FreeMap(nn.Module):
    """A map whose entries are all trained."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(bias)

    def forward(self) -> Tensor:
        return _pack(self.weight, self.bias)


class FixedMap(nn.Module):
    """A map that is not trained. It places a grid's knots."""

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

    On a grid of more than 32 knots, the values are the coefficients of a cubic B-spline that the
    function meets at every knot. More knots then bring shorter pieces, and no more parameters. If
    such a grid is the whole activation, a `Spline` takes its place, except in a model that was
    stored by release 0.1 or 0.2.
    """

    blend: Tensor
    """A row for each knot from one value to the next, both included: the shares of the 2 or 4
    values around it."""

    def __init__(self, weight: Tensor, bias: Tensor, grid: KnotGrid) -> None:
        super().__init__()
        self.n_knots = weight.shape[-1]
        self.spacing = grid.spacing(self.n_knots)
        self.stride = grid.stride(self.n_knots)  # The knots from one value to the next.

        # Positions are counted in knots, from the first.
        steps = torch.arange(self.n_knots + 4 * self.stride, dtype=weight.dtype, device="cpu")
        knot_positions = steps[: self.n_knots]
        value_positions = steps[:: self.stride][: grid.count_values(self.n_knots)]
        fractions = steps[: self.stride + 1] / self.stride
        if self.stride == 1:
            blend = torch.stack([1 - fractions, fractions], dim=1)
        else:
            blend = cubic_b_splines(fractions)
            value_positions = value_positions - self.stride  # A spline needs one before the grid.
        self.register_buffer("blend", blend)

        hinges = self.spacing * torch.relu(value_positions - knot_positions[:, None])
        self.values = nn.Parameter(weight @ hinges + bias[..., None])

    @property
    def span_width(self) -> float:
        """The distance from one value to the next."""
        return self.spacing * self.stride

    def heights(self, values: Tensor) -> Tensor:
        """Return the function at each knot, and one step past the last."""
        return grid_heights(torch, values, self.blend.to(values.dtype), self.n_knots)

    def hinges(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights and the bias that these values stand for. Both are linear in them."""
        return grid_hinges(torch, self.heights(values), self.spacing)

    def forward(self) -> Tensor:
        return _pack(*self.hinges(self.values))

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the knot before each ``x``, and how many steps ``x`` lies past it."""
        steps = torch.relu(x / self.spacing + self.n_knots // 2)
        # The second clamp catches NaN, which turns into an arbitrary integer.
        knot = (steps.detach().clamp(max=self.n_knots).ceil().long() - 1).clamp(0, self.n_knots - 1)
        return knot, steps - knot

    def look_up(self, x: Tensor) -> Tensor:
        """Apply the hinges and a map with one output to ``x`` of shape (n_functions, n)."""
        # Half precision cannot count the knots.
        knot, past = self.locate(x.to(torch.promote_types(x.dtype, torch.float32)))
        heights = self.heights(self.values[:, 0].to(past.dtype))
        start = gather_columns(heights, knot)
        rise = gather_columns(heights.diff(), knot)
        return torch.addcmul(start, past, rise)

    def end_lines(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the slopes and intercepts of `look_up` far to the left and far to the right."""
        heights = self.heights(self.values[:, 0].to(dtype))
        rise = heights[:, -1] - heights[:, -2]
        steps_past_zero = self.n_knots - self.n_knots // 2
        slopes = torch.stack([torch.zeros_like(rise), rise / self.spacing], dim=1)
        intercepts = torch.stack([heights[:, 0], heights[:, -1] - steps_past_zero * rise], dim=1)
        return slopes, intercepts

    def shares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first value that acts at each ``x``, and the shares of it and the next."""
        knot, past = self.locate(x)
        first = knot // self.stride
        within = knot - first * self.stride
        start = nn.functional.embedding(within, self.blend)
        rise = nn.functional.embedding(within, self.blend.diff(dim=0))
        return first, torch.addcmul(start, past[..., None], rise)
