"""Design a new model's members, check their size, and build them."""

from dataclasses import replace
from functools import cache

import numpy as np

from sknest._data.sample import Sample
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble, as_stored
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Loss
from sknest._model.parts.base import PartContext
from sknest._model.parts.modes import MAX_PLAIN_OUTPUTS, OutputModes
from sknest._model.parts.trend import clear_trends
from sknest._model.targets import Values
from sknest._model.vote import Vote
from sknest._registry import PARTS, make_solver
from sknest._solvers.base import Params
from sknest._training.encoding import Subsample
from sknest._training.members.derived_codes import add_derived_codes
from sknest._training.members.net import Net
from sknest._training.members.store import MemberStore
from sknest._training.plan import Plan
from sknest._training.resources import memory
from sknest._training.trained_model import TrainedModel
from sknest._utils import shapes


def build_members(
    ensemble: Ensemble, plan: Plan, sample: Sample, subsample: Subsample
) -> MemberStore:
    """Give an ensemble that has no members those of the plan, untrained."""
    subsample = add_derived_codes(subsample, ensemble.targets, plan.member_params)
    loss = ensemble.targets.loss
    problem = replace(ensemble.problem, fixed=fixed_parameters(plan.member_params, loss))
    ensemble = replace(ensemble, encoder=subsample.encoder, problem=problem)

    architectures = _design(ensemble, plan.member_params, sample, subsample)
    plan.solver.check_size(architectures, len(sample.y))
    _check_size(architectures)

    seeds = np.random.SeedSequence(problem.seed).generate_state(len(architectures)).tolist()
    nets = []
    for index, architecture in enumerate(architectures):
        net = Net.build(architecture, loss, plan.settings[index], seeds[index])
        with ordinary_torch():
            net.solver.initialize(net, plan.member_params[index])
        nets.append(net)
    return MemberStore(TrainedModel(ensemble), nets)


def fixed_parameters(member_params: list[Params], loss: Loss) -> Params:
    """Return the parameters that a later call cannot change, with "auto" where members differ."""
    names = ["scaling", "categorical_features", "text_features", "monotonic_cst"]
    names += ["solver", "loss", *vars(loss)]
    for record in PARTS.values():
        names += record.kind.parameters

    first = member_params[0]
    fixed = {}
    for name in names:
        if name not in first:  # The classifier has no parameter for its loss.
            continue
        is_shared = all(params[name] == first[name] for params in member_params)
        fixed[name] = as_stored(first[name]) if is_shared else "auto"
    return fixed


def _design(
    ensemble: Ensemble, member_params: list[Params], sample: Sample, subsample: Subsample
) -> list[Architecture]:
    """Return each member's architecture. The members of a recipe share one."""
    encoder = ensemble.encoder
    targets = ensemble.targets
    y = targets.encode(sample.y)
    weight = sample.weight / ensemble.problem.weight_unit
    output_bias = targets.loss.start(y, weight, targets.n_outputs)
    has_output_per_target = not targets.loss.classifies and y.shape[1] == targets.n_outputs
    constant_outputs = np.flatnonzero(has_output_per_target & (np.ptp(y, axis=0) == 0))
    directions = encoder.directions(member_params[0]["monotonic_cst"])

    @cache
    def find_trends() -> np.ndarray:
        numbers = subsample.X[:, : encoder.n_numbers]
        scaled_targets = targets.encode(subsample.y).T
        return np.array([clear_trends(numbers, y, subsample.weight) for y in scaled_targets])

    @cache
    def find_modes(max_modes: int) -> OutputModes:
        assert isinstance(targets, Values)
        return OutputModes.find(y, weight, targets.spread.ravel(), max_modes)

    part_kinds = [record.kind for record in PARTS.values()]
    by_recipe = {}
    for params in member_params:
        if params["recipe"] in by_recipe:
            continue
        solver = make_solver(params["solver"])
        context = PartContext(
            params=params,
            options=solver.part_options,
            encoder=encoder,
            n_rows=ensemble.problem.n_rows,
            streamed=ensemble.problem.streamed,
            loss=targets.loss,
            trends=find_trends,
            y=y,
            weight=weight,
            output_bias=output_bias,
            constant_outputs=constant_outputs,
            directions=directions,
            earlier=(),
            width=encoder.n_numbers,
        )
        if solver.part_options.max_modes and targets.n_outputs > MAX_PLAIN_OUTPUTS:
            modes = find_modes(solver.part_options.max_modes)
            context = context._replace(
                modes=modes,
                output_bias=np.zeros(len(modes.projection)),
                constant_outputs=np.flatnonzero(~modes.projection.any(axis=1)),
            )
        attachment_kinds = [*solver.attachments, Vote]
        by_recipe[params["recipe"]] = Architecture.design(
            context, part_kinds, attachment_kinds, solver.dtype
        )
    return [by_recipe[params["recipe"]] for params in member_params]


def _check_size(architectures: list[Architecture]) -> None:
    layers = architectures[0].layers  # A grid's knots count here, though they are no parameters.
    n_functions = sum(sum(each.layers.function_counts) for each in architectures)
    shapes.check_nesting(layers.activation_layer_sizes, layers.height, n_functions)
    remedy = "Lower hidden_layer_sizes, feature_channels or n_estimators."
    shapes.affordable(sum(each.n_parameters for each in architectures), remedy)
    memory.check_free_memory(architectures)
