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
from sknest._model.waves import wave_inputs

_WAVE_ARRAYS = "frequencies", "phases", "weights", "loadings"


class WholeModel(nn.Module):
    """Maps raw rows to probabilities or predictions, through the estimator's own members.

    The input has the columns of X, with NaN for a missing number, and for a category its position
    in ``categories_`` counted from 1 (0 for an unknown one).
    """

    target_centre: Tensor
    target_spread: Tensor

    def __init__(self, ensemble: Ensemble, members: list[nn.Module], device: str) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.encoder = ensemble.encoder
        self.loss = ensemble.targets.loss
        self.members_share = ensemble.members_share
        self.n_wave_networks = len(ensemble.waves)
        self.shares_members = True  # With the estimator, which keeps an encoding of its own.

        dtype = torch.float32 if device.startswith("mps") else torch.float64
        with ordinary_torch():
            for name, array in _encoding_arrays(ensemble).items():
                self.register_buffer(name, torch.tensor(array, dtype=dtype, device=device))
        digest = _encoding_digest(ensemble)
        self.register_buffer("encoding", torch.tensor([*digest], dtype=torch.uint8, device=device))
        self.register_load_state_dict_pre_hook(upgrade_whole_model_state)
        self.register_load_state_dict_pre_hook(_check_encoding)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        dtype = self.target_centre.dtype
        encoded = self._encode(x.to(dtype))

        factors, total = vote.combine(dict(member.named_buffers()) for member in self.members)
        for member, factor in zip(self.members, factors, strict=True):
            member_dtype = next(member.parameters()).dtype
            total = total + member(encoded.to(member_dtype)) * (factor * self.members_share)
        for index in range(self.n_wave_networks):
            total = total + self._wave_outputs(index, encoded)

        shape = -1, *self.target_centre.shape
        scaled = self.loss.link(torch, total).to(dtype).reshape(shape)
        values = scaled * self.target_spread + self.target_centre
        return self.loss.sort_quantiles(torch, values).reshape(shape).to(x.dtype)

    def _wave_outputs(self, index: int, encoded: Tensor) -> Tensor:
        frequencies, phases, weights, loadings = (
            getattr(self, f"waves{index}_{name}") for name in _WAVE_ARRAYS
        )
        inputs = wave_inputs(torch, encoded, self.encoder.n_numbers, self.encoder.n_levels)
        return torch.sin(inputs @ frequencies.T + phases) @ weights.T @ loadings.T

    def _encode(self, x: Tensor) -> Tensor:
        """Run the encoder in torch, with this module's buffers in place of its arrays."""
        encoded_groups = []
        for index, group in enumerate(self.encoder.groups):
            buffers = {name: getattr(self, _buffer_name(index, name)) for name in group.constants}
            columns = x[:, group.positions.tolist()]
            encoded_groups.append(replace(group, **buffers).apply(torch, columns))
        encoded = self.encoder.join(torch, encoded_groups)
        derived = self.encoder.derived
        if derived.n_levels:
            buffers = {name: getattr(self, name) for name in derived.constants}
            encoded = replace(derived, **buffers).append(torch, encoded)
        return nn.functional.pad(encoded, (0, self.encoder.width - encoded.shape[1]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shares_members": False}  # A deep copy has members of its own.


def _buffer_name(group_index: int, name: str) -> str:
    return f"columns{group_index}_{name}" if group_index else name


def _encoding_arrays(ensemble: Ensemble) -> dict[str, np.ndarray]:
    """Return the numbers outside the members, by the name of their buffer."""
    targets = ensemble.targets
    if isinstance(targets, Values):
        arrays = {"target_centre": targets.centre, "target_spread": targets.spread}
    else:
        n_classes = len(targets.classes)
        arrays = {"target_centre": np.zeros(n_classes), "target_spread": np.ones(n_classes)}
    for index, group in enumerate(ensemble.encoder.groups):
        arrays |= {_buffer_name(index, name): getattr(group, name) for name in group.constants}
    derived = ensemble.encoder.derived
    if derived.n_levels:
        arrays |= {name: getattr(derived, name) for name in derived.constants}
    for index, network in enumerate(ensemble.waves):
        arrays |= {f"waves{index}_{name}": getattr(network, name) for name in _WAVE_ARRAYS}
    return arrays


def _encoding_digest(ensemble: Ensemble) -> bytes:
    """Hash what no tensor holds: the classes, the levels, the order of the columns and the loss."""
    targets = ensemble.targets
    layout = [] if isinstance(targets, Values) else targets.classes.tolist()
    for group in ensemble.encoder.groups:
        layout += group.layout
    derived = ensemble.encoder.derived
    if derived.n_levels:
        layout += [derived.value_columns, derived.pairs, derived.n_levels]
    if ensemble.waves:
        layout.append(ensemble.members_share)
    return hashlib.sha256(repr((layout, targets.loss)).encode()).digest()


def _check_encoding(model: WholeModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Refuse, before anything is copied, weights that need an encoding which cannot be loaded.

    Loading changes neither the estimator's encoder, nor anything that the digest stands for.
    """
    for name, current in model.named_buffers(recurse=False):
        if not model.shares_members and name != "encoding":
            continue
        if name.endswith("clip_range"):  # Further training widens it, and no weight depends on it.
            state[prefix + name] = current
        loaded = state.get(prefix + name, current)
        coarser = min(current.dtype, loaded.dtype, key=lambda dtype: dtype.itemsize)
        if not torch.equal(current.to("cpu", coarser), loaded.to("cpu", coarser)):
            raise ValueError(
                f"module_ takes only weights that were trained with its own scaling, categories "
                f"and classes, but this state has another {name!r}. To take over a whole model, "
                "use copy.deepcopy on the estimator, or sknest.save and sknest.load."
            )
