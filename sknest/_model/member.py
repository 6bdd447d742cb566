"""The torch module of one member. It is the reference that every faster form must agree with."""

import numpy as np
import torch
from torch import Tensor, nn

from sknest._migrations.state_dicts import upgrade_member_state
from sknest._model import monotone
from sknest._model.architecture import Architecture
from sknest._model.losses import Loss


class Member(nn.Module):
    """Maps an encoded table to logits, or to standardised targets."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        super().__init__()
        self.architecture = architecture
        generator = torch.Generator().manual_seed(seed)
        dtype = getattr(torch, architecture.dtype)
        for component in architecture.components:
            setattr(self, component.name, component.build(generator, dtype))
        self._bounds: dict[str, Tensor] = {}  # For monotone members, by the name of the tensor.
        for name, signs in architecture.signs().items():
            weight = self.get_parameter(name).detach()
            is_free = torch.tensor(np.isnan(signs))
            weight.copy_(torch.where(is_free, weight, weight.abs() * torch.tensor(signs)))
            self._bounds[name] = torch.from_numpy(monotone.bounds(signs)).to(weight)
        self.register_load_state_dict_pre_hook(upgrade_member_state)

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
            self._bounds[name] = bounds.to(weight)  # The member may have moved to another device.
            lower, upper = self._bounds[name]
            weight.clamp_(lower, upper)


class Criterion(nn.Module):
    """The weighted mean of a loss."""

    softness: Tensor | None = None
    """For each output, the error within which the loss's kink is rounded off. Set for an epoch."""

    def __init__(self, loss: Loss) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, outputs: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        # Weights average 1 over the data. Dividing by their sum in the batch would bias the step.
        losses = self.of_rows(outputs, y, self.softness)
        return (losses if weight is None else losses * weight).mean()

    def of_rows(self, outputs: Tensor, y: Tensor, softness: Tensor | None) -> Tensor:
        """Return each row's unweighted loss, as (n_rows,)."""
        y = y.reshape(len(y), -1)
        if softness is not None:  # The loss is linear on each side, so it can take a rounded error.
            outputs = y + _round_kink(outputs - y, softness.to(outputs))
        return self.loss.value(outputs, y).mean(dim=1)


def _round_kink(error: Tensor, softness: Tensor) -> Tensor:
    """Return errors of the same sign, whose size grows as a square within the softness."""
    size = error.abs()
    inside = size.minimum(softness)
    tiny = torch.finfo(error.dtype).tiny
    quadratic_part = inside * (inside / (2 * softness).clamp(min=tiny))
    return error.sign() * (size - inside + quadratic_part)


def tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and the buffers, by name."""
    return dict(module.named_parameters()) | dict(module.named_buffers())
