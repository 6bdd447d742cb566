"""Resolve the parameters that were left at "auto". The rules see only the size of the problem."""

import math
from itertools import cycle, islice
from typing import Any

import numpy as np

from sknest._estimators.recipes import CLASSIFICATION, REGRESSION, Recipe
from sknest._model.ensemble import Ensemble
from sknest._model.losses import SquaredError
from sknest._model.parts.statistics import MOST_MEANS
from sknest._model.settings import PLAIN, STOCHASTIC_SOLVERS, Settings, places
from sknest._model.targets import Classes, Targets
from sknest._surrogate import solver as surrogates
from sknest._utils import shapes
from sknest._utils.warn import warn

Chosen = dict[str, Any]

_FULL_BATCH = {
    "hidden_layer_sizes": (64, 64),
    "feature_channels": 0,
    "dropout": 0.0,
    "max_iter": 500,
    "weight_decay": 0.0,
    "early_stopping": False,
}
# The recipes, and the members of each below 3,000 rows, below 20,000, and from there on.
_EFFORTS = {
    "plain": (1, (8, 8, 4)),
    "fast": (3, (2, 2, 1)),
    "normal": (5, (6, 5, 3)),
    "thorough": (10, (12, 10, 5)),
}
EFFORTS = tuple(_EFFORTS)
# Members stay plain where the held-out rows are too few to expose a rash recipe, and where the
# first layer is all the cost.
_FEWEST_ROWS, _MOST_COLUMNS = 50, 5000
# A level must come up about once in so many steps, or Adam forgets its gradients and decay wears
# down its vector.
_MOST_STEPS_PER_LEVEL = 256
# How release 0.1 behaved by default. Its models hold these, and its programs may spell them out.
FORMER_DEFAULTS: Chosen = {
    "effort": "plain",
    "solver": "adamw",
    "activation_init": "paper",
    "activation_lr_factor": 0.5,
}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _given(params: Chosen) -> Chosen:
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in params.items()
        if not is_auto(value)
    }


def _recipes(ensemble: Ensemble) -> dict[str, Recipe]:
    return CLASSIFICATION if ensemble.targets.loss.classifies else REGRESSION


def _automatic(given: Chosen, ensemble: Ensemble, one_pass: bool, recipe: Recipe) -> Chosen:
    """The rules, as docs/tuning.md states them."""
    n_rows, classifies = ensemble.problem.n_rows, ensemble.targets.loss.classifies
    batch_size = int(np.clip(2 ** round(math.log2(n_rows / 24)), 32, 512))
    n_steps = 1000 * max(1, n_rows / 6000) ** 0.6
    n_epochs = np.clip(n_steps / math.ceil(n_rows / batch_size), 10, 100)
    n_epochs *= 2 if given["monotonic_cst"] else 1  # Weights that keep a sign learn more slowly.
    batch_size = min(batch_size * recipe.batch, max(512, 256 * recipe.batch))
    most_levels = max(ensemble.encoder.own_n_levels, default=1)
    batch_size = max(batch_size, most_levels // _MOST_STEPS_PER_LEVEL)
    rate = recipe.rate * (0.02 if classifies or n_rows < 100 else 0.01)
    decay = recipe.decay * min(5.0, math.sqrt((2000 if classifies else 600) / n_rows))
    rate, decay = (0.003, 0.01) if one_pass else (rate, decay)
    is_plain = recipe == Recipe()
    width = 64 if n_rows < 20_000 else 96 if n_rows < 60_000 and not is_plain else 128
    usual_dropout = 0.1 if classifies and n_rows < 20_000 else 0.0
    is_lenient = n_rows >= 1500 and not is_plain and "early_stopping" not in given
    n_features = max(len(ensemble.encoder.knots), 1)
    n_knots = recipe.knots if n_features * recipe.knots < 8000 else min(recipe.knots, 17)
    # A gain survives if its gradient stands out from a batch's noise, and from the luckiest of the
    # useless columns.
    noise, rivals = min(1, 12 * batch_size / n_rows), np.clip(ensemble.encoder.width / 200, 1, 9)
    rules: Chosen = {
        "hidden_layer_sizes": (int(width * recipe.width),) * recipe.depth,
        "activation_init": "relu" if given["monotonic_cst"] else recipe.start,
        "activation_lr_factor": recipe.activation_rate,
        "feature_channels": int(np.clip(1000 // n_features, 1, recipe.channels)),
        "feature_knots": n_knots,
        "value_embeddings": recipe.values,
        "target_statistics": recipe.statistics and ensemble.targets.n_targets <= MOST_MEANS,
        "dropout": usual_dropout if recipe.dropout is None else recipe.dropout,
        "input_sparsity": recipe.sparsity * math.sqrt(noise * rivals),
        "max_iter": int(n_epochs * recipe.epochs),
        "batch_size": batch_size,
        "learning_rate_init": rate,
        # At most a tenth of a weight goes in one step, however high a rate was asked for.
        "weight_decay": min(decay, 0.1 / given.get("learning_rate_init", rate)),
        "early_stopping": not one_pass and n_rows >= 20,
    }
    if given.get("solver", "adamw") not in STOCHASTIC_SOLVERS:
        rules |= _FULL_BATCH
    so_far = rules | given
    # Muon's step costs as much as a batch of three times as many rows as a layer has units.
    widest = max(shapes.layer_sizes("hidden_layer_sizes", so_far["hidden_layer_sizes"]), default=0)
    return rules | {
        "solver": recipe.solver if widest <= 2 * so_far["batch_size"] else "adamw",
        "leniency": 0.04 * is_lenient,
        "n_iter_no_change": max(10, so_far["max_iter"] // 2),
    }


def _least_squares_sizes(n_rows: int, n_columns: int, n_outputs: int) -> Chosen:
    """Choose two layers of 4 to 16, with a weight for every four rows and 1,000 at most.

    "lm" fits noise as readily as signal, and its cost grows as the weights squared.
    """
    budget = min(n_rows / 4, 1000)
    counts = {w: shapes.count_weights((n_columns, w, w, n_outputs)) for w in range(16, 4, -1)}
    fitting = (width for width, count in counts.items() if count <= budget)
    return {"hidden_layer_sizes": (next(fitting, 4),) * 2, "max_iter": 100}


def validation_fraction(given: Any, ensemble: Ensemble, members: list[Settings]) -> float:
    if not is_auto(given):
        return float(given)
    if ensemble.findings.n_planned and ensemble.findings.validation_fraction:
        return ensemble.findings.validation_fraction  # The members that are left keep their folds.
    n_rows, n_folds = ensemble.problem.n_rows, max(places(members)) + 1
    fewest = 5 if n_folds == len(members) else int(np.clip(n_rows // 100, 5, 10))
    return min(1 / (3 if n_rows < 100 else max(n_folds, fewest)), 20_000 / n_rows)


def _check_conflicts(given: Chosen, ensemble: Ensemble, one_pass: bool) -> None:
    solver, remedy = given.get("solver", "adamw"), 'Leave it at "auto".'
    if solver not in STOCHASTIC_SOLVERS:
        for name in "dropout", "batch_norm", "batch_size":
            if given.get(name):
                raise ValueError(
                    f"solver={solver!r} needs one fixed loss over all rows, so it cannot use "
                    f'{name}={given[name]!r}. Leave {name} at its default, or use solver="adamw".'
                )
    if solver == "evidence":
        surrogates.check_conflicts(given)
    if solver in ("lm", "evidence") and type(ensemble.targets.loss) is not SquaredError:
        raise ValueError(
            f'solver="{solver}" minimises squares, so it cannot use loss={given["loss"]!r}. '
            'Use loss="squared_error", or solver="lbfgs".'
        )
    if one_pass and given.get("early_stopping"):
        raise ValueError(
            f"partial_fit makes one pass, and cannot use early_stopping=True. {remedy}"
        )
    if one_pass and solver not in STOCHASTIC_SOLVERS:
        raise ValueError(f"partial_fit cannot continue a model of solver={solver!r}. Call fit.")
    if given["monotonic_cst"]:
        _check_monotone(given, ensemble.targets)
    needs = {
        "all rows at once, so the model must begin with fit": ensemble.problem.streamed,
        f"at most {MOST_MEANS} classes or targets": ensemble.targets.n_targets > MOST_MEANS,
        'a solver other than "lm"': solver == "lm",
    }
    for need, is_unmet in needs.items():
        if is_unmet and given.get("target_statistics"):
            raise ValueError(f"target_statistics=True needs {need}. {remedy}")
    if given["batch_norm"] and given.get("batch_size") == 1:
        raise ValueError("batch_norm=True needs a batch_size of at least 2; got 1. Raise it.")


def _check_monotone(given: Chosen, targets: Targets) -> None:
    if isinstance(targets, Classes) and (targets.indicator_dtype or len(targets.classes) > 2):
        found = f"{len(targets.classes)} {'labels' if targets.indicator_dtype else 'classes'}"
        raise ValueError(
            f"monotonic_cst is for regression and for two classes, but y has {found}. Leave it "
            "out, or fit one model for each with OneVsRestClassifier."
        )
    suitable = {"solver": STOCHASTIC_SOLVERS, "activation_init": ("relu",)}
    for name, options in suitable.items():
        if given.get(name, options[0]) not in options:
            raise ValueError(
                f"monotonic_cst cannot hold with {name}={given[name]!r}, only with "
                f'{" or ".join(map(repr, options))}. Leave {name} at "auto".'
            )


def choose_members(params: Chosen, ensemble: Ensemble) -> list[Chosen]:
    """Resolve the parameters of each member of a new model."""
    given, problem = _given(params), ensemble.problem
    n_members, effort = given.get("n_estimators"), given["effort"]
    if given.get("solver") == "evidence":
        names = surrogates.recipes(n_members, effort)
        each = {name: _resolve(given, ensemble, False, name) for name in names}
        return [each[name] | {"is_mixed": len(names) > 1} for name in names]
    if problem.streamed or given.get("solver", "adamw") not in STOCHASTIC_SOLVERS:
        n_members, effort = n_members or 1, "plain"
    if (
        n_members in (1, 2)
        or problem.n_rows < _FEWEST_ROWS
        or ensemble.encoder.width > _MOST_COLUMNS
    ):
        effort = "plain"
    n_recipes, counts = _EFFORTS[effort]
    n_members = (
        n_members or n_recipes * counts[(problem.n_rows >= 3000) + (problem.n_rows >= 20_000)]
    )
    if "n_estimators" in given:  # With a second fold, every row is trained on.
        n_recipes = min(n_recipes, math.ceil(n_members / 2))
    names = [PLAIN] if effort == "plain" else list(_recipes(ensemble))[:n_recipes]
    distinct: dict[str, Chosen] = {}  # What the user has set may leave recipes no difference.
    for name in names:
        chosen = _resolve(given, ensemble, problem.streamed, name)
        distinct.setdefault(repr(chosen | {"recipe": None}), chosen)
    mixed = [chosen | {"is_mixed": len(distinct) > 1} for chosen in distinct.values()]
    return list(islice(cycle(mixed), n_members))


def settings_for(
    params: Chosen, ensemble: Ensemble, members: list[Settings], one_pass: bool
) -> list[Settings]:
    """Make every choice for one call. What the first call fixed stays, and must not be changed."""
    given, fixed = _given(params), ensemble.problem.fixed | {"n_estimators": len(members)}
    if fixed["solver"] == "evidence":
        given = {name: value for name, value in given.items() if name not in surrogates.IDLE}
    if given.get("n_estimators") == ensemble.findings.n_planned:
        given.pop("n_estimators", None)
    for name, former in FORMER_DEFAULTS.items():
        if is_auto(fixed.get(name)) and given.get(name) == former:
            warn(f"{name}={given.pop(name)!r} has no effect on members that differ in it.")
    # Another solver changes much else, so it is the one to blame.
    found, compared = {}, sorted(fixed.keys() & given.keys(), key=lambda name: name != "solver")
    for recipe, solver in dict.fromkeys((each.recipe, each.solver) for each in members):
        kept = _given(fixed) | {"solver": solver}  # Even if a later release would choose anew.
        chosen = _resolve(kept | given, ensemble, one_pass, recipe)
        for name in compared if ensemble.members else ():
            if fixed[name] != (now := as_stored(chosen[name])):
                raise ValueError(
                    f"warm_start and partial_fit continue the same members, but {name} has "
                    f"changed from {fixed[name]!r} to {now!r}. Set it back, or call fit with "
                    "warm_start=False."
                )
        found[recipe, solver] = Settings.of(chosen)
    return [found[each.recipe, each.solver] for each in members]


def _resolve(given: Chosen, ensemble: Ensemble, one_pass: bool, recipe: str) -> Chosen:
    _check_conflicts(given, ensemble, one_pass)
    n_columns = ensemble.encoder.n_numbers + sum(ensemble.encoder.n_levels)
    size = ensemble.problem.n_rows, n_columns, ensemble.targets.n_outputs
    if given.get("solver") == "lm":
        given = _least_squares_sizes(*size) | given
    if given.get("solver") == "evidence":
        given = surrogates.resolve(given, recipe, *size)
    rules = _automatic(given, ensemble, one_pass, _recipes(ensemble).get(recipe, Recipe()))
    chosen = rules | given | {"recipe": recipe}
    for name in "hidden_layer_sizes", "activation_layer_sizes":
        chosen[name] = shapes.layer_sizes(name, chosen[name])
    chosen["dropout"] = float(chosen["dropout"])
    if chosen["height"] == 1:
        chosen["feature_channels"] = 0
    if one_pass:
        chosen |= {"max_iter": 1, "learning_rate": "constant"}
    return chosen


def in_common(choices: list[Chosen], names: list[str]) -> Chosen:
    """Return the value of each parameter that the members share, and "auto" for the others."""
    first = choices[0]
    return {
        name: as_stored(first[name]) if all(c[name] == first[name] for c in choices) else "auto"
        for name in names
        if name in first
    }


def as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
