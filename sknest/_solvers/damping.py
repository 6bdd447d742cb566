"""The Levenberg-Marquardt loop, which solver="lm" and solver="evidence" share.

Each solves for a step in its own way, one in torch and one in NumPy, and has its own schedule.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

_MAX_TRIALS = 12

_Point = TypeVar("_Point")


class DampingSchedule(NamedTuple):
    """After a step that fails, the damping is multiplied by ``first_increase``.

    That factor is itself multiplied by ``acceleration`` after each further failure.
    """

    first_increase: float
    acceleration: float
    least_to_increase: float  # A damping below this would take too many trials to matter.
    least: float


class AcceptedStep(NamedTuple, Generic[_Point]):
    point: _Point
    cost: float
    next_damping: float


def levenberg_marquardt_step(
    try_step: Callable[[float], tuple[_Point, float] | None],
    cost: float,
    damping: float,
    schedule: DampingSchedule,
) -> AcceptedStep[_Point] | None:
    """Raise the damping until a step lowers the cost. Return None if no step does.

    ``try_step(damping)`` returns the point that the damped step leads to and the cost there, or
    None if the damped system cannot be solved.
    """
    increase = schedule.first_increase
    for _ in range(_MAX_TRIALS):
        trial = try_step(damping)
        if trial is not None:
            point, new_cost = trial
            if new_cost < cost:
                return AcceptedStep(point, new_cost, max(damping / 3, schedule.least))
        damping = increase * max(damping, schedule.least_to_increase)
        increase *= schedule.acceleration
    return None
