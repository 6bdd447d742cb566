"""How kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Record = Any
"""One element of a structured array, whose fields a kernel reads as attributes."""

_njit: Any = numba.njit  # Its stubs lack the options below.

# No fastmath, which would let the compiler assume that a diverged value is finite. Kernels never
# allocate, so reference counting (_nrt) is off: it costs two atomic operations for each view.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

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


def entry_point(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba's cache watches only the function's own file, and would miss a change to a callee.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return _njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return _njit(function, nogil=True, **_OPTIONS)
