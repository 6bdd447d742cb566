"""The torch module of one member. It is the truth, which every faster form must agree with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sknest._model import monotone
from sknest._model.architecture import Architecture
from sknest._model.folded import Inputs
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Loss

_TORCHS_OWN = set(vars(nn.Module()))


class Member(nn.Module):
    """Maps an encoded table to logits, or to standardised targets."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        super().__init__()
        self.architecture = architecture
        generator = torch.Generator().manual_seed(seed)
        for part in architecture.parts:
            setattr(self, part.name, part.build(generator, getattr(torch, architecture.dtype)))
        self._bounds: dict[str, Tensor] = {}
        for name, signs in architecture.signs().items():
            weight = self.get_parameter(name).detach()
            weight.copy_(
                weight.where(torch.tensor(np.isnan(signs)), weight.abs() * torch.tensor(signs))
            )
            self._bounds[name] = torch.from_numpy(monotone.bounds(signs)).to(weight)
        self.register_load_state_dict_pre_hook(_without_a_trend)

    def forward(self, x: Tensor) -> Tensor:
        h = x[:, : self.architecture.n_numbers]
        for part in self.architecture.parts:
            h = part.forward(getattr(self, part.name), h, x)
        return h

    @torch.no_grad()
    def constrain(self) -> None:
        """Bring the weights back within their constraints, as after each step."""
        for part in self.architecture.parts:
            part.constrain(getattr(self, part.name, None))
        for name, bounds in self._bounds.items():
            weight = self.get_parameter(name)
            self._bounds[name] = bounds.to(weight)
            weight.clamp_(*self._bounds[name])


def _without_a_trend(member: Member, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights that were trained without a trend, as all of release 0.1 were, load without one."""
    if member.state_dict(prefix=prefix).keys() - state.keys() == {name := f"{prefix}trend.slopes"}:
        state[name] = 0 * member.get_buffer("trend.slopes")


class Criterion(nn.Module):
    """The weighted mean of a loss."""

    softness = 0.0
    """For a quantile, the error within which its kink is rounded off."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        # Weights average 1 over the data. Dividing by their sum in the batch would bias the step.
        losses = self.of_rows(outputs, y)
        return (losses if weight is None else losses * weight).mean()

    def of_rows(self, outputs: Tensor, y: Tensor) -> Tensor:
        y = y.reshape(len(y), -1)
        if self.softness:  # The loss is linear on each side, so it can take a rounded error.
            rounded = nn.functional.smooth_l1_loss(outputs, y, reduction="none", beta=self.softness)
            outputs = y + (outputs - y).sign() * rounded
        return self.loss.value(outputs, y).mean(dim=1)


class InTorch(NamedTuple):
    """Predicts with a member that a user has changed, as one step of the folded form."""

    module: nn.Module
    n_outputs: int

    def __call__(self, h: Any, x: Inputs) -> np.ndarray:
        way_out = "Make its layers fit together, or call fit with warm_start=False."
        like = next(self.module.parameters(), torch.zeros(0))
        try:
            with ordinary_torch(grad=False):
                outputs = self.module.eval()(torch.tensor(x.columns.T).to(like)).cpu().double()
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"A member was changed, and fails: {error}. {way_out}") from error
        if outputs.shape != (shape := (x.columns.shape[1], self.n_outputs)):
            raise ValueError(
                f"A member was changed, and gives shape {tuple(outputs.shape)} where {shape} is "
                f"needed. {way_out}"
            )
        return outputs.numpy().T


def tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def outline(module: nn.Module) -> dict[str, Any]:
    """Describe, by name, all about a module that bears on its result but its tensors' values.

    The folded form and the kernels hold only while a member has the outline that it was built with.
    """
    first_names: dict[int, str] = {}

    def brief(value: Any, name: str) -> Any:
        if isinstance(value, dict):  # Tensors, submodules or hooks.
            return {key: brief(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, Tensor | nn.Module):  # Its first name tells whether it is shared.
            shape = value.shape if isinstance(value, Tensor) else None
            return type(value), first_names.setdefault(id(value), name), shape
        return value if isinstance(value, int | float | str | tuple) else type(value)

    found = {}
    for name, each in module.named_modules():
        attributes = {k: brief(v, name) for k, v in vars(each).items() if _acts(k, v)}
        found[name] = type(each).forward, attributes
    return found


def _acts(name: str, value: Any) -> bool:
    if name in _TORCHS_OWN:  # It keeps each kind of member in a dict.
        return isinstance(value, dict) and bool(value) and "state_dict" not in name
    # Dropout does not act in a prediction, and the engines read its rate as they go.
    return not name.startswith("_") and name not in ("p", "generator")


def describe_change(before: Mapping[str, Any], module: nn.Module) -> str | None:
    """Name the innermost submodule that no longer has its outline."""
    now, modules = outline(module), dict(module.named_modules())
    for name, (forward, attributes) in reversed([*before.items()]):
        new_forward, found = now.get(name, (None, {}))
        # An attribute that is new, and hides no method, is only a user's note.
        notes = found.keys() - attributes.keys() - _TORCHS_OWN
        notes = {key for key in notes if not hasattr(type(modules[name]), key)}
        if new_forward is not forward or {k: found[k] for k in found.keys() - notes} != attributes:
            return f"module_.{name}" if name else "module_"
    return None
