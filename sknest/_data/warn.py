"""Warn at the user's own line, however deep in the package the cause was found."""

import inspect
import warnings

_PASSING_ON = ("sknest", "contextlib")


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSING_ON:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
