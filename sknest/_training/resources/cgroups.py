"""The limit that Linux's control groups put on this process's memory, as Docker and Slurm do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def memory_limit() -> int | None:
    """Return the lowest limit in bytes of the process's group and of those above it, or None."""
    limits = []
    for path in _limit_files():
        with suppress(OSError, ValueError):  # There is no such file, or it says "max".
            limits.append(int(path.read_text(encoding="ascii")))
    return min(limits, default=None)


def _limit_files() -> Iterator[Path]:
    """A container may see its own group as the root, so some of these files may not exist."""
    try:
        lines = _MEMBERSHIP.read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:  # This is not Linux.
        return
    for line in lines:
        _, controllers, path = line.split(":", maxsplit=2)
        if not controllers:  # Version 2 has one tree for all controllers.
            root, name = _MOUNT, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _MOUNT / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in group, *group.parents:
            yield root / folder / name
