"""A list of kernel calls that Python writes once, and that is played for each batch.

A kernel that called all the others would have LLVM optimise each of them again, and would need
even those that a model does not use. On a tape, each is compiled once and reached by its address.

That relies on Numba's inner calling convention: a C function that takes two pointers of Numba's
own, and then each integer, address and length as one machine word. Every kernel's declaration is
compared with this before its address is used, and `jit` tries a real call once in a process.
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

from sknest._kernels.decorators import entry_point
from sknest._kernels.simd import TILE
from sknest._kernels.views import View, intrinsic

_MAX_WORDS = 40  # In the arguments of one call.
_N_HIDDEN_ARGUMENTS = 2  # Numba first passes places for a result and for an exception.
_POINTER = "ptr"
_INTEGER = "i64"

_TypeKey = Any
"""What decides an argument's Numba type, and is much cheaper to make than that type.

It is ``int``, or ``(ndarray, dtype, ndim)``, or a tuple's class followed by its items' keys.
"""


class Batch(Enum):
    """Arguments that change with the batch."""

    STEP = 0  # The batch's index among those that are being played.
    FIRST = 1  # Its first edge.
    SIZE = 2  # Its number of samples.
    PADDED = 3  # That number, rounded up to whole tiles.


class Tape:
    """A call is stored as machine words: an address, and then what Numba passes as arguments."""

    def __init__(self) -> None:
        self._calls: list[list[int]] = []
        self._patches: list[tuple[int, int, int]] = []  # The call, the word and the `Batch` value.
        self._arguments: list[Any] = []  # Keeps the arrays alive.
        self._as_arrays: tuple[ndarray, ndarray] | None = None  # The calls and the patches.

    def add(self, kernel: entry_point, *arguments: Any) -> None:
        """Append a call. Arguments are integers, `Batch`, contiguous arrays, or tuples of those."""
        words = [0]  # The address goes here, once the types are known.
        type_keys = tuple(self._append_words(argument, words) for argument in arguments)
        words[0] = _address(kernel, type_keys)
        self._calls.append(words + [0] * (1 + _MAX_WORDS - len(words)))
        self._arguments.append(arguments)
        self._as_arrays = None

    def _append_words(self, argument: Any, words: list[int]) -> _TypeKey:
        """Append the words that pass one argument, and return the key of its type."""
        if isinstance(argument, ndarray):
            assert argument.flags.c_contiguous
            words.append(argument.ctypes.data)
            words.extend(argument.shape)
            return ndarray, argument.dtype, argument.ndim
        if isinstance(argument, tuple):
            item_keys = [self._append_words(item, words) for item in argument]
            return type(argument), *item_keys
        if isinstance(argument, Batch):
            self._patches.append((len(self._calls), len(words), argument.value))
            words.append(0)
        else:
            words.append(int(argument))
        return int

    def play(self, edges: ArrayLike = (0, 0)) -> None:
        """Make all the calls for each batch from one edge to the next, or just once."""
        if self._as_arrays is None:
            calls = np.array(self._calls, dtype=np.int64)
            patches = np.array(self._patches, dtype=np.int64).reshape(-1, 3)
            self._as_arrays = calls, patches
        _play(*self._as_arrays, np.array(edges, dtype=np.int64))


def _numba_type(key: _TypeKey) -> Any:
    if key is int:
        return types.int64
    if key[0] is ndarray:
        _, dtype, ndim = key
        return View(from_dtype(dtype), ndim)
    tuple_class, *item_keys = key
    return types.BaseTuple.from_types([_numba_type(item) for item in item_keys], tuple_class)


def _word_types(keys: tuple[_TypeKey, ...]) -> list[str]:
    """Return LLVM's type for each word that a tape passes for these arguments."""
    words = []
    for key in keys:
        if key is int:
            words.append(_INTEGER)
        elif key[0] is ndarray:
            _, _, ndim = key
            words += [_POINTER] + [_INTEGER] * ndim
        else:
            words += _word_types(key[1:])
    return words


@cache
def _address(kernel: entry_point, type_keys: tuple[_TypeKey, ...]) -> int:
    """Compile a kernel, or load it from the cache, and return an address that a tape may call."""
    word_types = _word_types(type_keys)
    if len(word_types) > _MAX_WORDS:
        raise TypeError(
            f"A call on a tape takes at most {_MAX_WORDS} words; got {len(word_types)}. "
            "Pass fewer arrays."
        )
    compiled = kernel.compiled_for(tuple(_numba_type(key) for key in type_keys))
    _check_declaration(compiled, word_types)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    if not address:
        raise TypeError("Numba gives no address for a compiled kernel.")
    return address


def _check_declaration(compiled: Any, word_types: list[str]) -> None:
    """Raise unless Numba declares the kernel just as `_call` will call it."""
    context = compiled.target_context
    convention = type(context.call_conv).__name__
    if convention != "CPUCallConv":
        raise TypeError(f"Numba's calling convention is {convention}, and not CPUCallConv.")

    function = context.declare_function(ir.Module(), compiled.fndesc)
    if function.calling_convention not in ("", "ccc"):
        raise TypeError(f"Kernels are {function.calling_convention} functions, and not C's.")

    result = str(function.ftype.return_type)
    if result != "i32":
        raise TypeError(f"A kernel returns {result}, and not i32.")

    expected = [_POINTER] * _N_HIDDEN_ARGUMENTS + word_types
    declared = [
        _POINTER if isinstance(argument, ir.PointerType) else str(argument)
        for argument in function.ftype.args
    ]
    if len(declared) != len(expected):
        raise TypeError(f"A kernel takes {len(declared)} words, and not {len(expected)}.")
    for index, (word, expected_word) in enumerate(zip(declared, expected, strict=True)):
        if word != expected_word:
            raise TypeError(f"A kernel's word {index} is {word}, and not {expected_word}.")


@intrinsic
def _call(typing: Any, words: Any) -> Any:
    """Pass all the words. In C's convention, a function ignores those that it does not take."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = context.make_array(words)(context, builder, args[0]).data
        address, *arguments = (
            builder.load(builder.gep(start, [cgutils.int32_t(k)])) for k in range(1 + _MAX_WORDS)
        )
        # No kernel has a result or an exception, so nothing reads these places.
        hidden = [
            cgutils.alloca_once(builder, cgutils.voidptr_t) for _ in range(_N_HIDDEN_ARGUMENTS)
        ]
        arguments = hidden + arguments
        function_type = ir.FunctionType(cgutils.int32_t, [value.type for value in arguments])
        builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)

    return types.void(words), generate


@entry_point
def _play(calls: ndarray, patches: ndarray, edges: ndarray) -> None:
    for step in range(len(edges) - 1):
        n_samples = edges[step + 1] - edges[step]
        n_padded = (n_samples + TILE - 1) // TILE * TILE
        batch = step, edges[step], n_samples, n_padded  # In the order of `Batch`.
        for k in range(len(patches)):
            calls[patches[k, 0], patches[k, 1]] = batch[patches[k, 2]]
        for k in range(len(calls)):
            _call(calls[k])
