"""Each solver's optimiser, and which of a member's tensors get which rate and decay."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, AdamW, Optimizer, RAdam

from sknest._model.architecture import Architecture
from sknest._model.parts.base import WEIGHTS, ParamGroup
from sknest._model.settings import Settings
from sknest._solvers import lbfgs
from sknest._solvers.lm_optimizer import LevenbergMarquardt
from sknest._solvers.muon_optimizer import Muon

# The first optimiser loads more of torch, which adds a warning filter. During sknest's own import,
# that is undone.
AdamW([torch.zeros(0)])


def choose_optimizer(settings: Settings) -> tuple[type[Optimizer], float, dict[str, Any]]:
    """Return the class, its rate and its other arguments."""
    rate, decay = settings.learning_rate_init, {"weight_decay": settings.weight_decay}
    if settings.solver == "adamw":
        return AdamW, rate, decay | {"betas": (0.9, 0.95), "fused": True}
    if settings.solver == "muon":
        return Muon, rate, decay | {"betas": (0.9, 0.95)}
    if settings.solver == "radam":
        return RAdam, rate, decay | {"decoupled_weight_decay": True, "foreach": True}
    return (
        (LBFGS, 1.0, lbfgs.OPTIONS) if settings.solver == "lbfgs" else (LevenbergMarquardt, 1, {})
    )


def parameter_groups(
    named: Iterable[tuple[str, Tensor]],
    a: Architecture,
    settings: Settings,
    options: dict[str, Any],
) -> list[dict[str, Any]]:
    parts = {part.name: part for part in a.parts}
    groups: dict[ParamGroup, list[Tensor]] = {}
    # The layers come first, as skorch reports the first group's rate. Checkpoints hold the
    # optimiser's state by position, so this order must not change.
    rank = {name: index for index, name in enumerate(parts)} | {a.layers.name: -1}
    for name, tensor in sorted(named, key=lambda pair: rank.get(pair[0].partition(".")[0], 0)):
        part = parts.get(name.partition(".")[0])
        groups.setdefault(part.param_group(name, settings) if part else WEIGHTS, []).append(tensor)
    result = [
        {"params": group, "lr": param_group.rate * options["lr"]}
        for param_group, group in groups.items()
    ]
    for group, param_group in zip(result, groups, strict=True):
        if "weight_decay" in options:
            group["weight_decay"] = param_group.decay * options["weight_decay"]
        group |= {
            key: value for key in ("shrink", "orthogonal") if (value := getattr(param_group, key))
        }
    return result
