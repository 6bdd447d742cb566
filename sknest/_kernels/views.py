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

from sknest._kernels.decorators import CHECKS_BOUNDS

intrinsic: Any = extending.intrinsic  # Its stubs expect callers to pass the typing context.

# The fields of a view in LLVM.
_DATA = 0
_SHAPE = 1


class View(types.Type):
    """The type of a C-contiguous array. Whoever made the view keeps its memory alive."""

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype = dtype
        self.ndim = ndim
        super().__init__(f"View({dtype}, {ndim})")

    @property
    def key(self) -> Any:
        return self.dtype, self.ndim


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, view: View) -> None:
        shape = types.UniTuple(types.int64, view.ndim)
        super().__init__(manager, view, [("data", types.CPointer(view.dtype)), ("shape", shape)])


extending.make_attribute_wrapper(View, "shape", "shape")


def locate(
    context: Any, builder: Any, view: Any, indices: list[tuple[Any, Any]], count: Any = 1
) -> tuple[Any, list[Any]]:
    """Return the address at some leading indices, each with its type, and the shape after them.

    With ``NUMBA_BOUNDSCHECK=1``, the process ends unless ``count`` such items lie in the view.
    """
    ndim = builder.extract_value(view, _SHAPE).type.count
    row_shape = [builder.extract_value(view, [_SHAPE, axis]) for axis in range(1, ndim)]
    offset, *later_indices = (context.cast(builder, *index, types.int64) for index in indices)
    for axis, length in enumerate(row_shape):
        offset = builder.mul(offset, length)
        if axis < len(later_indices):
            offset = builder.add(offset, later_indices[axis])
    item_shape = row_shape[len(later_indices) :]

    if CHECKS_BOUNDS:
        if isinstance(count, int):
            count = cgutils.intp_t(count)
        size = reduce(builder.mul, row_shape, builder.extract_value(view, [_SHAPE, 0]))
        end = builder.add(offset, reduce(builder.mul, item_shape, count))
        _trap_if_outside(builder, offset, end, size)
    return builder.gep(builder.extract_value(view, _DATA), [offset]), item_shape


def _trap_if_outside(builder: Any, start: Any, end: Any, size: Any) -> None:
    # Compared without a sign, a negative offset is too large as well.
    starts_outside = builder.icmp_unsigned(">", start, size)
    ends_outside = builder.icmp_unsigned(">", end, size)
    with builder.if_then(builder.or_(starts_outside, ends_outside)):
        trap_type = ir.FunctionType(ir.VoidType(), [])
        builder.call(builder.module.declare_intrinsic("llvm.trap", fnty=trap_type), [])


def _make_view(context: Any, builder: Any, view_type: View, address: Any, shape: list[Any]) -> Any:
    view = builder.insert_value(context.get_value_type(view_type)(None), address, _DATA)
    return builder.insert_value(view, cgutils.pack_array(builder, shape), _SHAPE)


def _split_index(builder: Any, index: Any, index_type: Any) -> list[tuple[Any, Any]]:
    """Return the value and the type of an integer index, or of each in a tuple."""
    if isinstance(index_type, types.Integer):
        return [(index, index_type)]
    values = cgutils.unpack_tuple(builder, index, len(index_type))
    return list(zip(values, index_type, strict=True))


def _item_type(view: Any, index: Any) -> Any:
    if not isinstance(view, View):
        return None
    n_indices = 1 if isinstance(index, types.Integer) else len(index)
    if n_indices == view.ndim:
        return view.dtype
    return View(view.dtype, view.ndim - n_indices)


@type_callable(operator.getitem)
def _type_getitem(typing: Any) -> Any:
    return _item_type


@lower_builtin(operator.getitem, View, types.Integer)
@lower_builtin(operator.getitem, View, types.BaseTuple)
def _lower_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    view, index = args
    address, shape = locate(context, builder, view, _split_index(builder, index, signature.args[1]))
    if shape:
        return _make_view(context, builder, signature.return_type, address, shape)
    return context.unpack_value(builder, signature.return_type, address)


@type_callable(operator.setitem)
def _type_setitem(typing: Any) -> Any:
    def result_type(view: Any, index: Any, value: Any) -> Any:
        return types.void if isinstance(_item_type(view, index), types.Number) else None

    return result_type


@lower_builtin(operator.setitem, View, types.Integer, types.Any)
@lower_builtin(operator.setitem, View, types.BaseTuple, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    view, index, value = args
    view_type, index_type, value_type = signature.args
    address, _ = locate(context, builder, view, _split_index(builder, index, index_type))
    builder.store(context.cast(builder, value, value_type, view_type.dtype), address)
    return context.get_dummy_value()


@type_callable(len)
def _type_len(typing: Any) -> Any:
    def result_type(view: Any) -> Any:
        return types.int64 if isinstance(view, View) else None

    return result_type


@lower_builtin(len, View)
def _lower_len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], [_SHAPE, 0])


@intrinsic
def slice_rows(typing: Any, view: Any, first: Any, count: Any) -> Any:
    """Return ``view[first : first + count]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, first_row, n_rows = args
        address, row_shape = locate(context, builder, whole, [(first_row, types.int64)], n_rows)
        return _make_view(context, builder, view, address, [n_rows, *row_shape])

    return view(view, types.int64, types.int64), generate


@intrinsic
def cast_like(typing: Any, view: Any, value: Any) -> Any:
    """Convert a number to the dtype of a view."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[1]  # Numba has converted it to fit the signature.

    return view.dtype(view, view.dtype), generate
