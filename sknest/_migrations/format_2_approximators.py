"""An approximator, from format 2 to format 3."""

from typing import Any

State = dict[str, Any]


def upgrade(state: State) -> State:
    """Format 2 kept no labels but strings, and its models clip a point at any distance."""
    old = state["fitted"]
    if old is None or "network" not in old:
        return state
    return state | {"fitted": old | {"column_labels": None, "refuses_far_points": False}}
