"""One cell of a traced array, and NumPy's elementwise operations on such cells."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sknest._formula.functions import FUNCTIONS
from sknest._formula.graph import Recorder, ScalarOperation


class Cell:
    """The result of a recorded operation. A truth value is 0 or 1."""

    def __init__(
        self, recorder: Recorder, position: int, row: int | None, is_boolean: bool = False
    ) -> None:
        self.recorder = recorder
        self.position = position
        self.row = row  # Of X. None for a constant.
        self.is_boolean = is_boolean

    @classmethod
    def of_number(cls, recorder: Recorder, number: Any) -> "Cell":
        position = recorder.record(ScalarOperation("constant", constant=float(number)))
        return cls(recorder, position, None, isinstance(number, bool | np.bool_))

    @property
    def constant(self) -> float | None:
        operation = self.recorder.operations[self.position]
        return operation.constant if operation.name == "constant" else None

    def number(self, value: float) -> "Cell":
        return Cell.of_number(self.recorder, value)

    def as_number(self) -> "Cell":
        return Cell(self.recorder, self.position, self.row)


def apply(name: str, *cells: Cell, constant: float = 0.0, is_boolean: bool = False) -> Cell:
    recorder = cells[0].recorder
    rows = {cell.row for cell in cells if cell.row is not None}
    if len(rows) > 1:
        recorder.refuse("several rows of X for one result", "Sum or multiply along axis=1.")
    operation = ScalarOperation(name, tuple(cell.position for cell in cells), constant)
    return Cell(recorder, recorder.record(operation), max(rows, default=None), is_boolean)


# Arithmetic.


def add(a: Cell, b: Cell) -> Cell:
    return maximum(a, b) if a.is_boolean and b.is_boolean else apply("add", a, b)


def negative(a: Cell) -> Cell:
    return apply("scale", a, constant=-1.0)


def subtract(a: Cell, b: Cell) -> Cell:
    return apply("add", a, negative(b))


def multiply(a: Cell, b: Cell) -> Cell:
    is_boolean = a.is_boolean and b.is_boolean
    if a.position == b.position and a.row == b.row:
        return apply("square", a, is_boolean=is_boolean)
    for factor, other in (a, b), (b, a):
        if factor.constant is not None:
            return apply("scale", other, constant=factor.constant, is_boolean=is_boolean)
    return apply("multiply", a, b, is_boolean=is_boolean)


def divide(a: Cell, b: Cell) -> Cell:
    return apply("divide", a, b)


def total(cells: Sequence[Cell]) -> Cell:
    """Return a sum, which NumPy may add up in any order."""
    return apply("sum", *cells)


def inexact(a: Cell) -> Cell:
    """Allow for the maths library's error, in a function that is recorded as several operations."""
    return apply("inexact", a)


def function(name: str, a: Cell) -> Cell:
    if a.is_boolean:  # NumPy would compute it in float16.
        a.recorder.refuse(f"{name} of a truth value", "Multiply that by 1.0 first.")
    return apply(name, a)


def power(base: Cell, exponent: Cell) -> Cell:
    if exponent.constant is not None:
        return apply("power", base, constant=exponent.constant)
    return inexact(apply("exp", multiply(apply("log", base), exponent)))


def _logarithm(base: float, a: Cell) -> Cell:
    return inexact(divide(function("log", a), a.number(math.log(base))))


def _tangent(a: Cell) -> Cell:
    return inexact(divide(function("sin", a), function("cos", a)))


def _angle(y: Cell, x: Cell) -> Cell:
    """The half-angle formula. It is undefined just where ``arctan2`` jumps."""
    half = apply("arctan", divide(y, apply("add", apply("norm", x, y), x)))
    return inexact(apply("scale", half, constant=2.0))


# Choices.


def maximum(a: Cell, b: Cell) -> Cell:
    return apply("maximum", a, b, is_boolean=a.is_boolean and b.is_boolean)


def minimum(a: Cell, b: Cell) -> Cell:
    largest = apply("maximum", negative(a), negative(b))
    return apply("scale", largest, constant=-1.0, is_boolean=a.is_boolean and b.is_boolean)


def less(a: Cell, b: Cell) -> Cell:
    if a.position == b.position and a.row == b.row:  # No tile could decide it otherwise.
        a = b = apply("scale", a, constant=0.0)
    return apply("less", a, b, is_boolean=True)


def truth(a: Cell) -> Cell:
    return a if a.is_boolean else not_equal(a, a.number(0.0))


def logical_not(a: Cell) -> Cell:
    return apply("add", a.number(1.0), negative(truth(a)), is_boolean=True)


def not_equal(a: Cell, b: Cell) -> Cell:
    return maximum(less(a, b), less(b, a))


def where(condition: Cell, a: Cell, b: Cell) -> Cell:
    return apply("where", truth(condition), a, b, is_boolean=a.is_boolean and b.is_boolean)


def _sign(a: Cell) -> Cell:
    zero = a.number(0.0)
    return subtract(less(zero, a), less(a, zero))


def _on_truth_values(operation: Callable[..., Cell], *cells: Cell) -> Cell:
    if not all(cell.is_boolean for cell in cells):
        cells[0].recorder.refuse("a bitwise operator on numbers", "Put brackets round comparisons.")
    return operation(*cells)


ELEMENTWISE: dict[str, Callable[..., Cell]] = {
    "add": add,
    "subtract": subtract,
    "negative": negative,
    "positive": lambda a: a,
    "multiply": multiply,
    "divide": divide,
    "square": lambda a: apply("square", a),
    "power": power,
    "float_power": power,
    "hypot": lambda a, b: apply("norm", a, b),
    "exp2": lambda a: power(a.number(2.0), a),
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "tan": _tangent,
    "arctan2": _angle,
    "radians": lambda a: inexact(apply("scale", a, constant=math.pi / 180)),
    "degrees": lambda a: inexact(apply("scale", a, constant=180 / math.pi)),
    "absolute": lambda a: apply("absolute", a, is_boolean=a.is_boolean),
    "fabs": partial(function, "absolute"),
    "sign": _sign,
    "maximum": maximum,
    "minimum": minimum,
    "less": less,
    "greater": lambda a, b: less(b, a),
    "less_equal": lambda a, b: logical_not(less(b, a)),
    "greater_equal": lambda a, b: logical_not(less(a, b)),
    "not_equal": not_equal,
    "equal": lambda a, b: logical_not(not_equal(a, b)),
    "logical_not": logical_not,
    "logical_and": lambda a, b: minimum(truth(a), truth(b)),
    "logical_or": lambda a, b: maximum(truth(a), truth(b)),
    "invert": partial(_on_truth_values, logical_not),
    "bitwise_and": partial(_on_truth_values, minimum),
    "bitwise_or": partial(_on_truth_values, maximum),
}
"""By the name of the ufunc."""

ELEMENTWISE |= {name: partial(function, name) for name in FUNCTIONS}
ELEMENTWISE |= {
    "deg2rad": ELEMENTWISE["radians"],
    "rad2deg": ELEMENTWISE["degrees"],
    "fmax": maximum,
    "fmin": minimum,
}
