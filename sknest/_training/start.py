"""Design a new model's members, check their size, and build them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sknest import _shapes
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import Draft, Part
from sknest._model.parts.trend import MOST_TARGETS, clear_trends
from sknest._model.settings import Settings
from sknest._model.targets import Values
from sknest._training import levenberg, memory
from sknest._training.net import Net

_MOST_SKEW = 30  # Spreads. A value further out is an outlier, whatever the line says.


class Glimpse:
    """Some of the training rows, encoded only if something asks for them."""

    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        self.encoder, self.sample, self.table = encoder, sample, sample.table
        n_rows, most = len(sample.y), min(20_000, max(2**22 // encoder.width, 100))
        drawn = np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)
        chosen = np.sort(drawn)
        self.rows = np.arange(self.table.shape[0])[sample.rows][chosen]
        self.y, self.weight = sample.y[chosen], sample.weight[chosen] / sample.weight.max()

    @cached_property
    def X(self) -> np.ndarray:
        return self.encoder.dense(self.table, self.rows)


def with_straight_columns_linear(glimpse: Glimpse, targets: Values) -> Glimpse:
    """Robust scaling would bend a line in a skewed column. Spare the columns that have one."""
    encoder = glimpse.encoder
    if not targets.loss.predicts_y or targets.n_outputs > MOST_TARGETS:
        return glimpse
    groups = list(encoder.groups)
    for index, group, first in encoder.numbers_with_knots():
        if not len(group.linear_range):
            continue
        excess = np.abs(group.quantiles).max(axis=1) - group.linear_range[: len(group.quantiles)]
        if len(skewed := np.flatnonzero((excess > 0) & (excess < np.log(_MOST_SKEW)))):
            trial = replace(
                encoder, groups=(*groups[:index], group.kept_linear(skewed), *groups[index + 1 :])
            )
            X = trial.dense(glimpse.table, glimpse.rows)[:, : encoder.n_numbers]
            slopes = [clear_trends(X, y, glimpse.weight) for y in targets.encode(glimpse.y).T]
            straight = np.any(slopes, axis=0)[first + skewed]
            groups[index] = group.kept_linear(skewed[straight])
    return Glimpse(replace(encoder, groups=tuple(groups)), glimpse.sample)


def untrained_nets(
    ensemble: Ensemble, glimpse: Glimpse, kinds: Iterable[type[Part]], chosen: dict[str, Any],
    settings: Settings,
) -> list[Net]:  # fmt: skip
    encoder, targets, n_members = ensemble.encoder, ensemble.targets, chosen["n_estimators"]
    y, weight = (
        targets.encode(glimpse.sample.y),
        glimpse.sample.weight / ensemble.problem.weight_unit,
    )
    bias = targets.loss.start(y, weight, targets.n_outputs)
    one_each = not targets.loss.classifies and y.shape[1] == targets.n_outputs
    constant = np.flatnonzero(one_each & (np.ptp(y, axis=0) == 0))

    def examples() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return glimpse.X, targets.encode(glimpse.y), glimpse.weight

    draft = Draft(chosen, encoder, targets.loss, examples, bias, constant, (), encoder.n_numbers)
    dtype = "float32" if settings.is_stochastic else "float64"
    architecture = Architecture.design(draft, kinds, dtype)

    layers = architecture.layers  # A grid's fixed knots are stored, though they are no parameters.
    n_functions = n_members * sum(layers.function_counts)
    _shapes.check_nesting(layers.activation_layer_sizes, layers.height, n_functions)
    remedy = "Lower hidden_layer_sizes, feature_channels or n_estimators."
    _shapes.affordable(n_members * architecture.n_parameters, remedy)
    if settings.solver == "lm":
        levenberg.check_unknowns(architecture)
    memory.check_room(architecture, n_members)
    seeds = np.random.SeedSequence(ensemble.problem.seed).generate_state(n_members).tolist()
    return [Net.build(architecture, targets.loss, settings, seed) for seed in seeds]
