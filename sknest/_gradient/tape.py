"""Automatic differentiation of code that takes an ``xp``.

`GradientTape` stands in for the ``numpy`` module, and `Variable` for an array that depends on the
input. Whatever is piecewise constant, such as a comparison or an integer, is a plain array. Code
that uses a function or a method that is not here raises an error, so no derivative is lost.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sknest._gradient.linear_maps import (
    Adjoint,
    Broadcast,
    LinearMap,
    MatrixProduct,
    Multiply,
    Reshape,
    Select,
    Transpose,
)

_INPUT = 0  # The position of the input on a tape.


class Variable:
    """A value, with the position on a tape of the operation that gave it."""

    __array_ufunc__ = None  # An array on the left of an operator leaves it to this class.

    def __init__(self, tape: GradientTape, position: int, value: np.ndarray) -> None:
        self.tape = tape
        self.position = position
        self.value = value
        self.shape = value.shape

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("NumPy would drop a variable's derivative. Call the function of xp.")

    def __bool__(self) -> bool:
        raise TypeError("A variable has no truth value. Use xp.where.")

    def __add__(self, other: Any) -> Variable:
        result = self.value + _value(other)
        derivatives = [
            (operand, Broadcast(operand.shape, result.shape))
            for operand in (self, other)
            if isinstance(operand, Variable)
        ]
        return self.tape.record(result, *derivatives)

    def __radd__(self, other: Any) -> Variable:
        return self + other

    def __sub__(self, other: Any) -> Variable:
        return self + -other

    def __rsub__(self, other: Any) -> Variable:
        return -self + other

    def __neg__(self) -> Variable:
        return self * -1.0

    def __mul__(self, other: Any) -> Variable:
        factor = _value(other)
        return self.tape.elementwise(self.value * factor, (self, factor), (other, self.value))

    def __rmul__(self, other: Any) -> Variable:
        return self * other

    def __truediv__(self, other: Any) -> Variable:
        if isinstance(other, Variable):
            return self * (1.0 / other)
        return self.tape.elementwise(self.value / other, (self, 1 / other))

    def __rtruediv__(self, other: Any) -> Variable:
        result = other / self.value
        return self.tape.elementwise(result, (self, -result / self.value))

    def __rmatmul__(self, matrix: np.ndarray) -> Variable:
        return self.tape.record(matrix @ self.value, (self, MatrixProduct(matrix, self.shape)))

    def __abs__(self) -> Variable:
        return self.tape.elementwise(abs(self.value), (self, np.sign(self.value)))

    def __gt__(self, other: Any) -> np.ndarray:
        return self.value > _value(other)

    def __lt__(self, other: Any) -> np.ndarray:
        return self.value < _value(other)

    def __getitem__(self, key: Any) -> Variable:
        key = key if isinstance(key, tuple) else (key,)
        return self.tape.record(self.value[key], (self, Select(key, self.shape)))

    @property
    def T(self) -> Variable:
        return self.tape.record(self.value.T, (self, Transpose()))

    def reshape(self, *shape: int) -> Variable:
        result = self.value.reshape(*shape)
        return self.tape.record(result, (self, Reshape(self.shape, result.shape)))

    def clip(self, low: Any, high: Any) -> Variable:
        """A value on a bound counts as inside. Robust scaling, which is smooth there, needs it."""
        result = self.value.clip(low, high)
        return self.tape.elementwise(result, (self, result == self.value))

    def astype(self, dtype: type) -> Any:
        return self if np.dtype(dtype).kind == "f" else self.value.astype(dtype)


class GradientTape:
    """Records the operations on one input, and then passes derivatives through them.

    It keeps no values but those that a derivative needs. It is the ``xp`` of the recorded code.
    """

    def __init__(self) -> None:
        # For each operation, the position of each operand with the derivative by it.
        self._operations: list[list[tuple[int, LinearMap]]] = []
        self._last_uses: dict[int, int] = {}  # The last operation that reads each position.

    def input(self, value: np.ndarray) -> Variable:
        """Start the recording."""
        assert not self._operations
        return self.record(value)

    def record(self, result: np.ndarray, *derivatives: tuple[Variable, LinearMap]) -> Variable:
        """Add an operation, given each operand with the derivative of the result by it."""
        position = len(self._operations)
        self._operations.append([(operand.position, each) for operand, each in derivatives])
        for operand, _ in derivatives:
            self._last_uses[operand.position] = position
        return Variable(self, position, result)

    def elementwise(self, result: np.ndarray, *slopes: tuple[Any, Any]) -> Any:
        """As `record`, given each operand with its slope. A result of constants stays plain."""
        derivatives = [
            (operand, Multiply(slope, operand.shape, result.shape))
            for operand, slope in slopes
            if isinstance(operand, Variable)
        ]
        return self.record(result, *derivatives) if derivatives else result

    def forward(self, output: Variable, tangent: np.ndarray) -> np.ndarray:
        """Return the Jacobian of ``output`` by the input, times a vector of the input's shape."""
        tangents = {_INPUT: tangent}
        for position in range(_INPUT + 1, output.position + 1):
            operands = self._operations[position]
            for operand, derivative in operands:
                _accumulate(tangents, position, derivative.forward(tangents[operand]))
            for operand, _ in operands:
                if self._last_uses[operand] == position:
                    tangents.pop(operand, None)  # An operation may read one operand twice.
        return tangents[output.position]

    def backward(self, output: Variable, cotangent: np.ndarray) -> np.ndarray:
        """Return a vector of the shape of ``output``, times its Jacobian by the input."""
        cotangents = {output.position: cotangent}
        for position in range(output.position, _INPUT, -1):
            if position in cotangents:
                of_result = cotangents.pop(position)
                for operand, derivative in self._operations[position]:
                    _accumulate(cotangents, operand, derivative.backward(of_result))
        return cotangents[_INPUT]

    # The rest are the functions of NumPy that the recorded code calls.

    def exp(self, x: Any) -> Any:
        result = np.exp(_value(x))
        return self.elementwise(result, (x, result))

    def log(self, x: Any) -> Any:
        return self.elementwise(np.log(_value(x)), (x, 1 / _value(x)))

    def log1p(self, x: Any) -> Any:
        return self.elementwise(np.log1p(_value(x)), (x, 1 / (1 + _value(x))))

    def sin(self, x: Any) -> Any:
        return self.elementwise(np.sin(_value(x)), (x, np.cos(_value(x))))

    def sign(self, x: Any) -> np.ndarray:
        return np.sign(_value(x))

    def isnan(self, x: Any) -> np.ndarray:
        return np.isnan(_value(x))

    def where(self, condition: np.ndarray, if_true: Any, if_false: Any) -> Any:
        result = np.where(condition, _value(if_true), _value(if_false))
        return self.elementwise(result, (if_true, condition), (if_false, ~condition))

    def take(self, table: np.ndarray, index: np.ndarray, axis: int | None = None) -> np.ndarray:
        return np.take(table, index, axis)

    def ascontiguousarray(self, x: Variable) -> Variable:
        return Variable(self, x.position, np.ascontiguousarray(x.value))

    def concatenate(self, parts: list[Any], axis: int) -> Any:
        result = np.concatenate([_value(part) for part in parts], axis)
        leading_axes = (slice(None),) * (axis % result.ndim)
        derivatives = []
        start = 0
        for part in parts:
            stop = start + part.shape[axis]
            if isinstance(part, Variable):
                key = *leading_axes, slice(start, stop)
                derivatives.append((part, Adjoint(Select(key, result.shape))))
            start = stop
        return self.record(result, *derivatives) if derivatives else result

    def sum(self, x: Any, axis: int, keepdims: bool) -> Any:
        if not isinstance(x, Variable):
            return np.sum(x, axis, keepdims=keepdims)
        result = x.value.sum(axis, keepdims=True)
        total = self.record(result, (x, Adjoint(Broadcast(result.shape, x.shape))))
        return total if keepdims else total.reshape(*result.squeeze(axis).shape)

    def sort(self, x: Variable, axis: int) -> Variable:
        key: list[np.ndarray] = list(np.indices(x.shape, sparse=True))
        key[axis] = x.value.argsort(axis, kind="stable")
        return x[tuple(key)]


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Variable) else x


def _accumulate(sums: dict[int, np.ndarray], position: int, term: np.ndarray) -> None:
    # Not in place, since a term may be a view of another one.
    sums[position] = sums[position] + term if position in sums else term
