"""Warn at the user's own line, however deep in the package the cause was found."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PASSING_ON = ("sknest.", "contextlib.", "sklearn.callback.")
_is_repeat = ContextVar("is_repeat", default=False)


@contextmanager
def already_warned() -> Iterator[None]:
    """Silence `warn` in work that is done a second time. Other threads are not affected."""
    token = _is_repeat.set(True)
    try:
        yield
    finally:
        _is_repeat.reset(token)


def warn(message: str) -> None:
    if _is_repeat.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(_PASSING_ON):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
