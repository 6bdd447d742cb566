"""How kernels are compiled."""

import functools
import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import numba
from numba import extending, types
from numba.extending import models, register_model, typeof_impl

Record = Any
"""One element of a structured array, whose fields a kernel reads as attributes."""

_njit: Any = numba.njit  # Its stubs lack the options below.
_intrinsic: Any = extending.intrinsic

# No fastmath, which would let the compiler assume that a diverged value is finite.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]


def can_compile() -> bool:
    """Tell whether kernels can run. With Numba's JIT disabled they cannot, not even as Python."""
    return not getattr(numba.config, "DISABLE_JIT", False)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call. Calling it from Python would crash.

    Numba compiles a kernel again for each literal argument, so pass ``np.int64(1)`` and not ``1``.
    """
    return _njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Splice a function into its one caller.

    LLVM optimises and compiles a kernel again inside every kernel above it, so each level of calls
    that is spliced away shortens the first fit.
    """
    return _njit(function, inline="always", no_cpython_wrapper=True, **_OPTIONS)


class _Borrowed(types.Array):
    def __init__(self, of: types.Array) -> None:
        super().__init__(of.dtype, of.ndim, of.layout, not of.mutable, f"borrowed {of}", of.aligned)

    def copy(self, *args: Any, **kwargs: Any) -> Any:  # Gives a view its type.
        return _Borrowed(super().copy(*args, **kwargs))


@register_model(_Borrowed)
class _BorrowedModel(models.ArrayModel):
    def traverse(self, builder: Any) -> list[Any]:  # Lists what holds a reference.
        return []


def _borrowed(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = [_borrowed(member) for member in cast(Any, kind)]
        return kind.from_types(members, getattr(kind, "instance_class", None))
    return _Borrowed(kind) if type(kind) is types.Array else kind


# borrow(arrays) is an argument's array, or a tuple of them, without the two atomic operations that
# count the references of each view. The caller keeps the arrays alive.
borrow = _intrinsic(lambda typing, a: (_borrowed(a)(a), lambda context, ir, _, args: args[0]))


def _seals(folder: str) -> dict[Path, Path]:
    """Pair each cache file with an empty file that is named after its checksum."""
    paths = Path(folder).glob(f"*_{_DIGEST}-*.nb[ci]")
    return {path: Path(f"{path}.{zlib.crc32(path.read_bytes()):x}") for path in paths}


@functools.cache
def _drop_damaged(folder: str) -> None:
    """Numba runs what it finds unchecked, so damaged machine code would crash the process."""
    for name in {p.name.split("-")[0] for p, seal in _seals(folder).items() if not seal.exists()}:
        for path in Path(folder).glob(f"{name}-*"):
            path.unlink(missing_ok=True)


class entry_point:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""

    use_cache = True  # For all entry points at once, because one may call another.

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache watches only the function's own file, and would miss a change to a callee.
        function.__qualname__ += f"_{_DIGEST}"
        self.cached = self.uncached = _njit(function, nogil=True, **_OPTIONS)
        with suppress(RuntimeError):  # No folder for a cache is writable.
            self.cached = _njit(function, cache=True, nogil=True, **_OPTIONS)

    def __call__(self, *args: Any) -> Any:
        if not (self.use_cache and (stats := self.cached.stats).cache_path):
            return self.uncached(*args)
        n_misses = len(stats.cache_misses)
        try:
            _drop_damaged(stats.cache_path)
            result = self.cached(*args)
        except (OSError, EOFError, UnpicklingError):  # No kernel raises these, so none has run.
            entry_point.use_cache = False
            return self.uncached(*args)
        if len(self.cached.stats.cache_misses) > n_misses:
            with suppress(OSError):
                for seal in _seals(stats.cache_path).values():
                    seal.touch()
        return result


@typeof_impl.register(entry_point)
def _type_as_callee(callee: entry_point, context: Any) -> Any:
    return numba.typeof(callee.cached if callee.use_cache else callee.uncached)
