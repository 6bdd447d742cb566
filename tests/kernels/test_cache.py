"""A cache that is damaged or out of reach costs a compilation, and nothing else."""

import errno
import os
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

from sknest._kernels import decorators

SOURCE = """
from sknest._kernels.decorators import entry_point, taped

@taped
def inner(x):
    x.value += 1

@entry_point
def outer(x):
    inner(x)
    return 2 * x.value
"""


@pytest.fixture(scope="module")
def source_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "tiny.py"
    path.write_text(SOURCE)
    return path


def define_kernels(source_file, cache_folder, monkeypatch):
    """Define the kernels afresh, as a new process would, and return the outer one."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(cache_folder))
    monkeypatch.setattr(decorators.entry_point, "use_cache", True)
    decorators._drop_damaged.cache_clear()
    names = {"__name__": "sknest"}
    exec(compile(SOURCE, source_file, "exec"), names)
    return names["outer"]


def call(outer, dtype=float):
    """Check that the kernel runs just once, and return its cache's statistics."""
    x = np.array([(20,)], dtype=[("value", dtype)])[0]  # It compiles faster than an array.
    assert outer(x) == 42
    assert x["value"] == 21
    return outer.cached.stats


@pytest.fixture(scope="module")
def intact_cache(source_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    with pytest.MonkeyPatch.context() as monkeypatch:
        call(define_kernels(source_file, folder, monkeypatch))
    return folder


@pytest.fixture
def start(source_file, tmp_path, monkeypatch):
    """A function that stands for the start of a new process. This test's cache is empty."""
    return lambda: define_kernels(source_file, tmp_path / "cache", monkeypatch)


@pytest.fixture
def cache(intact_cache, tmp_path):
    """Fill this test's cache as a first process would, and return the folder of its files."""
    shutil.copytree(intact_cache, tmp_path / "cache")
    (folder,) = (tmp_path / "cache").iterdir()
    return folder


def zero_the_middle(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


DAMAGES = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: b"not a cache",
    "zeroed": zero_the_middle,
}


def damage_files(cache, suffix, damage):
    paths = list(cache.glob(f"*.{suffix}"))
    assert len(paths) == 2
    for path in paths:
        path.write_bytes(DAMAGES[damage](path.read_bytes()))


def test_an_intact_cache_is_used(start, cache):
    assert call(start()).cache_hits


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_rebuilt(start, cache, damage, suffix):
    damage_files(cache, suffix, damage)
    assert not call(start()).cache_hits
    assert call(start()).cache_hits


@pytest.mark.parametrize("damage", ["empty", "truncated"])
def test_the_cache_may_be_damaged_between_calls(start, cache, damage):
    outer = start()
    call(outer)
    damage_files(cache, "nbi", damage)
    call(outer, int)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_unreadable_cache_is_passed_over(start, cache, suffix):
    for path in list(cache.glob(f"*.{suffix}")):
        path.unlink()
        path.mkdir()  # Permissions would not stop root.
    assert not call(start()).cache_hits


def test_the_folder_may_become_unusable_after_import(start, tmp_path):
    outer = start()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    call(outer)


@pytest.mark.parametrize("n_files", range(5))
def test_the_disk_may_fill_at_any_file(start, monkeypatch, n_files):
    n_written = 0

    def until_full(write):
        def attempt(*args):
            nonlocal n_written
            if n_written == n_files:
                raise OSError(errno.ENOSPC, "No space left on device")
            n_written += 1
            return write(*args)

        return attempt

    with monkeypatch.context() as small_disk:
        small_disk.setattr(os, "replace", until_full(os.replace))
        small_disk.setattr(Path, "touch", until_full(Path.touch))
        call(start())
    call(start())
    assert call(start()).cache_hits


def test_a_wrong_argument_is_not_blamed_on_the_cache(start):
    with pytest.raises(numba.TypingError):
        start()(None)
    assert decorators.entry_point.use_cache
