"""A cache that is damaged or out of reach costs a compilation, and nothing else."""

import errno
import os
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

from sknest._kernels import jit

SOURCE = """
from sknest._kernels.jit import entry_point

@entry_point
def inner(x):
    x[0] += 1

@entry_point
def outer(x):
    inner(x)
    return 2 * x[0]
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Return a function that defines the kernels afresh, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "tiny.py").write_text(SOURCE)

    def start():
        monkeypatch.setattr(jit.entry_point, "use_cache", True)
        jit._drop_damaged.cache_clear()
        exec(compile(SOURCE, path, "exec"), names := {"__name__": "sknest"})
        return names["outer"]

    return start


def check(outer, dtype=float):
    x = np.array([20], dtype=dtype)
    assert (outer(x), x[0]) == (42, 21)  # It ran once.
    return outer.cached.stats


def zero_the_middle(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: b"not a cache",
    "zeroed": zero_the_middle,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_rebuilt(start, damage, suffix):
    paths = list(Path(check(start()).cache_path).glob(f"*.{suffix}"))
    assert len(paths) == 2
    for path in paths:
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert not check(start()).cache_hits
    assert check(start()).cache_hits


@pytest.mark.parametrize("damage", ["empty", "truncated"])
def test_the_cache_may_be_damaged_between_calls(start, damage):
    for path in Path(check(outer := start()).cache_path).glob("*.nbi"):
        path.write_bytes(DAMAGES[damage](path.read_bytes()))
    check(outer, int)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_unreadable_cache_is_passed_over(start, suffix):
    for path in list(Path(check(start()).cache_path).glob(f"*.{suffix}")):
        path.unlink()
        path.mkdir()  # Permissions would not stop root.
    check(start())


def test_the_folder_may_become_unusable_after_import(start, tmp_path):
    outer = start()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    check(outer)


@pytest.mark.parametrize("n_written", range(5))
def test_the_disk_may_fill_at_any_file(start, monkeypatch, n_written):
    room = iter(range(n_written))

    def limited(write):
        def attempt(*args):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(*args)

        return attempt

    with monkeypatch.context() as full:
        full.setattr(os, "replace", limited(os.replace))
        full.setattr(Path, "touch", limited(Path.touch))
        check(start())
    check(start())
    assert check(start()).cache_hits


def test_a_wrong_argument_is_not_blamed_on_the_cache(start):
    with pytest.raises(numba.TypingError):
        start()(None)
    assert jit.entry_point.use_cache
