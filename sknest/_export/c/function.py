"""A C function that is written by running NumPy code on it, for one row.

`CFunction` stands in for the ``numpy`` module. Code that uses a function that is not here, or a
method that `CArray` lacks, has no C form.
"""

import math
import re
import textwrap
from typing import Any

import numpy as np

from sknest._export.c.arrays import CArray, Constants, ElementType, Operation, Stored
from sknest._export.c.file import CFile
from sknest._export.c.helpers import BLOCK_BYTES
from sknest._export.c.loops import LoopWriter

_WORK = "work"  # The function's one local array, which holds every result that is stored.


class CFunction:
    """Collects the statements of a function. It is the ``xp`` of the traced code."""

    def __init__(self, file: CFile) -> None:
        self.file = file
        self.work_size = 0
        self._parameters: list[str] = []
        self._lines: list[str] = []
        self._loops = LoopWriter(file)

    # Writing statements

    def parameter(self, name: str, *shape: int) -> CArray:
        """Return the array that a parameter of the function points to."""
        self._parameters.append(name)
        return CArray(self, Stored(name, np.arange(math.prod(shape)).reshape(shape)))

    def allocate(self, *shape: int) -> CArray:
        """Return an array that lies directly after the one allocated last."""
        positions = self.work_size + np.arange(math.prod(shape)).reshape(shape)
        self.work_size += positions.size
        return CArray(self, Stored(_WORK, positions))

    def comment(self, text: str) -> None:
        self._lines += ["", f"/* {text} */"]

    def assign(self, target: CArray, value: Any) -> None:
        assert isinstance(target.formula, Stored)
        self._lines += self._loops.assign(target.formula, self._as_real(value).formula)

    def call(self, name: str, *arguments: CArray | np.ndarray | int) -> None:
        """Call a function of the file, with a pointer for each array.

        An array that it writes to must be a parameter, or come from `allocate`.
        """
        codes = []
        for argument in arguments:
            if isinstance(argument, CArray):
                codes.append(self._pointer(argument))
            elif isinstance(argument, np.ndarray):
                codes.append(self.file.constant(argument))
            else:
                codes.append(str(argument))
        self._lines.append(self.file.format(f"{{name}}_{name}({{0}});", ", ".join(codes)))

    def store(self, value: Any) -> CArray:
        """Compute an array now, unless it is among the function's results already."""
        array = self._as_real(value)
        if isinstance(array.formula, Stored) and array.formula.array == _WORK:
            return array
        return self._copy(array)

    def contiguous(self, array: CArray) -> CArray:
        """Return an array whose elements lie in order in memory."""
        formula = array.formula
        if isinstance(formula, Stored) and (np.diff(formula.positions.ravel()) == 1).all():
            return array
        return self._copy(array)

    def definition(self, signature: str) -> str:
        """Return the whole function."""
        statements = "\n".join(self._lines)
        code = re.sub(r"/\*.*\*/", "", statements)
        head = [f"{self.file.real} {_WORK}[{self.work_size}];"] if self.work_size else []
        head += [
            f"(void){name};" for name in self._parameters if not re.search(rf"\b{name}\b", code)
        ]
        body = textwrap.indent("\n".join([*head, statements]), "    ")
        return f"{signature}\n{{\n{body}\n}}"

    def _copy(self, array: CArray) -> CArray:
        copy = self.allocate(*array.shape)
        self.assign(copy, array)
        return copy

    def _pointer(self, array: CArray) -> str:
        stored = self.contiguous(array).formula
        assert isinstance(stored, Stored)
        start = stored.positions.flat[0]
        return f"{stored.array} + {start}" if start else stored.array

    # Building formulas

    def operation(
        self,
        template: str,
        operands: list[Any],
        element_type: ElementType,
        table: np.ndarray | None = None,
    ) -> CArray:
        """Apply a template of C code to each element of the operands, which are broadcast."""
        arrays = [self._as_array(operand) for operand in operands]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        formulas = tuple(self._broadcast(array, shape).formula for array in arrays)
        return CArray(self, Operation(template, formulas, element_type, shape, table))

    def arithmetic(self, template: str, *operands: Any) -> CArray:
        return self.operation(template, list(map(self._as_real, operands)), ElementType.REAL)

    def condition(self, template: str, *operands: Any) -> CArray:
        return self.operation(template, list(map(self._as_real, operands)), ElementType.BOOL)

    def _broadcast(self, array: CArray, shape: tuple[int, ...]) -> CArray:
        if array.shape == shape:
            return array
        formula = array.formula
        is_computed = isinstance(formula, Operation) and formula.element_type is ElementType.REAL
        if is_computed and array.size < math.prod(shape):
            array = self.store(array)  # Or it would be computed again for each repetition.
        return array.broadcast_to(shape)

    def _as_array(self, value: Any) -> CArray:
        return value if isinstance(value, CArray) else CArray(self, Constants(np.asarray(value)))

    def _as_real(self, value: Any) -> CArray:
        if isinstance(value, CArray):
            return value.astype(np.float64)
        return self._as_array(np.asarray(value, dtype=np.float64))

    # The rest are the functions of NumPy that the traced code calls.

    def exp(self, x: CArray) -> CArray:
        return self.arithmetic("exp{f}({0})", x)

    def log(self, x: CArray) -> CArray:
        return self.arithmetic("log{f}({0})", x)

    def log1p(self, x: CArray) -> CArray:
        return self.arithmetic("{name}_log1p({0})", x)

    def sin(self, x: CArray) -> CArray:
        return self.arithmetic("sin{f}({0})", x)

    def sign(self, x: CArray) -> CArray:
        return self.arithmetic("{name}_sign({0})", x)

    def isnan(self, x: CArray) -> CArray:
        return self.condition("isnan({0})", x)

    def equal(self, x: CArray, y: CArray) -> CArray:
        return self.condition("({0} == {1})", x, y)

    def where(self, condition: CArray, if_true: Any, if_false: Any) -> CArray:
        operands = [condition, self._as_real(if_true), self._as_real(if_false)]
        return self.operation("({0} ? {1} : {2})", operands, ElementType.REAL)

    def asarray(self, x: CArray, dtype: type) -> CArray:
        return x.astype(dtype)

    def concatenate(self, parts: list[CArray], axis: int) -> CArray:
        stored: list[Any] = [self.store(part).formula for part in parts]
        positions = np.concatenate([formula.positions for formula in stored], axis)
        return CArray(self, Stored(_WORK, positions))

    def take(self, table: np.ndarray, index: CArray) -> CArray:
        """No index can leave the table, whatever the inputs are."""
        within = index.clip(0, table.size - 1)
        return self.operation("{table}[{0}]", [within], ElementType.REAL, table.astype(np.float64))

    def searchsorted(self, edges: np.ndarray, x: CArray, side: str) -> CArray:
        if not len(edges):
            return self._as_array(np.zeros(x.shape, dtype=np.int64))
        helper = {"left": "count_below", "right": "count_up_to"}[side]
        template = f"{{name}}_{helper}({{table}}, {len(edges)}, {{0}})"
        edges = edges.astype(np.float64)
        return self.operation(template, [self._as_real(x)], ElementType.INDEX, edges)

    def amax(self, x: CArray, axis: int, keepdims: bool) -> CArray:
        return self._reduce("largest", x, axis, keepdims)

    def sum(self, x: CArray, axis: int, keepdims: bool) -> CArray:
        return self._reduce("sum", x, axis, keepdims)

    def _reduce(self, helper: str, x: CArray, axis: int, keepdims: bool) -> CArray:
        *leading, length = _with_last_axis(x, axis).shape
        result = self.allocate(*leading)
        self.call(helper, math.prod(leading), length, self._as_real(x), result)
        return result[..., None] if keepdims else result

    def sort(self, x: CArray, axis: int) -> CArray:
        *leading, length = _with_last_axis(x, axis).shape
        result = self._copy(x)
        self.call("sort", math.prod(leading), length, result)
        return result

    def matmul(self, matrix: np.ndarray, x: CArray) -> CArray:
        """Multiply a column by a matrix, without the matrix's columns of zeros."""
        if matrix.ndim != 2 or x.shape != (matrix.shape[1], 1):
            raise TypeError("C multiplies only a matrix by a column")
        if not matrix.size:
            return self._as_real(np.zeros((len(matrix), 1)))
        is_used = np.count_nonzero(matrix, axis=0) > 0
        if not is_used.all():
            is_used[is_used.argmax()] = True  # C has no empty arrays.
            matrix = matrix[:, is_used]
            x = x[is_used]
        x = self.contiguous(x)
        n_outputs, n_inputs = matrix.shape
        result = self.allocate(n_outputs, 1)

        start = 0
        for n_bytes in BLOCK_BYTES:
            size = n_bytes // self.file.real_bytes
            n_blocks = (n_outputs - start) // size
            if n_blocks:
                rows = slice(start, start + n_blocks * size)
                blocks = matrix[rows].reshape(n_blocks, size, n_inputs).transpose(0, 2, 1)
                self.call(f"multiply_{size}", n_blocks, n_inputs, blocks, x, result[rows])
                start = rows.stop
        if start < n_outputs:
            self.call("dot", n_outputs - start, n_inputs, matrix[start:], x, result[start:])
        return result


def _with_last_axis(x: CArray, axis: int) -> CArray:
    if axis not in (-1, len(x.shape) - 1):
        raise TypeError("C sorts and sums only along the last axis")
    return x
