"""The torch module of one member. It is the truth, which every faster form must agree with."""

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
        self._bounds: dict[str, Tensor] = {}
        for name, signs in architecture.signs().items():
            weight = self.get_parameter(name).detach()
            weight.copy_(
                weight.where(torch.tensor(np.isnan(signs)), weight.abs() * torch.tensor(signs))
            )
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
            self._bounds[name] = bounds.to(weight)
            weight.clamp_(*self._bounds[name])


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


def tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())
