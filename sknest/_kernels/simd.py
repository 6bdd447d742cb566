"""Short vectors of floats as Numba values.

The loop vectoriser cannot hold a tile of a matrix product in registers, and it vectorises sums only
under fastmath. So kernels say what they mean: ``load`` a vector, combine it by ``+ - * /`` with
vectors or scalars, and ``store`` it. LLVM maps these onto whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from sknest._kernels.views import intrinsic, locate

_FEATURES = getattr(config, "CPU_FEATURES", None)
if _FEATURES is None and getattr(config, "ENABLE_AVX", True):
    with suppress(RuntimeError):  # LLVM cannot inspect every processor.
        _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in (_FEATURES or "") else 8
"""The float32 values in one register, and in one vector."""
TILE = 2 * LANES
"""The values in a wide vector. Its two registers make two independent chains of additions."""

_INT = ir.IntType(32)


def padded(size: int) -> int:
    """Round up to whole tiles."""
    return -(-size // TILE) * TILE


class _Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT, len(lanes))(lanes))


def _broadcast(context: Any, builder: Any, value: Any, source: Any, vector: _Vector) -> Any:
    if source == vector:
        return value
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, _INT(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    """Point at ``array[row, column]``, given as the first three arguments."""
    assert signature.args[0].ndim == 2
    indices = [(args[i], signature.args[i]) for i in (1, 2)]
    pointer, _ = locate(context, builder, args[0], indices, pointee.lanes)
    return builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


def _loader(lanes: int) -> Any:
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _address(context, builder, signature, args, signature.return_type)
            return builder.load(pointer, align=1)

        return _Vector(array.dtype, lanes)(array, row, column), generate

    return intrinsic(load)


def _filler(lanes: int) -> Any:
    def fill(typing: Any, like: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _broadcast(context, builder, args[1], signature.args[1], signature.return_type)

        return _Vector(like.dtype, lanes)(like, value), generate

    return intrinsic(fill)


# load(matrix, row, column) reads a vector. fill(like, value) repeats a scalar in a view's dtype.
load = _loader(LANES)
load_wide = _loader(TILE)
fill = _filler(LANES)
fill_wide = _filler(TILE)


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, vector), align=1)

    return (
        (types.void(array, row, column, vector), generate) if array.dtype == vector.dtype else None
    )


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], vector.lanes // 2
        while half:
            halves = list(range(half)), list(range(half, 2 * half))
            value = builder.fadd(*(_shuffle(builder, value, lanes) for lanes in halves))
            half //= 2
        return builder.extract_element(value, _INT(0))

    return vector.dtype(vector), generate


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Lower a function whose operands are vectors, or scalars to repeat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(
            builder, *(_broadcast(context, builder, *p, signature.return_type) for p in pairs)
        )

    return generate


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        kind = ir.FunctionType(vector, [vector] * len(operands))
        return builder.call(builder.module.declare_intrinsic(symbol, fnty=kind), operands)

    return _lanewise(emit)


# fma(a, b, c) is a * b + c in one instruction. Operators never fuse: if LLVM could choose, a
# freshly compiled kernel and its cached copy could round differently.
fma = intrinsic(lambda typing, a, b, c: (a(a, b, c), _llvm("fmuladd")))
sqrt = intrinsic(lambda typing, a: (a(a), _llvm("sqrt")))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, a, b: (a(a, b), _lanewise(emit)))


# maximum(a, b) and minimum(a, b) keep a NaN in a. where_positive(a, b) is b where a > 0, else 0.
maximum = _binary(lambda ir, a, b: ir.select(ir.fcmp_ordered(">", b, a), b, a))
minimum = _binary(lambda ir, a, b: ir.select(ir.fcmp_ordered("<", b, a), b, a))
where_positive = _binary(
    lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, a.type(None)), b, a.type(None))
)
_select = _lanewise(lambda ir, a, b, yes, no: ir.select(ir.fcmp_ordered(">", a, b), yes, no))
# if_above(a, b, yes, no) is yes where a > b, else no.
if_above = intrinsic(lambda typing, a, b, yes, no: (a(a, b, yes, no), _select))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return next((kind for kind in (a, b) if isinstance(kind, _Vector)), None)

    generate = _lanewise(lambda ir, a, b: getattr(ir, instruction)(a, b))
    type_callable(function)(lambda typing: result)
    for operands in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_operator(operator.iadd, "fadd")
