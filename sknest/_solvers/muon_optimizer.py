"""Muon (Jordan and others, 2024) for the hidden matrices, with AdamW for all else."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import matrix_norm
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from sknest._kernels.muon import STEP_SIZE, STRETCHES, TINY


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring every singular value but the smallest near to 1."""
    if matrix.shape[-2] < matrix.shape[-1]:
        return orthogonalised(matrix.mT).mT
    y = matrix.reshape(-1, *matrix.shape[-2:])  # A stack has one for each member.
    y = y / (matrix_norm(y, keepdim=True) + TINY)
    # A closer bound on the largest singular value. Only a vanishing matrix meets the floor.
    y = y / matrix_norm(y.mT @ y, keepdim=True).clamp(min=y.shape[2] ** -0.5).sqrt()
    for stretch in STRETCHES:
        y = y.baddbmm(y, y.mT.bmm(y), beta=1.5 * stretch, alpha=-0.5 * stretch**3)
    return y.reshape(matrix.shape)


class Muon(Optimizer):
    """A group with ``orthogonal=True`` steps along its orthogonalised Nesterov momentum.

    The step has about the size of AdamW's, so that one rate suits both. Every tensor has AdamW's
    state, of which a matrix in such a group leaves the second moment at zero.
    """

    def __init__(
        self, params: Iterable[Any], lr: float, betas: tuple[float, float], weight_decay: float,
        eps: float = 1e-8,
    ) -> None:  # fmt: skip
        options = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, options | {"orthogonal": False, "fused": True})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            tensors = [p for p in group["params"] if p.grad is not None]
            for p in tensors:
                if not self.state[p]:
                    self.state[p] = {key: torch.zeros_like(p) for key in ("exp_avg", "exp_avg_sq")}
                    self.state[p]["step"] = p.new_zeros((), dtype=torch.float32)
            (self._orthogonal_step if group["orthogonal"] else self._adamw_step)(tensors, group)
        return loss

    def _orthogonal_step(self, matrices: list[Any], group: dict[str, Any]) -> None:
        rate, beta = group["lr"], group["betas"][0]
        for p in matrices:
            self.state[p]["step"] += 1
            mean = self.state[p]["exp_avg"].lerp_(p.grad, 1 - beta)
            change, size = orthogonalised(p.grad.lerp(mean, beta)), max(p.shape[-2:]) ** 0.5
            p.mul_(1 - rate * group["weight_decay"]).sub_(change, alpha=rate * STEP_SIZE * size)

    def _adamw_step(self, tensors: list[Any], group: dict[str, Any]) -> None:
        means, squares, steps = (
            [self.state[p][key] for p in tensors] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            tensors, [p.grad for p in tensors], means, squares, [], steps, fused=group["fused"],
            beta1=group["betas"][0], beta2=group["betas"][1], amsgrad=False, maximize=False,
            **{name: group[name] for name in ("lr", "weight_decay", "eps")},
        )  # fmt: skip
