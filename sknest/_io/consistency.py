"""Check that the pieces of a stored model fit together. The schema has checked each alone."""

import numpy as np

from sknest._intervals.residual_model import FIRST_COLUMN_FEATURE
from sknest._model.ensemble import Ensemble, MemberState
from sknest._model.function_loss import FunctionLoss
from sknest._model.parts.base import Weights
from sknest._model.vote import Vote
from sknest._registry import make_solver
from sknest._solvers.base import MAX_STORED_STEPS, Solver
from sknest._training.trained_model import TrainedModel
from sknest._utils.rules import require

_FLOATS = np.float32, np.float64


def check_model(model: TrainedModel, n_features: int) -> None:
    """Raise ValueError for anything that a fit on ``n_features`` columns could not have made."""
    ensemble = model.ensemble
    require(ensemble.encoder.groups and ensemble.members, "there are no columns, or no members")
    _check_columns(ensemble, n_features)
    loss = ensemble.targets.loss
    if isinstance(loss, FunctionLoss):
        require(len(loss.slopes) == ensemble.targets.n_outputs, "a target has no slope")
    for member in ensemble.members:
        _check_member(member, ensemble)
    require(
        ensemble.votes.min() >= 0 and ensemble.votes.any(),
        "a member's vote is negative, or none has any",
    )
    for network in ensemble.waves:
        inputs = network.n_numbers, network.n_levels
        require(
            inputs == (ensemble.encoder.n_numbers, ensemble.encoder.n_levels)
            and len(network.loadings) == ensemble.targets.n_outputs,
            "the waves do not suit the columns or the targets",
        )

    importances = model.results.importances
    require(importances is None or len(importances) == n_features, "a column has no importance")
    _check_intervals(model, n_features)
    _check_posterior(model)


def _check_columns(ensemble: Ensemble, n_features: int) -> None:
    encoder = ensemble.encoder
    others = [group for group in encoder.groups if group is not encoder.text]
    used = [position for group in others for position in group.positions.tolist()]
    if encoder.text is not None:  # A column of text may have levels too.
        used += sorted(set(encoder.text.positions.tolist()) - encoder.categories.keys())
    require(len(set(used)) == len(used), "a column is of two kinds")
    require(max(used, default=0) < n_features, f"a column is not among the {n_features} of X")

    categorical_features = ensemble.problem.fixed.get("categorical_features")
    if categorical_features is None:
        agrees = not encoder.categories and encoder.text is None
    elif isinstance(categorical_features, list):
        agrees = set(categorical_features).intersection(used) <= encoder.categories.keys()
    else:
        agrees = True
    require(agrees, "categorical_features contradicts the kinds of the columns")


def _check_member(member: MemberState, ensemble: Ensemble) -> None:
    architecture = member.architecture
    architecture.check_between(ensemble.encoder, ensemble.targets.n_outputs)

    solver = make_solver(member.settings.solver)
    fixed_solver = ensemble.problem.fixed.get("solver")
    is_mixed = fixed_solver == "auto" and not solver.is_full_batch
    require(solver.name == fixed_solver or is_mixed, "it names two different solvers")

    _check_weights(member)
    _check_optimizer_state(member, solver)

    attached = {type(attachment) for attachment in architecture.attachments} - {Vote}
    require(attached == set(solver.attachments), "the solver and the attachments disagree")
    for attachment in architecture.attachments:
        attachment.check_stored(architecture.layers, member.weights)
    n_outputs = ensemble.targets.n_outputs
    vote = architecture.find(Vote)
    require(vote is None or vote.n_outputs == n_outputs, "there is not one shift for each output")


def _check_weights(member: MemberState) -> None:
    slots = list(member.architecture.slots())
    for slot in slots:
        _check_tensor(slot.name, slot.shape, member.weights)

    unknown = member.weights.keys() - {slot.name for slot in slots}
    unknown |= member.optimizer_state.keys() - {slot.name for slot in slots if slot.trained}
    require(not unknown, f"the tensors {unknown!r:.100} do not belong")


def _check_tensor(name: str, shape: tuple[int, ...], weights: Weights) -> None:
    is_count = name.endswith("batches_tracked")
    dtypes = (np.int64,) if is_count else _FLOATS
    require(
        name in weights and weights[name].shape == shape and weights[name].dtype in dtypes,
        f"{name} is missing, or is not an array of shape {shape} and the right dtype",
    )
    values = weights[name]
    require(np.isfinite(values).all(), f"{name} is not finite")
    if is_count:
        require(0 <= values <= MAX_STORED_STEPS, f"{name} is not a count of steps")
    if name.endswith("running_var"):
        require((values >= 0).all(), f"{name} is negative")


def _check_optimizer_state(member: MemberState, solver: Solver) -> None:
    for name, state in member.optimizer_state.items():
        shape = member.weights[name].shape
        expected = {key: () if key == "step" else shape for key in solver.state_names}
        has_shapes = {key: values.shape for key, values in state.items()} == expected
        has_floats = all(values.dtype in _FLOATS for values in state.values())
        require(has_shapes and has_floats, f"the optimiser's state does not suit {name}")
        solver.check_state(name, state)


def _check_intervals(model: TrainedModel, n_features: int) -> None:
    intervals = model.results.intervals
    if intervals is None:
        return
    targets = model.ensemble.targets
    n_targets = len(intervals.residual_models)
    require(
        not targets.loss.classifies and n_targets == targets.n_targets,
        "the intervals do not suit the targets",
    )
    n_known_features = FIRST_COLUMN_FEATURE + model.ensemble.encoder.width
    for residual_model in intervals.residual_models:
        last_feature = max(residual_model.features, default=0)
        require(last_feature < n_known_features, "an interval reads no column")
    if intervals.novelty:
        require(
            intervals.novelty.unknown_deviations.shape == (n_features, n_targets),
            "the tables for novel rows do not suit the columns or the intervals",
        )


def _check_posterior(model: TrainedModel) -> None:
    posterior = model.results.posterior
    if posterior is None:
        return
    posterior.check_with(model.ensemble)
    has_columns = posterior.training_box.shape[1] == model.ensemble.encoder.n_numbers
    require(has_columns, "the error bars do not suit the columns")
