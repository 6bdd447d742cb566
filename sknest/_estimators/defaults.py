"""Resolve the parameters that were left at "auto". The rules see only the size of the problem."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from sknest import _shapes
from sknest._estimators.encoder import Encoder
from sknest._shapes import check_nesting
from sknest._training import levenberg
from sknest._training.member import Architecture
from sknest._training.settings import CLASS_LOSSES, STOCHASTIC_SOLVERS, Settings


@dataclass(frozen=True)
class Problem:
    """What the first call to ``fit`` or ``partial_fit`` saw."""

    n_rows: int
    n_curved: int  # Numeric columns that could have feature activations.
    loss: str
    streamed: bool


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    settings: Settings
    n_estimators: int
    validation_fraction: float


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


def _automatic(given: dict[str, Any], problem: Problem, one_pass: bool) -> dict[str, Any]:
    """The rules, as docs/tuning.md states them."""
    n_rows, classifies = problem.n_rows, problem.loss in CLASS_LOSSES
    batch_size = int(np.clip(2 ** round(math.log2(n_rows / 24)), 32, 512))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    n_steps = 1000 * max(1, n_rows / 6000) ** 0.6
    rate = 0.003 if one_pass else 0.02 if classifies or n_rows < 100 else 0.01
    decay = 0.01 if one_pass else min(5.0, math.sqrt((2000 if classifies else 600) / n_rows))
    rules = {
        "hidden_layer_sizes": (64, 64) if n_rows < 20_000 else (128, 128),
        "feature_channels": int(np.clip(1000 // max(problem.n_curved, 1), 1, 4)),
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


def _check_conflicts(given: dict[str, Any], problem: Problem, one_pass: bool) -> None:
    solver, remedy = given["solver"], 'Leave it at "auto".'
    if solver not in STOCHASTIC_SOLVERS:
        for name in "dropout", "batch_norm", "batch_size":
            if given.get(name):
                raise ValueError(
                    f"solver={solver!r} needs one fixed loss over all rows, so it cannot use "
                    f'{name}={given[name]!r}. Leave {name} at its default, or use solver="adamw".'
                )
    if solver == "lm" and problem.loss != "squared_error":
        raise ValueError(
            f'solver="lm" minimises squares, so it cannot use loss={problem.loss!r}. '
            'Use loss="squared_error", or solver="lbfgs".'
        )
    if one_pass and given.get("early_stopping"):
        raise ValueError(
            f"partial_fit makes one pass, and cannot use early_stopping=True. {remedy}"
        )
    if given["batch_norm"] and given.get("batch_size") == 1:
        raise ValueError("batch_norm=True needs a batch_size of at least 2; got 1. Raise it.")


def resolve(
    params: dict[str, Any],
    problem: Problem,
    encoder: Encoder,
    output_bias: np.ndarray,
    one_pass: bool,
) -> Recipe:
    """Make every choice for one call, and check the model's size before it is built."""
    given = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in params.items()
        if not is_auto(value)
    }
    _check_conflicts(given, problem, one_pass)
    if given["solver"] == "lm":
        n_columns = encoder.n_plain + sum(map(len, encoder.levels))
        given = levenberg.automatic_sizes(problem.n_rows, n_columns, len(output_bias)) | given
    chosen = _automatic(given, problem, one_pass) | given
    for name in "hidden_layer_sizes", "activation_layer_sizes":
        chosen[name] = _shapes.layer_sizes(name, chosen[name])
    if chosen["height"] == 1:
        chosen["feature_channels"] = 0
    stochastic = chosen["solver"] in STOCHASTIC_SOLVERS
    shortcut = stochastic and bool(chosen["feature_channels"] and problem.n_curved)
    if one_pass:
        chosen |= {"max_iter": 1, "learning_rate": "constant"}
    chosen |= {
        "loss": problem.loss,
        "quantile": float(chosen.get("quantile", 0.5)),
        "dropout": float(chosen["dropout"]),
        "n_plain": encoder.n_plain,
        "knots": encoder.knots[: None if chosen["feature_channels"] else 0],
        "n_levels": tuple(map(len, encoder.levels)),
        "quiet": tuple(encoder.quiet.tolist()),
        "output_bias": output_bias,
        # Height 1, and "radam" without feature activations, train the paper's networks as they are.
        "input_gains": shortcut or (chosen["solver"] == "adamw" and chosen["height"] > 1),
        "shortcut": shortcut,
        "dtype": "float32" if stochastic else "float64",
    }
    architecture = Architecture(
        **{field.name: chosen[field.name] for field in fields(Architecture)}
    )
    settings = Settings(**{field.name: chosen[field.name] for field in fields(Settings)})
    check_size(architecture, chosen["n_estimators"])
    if settings.solver == "lm":
        levenberg.check_unknowns(architecture)
    return Recipe(architecture, settings, chosen["n_estimators"], chosen["validation_fraction"])


def check_size(a: Architecture, n_estimators: int) -> None:
    check_nesting(a.activation_layer_sizes, a.height, a.n_functions * n_estimators)
    _shapes.affordable(
        n_estimators * a.n_parameters, "Lower hidden_layer_sizes, feature_channels or n_estimators."
    )
