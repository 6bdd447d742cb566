"""The stand-in for a NumPy array: a formula for its elements, which is written out when needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Protocol

import numpy as np


class ElementType(Enum):
    REAL = "real"
    INDEX = "index"
    BOOL = "bool"


@dataclass(frozen=True, eq=False)
class Stored:
    """Elements of one of the C function's arrays."""

    array: str
    positions: np.ndarray

    element_type = ElementType.REAL

    @property
    def shape(self) -> tuple[int, ...]:
        return self.positions.shape


@dataclass(frozen=True, eq=False)
class Constants:
    values: np.ndarray

    @property
    def element_type(self) -> ElementType:
        return ElementType.REAL if self.values.dtype.kind == "f" else ElementType.INDEX

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


@dataclass(frozen=True, eq=False)
class Operation:
    """An operation on each element. Its operands all have its shape."""

    template: str  # C code, with {0} for the first operand, {1} for the second, and so on.
    operands: tuple[Formula, ...]
    element_type: ElementType
    shape: tuple[int, ...]
    table: np.ndarray | None = None  # Constants that the template reads as {table}.


Formula = Stored | Constants | Operation


def rearranged(formula: Formula, rearrange: Callable[[np.ndarray], np.ndarray]) -> Formula:
    """Index, reshape or broadcast a formula, by doing so to all that it reads."""
    done: dict[Formula, Formula] = {}  # An operand that is shared stays shared.

    def visit(item: Formula) -> Formula:
        if item in done:
            return done[item]
        if isinstance(item, Stored):
            done[item] = Stored(item.array, np.asarray(rearrange(item.positions)))
        elif isinstance(item, Constants):
            done[item] = Constants(np.asarray(rearrange(item.values)))
        else:
            operands = tuple(map(visit, item.operands))
            done[item] = replace(item, operands=operands, shape=operands[0].shape)
        return done[item]

    return visit(formula)


class FormulaBuilder(Protocol):
    """What an array asks of the `CFunction` that it belongs to."""

    def operation(
        self, template: str, operands: list[Any], element_type: ElementType
    ) -> CArray: ...

    def arithmetic(self, template: str, *operands: Any) -> CArray: ...

    def condition(self, template: str, *operands: Any) -> CArray: ...

    def matmul(self, matrix: np.ndarray, x: CArray) -> CArray: ...


class CArray:
    """An array of a `CFunction`. Where ``predict`` has an axis of rows, it has a length of 1."""

    __array_ufunc__ = None  # An array on the left of an operator leaves it to this class.
    dtype = np.float64  # It stands for the file's type of float.

    def __init__(self, function: FormulaBuilder, formula: Formula) -> None:
        self.function = function
        self.formula = formula

    @property
    def shape(self) -> tuple[int, ...]:
        return self.formula.shape

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __add__(self, other: Any) -> CArray:
        is_index = self.formula.element_type is ElementType.INDEX
        if is_index and isinstance(other, np.ndarray) and other.dtype.kind == "i":
            return self.function.operation("({0} + {1})", [self, other], ElementType.INDEX)
        return self.function.arithmetic("({0} + {1})", self, other)

    def __radd__(self, other: Any) -> CArray:
        return self + other

    def __sub__(self, other: Any) -> CArray:
        return self.function.arithmetic("({0} - {1})", self, other)

    def __rsub__(self, other: Any) -> CArray:
        return self.function.arithmetic("({0} - {1})", other, self)

    def __mul__(self, other: Any) -> CArray:
        return self.function.arithmetic("({0} * {1})", self, other)

    def __rmul__(self, other: Any) -> CArray:
        return self * other

    def __truediv__(self, other: Any) -> CArray:
        return self.function.arithmetic("({0} / {1})", self, other)

    def __rtruediv__(self, other: Any) -> CArray:
        return self.function.arithmetic("({0} / {1})", other, self)

    def __mod__(self, other: float) -> CArray:
        return self.function.arithmetic("{name}_modulo({0}, {1})", self, other)

    def __rmatmul__(self, matrix: np.ndarray) -> CArray:
        return self.function.matmul(matrix, self)

    def __gt__(self, other: Any) -> CArray:
        return self.function.condition("({0} > {1})", self, other)

    def __lt__(self, other: Any) -> CArray:
        return self.function.condition("({0} < {1})", self, other)

    def __neg__(self) -> CArray:
        return self.function.arithmetic("(-{0})", self)

    def __abs__(self) -> CArray:
        return self.function.arithmetic("fabs{f}({0})", self)

    def __bool__(self) -> bool:
        raise TypeError("the traced code cannot branch on its values")

    def __getitem__(self, index: Any) -> CArray:
        return self._rearranged(lambda array: array[index])

    @property
    def T(self) -> CArray:
        return self._rearranged(np.transpose)

    def reshape(self, *shape: int) -> CArray:
        return self._rearranged(lambda array: array.reshape(shape))

    def broadcast_to(self, shape: tuple[int, ...]) -> CArray:
        return self._rearranged(lambda array: np.broadcast_to(array, shape))

    def _rearranged(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> CArray:
        return CArray(self.function, rearranged(self.formula, rearrange))

    def clip(self, low: Any, high: Any) -> CArray:
        if self.formula.element_type is ElementType.INDEX:
            template = "{name}_clip_index({0}, {1}, {2})"
            return self.function.operation(template, [self, low, high], ElementType.INDEX)
        if isinstance(high, float) and high == np.inf:
            return self.function.arithmetic("{name}_at_least({0}, {1})", self, low)
        return self.function.arithmetic("{name}_clip({0}, {1}, {2})", self, low, high)

    def astype(self, dtype: type) -> CArray:
        wanted = ElementType.REAL if np.dtype(dtype).kind == "f" else ElementType.INDEX
        if self.formula.element_type is wanted:
            return self
        template = "({real}){0}" if wanted is ElementType.REAL else "{name}_to_index({0})"
        return self.function.operation(template, [self], wanted)
