"""The weights that an activation's sub-network starts from."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from sknest._utils.shapes import KnotGrid


class _Hinge(NamedTuple):
    """The function ``gain * relu(slope * x + shift)``."""

    slope: float
    shift: float
    gain: float


# Each starting function as sums of hinges. The first sum is exact. The others are the nearest that
# a narrower layer can come.
_HINGE_SUMS = {
    "relu": [[_Hinge(1, 0, 1)]],
    "paper": [
        [_Hinge(1, -0.2, 1), _Hinge(1, -0.1, 1), _Hinge(1, 0, -1)],
        [_Hinge(1, -0.15, 2), _Hinge(1, 0, -1)],
        [_Hinge(1, -0.3, 1)],
    ],
    "zigzag": [
        [_Hinge(1, 0, 1), _Hinge(-1, 0, 1), _Hinge(1, -0.5, -2)],
        [_Hinge(-1, 0, 1), _Hinge(1, -1, -1)],
        [_Hinge(-1, 0, 1)],
    ],
}
_LIFT = 16.0  # Added before a single ReLU and subtracted after it, so that negative values pass.


def _hinges(start: str, width: int, grid: KnotGrid) -> list[_Hinge]:
    """Return at most ``width`` hinges whose sum is the starting function, or is near it."""
    if start == "grid":  # A hinge at each knot. Only the one at zero counts, which makes ReLU.
        steps = range(-(width // 2), width - width // 2)
        spacing = grid.spacing(width)
        return [_Hinge(1, -step * spacing, 1.0 if step == 0 else 0.0) for step in steps]
    return next(hinges for hinges in _HINGE_SUMS[start] if len(hinges) <= width)


def starting_maps(
    start: str,
    sizes: Sequence[int],
    n_functions: int,
    generator: torch.Generator | None,
    grid: KnotGrid,
) -> list[tuple[Tensor, Tensor]]:
    """Return the affine maps of ``n_functions`` ReLU networks that all compute the named function.

    Each map is a weight of shape (n_functions, n_out, n_in) and a bias of shape (n_functions,
    n_out). The first layer makes the hinges, and the later ones pass them on. Spare units have
    random inputs and an output weight of zero, so they change nothing but do receive a gradient.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(
            n_functions, *shape, generator=generator, dtype=torch.float64, device="cpu"
        )

    hinges = torch.tensor(_hinges(start, sizes[0], grid), dtype=torch.float64, device="cpu")
    slopes, shifts, hinge_gains = hinges.unbind(1)
    weight = (uniform(sizes[0], 1) - 0.5).sign()
    bias = 3 * uniform(sizes[0]) - 1.5
    weight[:, : len(hinges), 0] = slopes
    bias[:, : len(hinges)] = shifts
    maps = [(weight, bias)]

    # At every depth, the function is offset + sum(gains * the layer's units).
    offset = 0.0
    gains = hinges.new_zeros(sizes[0])
    gains[: len(hinges)] = hinge_gains
    for n_in, n_out in pairwise(sizes):
        weight = (2 * uniform(n_out, n_in) - 1) / n_in**0.5
        bias = uniform(n_out)
        used = gains.nonzero()[:, 0]
        next_gains = gains.new_zeros(n_out)
        if len(used) <= n_out:  # Copy each unit that is in use.
            weight[:, : len(used)] = torch.nn.functional.one_hot(used, n_in)
            bias[:, : len(used)] = 0.0
            next_gains[: len(used)] = gains[used]
        else:  # The layer is too narrow for that, so its first unit takes their sum.
            weight[:, 0] = gains
            bias[:, 0] = _LIFT
            next_gains[0] = 1.0
            offset = -_LIFT
        maps.append((weight, bias))
        gains = next_gains
    maps.append((gains.repeat(n_functions, 1, 1), gains.new_full((n_functions, 1), offset)))
    return maps
