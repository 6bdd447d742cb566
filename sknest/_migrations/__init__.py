"""Bring what an earlier release stored up to the present format.

``format_N.upgrade`` turns an estimator's state in format N into format N + 1, and leaves its
argument as it was. It spells out every constant of both formats. It imports nothing from the rest
of the package, because that changes from release to release. `state_dicts` is for torch's weights.
"""

from typing import Any

from sknest._migrations import format_1, format_2

FORMAT_VERSION = 3
_UPGRADES = {1: format_1.upgrade, 2: format_2.upgrade}  # By the format that each one reads.

State = dict[str, Any]


def check_version(version: Any) -> None:
    """Raise ValueError unless this release can read a format."""
    if type(version) is not int or version < 1:
        raise ValueError(f"The stored model is damaged: its format version is {version!r:.40}.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model is stored in format {version}, but this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sknest to open it."
        )


def migrate(state: State) -> State:
    """Return a state in the present format, and leave the given one as it was."""
    check_version(state.get("format_version"))
    try:
        for version in range(state["format_version"], FORMAT_VERSION):
            state = _UPGRADES[version](state)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"The stored model is damaged: {type(error).__name__}: {error}") from None
    return state | {"format_version": FORMAT_VERSION}
