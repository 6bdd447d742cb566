"""The stack that one call of an exported function needs, and its limit."""

from sknest._export.c.file import CFile

_MAX_STACK_BYTES = 2**22  # Half of what a program on Linux has by default.
_FRAME_BYTES = 1024  # Allowed for the variables and the calls, beside the arrays.


def checked_stack_bytes(file: CFile, n_reals: int) -> int:
    """Return the stack for local arrays of this many numbers. Raise ValueError if too much."""
    n_bytes = n_reals * file.real_bytes + _FRAME_BYTES
    if n_bytes > _MAX_STACK_BYTES:
        raise ValueError(
            f"The C function may use {_MAX_STACK_BYTES:,} bytes of stack, but this model needs "
            f"{n_bytes:,}. Fit it on fewer columns, or use sknest.to_onnx."
        )
    return n_bytes
