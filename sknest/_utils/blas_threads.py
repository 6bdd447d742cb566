"""Limit BLAS to one thread while a small network trains.

NumPy and SciPy each have a pool of BLAS threads, and the two compete over small matrices.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """A context manager. The limit is the whole process's, so only the last fit to end lifts it."""

    def __init__(self) -> None:
        self.limit = ExitStack()
        self.lock = threading.Lock()
        self.n_users = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self.lock:
                self.n_users += 1
                if self.n_users == 1:
                    self.limit.enter_context(_blas_pools().limit(limits=1))
            yield
        finally:
            with self.lock:
                self.n_users -= 1
                if not self.n_users:
                    self.limit.close()


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _SharedLimit()
