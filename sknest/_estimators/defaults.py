"""Resolve the parameters that were left at "auto". The rules see only the size of the problem."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from sknest import _shapes
from sknest._model.ensemble import Ensemble
from sknest._model.losses import Loss, SquaredError
from sknest._model.settings import STOCHASTIC_SOLVERS, Settings
from sknest._training import levenberg

_FULL_BATCH = {
    "hidden_layer_sizes": (64, 64),
    "feature_channels": 0,
    "dropout": 0.0,
    "max_iter": 500,
    "weight_decay": 0.0,
    "early_stopping": False,
    "n_estimators": 1,
}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _automatic(given: dict[str, Any], ensemble: Ensemble, one_pass: bool) -> dict[str, Any]:
    """The rules, as docs/tuning.md states them."""
    problem, classifies = ensemble.problem, ensemble.targets.loss.classifies
    n_rows = problem.n_rows
    batch_size = int(np.clip(2 ** round(math.log2(n_rows / 24)), 32, 512))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    n_steps = 1000 * max(1, n_rows / 6000) ** 0.6
    rate = 0.003 if one_pass else 0.02 if classifies or n_rows < 100 else 0.01
    decay = 0.01 if one_pass else min(5.0, math.sqrt((2000 if classifies else 600) / n_rows))
    rules = {
        "hidden_layer_sizes": (64, 64) if n_rows < 20_000 else (128, 128),
        "feature_channels": int(np.clip(1000 // max(len(ensemble.encoder.knots), 1), 1, 4)),
        "dropout": 0.1 if classifies and n_rows < 20_000 else 0.0,
        "max_iter": int(np.clip(n_steps / steps_per_epoch, 10, 100)),
        "batch_size": batch_size,
        "learning_rate_init": rate,
        # At most a tenth of a weight goes in one step, however high a rate was asked for.
        "weight_decay": min(decay, 0.1 / given.get("learning_rate_init", rate)),
        "early_stopping": not one_pass and n_rows >= 20,
        "n_estimators": 1 if problem.streamed else 8 if n_rows < 20_000 else 4,
    }
    if given["solver"] not in STOCHASTIC_SOLVERS:
        rules |= _FULL_BATCH
    so_far: dict[str, Any] = rules | given
    n_folds = 3 if n_rows < 100 else max(so_far["n_estimators"], 5)
    return rules | {
        "validation_fraction": min(1 / n_folds, 20_000 / n_rows),
        "n_iter_no_change": max(10, so_far["max_iter"] // 2),
    }


def _check_conflicts(given: dict[str, Any], loss: Loss, one_pass: bool) -> None:
    solver, remedy = given["solver"], 'Leave it at "auto".'
    if solver not in STOCHASTIC_SOLVERS:
        for name in "dropout", "batch_norm", "batch_size":
            if given.get(name):
                raise ValueError(
                    f"solver={solver!r} needs one fixed loss over all rows, so it cannot use "
                    f'{name}={given[name]!r}. Leave {name} at its default, or use solver="adamw".'
                )
    if solver == "lm" and type(loss) is not SquaredError:
        raise ValueError(
            f'solver="lm" minimises squares, so it cannot use loss={given["loss"]!r}. '
            'Use loss="squared_error", or solver="lbfgs".'
        )
    if one_pass and given.get("early_stopping"):
        raise ValueError(
            f"partial_fit makes one pass, and cannot use early_stopping=True. {remedy}"
        )
    if given["batch_norm"] and given.get("batch_size") == 1:
        raise ValueError("batch_norm=True needs a batch_size of at least 2; got 1. Raise it.")


def resolve(params: dict[str, Any], ensemble: Ensemble, one_pass: bool) -> dict[str, Any]:
    """Make every choice for one call. What the first call fixed stays, and must not be changed."""
    given = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in params.items()
        if not is_auto(value)
    }
    _check_conflicts(given, ensemble.targets.loss, one_pass)
    fixed = ensemble.problem.fixed
    if ensemble.members:
        fixed = fixed | {"n_estimators": len(ensemble.members)}
    given = fixed | given  # Even if a later release would choose anew.
    if given["solver"] == "lm":
        n_columns = ensemble.encoder.n_numbers + sum(ensemble.encoder.n_levels)
        size = ensemble.problem.n_rows, n_columns, ensemble.targets.n_outputs
        given = levenberg.automatic_sizes(*size) | given
    chosen = _automatic(given, ensemble, one_pass) | given
    for name in "hidden_layer_sizes", "activation_layer_sizes":
        chosen[name] = _shapes.layer_sizes(name, chosen[name])
    chosen["dropout"] = float(chosen["dropout"])
    if chosen["height"] == 1:
        chosen["feature_channels"] = 0
    if one_pass:
        chosen |= {"max_iter": 1, "learning_rate": "constant"}
    for name, before in fixed.items():
        if before != (now := as_stored(chosen[name])):
            raise ValueError(
                f"warm_start and partial_fit continue the same members, but {name} has changed "
                f"from {before!r} to {now!r}. Set it back, or call fit with warm_start=False."
            )
    return chosen


def as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def settings_of(chosen: dict[str, Any]) -> Settings:
    return Settings(**{field.name: chosen[field.name] for field in fields(Settings)})
