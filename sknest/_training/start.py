"""Design a new model's members, check their size, and build them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sknest import _shapes
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import Draft, Part
from sknest._model.settings import Settings
from sknest._training import levenberg, memory
from sknest._training.net import Net


def untrained_nets(
    ensemble: Ensemble, sample: Sample, kinds: Iterable[type[Part]], chosen: dict[str, Any],
    settings: Settings,
) -> list[Net]:  # fmt: skip
    encoder, targets, n_members = ensemble.encoder, ensemble.targets, chosen["n_estimators"]
    y, weight = targets.encode(sample.y), sample.weight / ensemble.problem.weight_unit
    bias = targets.loss.start(y, weight, targets.n_outputs)
    one_each = not targets.loss.classifies and y.shape[1] == targets.n_outputs
    constant = np.flatnonzero(one_each & (np.ptp(y, axis=0) == 0))
    draft = Draft(chosen, encoder, bias, constant, earlier=(), width=encoder.n_numbers)
    dtype = "float32" if settings.is_stochastic else "float64"
    architecture = Architecture.design(draft, kinds, dtype)

    remedy = "Lower hidden_layer_sizes, feature_channels or n_estimators."
    _shapes.affordable(n_members * architecture.n_parameters, remedy)
    if settings.solver == "lm":
        levenberg.check_unknowns(architecture)
    memory.check_room(architecture, n_members)
    seeds = np.random.SeedSequence(ensemble.problem.seed).generate_state(n_members).tolist()
    return [Net.build(architecture, targets.loss, settings, seed) for seed in seeds]
