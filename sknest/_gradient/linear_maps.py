"""The derivative of an operation's result by one of its operands, as a linear map.

``forward`` takes a tangent, which has the operand's shape, to one with the result's shape.
``backward`` is its transpose, and takes a cotangent the other way. Neither changes its argument.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

Shape = tuple[int, ...]


class LinearMap(Protocol):
    def forward(self, tangent: np.ndarray) -> np.ndarray: ...

    def backward(self, cotangent: np.ndarray) -> np.ndarray: ...


class Broadcast(NamedTuple):
    operand_shape: Shape
    result_shape: Shape

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return _broadcast_to(tangent, self.result_shape)

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        return _sum_to(cotangent, self.operand_shape)


class Multiply(NamedTuple):
    """The derivative of any elementwise operation."""

    factor: Any
    operand_shape: Shape
    result_shape: Shape

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return _broadcast_to(tangent * self.factor, self.result_shape)

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        return _sum_to(cotangent * self.factor, self.operand_shape)


class MatrixProduct(NamedTuple):
    """Multiplies by a matrix, or a stack of them, from the left."""

    matrix: np.ndarray
    operand_shape: Shape

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return self.matrix @ tangent

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        transposed = self.matrix.mT
        # NumPy computes an outer product faster by broadcasting.
        product = transposed * cotangent if transposed.shape[-1] == 1 else transposed @ cotangent
        return _sum_to(product, self.operand_shape)


class Reshape(NamedTuple):
    operand_shape: Shape
    result_shape: Shape

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return tangent.reshape(self.result_shape)

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        return cotangent.reshape(self.operand_shape)


class Transpose:
    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(tangent.T)

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(cotangent.T)


class Select(NamedTuple):
    """Takes ``operand[key]``."""

    key: tuple[Any, ...]
    operand_shape: Shape

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return tangent[self.key]

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        result = np.zeros(self.operand_shape)
        if all(isinstance(item, slice) for item in self.key):
            result[self.key] = cotangent
        else:  # A list may take one entry several times.
            np.add.at(result, self.key, cotangent)
        return result


class Adjoint(NamedTuple):
    """The transpose of another map. Concatenation is that of slicing, and a sum of broadcasting."""

    original: LinearMap

    def forward(self, tangent: np.ndarray) -> np.ndarray:
        return self.original.backward(tangent)

    def backward(self, cotangent: np.ndarray) -> np.ndarray:
        return self.original.forward(cotangent)


def _broadcast_to(array: np.ndarray, shape: Shape) -> np.ndarray:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _sum_to(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Sum over the axes along which an array of this shape was broadcast."""
    if array.shape == shape:
        return array
    padded_shape = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded_shape) if size == 1)
    return array.sum(axis=axes).reshape(shape)
