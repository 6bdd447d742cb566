"""The Levenberg-Marquardt solver, for the squared error."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sknest._engines.batches import Batches
from sknest._engines.eager import EagerEngine
from sknest._model.architecture import Architecture
from sknest._solvers.jacobian import PARTS, jacobians
from sknest.nn._maps import GridMap

MAX_UNKNOWNS = 4096
"""The most numbers that one member may train. Each of its square matrices then takes 128 MiB."""

_JACOBIAN_CELLS = 2**21
_BAND = 128  # Rows of the normal matrix that are multiplied out at once.
_FIRST_DAMPING, _LEAST_DAMPING = 1.0, 1e-15
_TRIALS = 12  # They multiply the damping by 2^66 in all, which leaves no step worth taking.
_STALL = 1e-9  # A relative fall in the loss that counts as none.


def check_unknowns(architecture: Architecture) -> None:
    if (count := architecture.n_parameters) > MAX_UNKNOWNS:
        raise ValueError(
            f'solver="lm" trains at most {MAX_UNKNOWNS:,} parameters in a member, as its memory '
            f"grows with their square; this one has {count:,}. Lower hidden_layer_sizes, "
            'activation_layer_sizes or feature_channels, or use solver="lbfgs".'
        )


class LevenbergMarquardt(torch.optim.Optimizer):
    """A step solves ``(curvature + damping * metric) step = -gradient``.

    The damping rises until the step lowers the loss, and falls after each step.
    """

    def __init__(self, params: Any, lr: float = 1.0) -> None:
        super().__init__(params, {"lr": lr, "damping": _FIRST_DAMPING})

    @property
    def weights(self) -> list[Tensor]:
        return [weight for weight in self.param_groups[0]["params"] if weight.requires_grad]

    def step(self, closure: Any = None) -> Any:
        raise ValueError(
            'solver="lm" needs the Jacobian of all rows, which a net does not make by itself. '
            "To go on training, call the estimator's fit with warm_start=True."
        )

    @torch.no_grad()
    def descend(
        self, measure: Callable[[], float], loss: float, gradient: Tensor, curvature: Tensor,
        metric: Tensor,
    ) -> float:  # fmt: skip
        """Take a step that lowers the loss, if there is one, and return the loss after it."""
        group, point = self.param_groups[0], parameters_to_vector(self.weights)
        damping = group["damping"]
        for trial in range(1, _TRIALS + 1):
            # Cholesky reads the lower triangle alone.
            factor, failed = torch.linalg.cholesky_ex(curvature.add(metric, alpha=damping))
            if not failed:
                step = torch.cholesky_solve(gradient[:, None], factor)[:, 0]
                self._move_to(point - group["lr"] * step)
                if (reached := measure()) < loss:
                    group["damping"] = max(damping / 3, _LEAST_DAMPING)
                    return reached
            damping *= 2**trial
        self._move_to(point)
        return loss

    def _move_to(self, point: Tensor) -> None:
        parts = point.split([weight.numel() for weight in self.weights])
        for weight, values in zip(self.weights, parts, strict=True):
            weight.copy_(values.view_as(weight))


class LevenbergEngine(EagerEngine):
    """An epoch is one step on all rows. The history keeps the damping, for a warm start."""

    started, stalls = False, 0

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        others = (part for part in net.architecture.parts if type(part) not in PARTS)
        return net.customisation() or next((f"the part {type(p).__name__}" for p in others), None)

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        optimizer, history = self.net.optimizer_, self.net.history
        group, self.weights = optimizer.param_groups[0], optimizer.weights
        if not self.started and len(history) > 1:
            group["damping"] = min(history[-2].get("damping", math.inf), _FIRST_DAMPING)
        self.started = True
        n_unknowns = sum(weight.numel() for weight in self.weights)
        size = min(self.net.architecture.chunk_rows, _JACOBIAN_CELLS // n_unknowns)
        chunks = Batches(batches.rows, size, batches.device)

        before, *slopes = self._linearize(chunks)
        if not math.isfinite(before):
            return before
        after = optimizer.descend(lambda: self._loss(chunks), before, *slopes, self._metric())
        self.stalls = self.stalls + 1 if before - after <= _STALL * before else 0
        self.converged = after == before or self.stalls >= 3
        history.record("damping", group["damping"])
        return after

    def _linearize(self, chunks: Batches) -> tuple[float, Tensor, Tensor]:
        """Return the loss, its gradient, and the lower triangle of its Gauss-Newton curvature."""
        point, decay = parameters_to_vector(self.weights).detach(), self._decay()
        gradient, curvature = decay * point, torch.diag(decay)
        loss, member = self._penalty(), self.net.module_.train()
        n_terms = len(chunks.order) * member.architecture.layers.sizes[-1]
        for X, y in chunks:
            scale = (X["weight"] / n_terms).sqrt()
            linearized = jacobians(member, self.weights, X["X"], scale)
            for (output, J), target in zip(linearized, y.reshape(len(y), -1).T, strict=True):
                self.check_cancelled()
                residual = scale * (output - target)
                loss = loss + residual @ residual / 2
                gradient.addmv_(J, residual)
                # torch has no symmetric product. Bands skip most of the upper triangle.
                for start in range(0, len(J), _BAND):
                    stop = start + _BAND
                    curvature[start:stop, :stop].addmm_(J[start:stop], J[:stop].T)
        return float(loss), gradient, curvature

    def _loss(self, chunks: Batches) -> float:
        total = self._penalty()
        for X, y in chunks:
            self.check_cancelled()
            total = total + self.net.get_loss(self.net.infer(X), y, X) * len(y) / len(chunks.order)
        return float(total)

    def _penalty(self) -> Tensor:
        return self._decay() @ parameters_to_vector(self.weights).detach().square() / 2

    def _decay(self) -> Tensor:
        """Return the weight decay of each unknown."""
        matrices = {layer.weight for layer in self.net.module_.network.linears}
        decay = self.net.settings.weight_decay
        return parameters_to_vector(
            torch.full_like(weight, decay if weight in matrices else 0.0) for weight in self.weights
        )

    def _metric(self) -> Tensor:
        """Return the matrix that measures a step: by its length, or on a grid by its bending too.

        Grids then take their rough shape first and their detail as the damping falls, and a value
        that no row reaches follows its neighbours.
        """
        modules = self.net.module_.modules()
        grids: dict[Tensor, GridMap] = {m.values: m for m in modules if isinstance(m, GridMap)}
        blocks = []
        for weight in self.weights:
            if grid := grids.get(weight):
                gap, n_values = grid.spacing * grid.stride, weight.shape[-1]
                identity = torch.diag(weight.new_ones(n_values))
                bends = identity.diff(n=2, dim=0) / gap**2
                block = gap * (identity + bends.T @ bends)
                blocks += [block] * (weight.numel() // n_values)
            else:
                blocks.append(torch.diag(weight.new_ones(weight.numel())))
        return torch.block_diag(*blocks)
