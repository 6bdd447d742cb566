"""A fitted estimator as one torch module."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknest._migrations.state_dicts import upgrade_whole_model_state
from sknest._model import vote
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.targets import Values


class WholeModel(nn.Module):
    """Maps raw rows to probabilities or predictions, through the estimator's own members.

    The input has the columns of X, with NaN for a missing number, and for a category its position
    in ``categories_`` counted from 1 (0 for an unknown one).
    """

    target_centre: Tensor
    target_spread: Tensor

    def __init__(self, ensemble: Ensemble, members: list[nn.Module], device: str) -> None:
        super().__init__()
        self.members, self.encoder = nn.ModuleList(members), ensemble.encoder
        self.loss, self.shares_members = ensemble.targets.loss, True
        if isinstance(targets := ensemble.targets, Values):
            centre, spread, layout = targets.centre, targets.spread, []
        else:
            spread, layout = np.ones(len(targets.classes)), targets.classes.tolist()
            centre = 0 * spread
        arrays = {"target_centre": centre, "target_spread": spread}
        for index, group in enumerate(self.encoder.groups):
            arrays |= {_buffer(index, name): getattr(group, name) for name in group.constants}
            layout += group.layout
        if (derived := self.encoder.derived).n_levels:
            arrays |= {name: getattr(derived, name) for name in derived.constants}
            layout += derived.value_columns, derived.pairs, derived.n_levels
        dtype = torch.float32 if device.startswith("mps") else torch.float64
        with ordinary_torch():
            for name, array in arrays.items():
                self.register_buffer(name, torch.tensor(array, dtype=dtype, device=device))
        # Levels, classes and the order of the columns are no tensors, so their digest stands in.
        digest = hashlib.sha256(repr((layout, self.loss)).encode()).digest()
        self.register_buffer("encoding", torch.tensor([*digest], dtype=torch.uint8, device=device))
        self.register_load_state_dict_pre_hook(upgrade_whole_model_state)
        self.register_load_state_dict_pre_hook(_check_encoding)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        raw, parts = x.to(self.target_centre.dtype), []
        for index, group in enumerate(self.encoder.groups):
            buffers: Any = {name: getattr(self, _buffer(index, name)) for name in group.constants}
            parts.append(replace(group, **buffers).apply(torch, raw[:, group.positions.tolist()]))
        encoded = self.encoder.join(torch, parts)
        if (derived := self.encoder.derived).n_levels:
            buffers = {name: getattr(self, name) for name in derived.constants}
            encoded = replace(derived, **buffers).append(torch, encoded)
        encoded = nn.functional.pad(encoded, (0, self.encoder.width - encoded.shape[1]))
        each = [member(encoded.to(next(member.parameters()).dtype)) for member in self.members]
        factors, shift = vote.tally(dict(member.named_buffers()) for member in self.members)
        mean = self.loss.link(torch, sum(map(torch.mul, each, factors), shift)).to(raw.dtype)
        shape = -1, *self.target_centre.shape
        values = mean.reshape(shape) * self.target_spread + self.target_centre
        return self.loss.in_order(torch, values).reshape(shape).to(x.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shares_members": False}  # A deep copy has members of its own.


def _buffer(index: int, name: str) -> str:
    return f"columns{index}_{name}" if index else name


def _check_encoding(model: WholeModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Refuse, before anything is copied, weights that need an encoding which would stay behind."""
    for name, ours in model.named_buffers(recurse=False):
        if name.endswith("clip_range") and model.shares_members:
            state[prefix + name] = ours  # Further training widens it, and no weight depends on it.
        theirs = state.get(prefix + name, ours)
        coarser = min(ours.dtype, theirs.dtype, key=lambda dtype: dtype.itemsize)
        stays = model.shares_members or name == "encoding"
        if stays and not torch.equal(ours.to("cpu", coarser), theirs.to("cpu", coarser)):
            raise ValueError(
                f"module_ takes only weights that were trained with its own scaling, categories "
                f"and classes, but this state has another {name!r}. To take over a whole model, "
                "use copy.deepcopy on the estimator, or sknest.save and sknest.load."
            )
