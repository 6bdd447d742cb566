"""The Levenberg-Marquardt solver, for the squared error."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sknest._shapes import count_weights
from sknest._training.batches import Batches, chunk_rows
from sknest._training.jacobian import jacobians
from sknest._training.member import Architecture
from sknest._training.torch_engine import TorchEngine
from sknest.nn._maps import GridMap

if TYPE_CHECKING:
    from sknest._training.net import Net

MAX_UNKNOWNS = 4096
"""The most numbers that one member may train. Each of its square matrices then takes 128 MiB."""

_JACOBIAN_CELLS = 2**21
_BAND = 128  # Rows of the normal matrix that are multiplied out at once.
_FIRST_DAMPING, _LEAST_DAMPING = 1.0, 1e-15
_TRIALS = 12  # They multiply the damping by 2^66 in all, which leaves no step worth taking.
_STALL = 1e-9  # A relative fall in the loss that counts as none.


def automatic_sizes(n_rows: int, n_columns: int, n_outputs: int) -> dict[str, Any]:
    """Choose two layers of 4 to 16, with a weight for every four rows and 1,000 at most.

    The solver fits noise as readily as signal, and its cost grows as the weights squared.
    """
    budget = min(n_rows / 4, 1000)
    fitting = (w for w in range(16, 4, -1) if count_weights((n_columns, w, w, n_outputs)) <= budget)
    return {"hidden_layer_sizes": (next(fitting, 4),) * 2, "max_iter": 100}


def check_unknowns(architecture: Architecture) -> None:
    if (count := architecture.n_parameters) > MAX_UNKNOWNS:
        raise ValueError(
            f'solver="lm" trains at most {MAX_UNKNOWNS:,} parameters in a member, as its memory '
            f"grows with their square; this one has {count:,}. Lower hidden_layer_sizes, "
            'activation_layer_sizes or feature_channels, or use solver="lbfgs".'
        )


class LevenbergEngine(TorchEngine):
    """An epoch is one step on all rows: ``(J J^T + damping * metric) step = -gradient``.

    The damping rises until the step lowers the loss, and falls after each step. It is kept in the
    history, so that a warm start goes on where the last call ended.
    """

    def __init__(self, net: "Net") -> None:
        super().__init__(net)
        earlier = net.history[-1] if net.history else {}
        self.damping = min(earlier.get("damping", math.inf), _FIRST_DAMPING)
        self.stalls = 0
        self.weights: list[Tensor] = []  # Listed at each step, as a callback may freeze some.

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        member = self.net.module_.train()
        self.weights = [p for p in member.parameters() if p.requires_grad]
        n_unknowns = sum(weight.numel() for weight in self.weights)
        size = min(chunk_rows(member.architecture), _JACOBIAN_CELLS // n_unknowns)
        chunks = Batches(batches.rows, size, batches.device)

        before, gradient, curvature = self._linearize(chunks)
        if not math.isfinite(before):
            return before
        after = self._descend(chunks, before, gradient, curvature)
        self.stalls = self.stalls + 1 if before - after <= _STALL * before else 0
        self.converged = after == before or self.stalls >= 3
        self.net.history.record("damping", self.damping)
        return after

    def _linearize(self, chunks: Batches) -> tuple[float, Tensor, Tensor]:
        """Return the loss, its gradient, and the lower triangle of its Gauss-Newton curvature."""
        point, decay = parameters_to_vector(self.weights).detach(), self._decay()
        gradient, curvature = decay * point, torch.diag(decay)
        loss, member = self._penalty(), self.net.module_
        n_terms = len(chunks.order) * len(member.architecture.output_bias)
        for X, y in chunks:
            scale = (X["weight"] / n_terms).sqrt()
            linearized = jacobians(member, self.weights, X["X"], scale)
            for (output, J), target in zip(linearized, y.reshape(len(y), -1).T, strict=True):
                self.net.monitor.check()
                residual = scale * (output - target)
                loss = loss + residual @ residual / 2
                gradient.addmv_(J, residual)
                # torch has no symmetric product. Bands skip most of the upper triangle.
                for start in range(0, len(J), _BAND):
                    stop = start + _BAND
                    curvature[start:stop, :stop].addmm_(J[start:stop], J[:stop].T)
        return float(loss), gradient, curvature

    @torch.no_grad()
    def _descend(self, chunks: Batches, loss: float, gradient: Tensor, curvature: Tensor) -> float:
        """Take a step that lowers the loss, if there is one, and return the loss after it."""
        point, metric, damping = parameters_to_vector(self.weights), self._metric(), self.damping
        for trial in range(1, _TRIALS + 1):
            # Cholesky reads the lower triangle alone.
            factor, failed = torch.linalg.cholesky_ex(curvature.add(metric, alpha=damping))
            if not failed:
                self._move_to(point - torch.cholesky_solve(gradient[:, None], factor)[:, 0])
                if (reached := self._loss(chunks)) < loss:
                    self.damping = max(damping / 3, _LEAST_DAMPING)
                    return reached
            damping *= 2**trial
        self._move_to(point)
        return loss

    def _move_to(self, point: Tensor) -> None:
        parts = point.split([weight.numel() for weight in self.weights])
        for weight, values in zip(self.weights, parts, strict=True):
            weight.copy_(values.view_as(weight))

    def _loss(self, chunks: Batches) -> float:
        total = self._penalty()
        for X, y in chunks:
            self.net.monitor.check()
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
