"""The decorators that compile kernels, and the care of their cache on disk."""

import functools
import hashlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

import numba
from numba.extending import typeof_impl

_njit: Any = numba.njit  # Its stubs lack the options below.

# No fastmath, which would let the compiler assume that a diverged value is finite.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

CHECKS_BOUNDS = bool(getattr(numba.config, "BOUNDSCHECK", False))
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES + bytes([CHECKS_BOUNDS])).hexdigest()[:10]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call. Calling it from Python would crash.

    Numba compiles a kernel again for each literal argument, so pass ``np.int64(1)`` and not ``1``.
    """
    return _njit(function, no_cpython_wrapper=True, **_OPTIONS)


def _checksum_files(folder: str) -> dict[Path, Path]:
    """Map each cache file to the empty file whose name ends in its present checksum."""
    paths = Path(folder).glob(f"*_{_DIGEST}-*.nb[ci]")
    return {path: Path(f"{path}.{zlib.crc32(path.read_bytes()):x}") for path in paths}


@functools.cache
def _drop_damaged(folder: str) -> None:
    """Delete all the files of each function that has a file with an unknown checksum.

    Numba runs what it finds unchecked, so damaged machine code would crash the process.
    """
    damaged_functions = set()
    for path, checksum_file in _checksum_files(folder).items():
        if not checksum_file.exists():
            damaged_functions.add(path.name.split("-")[0])
    for name in damaged_functions:
        for path in Path(folder).glob(f"{name}-*"):
            path.unlink(missing_ok=True)


class entry_point:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""

    use_cache = True  # For all entry points at once, because one may call another.
    options: ClassVar[dict[str, Any]] = _OPTIONS | {"nogil": True}

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache watches only the function's own file, and would miss a change to a callee.
        function.__qualname__ += f"_{_DIGEST}"
        self.uncached = _njit(function, **self.options)
        try:
            self.cached = _njit(function, cache=True, **self.options)
        except RuntimeError:  # No folder for a cache is writable.
            self.cached = self.uncached

    def __call__(self, *args: Any) -> Any:
        return self._with_dispatcher(lambda dispatcher: dispatcher(*args))

    def compiled_for(self, argument_types: tuple[Any, ...]) -> Any:
        """Return Numba's result of compiling the function for these types."""

        def compile_with(dispatcher: Any) -> Any:
            dispatcher.compile(argument_types)  # Cached under the same key as a kernel's call.
            return dispatcher.overloads[argument_types]

        return self._with_dispatcher(compile_with)

    def _with_dispatcher(self, action: Callable[[Any], Any]) -> Any:
        """Apply ``action`` to the cached dispatcher, or to the other if the cache fails."""
        if not self.use_cache:
            return action(self.uncached)
        stats = self.cached.stats
        if not stats.cache_path:
            return action(self.uncached)

        n_misses = len(stats.cache_misses)
        try:
            _drop_damaged(stats.cache_path)
            result = action(self.cached)
        except (OSError, EOFError, UnpicklingError):  # No kernel raises these, so none has run.
            entry_point.use_cache = False
            return action(self.uncached)

        has_written = len(self.cached.stats.cache_misses) > n_misses
        if has_written:
            with suppress(OSError):
                for checksum_file in _checksum_files(stats.cache_path).values():
                    checksum_file.touch()
        return result


class taped(entry_point):
    """Compile a function that a `Tape` calls, or another kernel. It returns nothing."""

    options: ClassVar[dict[str, Any]] = _OPTIONS | {"no_cpython_wrapper": True}


@typeof_impl.register(entry_point)
def _type_as_callee(callee: entry_point, context: Any) -> Any:
    """Let one kernel call another by its decorated name."""
    return numba.typeof(callee.cached if callee.use_cache else callee.uncached)
