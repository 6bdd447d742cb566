"""The array that stands in for X.

It holds an array of objects, each a `Cell`. So NumPy itself does the indexing, the broadcasting and
the stacking, and views share their cells as they would share their numbers. NumPy also decides the
type of each result, and all but float64, truth values and small integers are refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sknest._formula.cells import ELEMENTWISE, FOR_INTEGERS, Cell, truth
from sknest._formula.graph import Recorder

_DTYPES = {"b": np.dtype(bool), "i": np.dtype(np.int64), "f": np.dtype(np.float64)}
_MAX_INTEGER = 2.0**53
_SHAPE_METHODS = "copy", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose"
_NUMPY_METHODS = "sum", "mean", "prod", "max", "min", "any", "all", "cumsum", "dot", "take"
_MASK_REMEDY = "Choose between values with np.where."
_FLOAT_REMEDY = "Multiply an operand by 1.0 first."

ArrayFunctions = dict[Any, Callable[..., Any]]
"""What stands for each of NumPy's functions. It gets some traced array, and then the arguments."""


class FormulaArray(NDArrayOperatorsMixin):
    """Supports what can be enclosed, and refuses everything else by name."""

    def __init__(self, recorder: Recorder, functions: ArrayFunctions, cells: Any) -> None:
        self.recorder = recorder
        self.functions = functions
        self.is_scalar = isinstance(cells, Cell)  # Then, as NumPy's scalars, it never changes.
        self.cells = np.asarray(cells, dtype=object)

    def new(self, cells: Any) -> FormulaArray:
        return FormulaArray(self.recorder, self.functions, cells)

    # Operands and results.

    def read(self, operand: Any) -> FormulaArray:
        """Take another such array, constants, or a list of either."""
        if isinstance(operand, FormulaArray):
            if operand.recorder is not self.recorder:
                self.recorder.refuse("an array from an earlier call")
            return operand
        if holds_formula(operand):
            return self.functions[np.stack](self, operand)
        is_too_large = isinstance(operand, int) and abs(operand) > _MAX_INTEGER
        values = np.asarray(float(operand) if is_too_large else operand)
        is_plain = type(operand) is np.ndarray or not isinstance(operand, np.ndarray)
        if not is_plain or values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
            self.recorder.refuse(f"a constant of the type {type(operand).__name__}, {values.dtype}")
        kind = values.dtype.kind.replace("u", "i")
        largest = float(abs(values.astype(float)).max(initial=0))
        cells = each(partial(Cell.of_number, self.recorder), values)
        return self.new(each(partial(replace, kind=kind, largest=largest), cells))

    def stand_in(self, operand: Any) -> Any:
        """Return a number that NumPy's rules on types treat as they do this operand."""
        if type(operand) in (bool, int, float):
            return type(operand)(1)
        array = self.read(operand) if holds_formula(operand) else np.asarray(operand)
        return np.ones((), array.dtype)

    def result(
        self, cells: Any, dtype: Any, operands: Sequence[Any], n_terms: int = 1
    ) -> FormulaArray:
        """Give new cells their type. An integer must be at most a sum of so many products."""
        kind = np.dtype(dtype).kind
        if dtype != _DTYPES.get(kind):
            self.recorder.refuse(f"arithmetic in {dtype}", _FLOAT_REMEDY)
        largest = 1.0
        if kind == "i":
            sizes = [max(c.largest for c in self.read(operand).cells.flat) for operand in operands]
            largest = n_terms * math.prod(1 + size for size in sizes)
            if largest > _MAX_INTEGER:
                self.recorder.refuse("integers that may overflow", _FLOAT_REMEDY)

        def typed(cell: Cell) -> Cell:
            is_typed = cell.kind == kind == "f"
            return cell if is_typed else replace(cell, kind=kind, largest=largest)

        return self.new(each(typed, np.asarray(cells, dtype=object)))

    def as_scalar(self) -> FormulaArray:
        """Ufuncs and reductions give a scalar in place of an array with no axes."""
        return self if self.ndim else self.new(self.cells[()])

    # NumPy's protocols.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        (out, *_) = options.pop("out", [None])
        if getattr(np, name, None) is not ufunc:
            self.recorder.refuse(f"the compiled routine {name}")
        if method != "__call__":
            self.recorder.refuse(f"np.{name}.{method}", "Use np.sum, np.prod, np.max or np.min.")
        if options:
            self.recorder.refuse(f"np.{name} with {next(iter(options))}=")
        if out is not None and not isinstance(out, FormulaArray):
            self.recorder.refuse(
                "a plain array to hold a result, as in `total += x`",
                "Write `total = total + x`, or start from np.zeros_like(X[:, 0]).",
            )

        if ufunc in self.functions:
            result = self.functions[ufunc](self, *inputs)
        else:
            result = self._elementwise(ufunc, inputs)
        if out is None or out.is_scalar:
            return result
        out[...] = result
        return out

    def _elementwise(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> FormulaArray:
        name = ufunc.__name__
        if name not in ELEMENTWISE:
            self.recorder.refuse(f"np.{name}")
        operands = [self.read(operand) for operand in inputs]
        with np.errstate(all="ignore"):
            dtype = ufunc(*map(self.stand_in, inputs)).dtype
        if dtype.kind in "iu" and name not in FOR_INTEGERS:
            self.recorder.refuse(f"np.{name} on integers", _FLOAT_REMEDY)
        cells = each(ELEMENTWISE[name], *(operand.cells for operand in operands))
        return self.result(cells, dtype, operands).as_scalar()

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        if function not in self.functions:
            self.recorder.refuse(name)
        options = dict(options)
        if options.pop("out", None) is not None:
            self.recorder.refuse(f"{name} with out=")
        dtype = options.pop("dtype", None)
        if dtype is not None:
            if np.dtype(dtype) != np.float64 or function is np.einsum:
                self.recorder.refuse(f"{name} with dtype={np.dtype(dtype)}")
            first, *others = args
            if isinstance(first, list | tuple):
                args = [self.read(item).astype(dtype) for item in first], *others
            else:
                args = self.read(first).astype(dtype), *others
        try:
            return self.functions[function](self, *args, **options)
        except TypeError:
            self.recorder.refuse(f"{name} with arguments of an unusual kind or order")

    def __pow__(self, exponent: Any) -> Any:
        """As for NumPy's own arrays, these two powers are correctly rounded."""
        if type(exponent) in (int, float) and exponent in (2, 0.5) and self.dtype == np.float64:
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
        return _DTYPES[self.cells.flat[0].kind if self.size else "f"]

    @property
    def T(self) -> FormulaArray:
        return self.new(self.cells.T)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[FormulaArray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> FormulaArray:
        return self.new(self.cells[self.constant_index(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        if self.dtype == np.int64:
            self.recorder.refuse("an array of integers to hold a result", _FLOAT_REMEDY)
        cells = self.read(values).cells
        if self.dtype == bool:
            cells = each(truth, cells)
        self.cells[self.constant_index(index)] = self.result(cells, self.dtype, []).cells[()]

    def constant_index(self, index: Any) -> Any:
        if holds_formula(index):
            self.recorder.refuse("an index or a mask that depends on X", _MASK_REMEDY)
        return index

    def astype(self, dtype: Any, copy: bool = True) -> FormulaArray:
        if np.dtype(dtype) != np.float64:
            self.recorder.refuse(f"astype({np.dtype(dtype)})", "Compute in float64.")
        if not copy and self.dtype == np.float64:
            return self
        converted = self.result(self.cells, np.float64, [])
        return converted.as_scalar() if self.is_scalar else converted

    def clip(self, min: Any = None, max: Any = None, *args: Any, **options: Any) -> Any:
        """Before NumPy 2.1, ``np.clip`` has other names for the limits, and needs both."""
        return np.clip(cast(Any, self), min, max, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _SHAPE_METHODS:
            cells = self.cells
            return lambda *args, **options: self.new(getattr(cells, name)(*args, **options))
        if name in _NUMPY_METHODS:
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.recorder.refuse(f"the array's {name}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    # The ways out.

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self.recorder.refuse(
            "np.asarray or np.array, or something else that needs a plain array: a list of arrays "
            "as an argument, np.c_, a compiled routine, or writing into a plain array",
            "Use X as it comes, and join arrays with np.stack or np.column_stack.",
        )

    def __bool__(self) -> NoReturn:
        self.recorder.refuse("`if`, `and`, `or`, `max` or `min` on a value of X", _MASK_REMEDY)

    def __float__(self) -> NoReturn:
        self.recorder.refuse("float(), as the math module does", "Use NumPy's functions.")

    def __int__(self) -> NoReturn:
        self.recorder.refuse("int() of a value of X")

    def __round__(self, n_digits: int = 0) -> NoReturn:
        self.recorder.refuse("round()")


def holds_formula(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_formula, value))
    return isinstance(value, FormulaArray)


def each(operation: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Apply an operation to each cell, with broadcasting."""
    return np.asarray(np.frompyfunc(operation, len(arrays), 1)(*arrays), dtype=object)
