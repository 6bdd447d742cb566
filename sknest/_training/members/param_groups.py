"""Which of a member's tensors get which learning rate and decay."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from sknest._model.architecture import Architecture
from sknest._model.parts.base import WEIGHTS, ParamGroup
from sknest._model.settings import Settings
from sknest._registry import make_solver


def parameter_groups(
    named_tensors: Iterable[tuple[str, Tensor]],
    architecture: Architecture,
    settings: Settings,
    options: dict[str, Any],
) -> list[dict[str, Any]]:
    """Return the groups for a torch optimiser that has these ``options``.

    The layers come first, as skorch reports the first group's rate, and then the other parts in
    their order. A checkpoint holds the optimiser's state by this position.
    """
    solver = make_solver(settings.solver)
    parts = {part.name: part for part in architecture.parts}
    positions = {name: position for position, name in enumerate(parts)}
    positions[architecture.layers.name] = -1

    def part_name(tensor_name: str) -> str:
        return tensor_name.partition(".")[0]

    by_group: dict[ParamGroup, list[Tensor]] = {}
    ordered = sorted(named_tensors, key=lambda pair: positions.get(part_name(pair[0]), 0))
    for name, tensor in ordered:
        part = parts.get(part_name(name))  # A layer that a user has added belongs to none.
        group = solver.param_group(part, name, settings) if part else WEIGHTS
        by_group.setdefault(group, []).append(tensor)
    return [_torch_group(group, tensors, options) for group, tensors in by_group.items()]


def _torch_group(
    group: ParamGroup, tensors: list[Tensor], options: dict[str, Any]
) -> dict[str, Any]:
    torch_group = {"params": tensors, "lr": group.rate * options["lr"]}
    if "weight_decay" in options:
        torch_group["weight_decay"] = group.decay * options["weight_decay"]
    if group.shrink:
        torch_group["shrink"] = group.shrink
    if group.orthogonal:
        torch_group["orthogonal"] = True
    return torch_group
