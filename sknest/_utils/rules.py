"""What a value may be. The estimators' parameters and the stored schema share these rules."""

import dataclasses
import math
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

_MAX_QUANTILES = 1000


class Rule(NamedTuple):
    """A test of a value, with its description. ``first | second`` accepts what either does."""

    words: str  # They complete the sentence "The parameter must be ...".
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.words} or {other.words}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def one_of(*options: str) -> Rule:
    words = " or ".join(map(repr, options))
    return Rule(words, lambda value: isinstance(value, str) and value in options)


def instance(kind: Any, words: str) -> Rule:
    return Rule(words, lambda value: isinstance(value, kind))


def integer(low: int, high: float = math.inf) -> Rule:
    """Accept the integers from ``low`` to ``high``, both included."""
    words = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(
        f"an integer {words}",
        lambda value: isinstance(value, Integral) and low <= int(value) <= high,
    )


def number(words: str, condition: Callable[[Any], bool]) -> Rule:
    return Rule(f"a number {words}", lambda value: isinstance(value, Real) and condition(value))


def is_torch_device(value: Any) -> bool:
    """Recognise a ``torch.device``, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].device)


def _is_array_like(value: Any) -> bool:
    return (hasattr(value, "__len__") or hasattr(value, "shape")) and not np.isscalar(value)


def _are_quantiles(values: Any) -> bool:
    if not _is_array_like(values) or np.asarray(values, dtype=object).ndim != 1:
        return False
    if not all(map(FRACTION.accepts, values)):
        return False
    return 0 < len(values) <= _MAX_QUANTILES and len(set(values)) == len(values)


AUTO = one_of("auto")
NONE = instance(type(None), "None")
BOOLEAN = instance(bool | np.bool_, "a boolean")
CALLABLE = Rule("a callable", callable)
ARRAY_LIKE = Rule("a sequence", _is_array_like)
COUNT = integer(1)
SEED = integer(0, 2**32 - 1)
RANDOM_STATE = SEED | instance(np.random.RandomState, "a RandomState") | NONE
VERBOSE = integer(0) | BOOLEAN
POSITIVE = number("above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = number("of at least 0", lambda value: 0 <= value < math.inf)
FRACTION = number("strictly between 0 and 1", lambda value: 0 < value < 1)
DROPOUT = number("of at least 0 and below 1", lambda value: 0 <= value < 1)
POWER = number("from 1 to 5", lambda value: 1 <= value <= 5)  # Of the Tweedie loss.
QUANTILES = FRACTION | Rule(
    f"a sequence of up to {_MAX_QUANTILES} such numbers, all different", _are_quantiles
)
DEVICE = Rule("a device", lambda value: isinstance(value, str) or is_torch_device(value))


class ParameterError(ValueError, TypeError):
    """A bad parameter. It has both bases, as scikit-learn's own error for one has."""


def parameter(default: Any, rule: Rule, advice: str = "") -> Any:
    """Declare a field of an estimator. Its constructor only stores; ``fit`` applies the rule.

    ``advice`` ends the error for a value that breaks the rule.
    """
    return dataclasses.field(default=default, metadata={"rule": rule, "advice": advice})


def check_parameters(estimator: Any) -> None:
    """Apply the rule of each field that was declared with `parameter`."""
    for field in dataclasses.fields(estimator):
        rule = field.metadata.get("rule")
        value = getattr(estimator, field.name)
        if rule and not rule.accepts(value):
            raise ParameterError(
                f"The {field.name!r} parameter of {type(estimator).__name__} must be "
                f"{rule.words}. Got {value!r} instead. {field.metadata['advice']}".rstrip()
            )


def check_arguments(**arguments: tuple[Any, Rule]) -> None:
    """Check a function's arguments, each given as ``name=(value, rule)``."""
    for name, (value, rule) in arguments.items():
        if not rule.accepts(value):
            raise ParameterError(f"{name} must be {rule.words}; got {value!r:.200}.")


def require(condition: Any, problem: str) -> None:
    """Check one fact about a stored model. The caller adds that the model is damaged."""
    if not condition:
        raise ValueError(problem)
