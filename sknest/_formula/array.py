"""The array that stands in for X, and NumPy's functions on it.

It holds an array of objects, each a `Cell`. So NumPy itself does the indexing, the broadcasting and
the stacking, and views share their cells as they would share their numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sknest._formula import cells
from sknest._formula.cells import ELEMENTWISE, Cell
from sknest._formula.graph import Recorder

_AS_ARRAY_REMEDY = "Use X as it comes, and join results with np.stack or np.column_stack."
_MASK_REMEDY = "Choose between values with np.where."


class FormulaArray(NDArrayOperatorsMixin):
    """Supports what can be enclosed, and refuses everything else by name."""

    def __init__(self, recorder: Recorder, of_cells: Any) -> None:
        self.recorder = recorder
        self.cells = np.asarray(of_cells, dtype=object)

    # Reading operands.

    def cells_of(self, operand: Any) -> np.ndarray:
        """Turn another such array, constants, or a list of either into an array of cells."""
        if isinstance(operand, FormulaArray):
            if operand.recorder is not self.recorder:
                self.recorder.refuse("an array from an earlier call")
            return operand.cells
        if isinstance(operand, list | tuple) and _holds_formula(operand):
            return np.stack([self.cells_of(item) for item in operand])
        values = np.asarray(operand)
        is_plain = type(operand) is np.ndarray or not isinstance(operand, np.ndarray)
        if not is_plain or values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
            self.recorder.refuse(f"a constant of the type {type(operand).__name__}, {values.dtype}")
        return _each(partial(Cell.of_number, self.recorder), values)

    def operands(self, *operands: Any) -> list[np.ndarray]:
        """Read the operands of one call. Refuse it unless NumPy would compute in float64."""
        arrays = [self.cells_of(operand) for operand in operands]
        dtypes = [operand.dtype for operand in operands if hasattr(operand, "dtype")]
        if np.float64 not in dtypes:
            for dtype in dtypes:
                if dtype.kind != "b" and dtype.itemsize < 8:
                    self.recorder.refuse(f"arithmetic in {dtype}", "Compute in float64.")
        return arrays

    def new(self, of_cells: Any) -> FormulaArray:
        return FormulaArray(self.recorder, of_cells)

    # NumPy's protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        (out,) = options.pop("out", (None,))[:1]
        if method != "__call__" or options or getattr(np, name, None) is not ufunc:
            details = [f".{method}"] * (method != "__call__") + [f" with {key}=" for key in options]
            self.recorder.refuse(name + "".join(details))
        if name in ("matmul", "vecdot"):
            result = _sum_of_products(self, ufunc, *inputs)
        elif name in ELEMENTWISE:
            result = self.new(_each(ELEMENTWISE[name], *self.operands(*inputs)))
        else:
            self.recorder.refuse(f"np.{name}")
        if isinstance(out, FormulaArray):
            out[...] = result
            return out
        if out is not None:  # As in ``total += x``. Any other name for that array must not be read.
            if out.dtype != np.float64:
                self.recorder.refuse(f"arithmetic in {out.dtype}", "Compute in float64.")
            result = self.new(np.broadcast_to(result.cells, out.shape).copy())
            out[...] = np.nan
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            self.recorder.refuse(f"np.{function.__name__}")
        options = dict(options)
        if options.pop("out", None) is not None or options.pop("dtype", None) not in _FLOAT64:
            self.recorder.refuse(f"np.{function.__name__} with out= or dtype=")
        try:
            return _FUNCTIONS[function](self, *args, **options)
        except TypeError as error:
            self.recorder.refuse(f"np.{function.__name__} with these arguments ({error})")

    def __pow__(self, exponent: Any) -> Any:
        """As for NumPy's own arrays, these two powers are correctly rounded."""
        if isinstance(exponent, int | float) and exponent in (2, 0.5):
            return np.square(self) if exponent == 2 else np.sqrt(self)
        return np.power(self, exponent)

    # Shapes and indexing.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def ndim(self) -> int:
        return self.cells.ndim

    @property
    def size(self) -> int:
        return self.cells.size

    @property
    def dtype(self) -> np.dtype[Any]:
        is_boolean = self.size and all(cell.is_boolean for cell in self.cells.flat)
        return np.dtype(bool if is_boolean else np.float64)

    @property
    def T(self) -> FormulaArray:
        return self.new(self.cells.T)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[FormulaArray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> FormulaArray:
        return self.new(self.cells[self._constant_index(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        convert = cells.truth if self.dtype == bool else Cell.as_number
        self.cells[self._constant_index(index)] = _each(convert, self.cells_of(values))[()]

    def _constant_index(self, index: Any) -> Any:
        if _holds_formula(index):
            self.recorder.refuse("an index or a mask that depends on X", _MASK_REMEDY)
        return index

    def astype(self, dtype: Any, copy: bool = True) -> FormulaArray:
        if np.dtype(dtype) != np.float64:
            self.recorder.refuse(f"astype({np.dtype(dtype)})", "Compute in float64.")
        if not copy and self.dtype == np.float64:
            return self
        return self.new(_each(Cell.as_number, self.cells))

    def __getattr__(self, name: str) -> Any:
        if name in _SHAPE_METHODS:
            return lambda *args, **options: self.new(getattr(self.cells, name)(*args, **options))
        if name in _NUMPY_METHODS:
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.recorder.refuse(f"the array's {name}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    # The ways out.

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        what = "np.asarray, np.array or a compiled routine, or writes into a plain array"
        self.recorder.refuse(what, _AS_ARRAY_REMEDY)

    def __bool__(self) -> NoReturn:
        self.recorder.refuse("`if`, `and`, `or`, `max` or `min` on a value of X", _MASK_REMEDY)

    def __float__(self) -> NoReturn:
        self.recorder.refuse("float(), as the math module does", "Use NumPy's functions.")

    def __int__(self) -> NoReturn:
        self.recorder.refuse("int() of a value of X")

    def __round__(self, n_digits: int = 0) -> NoReturn:
        self.recorder.refuse("round()")


def _holds_formula(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_formula, value))
    return isinstance(value, FormulaArray)


def _each(operation: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Apply an operation to each cell, with broadcasting."""
    return np.asarray(np.frompyfunc(operation, len(arrays), 1)(*arrays), dtype=object)


class _Addends:
    """The terms of a sum. NumPy's routines on objects collect them with ``+`` and ``*``."""

    def __init__(self, *terms: Cell) -> None:
        self.terms = terms

    def __add__(self, other: _Addends) -> _Addends:
        return _Addends(*self.terms, *other.terms)

    def __radd__(self, zero: int) -> _Addends:
        return self

    def __mul__(self, other: _Addends) -> _Addends:
        return _Addends(*(cells.multiply(a, b) for a in self.terms for b in other.terms))

    def __rmul__(self, one: int) -> _Addends:
        return self

    def conjugate(self) -> _Addends:
        return self


def _summed(x: FormulaArray, addends: Any) -> FormulaArray:
    def total(each: Any) -> Cell:
        is_empty = not isinstance(each, _Addends)
        return Cell.of_number(x.recorder, 0.0) if is_empty else cells.total(each.terms)

    return x.new(_each(total, np.asarray(addends, dtype=object)))


def _sum_of_products(
    x: FormulaArray, function: Any, a: Any, b: Any, *args: Any, **options: Any
) -> Any:
    return _summed(x, function(*_factors(x, a, b), *args, **options))


def _factors(x: FormulaArray, *operands: Any) -> list[np.ndarray]:
    arrays = x.operands(*operands)
    if all(cell.is_boolean for array in arrays for cell in array.flat):
        x.recorder.refuse("a matrix product of truth values", "Multiply them by 1.0 first.")
    return [_each(_Addends, array) for array in arrays]


def _einsum(x: FormulaArray, subscripts: str, *operands: Any) -> FormulaArray:
    return _summed(x, np.einsum(subscripts, *_factors(x, *operands)))


def _sum(x: FormulaArray, a: Any, axis: Any = None, *, keepdims: bool = False) -> FormulaArray:
    return _summed(x, _each(_Addends, x.cells_of(a)).sum(axis, keepdims=keepdims))


def _cumsum(x: FormulaArray, a: Any, axis: Any = None) -> FormulaArray:
    return _summed(x, _each(_Addends, x.cells_of(a)).cumsum(axis))


def _mean(x: FormulaArray, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _sum(x, a, axis, keepdims=keepdims)
    return total / (x.cells_of(a).size // total.size)


def _reduce(
    operation: Callable[[list[Cell]], Cell],
    x: FormulaArray,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
) -> FormulaArray:
    """Apply an operation to all the cells along the axis at once."""
    collected = _each(_Addends, x.cells_of(a)).sum(axis, keepdims=keepdims)
    return x.new(_each(lambda each: operation(each.terms), np.asarray(collected, dtype=object)))


def _product(factors: list[Cell]) -> Cell:
    """NumPy may multiply them in another order, so each product is allowed more rounding."""
    return reduce(lambda a, b: cells.inexact(cells.multiply(a, b)), map(Cell.as_number, factors))


def _norm(
    x: FormulaArray, a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    is_of_vectors = isinstance(axis, int) or (axis is None and a.ndim == 1)
    if ord is None or (ord == 2 and is_of_vectors):
        return _reduce(lambda terms: cells.apply("norm", *terms), x, a, axis, keepdims=keepdims)
    if not is_of_vectors or ord not in (1, np.inf):
        x.recorder.refuse(f"np.linalg.norm with ord={ord!r}", "Write it with abs, ** and sum.")
    return (np.sum if ord == 1 else np.max)(abs(a), axis, keepdims=keepdims)


def _where(x: FormulaArray, condition: Any, a: Any, b: Any) -> FormulaArray:
    return x.new(_each(cells.where, x.cells_of(condition), *x.operands(a, b)))


def _clip(
    x: FormulaArray, a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Any:
    clipped = x.new(x.cells_of(a).copy())
    for operation, limits in (np.maximum, (a_min, min)), (np.minimum, (a_max, max)):
        for limit in limits:
            if limit is not None:
                clipped = operation(clipped, limit)
    return clipped


def _polyval(x: FormulaArray, coefficients: Any, at: Any) -> Any:
    return reduce(lambda value, coefficient: value * at + coefficient, coefficients, 0.0 * at)


def _diff(x: FormulaArray, a: Any, *, axis: int = -1) -> Any:
    along = np.moveaxis(a, axis, 0)
    return np.moveaxis(along[1:] - along[:-1], 0, axis)


def _full_like(x: FormulaArray, a: Any, fill_value: Any) -> FormulaArray:
    filled = x.new(x.cells_of(a).copy())
    filled[...] = fill_value
    return filled


def _rearrange(function: Any, x: FormulaArray, a: Any, *args: Any, **options: Any) -> Any:
    """Let NumPy move the cells of one array about."""
    result = function(x.cells_of(a), *x._constant_index(args), **options)
    return list(map(x.new, result)) if isinstance(result, list) else x.new(result)


def _join(function: Any, x: FormulaArray, arrays: Any, *args: Any, **options: Any) -> FormulaArray:
    joined = x.new(function(x.operands(*arrays), *args, **options))
    return joined if joined.dtype == bool else joined.astype(np.float64)


def _first(operation: Callable[..., Any], function: Any) -> Callable[..., Any]:
    return lambda x, *args, **options: operation(x, function, *args, **options)


_FLOAT64 = None, float, np.float64, "float64"
_SHAPE_METHODS = "copy", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose"
_NUMPY_METHODS = "sum", "mean", "prod", "max", "min", "any", "all", "cumsum", "dot", "clip", "take"
_REARRANGING = (
    np.atleast_1d, np.atleast_2d, np.broadcast_to, np.copy, np.expand_dims, np.flip, np.hsplit,
    np.moveaxis, np.ravel, np.repeat, np.reshape, np.roll, np.split, np.squeeze, np.swapaxes,
    np.take, np.tile, np.transpose,
)  # fmt: skip
_JOINING = np.column_stack, np.concatenate, np.dstack, np.hstack, np.stack, np.vstack
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda x, a: a.shape,
    np.ndim: lambda x, a: a.ndim,
    np.sum: _sum,
    np.cumsum: _cumsum,
    np.mean: _mean,
    np.prod: partial(_reduce, _product),
    np.einsum: _einsum,
    np.linalg.norm: _norm,
    np.where: _where,
    np.clip: _clip,
    np.polyval: _polyval,
    np.diff: _diff,
    np.full_like: _full_like,
    np.zeros_like: lambda x, a: _full_like(x, a, 0.0),
    np.ones_like: lambda x, a: _full_like(x, a, 1.0),
    np.empty_like: lambda x, a: _full_like(x, a, np.nan),
    np.any: partial(_reduce, lambda terms: reduce(cells.maximum, map(cells.truth, terms))),
    np.all: partial(_reduce, lambda terms: reduce(cells.minimum, map(cells.truth, terms))),
    **dict.fromkeys((np.max, np.amax), partial(_reduce, partial(reduce, cells.maximum))),
    **dict.fromkeys((np.min, np.amin), partial(_reduce, partial(reduce, cells.minimum))),
    **{each: _first(_sum_of_products, each) for each in (np.dot, np.inner, np.tensordot)},
    **{each: partial(_rearrange, each) for each in _REARRANGING},
    **{each: partial(_join, each) for each in _JOINING},
}
