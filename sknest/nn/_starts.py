"""The weights that an activation's sub-network starts from."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from sknest._utils.shapes import Grid

# A start is a sum of hinges, each (slope, shift, gain) for gain * relu(slope * x + shift). The
# first form is exact; the others are the nearest that a narrower layer can come.
_Hinges = list[tuple[float, float, float]]
_FORMS: dict[str, list[_Hinges]] = {
    "relu": [[(1, 0, 1)]],
    "paper": [
        [(1, -0.2, 1), (1, -0.1, 1), (1, 0, -1)],
        [(1, -0.15, 2), (1, 0, -1)],
        [(1, -0.3, 1)],
    ],
    "zigzag": [
        [(1, 0, 1), (-1, 0, 1), (1, -0.5, -2)],
        [(-1, 0, 1), (1, -1, -1)],
        [(-1, 0, 1)],
    ],
}
_LIFT = 16.0  # Lets a negative value pass through a single ReLU.


def _hinges(start: str, width: int, grid: Grid) -> _Hinges:
    if start == "grid":
        steps = range(-(width // 2), width - width // 2)
        return [(1, -step * grid.spacing(width), float(step == 0)) for step in steps]
    return next(form for form in _FORMS[start] if len(form) <= width)


def starting_maps(
    start: str,
    sizes: Sequence[int],
    n_functions: int,
    generator: torch.Generator | None,
    grid: Grid,
) -> list[tuple[Tensor, Tensor]]:
    """Return the weights and biases of ReLU networks that all compute the named function.

    The first layer makes the hinges and the later ones hand them on. Spare units have random
    inputs and no say in the output yet, so they change nothing but do receive a gradient.
    """

    def uniform(*shape: int) -> Tensor:
        return torch.rand(
            n_functions, *shape, generator=generator, dtype=torch.float64, device="cpu"
        )

    hinges = torch.tensor(_hinges(start, sizes[0], grid), dtype=torch.float64, device="cpu")
    weight, bias = (uniform(sizes[0], 1) - 0.5).sign(), 3 * uniform(sizes[0]) - 1.5
    weight[:, : len(hinges), 0], bias[:, : len(hinges)] = hinges[:, 0], hinges[:, 1]
    maps = [(weight, bias)]

    # At every depth, the function is offset + sum(gains * the layer's units).
    gains, offset = hinges.new_zeros(sizes[0]), 0.0
    gains[: len(hinges)] = hinges[:, 2]
    for n_in, n_out in pairwise(sizes):
        weight, bias = (2 * uniform(n_out, n_in) - 1) / n_in**0.5, uniform(n_out)
        used, handed_on = gains.nonzero()[:, 0], gains.new_zeros(n_out)
        if len(used) <= n_out:
            weight[:, : len(used)] = torch.nn.functional.one_hot(used, n_in)
            bias[:, : len(used)], handed_on[: len(used)] = 0.0, gains[used]
        else:
            weight[:, 0], bias[:, 0], handed_on[0], offset = gains, _LIFT, 1.0, -_LIFT
        maps.append((weight, bias))
        gains = handed_on
    maps.append((gains.repeat(n_functions, 1, 1), gains.new_full((n_functions, 1), offset)))
    return maps
