"""One cell of a traced array, and NumPy's elementwise operations on such cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sknest._formula.branches import guard_branch
from sknest._formula.functions import FUNCTIONS
from sknest._formula.graph import Recorder, ScalarOperation

_MAX_NORM_PARTS = 1000


@dataclass(frozen=True, eq=False)
class Cell:
    """The result of a recorded operation. A truth value is 0 or 1.

    Two cells at one position may differ by rounding, as NumPy has several ways to a sum or a sine.
    """

    recorder: Recorder
    position: int
    row: int | None  # Of X. None for a constant.
    kind: str = "f"  # As NumPy's: "f" for float64, "i" for int64 and "b" for a truth value.
    largest: float = math.inf  # For the last two, a bound on the size.

    @classmethod
    def of_number(cls, recorder: Recorder, number: float) -> "Cell":
        position = recorder.record(ScalarOperation("constant", constant=float(number)))
        return cls(recorder, position, None)

    @property
    def operation(self) -> ScalarOperation:
        return self.recorder.operations[self.position]

    @property
    def constant(self) -> float | None:
        return self.operation.constant if self.operation.name == "constant" else None

    def number(self, value: float) -> "Cell":
        return Cell.of_number(self.recorder, value)


def apply(name: str, *cells: Cell, constant: float = 0.0) -> Cell:
    recorder = cells[0].recorder
    rows = {cell.row for cell in cells if cell.row is not None}
    if len(rows) > 1:
        recorder.refuse("several rows of X for one result", "Sum or multiply along axis=1.")
    operation = ScalarOperation(name, tuple(cell.position for cell in cells), constant)
    return Cell(recorder, recorder.record(operation), max(rows, default=None))


# Arithmetic.


def add(a: Cell, b: Cell) -> Cell:
    return maximum(a, b) if a.kind == b.kind == "b" else apply("add", a, b)


def negative(a: Cell) -> Cell:
    return apply("scale", a, constant=-1.0)


def subtract(a: Cell, b: Cell) -> Cell:
    return apply("add", a, negative(b))


def multiply(a: Cell, b: Cell) -> Cell:
    if a is b:
        return apply("square", a)
    for factor, other in (a, b), (b, a):
        if factor.constant is not None:
            return apply("scale", other, constant=factor.constant)
    return apply("multiply", a, b)


def divide(a: Cell, b: Cell) -> Cell:
    return apply("divide", a, b)


def inexact(a: Cell) -> Cell:
    """Allow for the maths library's error, in a function that is recorded as several operations."""
    return apply("inexact", a)


def _root(a: Cell) -> Cell:
    """The root of a sum of squares is recorded as a norm, whose slope at zero is known."""
    operations = a.recorder.operations
    terms = [a.position]
    parts: list[Cell] = []
    while terms and len(parts) < _MAX_NORM_PARTS:
        name, arguments, _ = operations[terms.pop()]
        if name == "square":
            parts.append(replace(a, position=arguments[0]))
        elif name in ("add", "sum"):
            terms += arguments
        else:
            return apply("sqrt", a)
    return apply("sqrt", a) if terms else apply("norm", *parts)


def _power(base: Cell, exponent: Cell) -> Cell:
    if exponent.constant is not None:
        return apply("power", base, constant=exponent.constant)
    return inexact(apply("exp", multiply(apply("log", base), exponent)))


def _logarithm(base: float, a: Cell) -> Cell:
    return inexact(divide(apply("log", a), a.number(math.log(base))))


def _tangent(a: Cell) -> Cell:
    return inexact(divide(apply("sin", a), apply("cos", a)))


def _angle(y: Cell, x: Cell) -> Cell:
    """The half-angle formula. It is undefined just where ``arctan2`` jumps."""
    half = apply("arctan", divide(y, apply("add", apply("norm", x, y), x)))
    return inexact(apply("scale", half, constant=2.0))


# Choices.


def maximum(a: Cell, b: Cell) -> Cell:
    return apply("maximum", a, b)


def minimum(a: Cell, b: Cell) -> Cell:
    return negative(maximum(negative(a), negative(b)))


def less(a: Cell, b: Cell) -> Cell:
    if a is b:  # No tile could decide it otherwise.
        a = b = apply("scale", a, constant=0.0)
    return apply("less", a, b)


def _not_equal(a: Cell, b: Cell) -> Cell:
    return maximum(less(a, b), less(b, a))


def truth(a: Cell) -> Cell:
    return a if a.kind == "b" else _not_equal(a, a.number(0.0))


def _opposite(truth_value: Cell) -> Cell:
    return apply("not", truth_value)


def where(condition: Cell, a: Cell, b: Cell) -> Cell:
    condition = truth(condition)
    if condition.operation.name == "not":
        condition = replace(condition, position=condition.operation.arguments[0])
        a, b = b, a
    if condition.operation.name == "less":
        smaller, larger = condition.operation.arguments
        a = _guarded(a, smaller, larger, condition)
        b = _guarded(b, larger, smaller, condition)
    return apply("where", condition, a, b)


def _guarded(branch: Cell, smaller: int, larger: int, condition: Cell) -> Cell:
    if branch.row != condition.row:
        return branch
    position = guard_branch(branch.recorder, branch.position, smaller, larger)
    return replace(branch, position=position)


def _sign(a: Cell) -> Cell:
    zero = a.number(0.0)
    return subtract(less(zero, a), less(a, zero))


ELEMENTWISE: dict[str, Callable[..., Cell]] = {
    "add": add,
    "subtract": subtract,
    "negative": negative,
    "positive": lambda a: a,
    "multiply": multiply,
    "divide": divide,
    "square": lambda a: apply("square", a),
    "power": _power,
    "float_power": _power,
    "hypot": lambda a, b: apply("norm", a, b),
    "exp2": lambda a: _power(a.number(2.0), a),
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "tan": _tangent,
    "arctan2": _angle,
    "radians": lambda a: inexact(apply("scale", a, constant=math.pi / 180)),
    "degrees": lambda a: inexact(apply("scale", a, constant=180 / math.pi)),
    "absolute": partial(apply, "absolute"),
    "fabs": partial(apply, "absolute"),
    "sign": _sign,
    "maximum": maximum,
    "minimum": minimum,
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": lambda a, b: _opposite(less(b, a)),
    "greater_equal": lambda a, b: _opposite(less(a, b)),
    "not_equal": _not_equal,
    "equal": lambda a, b: _opposite(_not_equal(a, b)),
    "logical_not": lambda a: _opposite(truth(a)),
    "logical_and": lambda a, b: minimum(truth(a), truth(b)),
    "logical_or": lambda a, b: maximum(truth(a), truth(b)),
    "invert": _opposite,
    "bitwise_and": minimum,
    "bitwise_or": maximum,
}
"""By the name of the ufunc. The array sets the kind of each result."""

ELEMENTWISE |= {name: partial(apply, name) for name in FUNCTIONS}
ELEMENTWISE |= {
    "sqrt": _root,
    "deg2rad": ELEMENTWISE["radians"],
    "rad2deg": ELEMENTWISE["degrees"],
    "fmax": maximum,
    "fmin": minimum,
}

FOR_INTEGERS = [
    "add",
    "subtract",
    "negative",
    "positive",
    "multiply",
    "absolute",
    "sign",
    "maximum",
    "minimum",
]
"""Those that give the same on integers as on floats."""
