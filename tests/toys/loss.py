"""A loss with a parameter, a check of y, two outputs for each target, a start and a link."""

from dataclasses import dataclass

import numpy as np

from sknest._model.losses import Loss


@dataclass(frozen=True)
class Gaussian(Loss):
    """The outputs are a mean and the logarithm of its deviation."""

    least_deviation: float = 0.05

    def value(self, outputs, y):
        deviation = outputs[:, 1:].exp() + self.least_deviation
        return deviation.log() + ((outputs[:, :1] - y) / deviation).square() / 2

    def link(self, xp, outputs):
        return outputs[:, :1]

    def check_y(self, y, name):
        if y.ndim > 1:
            raise ValueError("This loss takes one target.")

    def n_outputs(self, n_targets):
        return 2

    def start(self, y, weight, n_outputs):
        return np.array([0.0, -0.5])
