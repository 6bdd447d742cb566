"""Run trained members in float64, so that a row's result does not depend on its batch."""

import copy
from collections.abc import Callable

import numpy as np
import torch

from sknest._training.isolation import ordinary_torch
from sknest._training.layout import Layout
from sknest._training.member import Member

Forward = Callable[[np.ndarray], np.ndarray]
_BATCH = 128


def compiled_forward(layout: Layout, n_rows: int) -> Forward:
    params = layout.gather(1, np.float64)

    def forward(X: np.ndarray) -> np.ndarray:
        scratch = layout.scratch(min(n_rows, _BATCH), np.float64)
        return layout.outputs(params, *scratch, X, np.arange(len(X)))

    return forward


def torch_forward(member: Member, device: torch.device) -> Forward:
    if device.type == "mps":  # It has no float64.
        device = torch.device("cpu")
    with ordinary_torch(grad=False):
        module = copy.deepcopy(member).to(device).double().eval()

    def forward(X: np.ndarray) -> np.ndarray:
        with ordinary_torch(grad=False):
            return module(torch.from_numpy(X).to(device)).cpu().numpy()

    return forward
