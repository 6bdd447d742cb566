"""Two solvers: one that brings a torch optimiser, and one that takes its own steps."""

import torch

from sknest._solvers.base import FullBatchSolver, OptimizerSpec, StochasticSolver


class Momentum(StochasticSolver):
    """It refuses something, has an automatic value and an unused parameter, and stores a state."""

    name = "momentum"
    state_names = ("momentum_buffer",)

    def check_params(self, user_params):
        if user_params["batch_norm"]:
            raise ValueError("This solver takes no batch norm.")

    def unused_parameters(self, params):
        return ["weight_decay"] if params["weight_decay"] else []

    def auto_values(self, user_params, recipe, size):
        return {"learning_rate_init": 0.0123}

    def optimizer(self, settings):
        return OptimizerSpec(torch.optim.SGD, settings.learning_rate_init, {"momentum": 0.9})


class SignDescent(FullBatchSolver):
    """Steps against the sign of the whole gradient, and halves its step when the loss rises."""

    name = "sign"

    step_size = 0.05
    last_loss = float("inf")

    def optimizer(self, settings):
        return OptimizerSpec(torch.optim.SGD, 1.0, {})

    def iterate(self, net, batches, check_cancelled):
        net.module_.zero_grad()
        loss = sum(net.get_loss(net.infer(X), y, X) * len(y) for X, y in batches)
        loss = loss / len(batches.order)
        loss.backward()
        if loss > self.last_loss:
            self.step_size /= 2
        self.last_loss = loss.item()
        self.converged = self.step_size < 0.01
        for weight in net.module_.parameters():
            weight.data -= self.step_size * weight.grad.sign()
        return self.last_loss
