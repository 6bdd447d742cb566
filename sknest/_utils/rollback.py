"""Undo a call that fails or is interrupted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from sknest._utils.interrupts import run_to_end


class Rollback:
    """Remembers how things are now, so that they can be put back in place.

    Whatever a call is about to change is registered here first. One handler then undoes it all,
    since Ctrl-C could fall between two handlers and leave half of the changes undone.
    """

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def add(self, step: Callable[[], object]) -> None:
        """Register a step that undoes a change. It must be safe to repeat."""
        self._steps.append(step)

    def keep_attributes(self, owner: object) -> None:
        self.keep_dict(vars(owner))

    def keep_dict(self, items: dict[Any, Any]) -> None:
        self.add(partial(_restore_dict, items, dict(items)))

    def keep_list(self, items: list[Any]) -> None:
        self.add(partial(_restore_list, items, list(items)))

    def keep_containers(self, outermost: dict[Any, Any]) -> None:
        """Keep a dict, and the dicts and lists within it at any depth."""
        waiting: list[Any] = [outermost]
        seen = set()
        while waiting:
            container = waiting.pop()
            if id(container) in seen:
                continue
            seen.add(id(container))
            if isinstance(container, dict):
                self.keep_dict(container)
                contents = list(container.values())
            else:
                self.keep_list(container)
                contents = container
            waiting.extend(each for each in contents if isinstance(each, dict | list))

    def undo(self) -> None:
        """Run the steps, the latest first."""
        for step in reversed(self._steps):
            step()


@contextmanager
def rolling_back_on_failure() -> Iterator[Rollback]:
    rollback = Rollback()
    try:
        yield rollback
    except GeneratorExit:  # Ctrl-C fell just outside the block, perhaps long ago.
        raise
    except BaseException:
        run_to_end(rollback.undo)
        raise


def _restore_dict(items: dict[Any, Any], before: dict[Any, Any]) -> None:
    # Another thread may be predicting, so the dict is emptied only if its order has changed.
    items.update(before)
    for key in items.keys() - before.keys():
        del items[key]
    if list(items) != list(before):
        items.clear()
        items.update(before)


def _restore_list(items: list[Any], before: list[Any]) -> None:
    items[:] = before
