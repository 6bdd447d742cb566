"""From format 2, which sknest 0.2 wrote, to format 3."""

from typing import Any

State = dict[str, Any]


def upgrade(state: State) -> State:
    return state
