"""Who trains the members: threads of this process, or joblib's other workers."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import joblib
import torch
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.utils import parallel
from threadpoolctl import ThreadpoolController


class Workers(NamedTuple):
    """How many members train at once, and where."""

    size: int
    is_automatic: bool = False  # Nobody asked for a number, so they are threads of our choosing.
    are_remote: bool = False  # They get copies of the members, and may have other hardware.

    @classmethod
    def of(cls, n_jobs: int | None, n_members: int) -> Self:
        """Follow ``n_jobs`` or joblib's configuration. If neither is set, use the free cores."""
        if n_members == 1:
            return cls(1)
        backend, _ = get_active_backend(prefer="threads")
        _, configured_n_jobs = get_active_backend()
        are_threads = getattr(backend, "supports_sharedmem", False)
        if n_jobs is None and configured_n_jobs is None and are_threads:
            # joblib limits OpenMP in the processes of a search, but not in its threads.
            is_main_thread = threading.current_thread() is threading.main_thread()
            is_joblib_thread = backend.nesting_level and not is_main_thread
            count = 1 if is_joblib_thread else free_cores()
            return cls(min(count, n_members), is_automatic=True)
        count = joblib.effective_n_jobs(n_jobs)
        return cls(count, are_remote=count > 1 and not are_threads)

    def at_most(self, count: int) -> Self:
        """Lower the count, unless a user chose it."""
        return self._replace(size=max(min(count, self.size), 1)) if self.is_automatic else self

    def run(self, function: Callable[..., Any], calls: Iterable[Sequence[Any]]) -> list[Any]:
        """Call the function with each sequence of arguments, under scikit-learn's configuration."""
        if self.are_remote:
            jobs = (parallel.delayed(function)(*arguments) for arguments in calls)
            return parallel.Parallel(n_jobs=self.size, prefer="threads")(jobs)

        if self.size == 1:  # Dask's back end would send the calls away even so.
            return [function(*arguments) for arguments in calls]

        # scikit-learn's Parallel empties and refills the warning filters around each call. Threads
        # share those, and would leave them changed.
        config = get_config()

        def call_with_config(*arguments: Any) -> Any:
            with config_context(**config):
                return function(*arguments)

        jobs = (joblib.delayed(call_with_config)(*arguments) for arguments in calls)
        return joblib.Parallel(n_jobs=self.size, prefer="threads")(jobs)


def free_cores() -> int:
    """Count the threads that HistGradientBoosting would use: OpenMP's, but one to a core."""
    limits = [library.num_threads for library in _openmp_libraries()]
    allowed = min([torch.get_num_threads(), *limits])
    return allowed if "OMP_NUM_THREADS" in os.environ else min(allowed, _physical_cores())


@cache
def _openmp_libraries() -> list[Any]:
    """scikit-learn and torch each bring one, and a limit may have been set before torch loaded."""
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@cache
def _physical_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)
