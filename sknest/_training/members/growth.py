"""Let a model take in what a later call brings: wider ranges, and new levels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from sknest._data.columns.base import ColumnContext
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.member import tensors
from sknest._training.members.net import Net
from sknest._training.members.store import MemberStore
from sknest._training.text.later_rows import with_later_rows
from sknest._training.trained_model import TrainedModel
from sknest._utils.warn import already_warned


def can_continue(model: TrainedModel, sample: Sample) -> bool:
    """Tell whether the members can train on these rows, or new ones have to be built."""
    if model.solver.can_add_levels:
        return True
    encoder = model.ensemble.encoder
    encoder.parse(sample.table)  # A table is parsed once, so its warnings must come now.
    with already_warned():  # Training will extend the encoder again.
        extended = _extended_encoder(encoder, model.ensemble, sample, more_to_come=False)
    return extended.n_levels == encoder.n_levels


def _extended_encoder(
    encoder: Encoder, ensemble: Ensemble, sample: Sample, more_to_come: bool
) -> Encoder:
    context = ColumnContext(
        table=sample.table,
        rows=sample.rows,
        weight=None,
        y=sample.y,
        classifies=ensemble.targets.loss.classifies,
        params=ensemble.problem.fixed,
        more_to_come=more_to_come,
    )
    return encoder.extended(context)


def grow_model(store: MemberStore, sample: Sample, more_to_come: bool) -> None:
    """Extend the encoder of a store that is training, and give its nets rows for new levels.

    A new level starts as an unknown one, so no prediction changes until it is trained.
    """
    old_encoder = store.encoder
    old_encoder.warn_of_lost_columns(sample.table)
    encoder = _extended_encoder(old_encoder, store.committed.ensemble, sample, more_to_come)
    targets = store.committed.ensemble.targets
    encoder = with_later_rows(encoder, sample, targets, may_replace=not more_to_come)
    store.encoder = encoder
    if encoder.n_levels == old_encoder.n_levels:
        return
    larger: dict[Architecture, Architecture] = {}  # Members that shared one still do.
    with ordinary_torch():
        for net in store.nets:
            old = net.architecture
            if old not in larger:
                parts = tuple(part.with_more_levels(encoder) for part in old.parts)
                larger[old] = replace(old, parts=parts)
            _grow_net(net, larger[old])


def _grow_net(net: Net, larger: Architecture) -> None:
    was_unedited = net.edited_layer() is None
    named_tensors = tensors(net.module_)
    shapes = {slot.name: slot.shape for slot in net.architecture.slots()}
    for old_part, new_part in zip(net.architecture.parts, larger.parts, strict=True):
        for name, sources in old_part.row_sources(new_part).items():
            tensor = named_tensors.get(name)
            if tensor is None or tensor.shape != shapes[name]:
                raise ValueError(
                    f"These rows have new levels, which need more rows in {name}, but a member "
                    "has another layer in its place. Undo that, or call fit with warm_start=False."
                )
            _grow_tensor(tensor, sources, net.optimizer_)
    net.module__architecture = larger
    net.module_.architecture = larger
    if was_unedited:
        net.record_outline()


def _grow_tensor(tensor: Tensor, sources: np.ndarray, optimizer: Optimizer) -> None:
    """The tensor stays the same object, so that an optimiser which a user has set keeps it."""
    if tensor in optimizer.state:
        state = dict(optimizer.state[tensor])
        for key, value in state.items():
            if isinstance(value, Tensor) and value.shape == tensor.shape:
                state[key] = _take_rows(value, sources)
        optimizer.state[tensor] = state
    tensor.data = _take_rows(tensor.data, sources)
    tensor.grad = None


def _take_rows(table: Tensor, sources: np.ndarray) -> Tensor:
    """Return the rows that ``sources`` names. The source -1 gives a row of zeros."""
    padded = torch.cat([table, torch.zeros_like(table[:1])])
    return padded[torch.from_numpy(sources).to(table.device)]
