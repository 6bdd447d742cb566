"""Arrays as kernels see them: an address and a shape.

Numba's own arrays count references, carry strides and wrap negative indices, which makes much of
the code that it compiles. A view has `len`, `shape`, and indices that are whole numbers from 0.
"""

import operator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from sknest._kernels.jit import CHECKS_BOUNDS

intrinsic: Any = extending.intrinsic  # Its stubs expect callers to pass the typing context.


class View(types.Type):
    """The type of a C-contiguous array. Whoever made the view keeps its memory alive."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")

    @property
    def key(self) -> Any:
        return self.dtype, self.ndim


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        shape = types.UniTuple(types.int64, view.ndim)
        super().__init__(manager, view, [("data", types.CPointer(view.dtype)), ("shape", shape)])


def locate(
    context: Any, builder: Any, view: Any, indices: list[tuple[Any, Any]], count: Any = 1
) -> tuple[Any, list[Any]]:
    """Return the address at some leading indices, each with its type, and the shape after them.

    With ``NUMBA_BOUNDSCHECK=1``, the process ends unless ``count`` such items lie in the view.
    """
    lengths = builder.extract_value(view, 1).type.count
    shape = [builder.extract_value(view, [1, axis]) for axis in range(1, lengths)]
    offset, *rest = (context.cast(builder, *index, types.int64) for index in indices)
    for axis, length in enumerate(shape):
        offset = builder.mul(offset, length)
        offset = builder.add(offset, rest[axis]) if axis < len(rest) else offset
    if CHECKS_BOUNDS:
        size = reduce(builder.mul, shape, builder.extract_value(view, [1, 0]))
        count = cgutils.intp_t(count) if isinstance(count, int) else count
        end = builder.add(offset, reduce(builder.mul, shape[len(rest) :], count))
        beyond = (builder.icmp_unsigned(">", each, size) for each in (offset, end))
        with builder.if_then(builder.or_(*beyond)):
            nothing = ir.FunctionType(ir.VoidType(), [])
            builder.call(builder.module.declare_intrinsic("llvm.trap", fnty=nothing), [])
    return builder.gep(builder.extract_value(view, 0), [offset]), shape[len(rest) :]


def _pack(context: Any, builder: Any, kind: View, address: Any, shape: list[Any]) -> Any:
    view = builder.insert_value(context.get_value_type(kind)(None), address, 0)
    return builder.insert_value(view, cgutils.pack_array(builder, shape), 1)


def _indices(builder: Any, index: Any, kind: Any) -> list[tuple[Any, Any]]:
    if isinstance(kind, types.Integer):
        return [(index, kind)]
    return list(zip(cgutils.unpack_tuple(builder, index, len(kind)), kind, strict=True))


def _indexed(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None
    n_left = view.ndim - (1 if isinstance(index, types.Integer) else len(index))
    return View(view.dtype, n_left) if n_left else view.dtype


def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    indices, result = _indices(builder, args[1], signature.args[1]), signature.return_type
    address, shape = locate(context, builder, args[0], indices)
    if shape:
        return _pack(context, builder, result, address, shape)
    return context.unpack_value(builder, result, address)


def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    view, index, value = signature.args
    address, _ = locate(context, builder, args[0], _indices(builder, args[1], index))
    builder.store(context.cast(builder, args[2], value, view.dtype), address)
    return context.get_dummy_value()


def _type_of_set(view: Any, index: Any, value: Any) -> Any:
    return types.void if isinstance(_indexed(view, index), types.Number) else None


type_callable(operator.getitem)(lambda typing: _indexed)
type_callable(operator.setitem)(lambda typing: _type_of_set)
type_callable(len)(lambda typing: lambda view: types.int64 if isinstance(view, View) else None)
for _index in types.Integer, types.BaseTuple:
    lower_builtin(operator.getitem, View, _index)(_get)
    lower_builtin(operator.setitem, View, _index, types.Any)(_set)
lower_builtin(len, View)(lambda context, builder, _, args: builder.extract_value(args[0], [1, 0]))
extending.make_attribute_wrapper(View, "shape", "shape")


@intrinsic
def rows(typing: Any, view: Any, first: Any, count: Any) -> Any:
    """Return ``view[first : first + count]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, shape = locate(context, builder, args[0], [(args[1], types.int64)], args[2])
        return _pack(context, builder, view, address, [args[2], *shape])

    return view(view, types.int64, types.int64), generate


@intrinsic
def like(typing: Any, view: Any, value: Any) -> Any:
    """Convert a number to the dtype of a view."""
    return view.dtype(view, view.dtype), lambda context, builder, signature, args: args[1]
