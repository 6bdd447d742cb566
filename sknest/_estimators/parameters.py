"""The parameters that both trained estimators have: their defaults and their rules."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import get_scorer_names

from sknest._data.columns.base import N_RAMPS
from sknest._estimators.auto import EFFORTS
from sknest._model.settings import SCHEDULES
from sknest._registry import SOLVERS
from sknest._utils import rules
from sknest._utils.rules import (
    ARRAY_LIKE,
    AUTO,
    BOOLEAN,
    COUNT,
    NONE,
    Rule,
    instance,
    one_of,
    parameter,
)
from sknest._utils.shapes import SHARINGS, STARTS

if TYPE_CHECKING:
    import torch


def _is_scoring(value: Any) -> bool:
    if isinstance(value, str):
        return value == "loss" or value in get_scorer_names()
    return value is None or callable(value)


_SCORING = Rule(
    "'loss', a name from sklearn.metrics.get_scorer_names(), None, or a callable "
    "scorer(estimator, X, y), such as make_scorer makes of a metric",
    _is_scoring,
)


def solver_rule(classifies: bool) -> Rule:
    """The registry is read when a value is checked, so that a solver can be added later."""

    def current_rule() -> Rule:
        usable = (s for s in SOLVERS.values() if not (classifies and s.needs_squared_error))
        return AUTO | one_of(*(solver.name for solver in usable))

    return Rule(current_rule().words, lambda value: current_rule().accepts(value))


@dataclass(eq=False, repr=False)
class Parameters:
    hidden_layer_sizes: int | Sequence[int] | str = parameter("auto", AUTO | COUNT | ARRAY_LIKE)
    _: KW_ONLY
    effort: str = parameter("normal", one_of(*EFFORTS))
    max_parameters: int | None = parameter(None, COUNT | NONE)
    height: int = parameter(2, COUNT)
    activation_layer_sizes: int | Sequence[int] = parameter((3,), COUNT | ARRAY_LIKE)
    activation_init: str = parameter("auto", AUTO | one_of(*STARTS))
    activation_sharing: str = parameter("network", one_of(*SHARINGS))
    feature_channels: int | str = parameter("auto", AUTO | rules.integer(0))
    feature_knots: int | str = parameter("auto", AUTO | rules.integer(2, N_RAMPS + 1))
    value_embeddings: bool | str = parameter("auto", AUTO | BOOLEAN)
    target_statistics: bool | str = parameter("auto", AUTO | BOOLEAN)
    batch_norm: bool = parameter(False, BOOLEAN)
    dropout: float | str = parameter("auto", AUTO | rules.DROPOUT)
    input_sparsity: float | str = parameter("auto", AUTO | rules.DROPOUT)
    solver: str = parameter("auto", solver_rule(classifies=False))
    max_iter: int | str = parameter("auto", AUTO | COUNT)
    max_time: float | None = parameter(None, rules.POSITIVE | NONE)
    batch_size: int | str = parameter("auto", AUTO | COUNT)
    learning_rate_init: float | str = parameter("auto", AUTO | rules.POSITIVE)
    learning_rate: str = parameter(
        "cosine",
        one_of(*SCHEDULES),
        advice="It names a schedule. The rate is learning_rate_init, which is best left alone.",
    )
    activation_lr_factor: float | str = parameter("auto", AUTO | rules.NON_NEGATIVE)
    weight_decay: float | str = parameter("auto", AUTO | rules.NON_NEGATIVE)
    early_stopping: bool | str = parameter("auto", AUTO | BOOLEAN)
    scoring: str | Callable[..., float] | None = parameter(
        "loss", _SCORING, advice="Common names are 'roc_auc', 'accuracy' and 'r2'."
    )
    validation_fraction: float | str = parameter("auto", AUTO | rules.FRACTION)
    n_iter_no_change: int | str = parameter("auto", AUTO | COUNT)
    n_estimators: int | str = parameter(
        "auto",
        AUTO | rules.integer(1, 1000),
        advice="It counts whole networks, not trees, so 'auto' is usually best.",
    )
    warm_start: bool = parameter(False, BOOLEAN)
    categorical_features: Any = parameter("from_dtype", one_of("from_dtype") | ARRAY_LIKE | NONE)
    text_features: Any = parameter("auto", AUTO | ARRAY_LIKE | NONE)
    monotonic_cst: Any = parameter(None, instance(dict, "a dict") | ARRAY_LIKE | NONE)
    scaling: str | None = parameter("robust", one_of("robust", "standard") | NONE)
    device: "str | torch.device" = parameter("auto", rules.DEVICE)
    engine: str = parameter("auto", one_of("auto", "torch", "compiled"))
    n_jobs: int | None = parameter(None, instance(Integral, "an integer") | NONE)
    skorch_callbacks: Sequence[Any] | None = parameter(
        None, instance(list | tuple, "a list") | NONE
    )
    verbose: int = parameter(0, rules.VERBOSE)
    random_state: int | np.random.RandomState | None = parameter(None, rules.RANDOM_STATE)

    def _all_params(self) -> dict[str, Any]:
        """Unlike ``get_params``, include those that a subclass's constructor does not offer."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
