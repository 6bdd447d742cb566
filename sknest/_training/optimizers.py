"""Which of a member's parameters get which rate and decay."""

from typing import Any

import torch

# Optimisers import this on first use, and it adds a warning filter. Here, sknest undoes that.
import torch._dynamo

from sknest._training.member import Member
from sknest._training.settings import Settings

_GAIN_RATE = 6.0


def make_optimizer(member: Member, settings: Settings) -> torch.optim.Optimizer:
    """Only weights decay. Biases, gains and the activations' shapes have no reason to be small."""
    network, rate = member.network, settings.learning_rate_init
    weights = [linear.weight for linear in network.linears] + list(member.embeddings)
    weights += [member.features.weight] if member.features else []
    biases = [linear.bias for linear in network.linears] + list(network.norms.parameters())
    groups: list[dict[str, Any]] = [
        {"params": weights, "weight_decay": settings.weight_decay},
        {"params": biases},
        {
            "params": list(network.activations.parameters()),
            "lr": rate * settings.activation_lr_factor,
        },
        {"params": [] if member.gain is None else [member.gain], "lr": rate * _GAIN_RATE},
    ]
    groups = [group for group in groups if group["params"]]
    if settings.solver == "radam":
        return torch.optim.RAdam(groups, rate, decoupled_weight_decay=True, foreach=True)
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.95), weight_decay=0.0, fused=True)
