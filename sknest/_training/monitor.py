"""The link between a fit and the members that it is training."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self

from tqdm.auto import tqdm

from sknest._training.trained_model import TrainedModel
from sknest._utils.interrupts import run_to_end


class Observer(Protocol):
    """Is told, in the calling thread, of a fit's tasks. They end in the order that they began."""

    def begin(self, name: str, is_extra: bool = False) -> None: ...

    def end(self, model: Callable[[], TrainedModel] | None) -> bool:
        """Return True to end the fit. ``model`` gives it as it would then be."""


class Monitor:
    """Shows progress, and stops the members in other threads when the fit is cut short."""

    before_epoch: Callable[[], None] = staticmethod(lambda: None)
    after_epoch: Callable[[], bool] = staticmethod(lambda: False)  # True ends the member's epochs.

    def __init__(self, n_epochs: int = 0, verbose: bool = False) -> None:
        self.cancelled = False
        # A scorer may not be made for threads. scikit-learn's own swap the warning filters.
        self.scoring_lock = threading.Lock()
        self._is_in_epoch = False
        self._threads: set[int] = set()
        self._change = threading.Condition()
        self._bar = tqdm(total=n_epochs, desc="Training", unit="epoch") if verbose else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Monitor, ()  # Another process can share neither the bar nor the flag.

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark this thread as training a member."""
        with self._change:
            self.check()
            self._threads.add(threading.get_ident())
        try:
            yield
        finally:
            with self._change:
                self._threads.discard(threading.get_ident())
                self._change.notify_all()

    def check(self) -> None:
        if self.cancelled:
            raise InterruptedError("The fit was cancelled.")

    def begin_epoch(self) -> None:
        if not self._is_in_epoch:  # After a lack of memory, a member starts again in mid-epoch.
            self.before_epoch()
        self._is_in_epoch = True

    def end_epoch(self) -> bool:
        """Return True to end the member's epochs."""
        self._is_in_epoch = False
        return self.after_epoch()

    def advance(self, n_epochs: int, **figures: float) -> None:
        if self._bar is not None:
            if figures:
                self._bar.set_postfix(figures, refresh=False)
            self._bar.update(n_epochs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: Any) -> None:
        """Return only when no other thread is still changing a member."""
        finished = error is None
        self.cancelled = not finished
        run_to_end(self._wait_for_other_threads)
        if self._bar is not None:
            if finished:
                self._bar.update(self._bar.total - self._bar.n)
            self._bar.close()

    def _wait_for_other_threads(self) -> None:
        with self._change:
            self._change.wait_for(lambda: self._threads <= {threading.get_ident()})
