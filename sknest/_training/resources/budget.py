"""Share a limit of time among the members, and each member's share among its steps."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import NamedTuple

# What follows the training gets a share of the time, and at least some seconds.
_RESERVE_SHARE = 0.06
_MIN_RESERVE_SECONDS = 0.08
# A member should get this share of its epochs, even if that leaves no time for a later member.
_MIN_EPOCH_SHARE = 0.25
_MIN_CLOCK_CHECKS = 8  # A member plans again at least this often in its time.
_TINY = 1e-9


class Allowance(NamedTuple):
    """The seconds that a member may take."""

    fair_seconds: float = math.inf  # Its even share.
    max_seconds: float = math.inf  # What it may take if that is too little.


class Budget:
    """The time left to one call, which trains its members in waves."""

    def __init__(self, seconds: float | None = None) -> None:
        self.is_limited = seconds is not None
        self.seconds = seconds or 0.0
        self.deadline = math.inf
        self._whole: Budget | None = None  # The budget that this is a share of.
        if seconds is not None:
            reserve = min(max(_RESERVE_SHARE * seconds, _MIN_RESERVE_SECONDS), seconds / 2)
            self.deadline = perf_counter() + seconds - reserve

    @property
    def is_short(self) -> bool:
        """Whether less than a quarter of the time is left."""
        return self.deadline - perf_counter() < self.seconds / 4

    @property
    def is_spent(self) -> bool:
        return perf_counter() >= self.deadline

    def share(self, fraction: float, min_seconds: float = 0.0) -> "Budget":
        """Return a budget for this share of the time that is left, and at least some seconds."""
        part = Budget()
        if self.is_limited:
            now = perf_counter()
            part.is_limited = True
            part.seconds = max(fraction * (self.deadline - now), min_seconds)
            part.deadline = now + part.seconds
            part._whole = self
        return part

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count the time of this block."""
        start = perf_counter()
        with self._whole.paused() if self._whole else nullcontext():
            yield
        self.deadline += perf_counter() - start

    def allowances(self, n_waves: int, n_needed: int, may_drop: bool) -> Iterator[Allowance]:
        """Yield each wave's allowance as it begins, for as long as there is time.

        The first ``n_needed`` waves share the time. If members may be dropped, a wave may take the
        time of later ones, and begins only if half of an average wave would fit.
        """
        start = perf_counter()
        for wave in range(n_waves):
            now = perf_counter()
            seconds_left = self.deadline - now
            if wave > 0:
                seconds_per_wave = (now - start) / wave
                min_seconds = seconds_per_wave / 2 if may_drop else 0
                if seconds_left <= min_seconds:
                    return
            fair_seconds = seconds_left / max(n_needed - wave, 1)
            yield Allowance(fair_seconds, seconds_left if may_drop else fair_seconds)


class Clock:
    """Tells one member how many epochs it has time for, from the speed of those so far."""

    def __init__(self, allowance: Allowance) -> None:
        now = perf_counter()
        self.fair_deadline = now + allowance.fair_seconds
        self.last_deadline = now + allowance.max_seconds
        self.seconds_between_checks = allowance.fair_seconds / _MIN_CLOCK_CHECKS

        self.min_epochs = 0.0  # To get this far, it may pass its fair deadline.
        self.seconds_per_epoch = 1.0
        self.start = 0.0
        self.epochs_done = 0.0
        self.affordable_epochs = (
            math.inf
        )  # The epochs that there is time for, with those that are done.

    def share(self, n_parts: int) -> "Clock":
        """Return a clock for one of so many parts of the time that is left."""
        now = perf_counter()
        fair_seconds = (self.fair_deadline - now) / n_parts
        max_seconds = (self.last_deadline - now) / n_parts
        return Clock(Allowance(fair_seconds, max_seconds))

    def expect(self, n_epochs: int, seconds_per_epoch: float) -> None:
        """Take the epochs that are wanted, and a guess at the seconds of each."""
        self.min_epochs = _MIN_EPOCH_SHARE * n_epochs
        self.seconds_per_epoch = seconds_per_epoch

    def plan(self, epochs_done: float) -> None:
        """Measure the speed so far, and set `affordable_epochs` by it."""
        now = perf_counter()
        self.epochs_done = epochs_done
        if epochs_done:
            self.seconds_per_epoch = max(now - self.start, _TINY) / epochs_done
        else:
            self.start = now
        fair_epochs = epochs_done + (self.fair_deadline - now) / self.seconds_per_epoch
        max_epochs = epochs_done + (self.last_deadline - now) / self.seconds_per_epoch
        wanted_epochs = max(fair_epochs, self.min_epochs)
        self.affordable_epochs = max(min(wanted_epochs, max_epochs), _TINY)

    def next_steps(self, n_steps: int) -> int:
        """Return how many steps to take before planning again, if an epoch has ``n_steps``."""
        epochs_left = self.affordable_epochs - self.epochs_done
        epochs_between_checks = max(self.seconds_between_checks / self.seconds_per_epoch, _TINY)
        epochs = min(epochs_left, epochs_between_checks, 1)
        return max(math.ceil(epochs * n_steps), 0)
