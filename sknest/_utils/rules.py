"""What a value may be. The estimators' parameters and the stored schema share these rules."""

import dataclasses
import math
import sys
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    words: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.words} or {other.words}", lambda v: self.accepts(v) or other.accepts(v))


def one_of(*options: str) -> Rule:
    return Rule(" or ".join(map(repr, options)), lambda v: isinstance(v, str) and v in options)


def instance(kind: Any, words: str) -> Rule:
    return Rule(words, lambda v: isinstance(v, kind))


def integer(low: int, high: float = math.inf) -> Rule:
    words = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(f"an integer {words}", lambda v: isinstance(v, Integral) and low <= int(v) <= high)


def number(words: str, holds: Callable[[Any], bool]) -> Rule:
    return Rule(f"a number {words}", lambda v: isinstance(v, Real) and holds(v))


AUTO = one_of("auto")
NONE = instance(type(None), "None")
BOOLEAN = instance(bool | np.bool_, "a boolean")
CALLABLE = Rule("a callable", callable)
ARRAY_LIKE = Rule(
    "a sequence", lambda v: (hasattr(v, "__len__") or hasattr(v, "shape")) and not np.isscalar(v)
)
COUNT, SEED = integer(1), integer(0, 2**32 - 1)
VERBOSE = integer(0) | BOOLEAN
POSITIVE = number("above 0", lambda v: 0 < v < math.inf)
NON_NEGATIVE = number("of at least 0", lambda v: 0 <= v < math.inf)
FRACTION = number("strictly between 0 and 1", lambda v: 0 < v < 1)
DROPOUT = number("of at least 0 and below 1", lambda v: 0 <= v < 1)
POWER = number("from 1 to 5", lambda v: 1 <= v <= 5)
QUANTILES = FRACTION | Rule(
    "a sequence of up to 1000 such numbers, all different",
    lambda v: (
        ARRAY_LIKE.accepts(v)
        and np.asarray(v, dtype=object).ndim == 1
        and all(map(FRACTION.accepts, v))
        and 0 < len(set(v)) == len(v) <= 1000
    ),
)


class ParameterError(ValueError, TypeError):
    """Both at once, as scikit-learn's own error for a bad parameter is."""


def parameter(default: Any, rule: Rule) -> Any:
    """Declare a field of an estimator. Its constructor only stores; ``fit`` applies the rule."""
    return dataclasses.field(default=default, metadata={"rule": rule})


def check_parameters(estimator: Any) -> None:
    for field in dataclasses.fields(estimator):
        rule, value = field.metadata.get("rule"), getattr(estimator, field.name)
        if rule and not rule.accepts(value):
            raise ParameterError(
                f"The {field.name!r} parameter of {type(estimator).__name__} must be "
                f"{rule.words}. Got {value!r} instead."
            )


def check_arguments(**arguments: tuple[Any, Rule]) -> None:
    for name, (value, rule) in arguments.items():
        if not rule.accepts(value):
            raise ParameterError(f"{name} must be {rule.words}; got {value!r:.200}.")


def require(holds: Any, rule: str) -> None:
    """Check one fact about a stored model. The caller says that the model is damaged."""
    if not holds:
        raise ValueError(rule)


def is_torch_device(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].device)


DEVICE = Rule("a device", lambda value: isinstance(value, str) or is_torch_device(value))
