"""NumPy's sums, matrix products, choices and rearrangements, on a `FormulaArray`.

Each takes some traced array ``x``, through which it reaches the record, and then NumPy's arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from sknest._formula import cells
from sknest._formula.array import ArrayFunctions, FormulaArray, each
from sknest._formula.cells import Cell


class _Collected:
    """Some cells that are to be combined. NumPy's routines on objects collect them with ``+``."""

    def __init__(self, *terms: Cell) -> None:
        self.terms = terms

    def __add__(self, other: _Collected) -> _Collected:
        return _Collected(*self.terms, *other.terms)

    def __radd__(self, zero: int) -> _Collected:
        return self

    def __mul__(self, other: _Collected) -> _Collected:
        return _Collected(*(cells.multiply(a, b) for a in self.terms for b in other.terms))

    def __rmul__(self, one: int) -> _Collected:
        return self

    def conjugate(self) -> _Collected:
        return self


Combination = Callable[[Sequence[Cell]], Cell]


def _combine(combination: Combination, collected: Any) -> np.ndarray:
    return each(lambda group: combination(group.terms), np.asarray(collected, dtype=object))


def _along(combination: Combination, a: FormulaArray, axis: Any, keepdims: bool) -> np.ndarray:
    return _combine(combination, each(_Collected, a.cells).sum(axis, keepdims=keepdims))


# Sums and products.


def _total(terms: Sequence[Cell]) -> Cell:
    return cells.apply("sum", *terms)


def _type_of_sum(a: FormulaArray) -> np.dtype[Any]:
    return np.result_type(a.dtype, np.int64)


def _sum(x: FormulaArray, a: FormulaArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    return x.result(_along(_total, a, axis, keepdims), _type_of_sum(a), [a], a.size).as_scalar()


def _cumsum(x: FormulaArray, a: FormulaArray, axis: Any = None) -> Any:
    totals = _combine(_total, each(_Collected, a.cells).cumsum(axis))
    return x.result(totals, _type_of_sum(a), [a], a.size)


def _mean(x: FormulaArray, a: FormulaArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = _sum(x, a, axis, keepdims=keepdims)
    return total / (a.size // total.size)


def _require_floats(x: FormulaArray, *operands: Any) -> None:
    dtype = np.result_type(*map(x.stand_in, operands))
    if dtype != np.float64:
        x.recorder.refuse(f"products in {dtype}", "Multiply an operand by 1.0 first.")


def _prod(x: FormulaArray, a: FormulaArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    """NumPy may multiply them in another order, so each product is allowed more rounding."""
    _require_floats(x, a)
    product = partial(reduce, lambda first, second: cells.inexact(cells.multiply(first, second)))
    return x.new(_along(product, a, axis, keepdims)).as_scalar()


def _sums_of_products(x: FormulaArray, operands: Sequence[Any], compute: Any) -> Any:
    _require_floats(x, *operands)
    collected = compute(*(each(_Collected, x.read(operand).cells) for operand in operands))
    return x.new(_combine(_total, collected)).as_scalar()


def _matrix_product(function: Any, x: FormulaArray, a: Any, b: Any, **options: Any) -> Any:
    return _sums_of_products(x, [a, b], partial(function, **options))


def _tensordot(x: FormulaArray, a: Any, b: Any, axes: Any = 2) -> Any:
    return _matrix_product(np.tensordot, x, a, b, axes=axes)


def _einsum(x: FormulaArray, subscripts: str, *operands: Any) -> Any:
    return _sums_of_products(x, operands, partial(np.einsum, subscripts))


def _norm(
    x: FormulaArray, a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Any:
    is_of_vectors = isinstance(axis, int) or (axis is None and a.ndim == 1)
    if ord is None or (ord == 2 and is_of_vectors):
        lengths = _along(lambda parts: cells.apply("norm", *parts), a, axis, keepdims)
        return x.new(lengths).as_scalar()
    if not is_of_vectors or ord not in (1, np.inf):
        x.recorder.refuse(f"np.linalg.norm with ord={ord!r}", "Write it with abs, ** and sum.")
    return (np.sum if ord == 1 else np.max)(abs(a.astype(float)), axis, keepdims=keepdims)


def _polyval(x: FormulaArray, coefficients: Any, at: Any) -> Any:
    return reduce(lambda value, coefficient: value * at + coefficient, coefficients, 0 * at)


def _diff(x: FormulaArray, a: Any, n: int = 1, axis: int = -1) -> Any:
    along = np.moveaxis(a, axis, 0)
    for _ in range(n):
        along = along[1:] - along[:-1]
    return np.moveaxis(along, 0, axis)


# Choices.


def _extreme(
    choose: Any, x: FormulaArray, a: FormulaArray, axis: Any = None, *, keepdims: bool = False
) -> Any:
    return x.result(_along(partial(reduce, choose), a, axis, keepdims), a.dtype, [a]).as_scalar()


def _logic(choose: Any, x: FormulaArray, a: FormulaArray, *args: Any, **options: Any) -> Any:
    return _extreme(choose, x, x.result(each(cells.truth, a.cells), bool, []), *args, **options)


def _where(x: FormulaArray, condition: Any, a: Any, b: Any) -> FormulaArray:
    chosen = each(cells.where, *(x.read(operand).cells for operand in (condition, a, b)))
    return x.result(chosen, np.result_type(x.stand_in(a), x.stand_in(b)), [a, b])


def _clip(
    x: FormulaArray,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    _require_floats(x, a, *(limit for limit in (a_min, a_max, min, max) if limit is not None))
    clipped: Any = x.read(a).astype(float)
    for operation, limits in (np.maximum, (a_min, min)), (np.minimum, (a_max, max)):
        for limit in limits:
            if limit is not None:
                clipped = operation(clipped, limit)
    return clipped


# Shapes.


def _full_like(x: FormulaArray, a: FormulaArray, fill_value: Any) -> FormulaArray:
    filled = x.new(np.copy(a.cells))
    filled[...] = fill_value
    return filled


def _rearrange(function: Any, x: FormulaArray, a: Any, *args: Any, **options: Any) -> Any:
    """Let NumPy move the cells of one array about."""
    result = function(x.read(a).cells, *x.constant_index(args), **options)
    return list(map(x.new, result)) if isinstance(result, list) else x.new(result)


def _join(function: Any, x: FormulaArray, arrays: Any, *args: Any, **options: Any) -> FormulaArray:
    parts = [x.read(array) for array in arrays]
    joined = function([part.cells for part in parts], *args, **options)
    # Unlike a ufunc, these take a Python number for a float64 or an int64.
    dtypes = [np.asarray(x.stand_in(array)).dtype for array in arrays]
    return x.result(joined, np.result_type(*dtypes), parts)


_REARRANGING = (
    np.atleast_1d, np.atleast_2d, np.broadcast_to, np.copy, np.expand_dims, np.flip, np.hsplit,
    np.moveaxis, np.ravel, np.repeat, np.reshape, np.roll, np.split, np.squeeze, np.swapaxes,
    np.take, np.tile, np.transpose,
)  # fmt: skip
_JOINING = np.column_stack, np.concatenate, np.dstack, np.hstack, np.stack, np.vstack
_MATRIX_PRODUCTS = np.dot, np.inner, np.matmul, np.vecdot
ARRAY_FUNCTIONS: ArrayFunctions = {
    np.shape: lambda x, a: a.shape,
    np.ndim: lambda x, a: a.ndim,
    np.size: lambda x, a, axis=None: np.size(a.cells, axis),
    np.sum: _sum,
    np.cumsum: _cumsum,
    np.mean: _mean,
    np.prod: _prod,
    np.tensordot: _tensordot,
    np.einsum: _einsum,
    np.linalg.norm: _norm,
    np.polyval: _polyval,
    np.diff: _diff,
    np.max: partial(_extreme, cells.maximum),
    np.amax: partial(_extreme, cells.maximum),
    np.min: partial(_extreme, cells.minimum),
    np.amin: partial(_extreme, cells.minimum),
    np.any: partial(_logic, cells.maximum),
    np.all: partial(_logic, cells.minimum),
    np.where: _where,
    np.clip: _clip,
    np.full_like: _full_like,
    np.zeros_like: lambda x, a: _full_like(x, a, 0.0),
    np.ones_like: lambda x, a: _full_like(x, a, 1.0),
    np.empty_like: lambda x, a: _full_like(x, a, np.nan),
    **{function: partial(_matrix_product, function) for function in _MATRIX_PRODUCTS},
    **{function: partial(_rearrange, function) for function in _REARRANGING},
    **{function: partial(_join, function) for function in _JOINING},
}
