"""Warn at the user's own line, however deep in the package the cause was found."""

import inspect
import warnings

_PASSING_ON = ("sknest.", "contextlib.", "sklearn.callback.")


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and f"{frame.f_globals.get('__name__')}.".startswith(_PASSING_ON):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
