"""Write a file whole, or not at all."""

import os
import secrets
import shutil
import stat
from contextlib import suppress
from pathlib import Path

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes) -> None:
    """Write beside the target and then rename, so that a reader sees the old file or the new."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist. Create it.")
    if target.exists() and not target.is_file():
        error = IsADirectoryError if target.is_dir() else OSError
        raise error(f"path must name a regular file, and {str(path)!r} is not one. Choose another.")
    # tempfile would ignore the umask, and leave a file that only its owner can read.
    temporary = target.with_name(f".sknest-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        _remove(temporary)
        raise


def _remove(path: Path) -> None:
    """Windows does not delete a read-only file, and this one may have the target's mode."""
    with suppress(OSError):  # It may not exist, or its file system may have no modes.
        path.chmod(stat.S_IRUSR | stat.S_IWUSR)
    path.unlink(missing_ok=True)
