"""Warn at the user's own line, however deep in the package the cause was found."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SKIPPED_PACKAGES = ("sknest.", "contextlib.", "sklearn.callback.")  # None is the user's code.
_is_repeat = ContextVar("is_repeat", default=False)


@contextmanager
def already_warned() -> Iterator[None]:
    """Silence `warn` in work whose findings the user sees anyway. Other threads are unaffected."""
    token = _is_repeat.set(True)
    try:
        yield
    finally:
        _is_repeat.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the first caller outside this package."""
    if _is_repeat.get():
        return
    frame = inspect.currentframe()
    stacklevel = 1
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(_SKIPPED_PACKAGES):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, category, stacklevel=stacklevel)
