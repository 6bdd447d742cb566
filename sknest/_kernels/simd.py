"""Short vectors of floats as Numba values.

The loop vectoriser cannot hold a tile of a matrix product in registers, and it vectorises sums only
under fastmath. So kernels say what they mean: ``load`` a vector, combine it by ``+ - * /`` with
vectors or scalars, and ``store`` it. LLVM maps these onto whatever registers the processor has.

Each intrinsic below is given the types of its arguments. It returns a signature, and a function
that writes the LLVM instructions. Kernels call it without the argument ``typing``.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from sknest._kernels.views import intrinsic, locate


def _cpu_features() -> str:
    """Return the features of the processor that Numba compiles for, as far as they are known."""
    features = getattr(config, "CPU_FEATURES", None)
    if features is not None:
        return features
    if not getattr(config, "ENABLE_AVX", True):
        return ""
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot inspect every processor.
        return ""


LANES = 16 if "+avx512f" in _cpu_features() else 8
"""The float32 values in one register, and in one vector."""
TILE = 2 * LANES
"""The values in a wide vector. Its two registers make two independent chains of additions."""
NARROW = 4
"""The values in a narrow vector, which suits the few channels of one feature."""

_CACHE_LINE = 64  # Bytes.
_INT32 = ir.IntType(32)


def padded(size: int) -> int:
    """Round up to whole tiles."""
    return -(-size // TILE) * TILE


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE, dtype=dtype)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)


class _Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _pick_lanes(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(lanes))


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: _Vector) -> Any:
    """Repeat a scalar in every lane. A vector stays as it is."""
    if value_type == vector:
        return value
    scalar = context.cast(builder, value, value_type, vector.dtype)
    in_first_lane = builder.insert_element(context.get_value_type(vector)(None), scalar, _INT32(0))
    return _pick_lanes(builder, in_first_lane, [0] * vector.lanes)


def _vector_pointer(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """Point at the vector at ``matrix[row, column]``, which are the first three arguments."""
    assert signature.args[0].ndim == 2
    indices = [(args[i], signature.args[i]) for i in (1, 2)]
    pointer, _ = locate(context, builder, args[0], indices, vector.lanes)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _lower_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = _vector_pointer(context, builder, signature, args, signature.return_type)
    return builder.load(pointer, align=1)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read ``matrix[row, column : column + LANES]``."""
    return _Vector(matrix.dtype, LANES)(matrix, row, column), _lower_load


@intrinsic
def load_wide(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read ``matrix[row, column : column + TILE]``."""
    return _Vector(matrix.dtype, TILE)(matrix, row, column), _lower_load


@intrinsic
def load_narrow(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read ``matrix[row, column : column + NARROW]``."""
    return _Vector(matrix.dtype, NARROW)(matrix, row, column), _lower_load


def _lower_fill(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _broadcast(context, builder, args[1], signature.args[1], signature.return_type)


@intrinsic
def fill(typing: Any, like: Any, value: Any) -> Any:
    """Repeat a scalar ``LANES`` times, in the dtype of the view ``like``."""
    return _Vector(like.dtype, LANES)(like, value), _lower_fill


@intrinsic
def fill_wide(typing: Any, like: Any, value: Any) -> Any:
    """Repeat a scalar ``TILE`` times, in the dtype of the view ``like``."""
    return _Vector(like.dtype, TILE)(like, value), _lower_fill


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector of any width, from ``matrix[row, column]`` on."""
    if matrix.dtype != vector.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _vector_pointer(context, builder, signature, args, vector), align=1)

    return types.void(matrix, row, column, vector), generate


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """Add up a vector's values, by adding its two halves until one value is left."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        half = vector.lanes // 2
        while half:
            lower = _pick_lanes(builder, value, list(range(half)))
            upper = _pick_lanes(builder, value, list(range(half, 2 * half)))
            value = builder.fadd(lower, upper)
            half //= 2
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), generate


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lower a function whose operands are vectors, or scalars to repeat.

    ``emit(builder, *vectors)`` writes its instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            _broadcast(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return generate


def _llvm_function(name: str) -> Callable[..., Any]:
    """Lower a function to one of LLVM's own, on vectors."""

    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        function_type = ir.FunctionType(vector, [vector] * len(operands))
        return builder.call(builder.module.declare_intrinsic(symbol, fnty=function_type), operands)

    return _lanewise(emit)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, in one instruction.

    Operators never fuse: if LLVM could choose, a freshly compiled kernel and its cached copy could
    round differently.
    """
    return a(a, b, c), _llvm_function("fmuladd")


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return a(a), _llvm_function("sqrt")


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """A NaN in ``a`` is kept."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", b, a), b, a)

    return a(a, b), _lanewise(emit)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """A NaN in ``a`` is kept."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", b, a), b, a)

    return a(a, b), _lanewise(emit)


@intrinsic
def where_positive(typing: Any, a: Any, b: Any) -> Any:
    """Return ``b`` where ``a > 0``, and 0 elsewhere."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        zero = a.type(None)
        return builder.select(builder.fcmp_ordered(">", a, zero), b, zero)

    return a(a, b), _lanewise(emit)


@intrinsic
def if_above(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """Return ``yes`` where ``a > b``, and ``no`` elsewhere."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return a(a, b, yes, no), _lanewise(emit)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Define a Python operator between two vectors, or a vector and a scalar."""

    def result_type(a: Any, b: Any) -> Any:
        if isinstance(a, _Vector):
            return a
        return b if isinstance(b, _Vector) else None

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b)

    type_callable(function)(lambda typing: result_type)
    for operands in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *operands)(_lanewise(emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_operator(operator.iadd, "fadd")
