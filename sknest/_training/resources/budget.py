"""Share a limit of time among the members, and each member's share among its steps."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

_RESERVE, _LEAST_RESERVE = 0.06, 0.08  # A share, and seconds, for what follows the training.
_LEAST_EPOCHS = 0.25  # A member with less of its schedule is worth less than one member more.
_CHECKS = 8  # A member looks at the clock at least so often in its time.


class Allowance(NamedTuple):
    """A member's seconds: its even share, and what it may take if that is too little."""

    fair: float = math.inf
    most: float = math.inf


class Budget:
    """The time left to one call, which trains its members in waves."""

    def __init__(self, seconds: float | None = None) -> None:
        self.is_limited, self.end = seconds is not None, math.inf
        self.seconds = seconds or 0.0
        if seconds is not None:
            reserve = min(max(_RESERVE * seconds, _LEAST_RESERVE), seconds / 2)
            self.end = perf_counter() + seconds - reserve

    @property
    def is_short(self) -> bool:
        return self.end - perf_counter() < self.seconds / 4

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = perf_counter()
        yield
        self.end += perf_counter() - start

    def allowances(self, n_waves: int, n_needed: int, may_drop: bool) -> Iterator[Allowance]:
        """Share the time among the needed waves. A further one runs if half of it would fit."""
        start = perf_counter()
        for wave in range(n_waves):
            now = perf_counter()
            left, usual = self.end - now, (now - start) / max(wave, 1)
            if wave and left <= (usual / 2 if may_drop else 0):
                return
            fair = left / max(n_needed - wave, 1)
            yield Allowance(fair, left if may_drop else fair)


class Clock:
    """Tells one member how many epochs it has time for, by the pace of those so far."""

    def __init__(self, allowance: Allowance) -> None:
        self.fair, self.most = (perf_counter() + seconds for seconds in allowance)
        self.stretch, self.horizon = allowance.fair / _CHECKS, math.inf
        self.start = self.done = self.least = 0.0
        self.seconds_per_epoch = 1.0  # Seconds for an epoch.

    def share(self, n_parts: int) -> "Clock":
        """Return a clock for one of so many parts of the time that is left."""
        now = perf_counter()
        return Clock(Allowance((self.fair - now) / n_parts, (self.most - now) / n_parts))

    def expect(self, n_epochs: int, seconds_per_epoch: float) -> None:
        """Take the epochs that are wanted, and a guess at the seconds of each."""
        self.least, self.seconds_per_epoch = _LEAST_EPOCHS * n_epochs, seconds_per_epoch

    def plan(self, done: float) -> None:
        """Set `horizon`, the epochs in all that there is time for, now that so many are done."""
        now, self.done = perf_counter(), done
        if done:
            self.seconds_per_epoch = max(now - self.start, 1e-9) / done
        else:
            self.start = now
        fair, most = (done + (end - now) / self.seconds_per_epoch for end in (self.fair, self.most))
        self.horizon = max(min(most, max(fair, self.least)), 1e-9)

    def next_steps(self, n_steps: int) -> int:
        """Return how many steps to take before planning again, if an epoch has ``n_steps``."""
        epochs = min(self.horizon - self.done, max(self.stretch / self.seconds_per_epoch, 1e-9), 1)
        return max(math.ceil(epochs * n_steps), 0)
