"""Which of a member's parameters get which rate and decay."""

from typing import Any

import torch

# Optimisers import this on first use, and it adds a warning filter. Here, sknest undoes that.
import torch._dynamo

from sknest._training.member import Member
from sknest._training.settings import Settings

# Multiples of the learning rate.
_GAIN_RATE = 6.0
_FEATURE_RATE = 0.5
# The shortcut learns ahead of the layers, so that a linear trend ends up in it. Adam moves every
# weight by about the rate, so many columns have to share it, or they would fit the noise at once.
_SHORTCUT_RATE, _SHORTCUT_COLUMNS = 4.0, 3


def make_optimizer(member: Member, settings: Settings) -> torch.optim.Optimizer:
    """Only weights decay. Biases, gains and the activations' shapes have no reason to be small."""
    network, rate, decay = member.network, settings.learning_rate_init, settings.weight_decay
    shortcut_rate = _SHORTCUT_RATE * min(1, _SHORTCUT_COLUMNS / max(member.architecture.n_plain, 1))
    parts: list[tuple[Any, float, float]] = [
        ([*(linear.weight for linear in network.linears), *member.embeddings], 1.0, decay),
        ([*(linear.bias for linear in network.linears), *network.norms.parameters()], 1.0, 0.0),
        (network.activations.parameters(), settings.activation_lr_factor, 0.0),
        (member.features.parameters() if member.features else [], _FEATURE_RATE, decay),
        ([member.gain], _GAIN_RATE, 0.0),
        ([member.shortcut], shortcut_rate, decay / max(shortcut_rate, 1) ** 2),
    ]
    groups = [
        {"params": present, "lr": factor * rate, "weight_decay": own_decay}
        for tensors, factor, own_decay in parts
        if (present := [tensor for tensor in tensors if tensor is not None])
    ]
    if settings.solver == "radam":
        return torch.optim.RAdam(groups, rate, decoupled_weight_decay=True, foreach=True)
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.95), fused=True)
