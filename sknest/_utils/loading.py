"""Import torch and its like late, without leaving a trace or half a module."""

import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

IMPORTING_PROCESS = os.getpid()  # Any other process that sees this value is a forked child.


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Undo the warning filters that they add, and put off Ctrl-C until they have ended.

    A torch whose import was interrupted can never be imported in that process.
    """
    handler, pressed = signal.getsignal(signal.SIGINT), []
    holds = callable(handler) and threading.current_thread() is threading.main_thread()
    if holds:
        signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        with warnings.catch_warnings():
            yield
    finally:
        if holds:
            signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)
