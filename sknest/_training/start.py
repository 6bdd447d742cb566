"""Design a new model's members, check their size, and build them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from sknest import _shapes
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import Draft, Part
from sknest._model.settings import Settings
from sknest._training import levenberg, memory
from sknest._training.net import Net


class Glimpse:
    """Some of the training rows, encoded only if something asks for them."""

    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        self.encoder, self.table = encoder, sample.table
        n_rows, most = len(sample.y), min(20_000, max(2**22 // encoder.width, 100))
        drawn = np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)
        chosen = np.sort(drawn)
        self.rows = np.arange(self.table.shape[0])[sample.rows][chosen]
        self.y, self.weight = sample.y[chosen], sample.weight[chosen] / sample.weight.max()

    @cached_property
    def X(self) -> np.ndarray:
        return self.encoder.dense(self.table, self.rows)


def untrained_nets(
    ensemble: Ensemble, sample: Sample, kinds: Iterable[type[Part]], chosen: dict[str, Any],
    settings: Settings, glimpse: Glimpse,
) -> list[Net]:  # fmt: skip
    encoder, targets, n_members = ensemble.encoder, ensemble.targets, chosen["n_estimators"]
    y, weight = targets.encode(sample.y), sample.weight / ensemble.problem.weight_unit
    bias = targets.loss.start(y, weight, targets.n_outputs)
    one_each = not targets.loss.classifies and y.shape[1] == targets.n_outputs
    constant = np.flatnonzero(one_each & (np.ptp(y, axis=0) == 0))

    def examples() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return glimpse.X, targets.encode(glimpse.y), glimpse.weight

    draft = Draft(chosen, encoder, targets.loss, examples, bias, constant, (), encoder.n_numbers)
    dtype = "float32" if settings.is_stochastic else "float64"
    architecture = Architecture.design(draft, kinds, dtype)

    remedy = "Lower hidden_layer_sizes, feature_channels or n_estimators."
    _shapes.affordable(n_members * architecture.n_parameters, remedy)
    if settings.solver == "lm":
        levenberg.check_unknowns(architecture)
    memory.check_room(architecture, n_members)
    seeds = np.random.SeedSequence(ensemble.problem.seed).generate_state(n_members).tolist()
    return [Net.build(architecture, targets.loss, settings, seed) for seed in seeds]
