"""Let a model take in what a later call brings: wider ranges, and new levels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sknest._data.columns.base import ColumnContext
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.member import tensors
from sknest._training.members.net import Net
from sknest._training.members.store import MemberStore
from sknest._training.trained_model import TrainedModel
from sknest._utils.warn import already_warned


def can_continue(model: TrainedModel, sample: Sample) -> bool:
    """Tell whether the members can train on these rows, or new ones have to be built."""
    if model.solver.can_add_levels:
        return True
    encoder = model.ensemble.encoder
    encoder.parse(sample.table)  # A table is parsed once, so its warnings must come now.
    with already_warned():  # Training will extend the encoder again.
        extended = extended_encoder(encoder, model.ensemble, sample, more_to_come=False)
    return extended.n_levels == encoder.n_levels


def extended_encoder(
    encoder: Encoder, ensemble: Ensemble, sample: Sample, more_to_come: bool
) -> Encoder:
    classifies, params = ensemble.targets.loss.classifies, ensemble.problem.fixed
    context = ColumnContext(
        sample.table, sample.rows, None, sample.y, classifies, params, more_to_come
    )
    return encoder.extended(context)


def extend(store: MemberStore, sample: Sample, more_to_come: bool) -> None:
    """Extend the encoder of a roster that is training, and give its nets rows for new levels.

    A new level starts as an unknown one, so no prediction changes until it is trained.
    """
    before = store.encoder
    before.warn_of_lost_columns(sample.table)
    store.encoder = encoder = extended_encoder(
        before, store.committed.ensemble, sample, more_to_come
    )
    if encoder.n_levels == before.n_levels:
        return
    designs: dict[Architecture, Architecture] = {}  # Members that shared one still do.
    with ordinary_torch():
        for net in store.nets:
            if (old := net.architecture) not in designs:
                parts = tuple(part.with_more_levels(encoder) for part in old.parts)
                designs[old] = replace(old, parts=parts)
            _grow(net, designs[old])


def _grow(net: Net, design: Architecture) -> None:
    """The tensors stay the same objects, so that an optimiser which a user has set keeps them."""
    is_unaltered, named = net.edited_layer() is None, tensors(net.module_)
    shapes = {slot.name: slot.shape for slot in net.architecture.slots()}
    for old, new in zip(net.architecture.parts, design.parts, strict=True):
        for name, sources in old.row_sources(new).items():
            if name not in named or named[name].shape != shapes[name]:
                raise ValueError(
                    f"These rows have new levels, which need more rows in {name}, but a member "
                    "has another layer in its place. Undo that, or call fit with warm_start=False."
                )
            tensor, state = named[name], net.optimizer_.state
            if tensor in state:
                state[tensor] = {
                    key: _take_rows(value, sources) if _is_like(value, tensor) else value
                    for key, value in state[tensor].items()
                }
            tensor.data, tensor.grad = _take_rows(tensor.data, sources), None
    net.module__architecture = net.module_.architecture = design
    if is_unaltered:
        net.record_outline()


def _is_like(value: object, tensor: Tensor) -> bool:
    return isinstance(value, Tensor) and value.shape == tensor.shape


def _take_rows(table: Tensor, sources: np.ndarray) -> Tensor:
    """The source -1 gives a row of zeros."""
    padded = torch.cat([table, torch.zeros_like(table[:1])])
    return padded[torch.from_numpy(sources).to(table.device)]
