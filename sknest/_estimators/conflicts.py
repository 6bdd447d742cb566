"""Refuse parameters that cannot go together, and warn of those that have no effect."""

from collections.abc import Iterator

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._model.losses import SquaredError
from sknest._model.parts.statistics import MAX_MEANS
from sknest._model.targets import Classes, Targets
from sknest._registry import make_solver
from sknest._solvers.base import Params, Solver
from sknest._utils.warn import warn

_LEAVE_AT_AUTO = 'Leave it at "auto".'
_LOSS_OF_PARAMETER = {"quantile": "quantile", "power": "tweedie"}


def check_conflicts(
    user_params: Params, solver: Solver, ensemble: Ensemble, one_pass: bool
) -> None:
    """``user_params`` are the estimator's parameters without those left at "auto"."""
    solver.check_params(user_params)
    if solver.needs_squared_error and type(ensemble.targets.loss) is not SquaredError:
        raise ValueError(
            f'solver="{solver.name}" minimises squares, so it cannot use '
            f'loss={user_params["loss"]!r}. Use loss="squared_error", or solver="lbfgs".'
        )
    if one_pass and user_params.get("early_stopping"):
        raise ValueError(
            f"partial_fit makes one pass, and cannot use early_stopping=True. {_LEAVE_AT_AUTO}"
        )
    if one_pass and solver.is_full_batch:
        raise ValueError(
            f"partial_fit cannot continue a model of solver={solver.name!r}. Call fit."
        )
    if user_params["monotonic_cst"]:
        _check_monotonic_cst(user_params, ensemble.targets)
    if user_params.get("target_statistics"):
        _check_target_statistics(ensemble)
    if user_params["batch_norm"] and user_params.get("batch_size") == 1:
        raise ValueError("batch_norm=True needs a batch_size of at least 2; got 1. Raise it.")


def _check_monotonic_cst(user_params: Params, targets: Targets) -> None:
    if isinstance(targets, Classes) and (targets.indicator_dtype or len(targets.classes) > 2):
        noun = "labels" if targets.indicator_dtype else "classes"
        raise ValueError(
            "monotonic_cst is for regression and for two classes, but y has "
            f"{len(targets.classes)} {noun}. Leave it out, or fit one model for each with "
            "OneVsRestClassifier."
        )
    activation_init = user_params.get("activation_init", "relu")
    if activation_init != "relu":
        raise ValueError(
            f"monotonic_cst cannot hold with activation_init={activation_init!r}, only with "
            "'relu'. Leave activation_init at \"auto\"."
        )


def _check_target_statistics(ensemble: Ensemble) -> None:
    if ensemble.problem.streamed:
        raise ValueError(
            "target_statistics=True needs all rows at once, so the model must begin with fit. "
            f"{_LEAVE_AT_AUTO}"
        )
    if ensemble.targets.n_targets > MAX_MEANS:
        raise ValueError(
            f"target_statistics=True needs at most {MAX_MEANS} classes or targets. {_LEAVE_AT_AUTO}"
        )


def warn_of_unused(params: Params, defaults: Params) -> None:
    """Warn of each parameter that was moved from its default, but that another makes useless."""
    for cause, unused in _unused_parameters(params):
        for name in unused:
            if np.ravel(params[name]).tolist() != np.ravel(defaults[name]).tolist():
                warn(
                    f"{name}={params[name]!r} has no effect with {cause}={params[cause]!r}. Leave "
                    f"it at {defaults[name]!r}, or change {cause}."
                )


def _unused_parameters(params: Params) -> Iterator[tuple[str, list[str]]]:
    """Yield a parameter, and those that have no effect because of its value.

    A value that turns something off is never listed, since it does what it says.
    """
    solver = make_solver(params["solver"])
    activation_parameters = [name for name in params if name.startswith("activation_")]

    if params["height"] == 1:
        unused = [*activation_parameters, "feature_knots"]
        unused += [name for name in ("feature_channels", "input_sparsity") if params[name]]
        yield "height", unused

    if not params["feature_channels"]:
        yield "feature_channels", ["feature_knots"]

    if np.size(params["hidden_layer_sizes"]) == 0:
        unused = [*activation_parameters, "batch_norm"]
        if params["dropout"]:
            unused.append("dropout")
        yield "hidden_layer_sizes", unused

    yield "solver", solver.unused_parameters(params)

    early_stopping = params["early_stopping"]
    if early_stopping == "auto":
        early_stopping = not solver.is_full_batch
    if not early_stopping:
        yield "early_stopping", ["n_iter_no_change"]

    has_usual_recipes = solver.recipes(None, params["effort"]) is None
    if params["n_estimators"] in (1, 2) and has_usual_recipes and params["effort"] != "plain":
        yield "n_estimators", ["effort"]

    if "loss" in params:
        yield "loss", [name for name, loss in _LOSS_OF_PARAMETER.items() if params["loss"] != loss]
