"""Muon (Jordan and others, 2024) for the hidden matrices, with AdamW for all else."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import matrix_norm
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from sknest._kernels.muon import SCALES, STEP_SIZE, TINY


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring every singular value but the smallest near to 1."""
    if matrix.shape[-2] < matrix.shape[-1]:
        return orthogonalised(matrix.mT).mT
    y = matrix.reshape(-1, *matrix.shape[-2:])  # A stack has one for each member.
    y = y / (matrix_norm(y, keepdim=True) + TINY)
    # A closer bound on the largest singular value. Only a vanishing matrix meets the floor.
    max_singular_value = matrix_norm(y.mT @ y, keepdim=True).clamp(min=y.shape[2] ** -0.5).sqrt()
    y = y / max_singular_value
    for scale in SCALES:  # A Newton-Schulz step, 1.5 y - 0.5 y y'y, of y times the scale.
        y = y.baddbmm(y, y.mT.bmm(y), beta=1.5 * scale, alpha=-0.5 * scale**3)
    return y.reshape(matrix.shape)


class Muon(Optimizer):
    """A group with ``orthogonal=True`` steps along its orthogonalised Nesterov momentum.

    The step has about the size of AdamW's, so that one rate suits both. Every tensor has AdamW's
    state, of which a matrix in such a group leaves the second moment at zero.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        eps: float = 1e-8,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "weight_decay": weight_decay,
            "eps": eps,
            "orthogonal": False,
            "fused": True,
        }
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            tensors = [tensor for tensor in group["params"] if tensor.grad is not None]
            for tensor in tensors:
                if not self.state[tensor]:
                    self.state[tensor] = _initial_state(tensor)
            if group["orthogonal"]:
                self._orthogonal_step(tensors, group)
            else:
                self._adamw_step(tensors, group)
        return loss

    def _orthogonal_step(self, matrices: list[Any], group: dict[str, Any]) -> None:
        rate = group["lr"]
        beta, _ = group["betas"]
        for matrix in matrices:
            state = self.state[matrix]
            state["step"] += 1
            momentum = state["exp_avg"].lerp_(matrix.grad, 1 - beta)
            direction = orthogonalised(matrix.grad.lerp(momentum, beta))
            to_unit_rms = max(matrix.shape[-2:]) ** 0.5
            matrix.mul_(1 - rate * group["weight_decay"])
            matrix.sub_(direction, alpha=rate * STEP_SIZE * to_unit_rms)

    def _adamw_step(self, tensors: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[tensor] for tensor in tensors]
        beta1, beta2 = group["betas"]
        adamw(
            params=tensors,
            grads=[tensor.grad for tensor in tensors],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=group["fused"],
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def _initial_state(tensor: Tensor) -> dict[str, Tensor]:
    return {
        "exp_avg": torch.zeros_like(tensor),
        "exp_avg_sq": torch.zeros_like(tensor),
        "step": tensor.new_zeros((), dtype=torch.float32),
    }
