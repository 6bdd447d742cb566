"""Finish cleaning up after a failed call, even if Ctrl-C is pressed meanwhile."""

from collections.abc import Callable


def run_to_end(step: Callable[[], object]) -> None:
    """Run ``step``. After a Ctrl-C, run it again, and raise the interrupt once it has ended.

    The step must be safe to repeat.
    """
    try:
        step()
    except KeyboardInterrupt:
        run_to_end(step)
        raise
