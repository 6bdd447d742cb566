"""A member's squared error, with the gradient and the curvature that solver="lm" needs."""

from collections.abc import Callable

import torch
from skorch import NeuralNet
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from sknest._rows.batches import Batches
from sknest._solvers.jacobian import jacobians
from sknest.nn._maps import GridMap
from sknest.nn._spline import Spline

_JACOBIAN_CELLS = 2**21
_BAND_ROWS = 128  # Rows of the curvature that are multiplied out at once.


class LeastSquaresProblem:
    """The training loss as a function of ``weights``, whose numbers are the unknowns."""

    def __init__(
        self,
        net: NeuralNet,
        weights: list[Tensor],
        batches: Batches,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.net = net
        self.weights = weights
        self.check_cancelled = check_cancelled
        n_unknowns = sum(weight.numel() for weight in weights)
        chunk_rows = min(net.architecture.chunk_rows, _JACOBIAN_CELLS // n_unknowns)
        self.chunks = Batches(batches.rows, chunk_rows, batches.device)

    def loss(self) -> float:
        n_rows = len(self.chunks.order)
        total = self._penalty()
        for X, y in self.chunks:
            self.check_cancelled()
            total = total + self.net.get_loss(self.net.infer(X), y, X) * len(y) / n_rows
        return float(total)

    def linearize(self) -> tuple[float, Tensor, Tensor]:
        """Return the loss, its gradient, and the lower triangle of its Gauss-Newton curvature."""
        decay = self._decay()
        loss = self._penalty()
        gradient = decay * parameters_to_vector(self.weights).detach()
        curvature = torch.diag(decay)

        member = self.net.module_.train()
        n_terms = len(self.chunks.order) * member.architecture.layers.sizes[-1]
        for X, y in self.chunks:
            scale = (X["weight"] / n_terms).sqrt()
            linearized = jacobians(member, self.weights, X["X"], scale)
            targets = y.reshape(len(y), -1).T
            for (output, jacobian), target in zip(linearized, targets, strict=True):
                self.check_cancelled()
                residual = scale * (output - target)
                loss = loss + residual @ residual / 2
                gradient.addmv_(jacobian, residual)
                # torch has no symmetric product. Bands skip most of the upper triangle.
                for start in range(0, len(jacobian), _BAND_ROWS):
                    stop = start + _BAND_ROWS
                    curvature[start:stop, :stop].addmm_(jacobian[start:stop], jacobian[:stop].T)
        return float(loss), gradient, curvature

    def metric(self) -> Tensor:
        """Return the matrix that measures a step: by its length, or on a grid by its bending too.

        Grids then take their rough shape first and their detail as the damping falls, and a value
        that no row reaches follows its neighbours.
        """
        grids: dict[Tensor, GridMap | Spline] = {
            module.values: module
            for module in self.net.module_.modules()
            if isinstance(module, GridMap | Spline)
        }
        blocks = []
        for weight in self.weights:
            if weight in grids:
                gap = grids[weight].span_width
                n_values = weight.shape[-1]
                identity = torch.diag(weight.new_ones(n_values))
                second_differences = identity.diff(n=2, dim=0) / gap**2
                block = gap * (identity + second_differences.T @ second_differences)
                blocks += [block] * (weight.numel() // n_values)
            else:
                blocks.append(torch.diag(weight.new_ones(weight.numel())))
        return torch.block_diag(*blocks)

    def _penalty(self) -> Tensor:
        return self._decay() @ parameters_to_vector(self.weights).detach().square() / 2

    def _decay(self) -> Tensor:
        """Return the weight decay of each unknown."""
        matrices = {layer.weight for layer in self.net.module_.network.linears}
        decay = self.net.settings.weight_decay
        return parameters_to_vector(
            torch.full_like(weight, decay if weight in matrices else 0.0) for weight in self.weights
        )
