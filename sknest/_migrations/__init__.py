"""Bring a stored state, from a file or a pickle, up to the present format.

Each file here is one migration. It knows only two formats, and spells out the constants of the
older. It must not read anything from the rest of the package, which moves on.
"""

from typing import Any

from sknest._migrations import format_1, format_2

FORMAT_VERSION = 3
_MIGRATIONS = [format_1.upgrade, format_2.upgrade]

State = dict[str, Any]


def check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"The stored model is damaged: its format version is {version!r:.40}.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model is stored in format {version}, but this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sknest to open it."
        )


def migrate(state: State) -> State:
    """Return a state in the present format, and leave the given one as it was."""
    check_version(version := state.get("format_version"))
    try:
        for step in _MIGRATIONS[int(version or 0) - 1 :]:
            state = step(state)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"The stored model is damaged: {type(error).__name__}: {error}") from None
    return state | {"format_version": FORMAT_VERSION}
