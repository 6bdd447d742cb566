"""The losses in torch, and how outputs turn into predictions and scores."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Objective(nn.Module):
    """A weighted mean of one of the losses of ``sknest._kernels.losses``.

    Targets have shape (n, n_outputs), except that softmax takes one column of class indices.
    """

    def __init__(self, loss: str, quantile: float) -> None:
        super().__init__()
        self.loss, self.quantile = loss, quantile

    def per_row(self, outputs: Tensor, y: Tensor) -> Tensor:
        y = y.reshape(len(y), -1)
        if self.loss == "softmax":
            return -outputs.log_softmax(dim=1).gather(1, y.long())[:, 0]
        error = outputs - y
        if self.loss == "sigmoid":
            losses = functional.binary_cross_entropy_with_logits(outputs, y, reduction="none")
        elif self.loss == "poisson":
            losses = outputs.exp() - y * outputs
        elif self.loss == "squared_error":
            losses = error.square() / 2
        elif self.loss == "absolute_error":
            losses = error.abs()
        else:
            losses = (1 - self.quantile) * error.relu() + self.quantile * (-error).relu()
        return losses.mean(dim=1)

    def forward(self, outputs: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
        # Weights average 1 over the data. Dividing by their sum in the batch would bias the step.
        losses = self.per_row(outputs, y)
        return (losses if weight is None else losses * weight).mean()

    def link(self, outputs: Tensor) -> Tensor:
        """Turn outputs into probabilities or means."""
        if self.loss == "softmax":
            return outputs.softmax(dim=-1)
        if self.loss == "sigmoid":
            return outputs.sigmoid()
        return outputs.exp() if self.loss == "poisson" else outputs

    def assess(self, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
        """Return the mean loss, and the accuracy or R^2."""
        share = weight / weight.sum(dtype=np.float64)
        losses = self.per_row(torch.from_numpy(outputs), torch.from_numpy(y)).numpy()
        with np.errstate(all="ignore"):  # The caller reports a divergence.
            return float((share * losses).sum()), float(self._score(outputs, y, share))

    def _score(self, outputs: np.ndarray, y: np.ndarray, share: np.ndarray) -> float:
        # scikit-learn's metrics would spend longer checking their input than an epoch takes.
        if self.loss == "softmax":
            return share[outputs.argmax(axis=1) == y[:, 0]].sum()
        if self.loss == "sigmoid":
            return share[((outputs > 0) == y).all(axis=1)].sum()
        predicted, share = np.exp(outputs) if self.loss == "poisson" else outputs, share[:, None]
        unexplained = (share * (y - predicted) ** 2).sum(axis=0)
        variance = (share * (y - (share * y).sum(axis=0)) ** 2).sum(axis=0)
        varies = np.ptp(y, axis=0) > 0
        return np.where(varies, 1 - unexplained / variance, unexplained == 0).mean()
