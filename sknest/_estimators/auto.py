"""Resolve the parameters that were left at "auto", once for each call.

The rules see only the size of the problem. docs/reference/fitting.md and docstrings.py state them.
"""

import math
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from sknest._estimators.conflicts import check_conflicts
from sknest._estimators.recipes import CLASSIFICATION, REGRESSION, Recipe
from sknest._model.ensemble import Ensemble, as_stored
from sknest._model.parts.statistics import MAX_MEANS
from sknest._model.settings import PLAIN, Settings, fold_indices
from sknest._registry import DEFAULT_SOLVER, make_solver
from sknest._solvers.base import Params, ProblemSize
from sknest._surrogate.noise import encode_noise
from sknest._training.plan import Plan
from sknest._training.trained_model import FitResults, TrainedModel
from sknest._utils import shapes


class _EffortLevel(NamedTuple):
    n_recipes: int
    # The members of each recipe.
    below_3000_rows: int
    below_20000_rows: int
    for_more_rows: int


_EFFORTS = {
    "plain": _EffortLevel(1, 8, 8, 4),
    "fast": _EffortLevel(3, 3, 2, 2),
    "normal": _EffortLevel(6, 6, 5, 4),
    "thorough": _EffortLevel(14, 15, 10, 10),
}
EFFORTS = tuple(_EFFORTS)

_MIN_ROWS_FOR_A_MIXTURE = 50  # Fewer held-out rows would not expose a recipe that overfits.
_MAX_COLUMNS_FOR_A_MIXTURE = 5000  # Beyond this, the first layer is all the cost.
# A level must come up about once in so many steps, or Adam forgets its gradients and decay wears
# down its vector.
_MAX_STEPS_PER_LEVEL = 256
_MAX_HELD_OUT_ROWS = 20_000
_MIN_HELD_OUT_LABELS = 80  # With fewer, a classifier chooses its epoch too much by chance.
_SHARES_OF_A_SMALL_TABLE = 6  # If so many labels are over a sixth of the rows, a sixth is held out.
_MIN_EPOCHS = 4
_MAX_ROWS_FOR_FULL_DROPOUT = 40_000  # With more, a network has less room to overfit.


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def plan_new_model(params: Params, ensemble: Ensemble) -> Plan:
    """Choose the members of an ensemble that has none yet, and resolve their parameters."""
    user_params = _without_auto(params)
    one_pass = ensemble.problem.streamed
    solver = make_solver(params["solver"])

    recipes = solver.recipes(user_params.get("n_estimators"), params["effort"])
    if recipes is None:
        member_params = _usual_mixture(user_params, ensemble)
    else:
        by_recipe = {name: _resolve(user_params, ensemble, one_pass, name) for name in recipes}
        is_mixed = len(recipes) > 1 and solver.weighs_members
        member_params = [by_recipe[name] | {"is_mixed": is_mixed} for name in recipes]

    fraction = _validation_fraction(params, member_params, ensemble, FitResults())
    return Plan(member_params, fraction, one_pass)


def plan_more_training(params: Params, model: TrainedModel, one_pass: bool) -> Plan:
    """Resolve the parameters for a model's members. What their first call fixed stays."""
    ensemble = model.ensemble
    fixed = ensemble.problem.fixed | {"n_estimators": len(ensemble.members)}
    user_params = _without_auto(params)
    if user_params.get("n_estimators") == model.results.n_planned:
        user_params.pop("n_estimators", None)  # It is as it was, though fewer were trained.

    is_student = model.results.fidelity is not None
    resolved = {}
    member_params = []
    for member in ensemble.members:
        recipe = member.settings.recipe
        solver = member.settings.solver
        key = recipe, solver
        if key not in resolved:
            # These stay, even if a later release would choose them anew.
            kept = _without_auto(fixed) | {"solver": solver}
            resolved[key] = _resolve(kept | user_params, ensemble, one_pass, recipe)
            _check_unchanged(fixed, user_params, resolved[key], is_student)
        member_params.append(resolved[key])

    fraction = _validation_fraction(params, member_params, ensemble, model.results)
    return Plan(member_params, fraction, one_pass)


def _check_unchanged(
    fixed: Params, user_params: Params, resolved: Params, is_student: bool
) -> None:
    # Another solver changes much else, so it is the one to name.
    for name in sorted(fixed.keys() & user_params.keys(), key=lambda name: name != "solver"):
        is_overruled = name in resolved["forced"]
        now = as_stored(resolved[name])
        if fixed[name] == now or is_overruled:
            continue
        if is_student:
            raise ValueError(
                f"warm_start and partial_fit continue the small network, whose {name} is "
                f"{fixed[name]!r}; got {now!r}. Set it to that, or call fit with warm_start=False."
            )
        raise ValueError(
            f"warm_start and partial_fit continue the same members, but {name} has changed "
            f"from {fixed[name]!r} to {now!r}. Set it back, or call fit with warm_start=False."
        )


def _without_auto(params: Params) -> Params:
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in params.items()
        if not is_auto(value)
    }


def _recipe_table(ensemble: Ensemble) -> dict[str, Recipe]:
    return CLASSIFICATION if ensemble.targets.loss.classifies else REGRESSION


def _usual_mixture(user_params: Params, ensemble: Ensemble) -> list[Params]:
    """Return each member's parameters. The members take the recipes in turn."""
    n_rows = ensemble.problem.n_rows
    streamed = ensemble.problem.streamed
    n_members = user_params.get("n_estimators")
    if streamed and n_members is None:
        n_members = 1

    is_plain = (
        user_params["effort"] == "plain"
        or streamed
        or n_members in (1, 2)
        or n_rows < _MIN_ROWS_FOR_A_MIXTURE
        or ensemble.encoder.own_width > _MAX_COLUMNS_FOR_A_MIXTURE
    )
    effort = _EFFORTS["plain" if is_plain else user_params["effort"]]
    n_recipes = effort.n_recipes
    if n_members is not None:  # A recipe needs a second fold for every row to be trained on.
        n_recipes = min(n_recipes, math.ceil(n_members / 2))
    elif n_rows < 3000:
        n_members = n_recipes * effort.below_3000_rows
    elif n_rows < 20_000:
        n_members = n_recipes * effort.below_20000_rows
    else:
        n_members = n_recipes * effort.for_more_rows

    names = [PLAIN] if is_plain else list(_recipe_table(ensemble))[:n_recipes]
    distinct: list[Params] = []  # What the user has set may leave two recipes no difference.
    for name in names:
        resolved = _resolve(user_params, ensemble, streamed, name)
        if not any(_differ_only_in_name(resolved, earlier) for earlier in distinct):
            distinct.append(resolved)
    recipes = [resolved | {"is_mixed": len(distinct) > 1} for resolved in distinct]
    return list(islice(cycle(recipes), n_members))


def _differ_only_in_name(first: Params, second: Params) -> bool:
    # The values that the user set are the same objects in both, and may be arrays.
    names = first.keys() - {"recipe"}
    return all(first[name] is second[name] or first[name] == second[name] for name in names)


def _resolve(user_params: Params, ensemble: Ensemble, one_pass: bool, recipe_name: str) -> Params:
    """Return the parameters of one member. Each source below overrules those before it."""
    solver = make_solver(user_params.get("solver", "auto"))
    check_conflicts(user_params, solver, ensemble, one_pass)

    encoder = ensemble.encoder
    n_inputs = encoder.n_numbers + sum(encoder.own_n_levels)
    size = ProblemSize(ensemble.problem.n_rows, n_inputs, ensemble.targets.n_outputs)
    recipe = _recipe_table(ensemble).get(recipe_name, Recipe())
    forced = solver.forced_values(user_params, recipe_name, size)

    params = _network_rules(user_params, ensemble, recipe)
    params |= _training_rules(user_params, ensemble, recipe, one_pass)
    params |= solver.auto_values(user_params, recipe_name, size)
    params |= user_params
    params |= forced

    params.setdefault("text_features", "auto")  # The encoder has resolved it.
    noise = user_params.get("noise") if solver.has_error_bars else None
    params["known_noise"] = encode_noise(noise, ensemble.targets)
    params["recipe"] = recipe_name
    params["forced"] = list(forced)
    params["dropout"] = float(params["dropout"])
    for name in "hidden_layer_sizes", "activation_layer_sizes":
        params[name] = shapes.layer_sizes(name, params[name])
    if params["height"] == 1:
        params["feature_channels"] = 0
    if not params["feature_channels"]:
        params["n_terms"] = 0
    if "solver" not in params:
        widest_layer = max(params["hidden_layer_sizes"], default=0)
        suits = make_solver(recipe.solver).suits(widest_layer, params["batch_size"])
        params["solver"] = recipe.solver if suits else DEFAULT_SOLVER.name
    params.setdefault("n_iter_no_change", max(10, params["max_iter"] // 2))
    if one_pass:
        params["max_iter"] = 1
        params["learning_rate"] = "constant"
    return params


def _network_rules(user_params: Params, ensemble: Ensemble, recipe: Recipe) -> Params:
    n_rows = ensemble.problem.n_rows
    if n_rows < 20_000:
        width = 64
    elif n_rows < 60_000 and not recipe.is_plain:
        width = 96
    else:
        width = 128

    n_features = max(len(ensemble.encoder.knots), 1)
    n_knots = recipe.knots
    if n_features * n_knots >= 8000:
        n_knots = min(n_knots, 17)

    return {
        "hidden_layer_sizes": (int(width * recipe.width),) * recipe.depth,
        "activation_init": "relu" if user_params["monotonic_cst"] else recipe.activation_init,
        "feature_channels": int(np.clip(1000 // n_features, 1, recipe.channels)),
        "feature_knots": n_knots,
        "n_terms": recipe.terms,
        "value_embeddings": recipe.value_embeddings,
        "target_statistics": recipe.target_statistics and ensemble.targets.n_targets <= MAX_MEANS,
    }


def _training_rules(
    user_params: Params, ensemble: Ensemble, recipe: Recipe, one_pass: bool
) -> Params:
    n_rows = ensemble.problem.n_rows
    classifies = ensemble.targets.loss.classifies

    plain_batch_size = int(np.clip(2 ** round(math.log2(n_rows / 24)), 32, 512))
    batch_size = min(plain_batch_size * recipe.batch, max(512, 256 * recipe.batch))
    max_levels = max(ensemble.encoder.own_n_levels, default=1)
    batch_size = max(batch_size, max_levels // _MAX_STEPS_PER_LEVEL)

    n_steps = 1000 * max(1, n_rows / 6000) ** 0.6
    n_epochs = np.clip(n_steps / math.ceil(n_rows / plain_batch_size), 10, 100)
    if user_params["monotonic_cst"]:  # Weights that keep a sign learn more slowly.
        n_epochs *= 2

    if one_pass:
        rate = 0.003
        decay = 0.01
    else:
        rate = recipe.rate * (0.02 if classifies or n_rows < 100 else 0.01)
        decay = recipe.decay * min(5.0, math.sqrt((2000 if classifies else 600) / n_rows))
    # At most a tenth of a weight goes in one step, however high a rate was asked for.
    decay = min(decay, 0.1 / user_params.get("learning_rate_init", rate))

    dropout = recipe.dropout
    if dropout is None:
        dropout = 0.1 if classifies and n_rows < 20_000 else 0.0
    dropout *= min(1, _MAX_ROWS_FOR_FULL_DROPOUT / n_rows)

    # An input keeps its gain if its gradient is larger than noise would make it. That noise grows
    # as the batches cover more of the rows, and its largest value grows with the columns.
    batch_noise = min(1, 12 * batch_size / n_rows)
    width_factor = np.clip(ensemble.encoder.own_width / 200, 1, 9)

    is_lenient = (
        not recipe.is_plain
        and "early_stopping" not in user_params
        and ensemble.targets.loss.has_natural_zero
    )
    return {
        "batch_size": batch_size,
        "max_iter": max(int(n_epochs * recipe.epochs), _MIN_EPOCHS),
        "learning_rate_init": rate,
        "activation_lr_factor": recipe.activation_rate,
        "weight_decay": decay,
        "dropout": dropout,
        "input_sparsity": recipe.sparsity * math.sqrt(batch_noise * width_factor),
        "early_stopping": not one_pass and n_rows >= 20,
        "leniency": 0.04 if is_lenient else 0.0,
    }


def _validation_fraction(
    params: Params, member_params: list[Params], ensemble: Ensemble, results: FitResults
) -> float:
    if not is_auto(params["validation_fraction"]):
        return float(params["validation_fraction"])
    if results.n_planned and results.validation_fraction:
        return results.validation_fraction  # The members that are left keep their folds.

    n_rows = ensemble.problem.n_rows
    n_folds = max(fold_indices(map(Settings.of, member_params))) + 1
    if n_rows < 100:
        n_shares = 3
    elif n_folds == len(member_params):  # There is one recipe.
        n_shares = max(n_folds, 5)
    else:
        n_shares = n_folds
        if ensemble.targets.loss.classifies:
            most_shares = max(n_rows // _MIN_HELD_OUT_LABELS, _SHARES_OF_A_SMALL_TABLE)
            n_shares = min(n_shares, most_shares)
        n_shares = max(n_shares, int(np.clip(n_rows // 100, 5, 10)))
    return min(1 / n_shares, _MAX_HELD_OUT_ROWS / n_rows)
