"""A list of kernel calls that Python writes once, and that is played for each batch.

A kernel that called all the others would have LLVM optimise each of them again, and would need
even those that a model does not use. On a tape, each is compiled once and reached by its address.
"""

from enum import Enum
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numpy import ndarray
from numpy.typing import ArrayLike

from sknest._kernels.jit import entry_point
from sknest._kernels.simd import TILE
from sknest._kernels.views import View, intrinsic

_MOST_WORDS = 40


class Batch(Enum):
    """Arguments that change with the batch."""

    STEP, FIRST, SIZE, PADDED = range(4)


class Tape:
    """A call is stored as machine words: an address, and then what Numba passes as arguments."""

    def __init__(self) -> None:
        self._calls: list[list[int]] = []
        self._patches: list[tuple[int, int, int]] = []
        self._arguments: list[Any] = []  # Keeps the arrays alive.
        self._arrays: tuple[ndarray, ndarray] | None = None

    def add(self, kernel: entry_point, *arguments: Any) -> None:
        """Append a call. Arguments are integers, `Batch`, contiguous arrays, or tuples of those."""
        words = [0]
        words[0] = _address(kernel, tuple(self._spell(each, words) for each in arguments))
        self._calls.append(words + [0] * (1 + _MOST_WORDS - len(words)))
        self._arguments.append(arguments)
        self._arrays = None

    def _spell(self, value: Any, words: list[int]) -> Any:
        """Append a value's words, and return what decides its type."""
        if isinstance(value, ndarray):
            assert value.flags.c_contiguous
            words += (value.ctypes.data, *value.shape)
            return ndarray, value.dtype, value.ndim
        if isinstance(value, tuple):
            return type(value), *(self._spell(each, words) for each in value)
        if isinstance(value, Batch):
            self._patches.append((len(self._calls), len(words), value.value))
        words.append(0 if isinstance(value, Batch) else int(value))
        return int

    def play(self, edges: ArrayLike = (0, 0)) -> None:
        """Make all the calls for each batch from one edge to the next, or just once."""
        if self._arrays is None:
            patches = np.array(self._patches, dtype=np.int64).reshape(-1, 3)
            self._arrays = np.array(self._calls, dtype=np.int64), patches
        _play(*self._arrays, np.array(edges, dtype=np.int64))


def _type_of(kind: Any) -> Any:
    if kind is int:
        return types.int64
    if kind[0] is ndarray:
        return View(from_dtype(kind[1]), kind[2])
    return types.BaseTuple.from_types(list(map(_type_of, kind[1:])), kind[0])


@cache
def _address(kernel: entry_point, kinds: tuple[Any, ...]) -> int:
    compiled = kernel.compiled_for(tuple(map(_type_of, kinds)))
    convention, signature = compiled.target_context.call_conv, compiled.signature
    _, _, *words = convention.get_function_type(signature.return_type, signature.args).args
    if len(words) > _MOST_WORDS or any(isinstance(each, ir.Aggregate) for each in words):
        raise TypeError(f"{compiled.fndesc.qualname} takes too much for a tape, or a structure.")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call(typing: Any, words: Any) -> Any:
    """Pass all the words. In C's convention, a function ignores those that it does not take."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = context.make_array(words)(context, builder, args[0]).data
        places = (builder.gep(start, [cgutils.int32_t(k)]) for k in range(1 + _MOST_WORDS))
        address, *values = map(builder.load, places)
        # Numba first passes places for a result and for an exception. No kernel has either.
        values[:0] = (cgutils.alloca_once(builder, cgutils.voidptr_t) for _ in range(2))
        kind = ir.FunctionType(cgutils.int32_t, [value.type for value in values])
        builder.call(builder.inttoptr(address, kind.as_pointer()), values)

    return types.void(words), generate


@entry_point
def _play(calls: ndarray, patches: ndarray, edges: ndarray) -> None:
    for step in range(len(edges) - 1):
        size = edges[step + 1] - edges[step]
        batch = step, edges[step], size, (size + TILE - 1) // TILE * TILE
        for k in range(len(patches)):
            calls[patches[k, 0], patches[k, 1]] = batch[patches[k, 2]]
        for k in range(len(calls)):
            _call(calls[k])
