"""Import large libraries such as torch on first use, safely and without side effects."""

import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

IMPORTING_PROCESS = os.getpid()  # Any other process that sees this value is a forked child.


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Undo the warning filters that the imports add, and put off Ctrl-C until they have ended.

    A torch whose import was interrupted can never be imported in that process.
    """
    was_interrupted = False

    def record_interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True

    handler = signal.getsignal(signal.SIGINT)
    can_defer = callable(handler) and threading.current_thread() is threading.main_thread()
    if can_defer:
        signal.signal(signal.SIGINT, record_interrupt)
    try:
        with warnings.catch_warnings():
            yield
    finally:
        if can_defer:
            signal.signal(signal.SIGINT, handler)
        if was_interrupted:
            signal.raise_signal(signal.SIGINT)
