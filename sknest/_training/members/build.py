"""Design a new model's members, check their size, and build them."""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from sknest._data.derived import Derived, choose_pairs
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import Part, PartContext
from sknest._model.parts.trend import MOST_TARGETS, clear_trends
from sknest._model.settings import Settings
from sknest._model.targets import Values
from sknest._solvers import lm_optimizer
from sknest._surrogate import training
from sknest._training.members.net import Net
from sknest._training.resources import memory
from sknest._utils import shapes

_MOST_SKEW = 30  # Spreads. A value further out is an outlier, whatever the line says.


class Subsample:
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


def with_straight_columns_linear(subsample: Subsample, targets: Values) -> Subsample:
    """Robust scaling would bend a line in a skewed column. Spare the columns that have one."""
    encoder = subsample.encoder
    if not targets.loss.predicts_y or targets.n_outputs > MOST_TARGETS:
        return subsample
    groups = list(encoder.groups)
    for index, group, first in encoder.numbers_with_knots():
        if not len(group.linear_range):
            continue
        excess = np.abs(group.quantiles).max(axis=1) - group.linear_range[: len(group.quantiles)]
        if len(skewed := np.flatnonzero((excess > 0) & (excess < np.log(_MOST_SKEW)))):
            trial = replace(
                encoder, groups=(*groups[:index], group.kept_linear(skewed), *groups[index + 1 :])
            )
            X = trial.dense(subsample.table, subsample.rows)[:, : encoder.n_numbers]
            slopes = [clear_trends(X, y, subsample.weight) for y in targets.encode(subsample.y).T]
            straight = np.any(slopes, axis=0)[first + skewed]
            groups[index] = group.kept_linear(skewed[straight])
    return Subsample(replace(encoder, groups=tuple(groups)), subsample.sample)


def with_derived_codes(subsample: Subsample, choices: list[dict[str, Any]]) -> Subsample:
    """Let the encoder make the further codes that some member will read."""
    encoder, derived, sample = subsample.encoder, Derived(), subsample.sample
    if any(chosen["value_embeddings"] for chosen in choices) and len(encoder.knots):
        ordered = np.flatnonzero(encoder.directions(choices[0]["monotonic_cst"]))
        numbers = encoder.columns_with_knots(subsample.table, subsample.rows)
        derived = derived.with_values(numbers, ordered)
    pairs = choose_pairs(encoder.n_numbers, encoder.n_levels)
    if any(chosen["target_statistics"] for chosen in choices) and pairs:
        derived = derived.with_pairs(encoder.encode(sample.table, sample.rows, "float32"), pairs)
    return Subsample(replace(encoder, derived=derived), sample) if derived.n_levels else subsample


def untrained_nets(
    ensemble: Ensemble,
    sample: Sample,
    subsample: Subsample,
    kinds: list[type[Part]],
    choices: list[dict[str, Any]],
) -> list[Net]:
    """Build one member from each set of resolved parameters."""
    encoder, targets = ensemble.encoder, ensemble.targets
    y, weight = targets.encode(sample.y), sample.weight / ensemble.problem.weight_unit
    bias = targets.loss.start(y, weight, targets.n_outputs)
    one_each = not targets.loss.classifies and y.shape[1] == targets.n_outputs
    constant = np.flatnonzero(one_each & (np.ptp(y, axis=0) == 0))

    @cache
    def trends() -> np.ndarray:
        X, scaled = subsample.X[:, : encoder.n_numbers], targets.encode(subsample.y)
        return np.array([clear_trends(X, each, subsample.weight) for each in scaled.T])

    directions = encoder.directions(choices[0]["monotonic_cst"])
    designs = {}
    for name, chosen in {chosen["recipe"]: chosen for chosen in choices}.items():
        settings = Settings.of(chosen)
        context = PartContext(
            params=chosen,
            encoder=encoder,
            n_rows=ensemble.problem.n_rows,
            streamed=ensemble.problem.streamed,
            loss=targets.loss,
            trends=trends,
            y=y,
            weight=weight,
            output_bias=bias,
            constant_outputs=constant,
            directions=directions,
            earlier=(),
            width=encoder.n_numbers,
        )
        dtype = "float32" if settings.is_stochastic else "float64"
        designs[name] = Architecture.design(context, kinds, dtype), targets.loss, settings
        if settings.solver == "lm":
            lm_optimizer.check_unknowns(designs[name][0])
    members = [designs[chosen["recipe"]] for chosen in choices]
    _check_size([architecture for architecture, *_ in members])
    seeds = np.random.SeedSequence(ensemble.problem.seed).generate_state(len(members)).tolist()
    nets = [Net.build(*design, seed) for design, seed in zip(members, seeds, strict=True)]
    for net, chosen in zip(nets, choices, strict=True):
        if "sketch" in chosen:
            training.draw_start(net, chosen["sketch"])
    return nets


def _check_size(architectures: list[Architecture]) -> None:
    layers = architectures[0].layers  # A grid's fixed knots are stored, though not parameters.
    n_functions = sum(sum(each.layers.function_counts) for each in architectures)
    shapes.check_nesting(layers.activation_layer_sizes, layers.height, n_functions)
    remedy = "Lower hidden_layer_sizes, feature_channels or n_estimators."
    shapes.affordable(sum(each.n_parameters for each in architectures), remedy)
    memory.check_room(architectures)
