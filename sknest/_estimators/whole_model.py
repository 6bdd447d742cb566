"""A fitted estimator as one torch module."""

import numpy as np
import torch
from torch import Tensor, nn

from sknest._estimators.encoder import Encoder
from sknest._estimators.scaling import LINEAR_RANGE
from sknest._estimators.targets import Classes, Values
from sknest._training.net import Net


class WholeModel(nn.Module):
    """Maps raw rows to probabilities or predictions, through the estimator's own members.

    The input has the columns of X, with NaN for a missing number, and for a category its position
    in ``categories_`` counted from 1 (0 for an unknown one).
    """

    centre: Tensor
    multiplier: Tensor
    fill: Tensor
    target_centre: Tensor
    target_spread: Tensor

    def __init__(self, encoder: Encoder, targets: Classes | Values, nets: list[Net]) -> None:
        super().__init__()
        self.members = nn.ModuleList(net.module_ for net in nets)
        self.objective, self.encoder = nets[0].criterion_, encoder
        arrays = {"centre": encoder.centre, "multiplier": encoder.multiplier, "fill": encoder.fill}
        if isinstance(targets, Values):
            arrays |= {"target_centre": targets.centre, "target_spread": targets.spread}
        else:
            ones = np.ones(len(targets.classes))
            arrays |= {"target_centre": 0 * ones, "target_spread": ones}
        device = torch.device(nets[0].device)
        dtype = torch.float32 if device.type == "mps" else torch.float64
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=dtype, device=device))
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        encoder, raw = self.encoder, x.to(self.centre.dtype)
        numbers = raw[:, encoder.numeric.tolist()]
        z = (torch.where(numbers.isnan(), self.fill, numbers) - self.centre) * self.multiplier
        if encoder.scaling == "robust":
            inner = z.clamp(-LINEAR_RANGE, LINEAR_RANGE)
            z = inner + (z - inner).sign() * (z - inner).abs().log1p()
        plain = torch.cat([z, numbers.isnan()[:, encoder.flagged.tolist()].to(z.dtype)], dim=1)
        plain = nn.functional.pad(plain, (0, encoder.n_plain - plain.shape[1]))
        encoded = torch.cat([plain, raw[:, encoder.categorical]], dim=1)
        encoded = encoded.to(next(self.members.parameters()).dtype)
        outputs = torch.stack([member(encoded) for member in self.members]).mean(dim=0)
        mean = self.objective.link(outputs).reshape(-1, *self.target_centre.shape)
        return (mean.to(raw.dtype) * self.target_spread + self.target_centre).to(x.dtype)
