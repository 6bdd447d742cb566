"""Kernels that are called by address, on views, against NumPy."""

import gc
import math
import threading
import time
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sknest._kernels.decorators import entry_point, taped
from sknest._kernels.simd import padded
from sknest._kernels.tape import Batch, Tape
from sknest._kernels.views import slice_rows


class Pair(NamedTuple):
    cube: np.ndarray
    scale: int


@pytest.fixture(autouse=True)
def without_a_cache(monkeypatch):
    monkeypatch.setattr(entry_point, "use_cache", False)


@taped
def note(log, step, first, size, n):
    log[step, 0], log[step, 1], log[step, 2] = first, size, n


@taped
def weigh(pair, first, out):
    part = slice_rows(pair.cube, first, len(out))
    for i in range(len(part)):
        for j in range(part.shape[1]):
            for k in range(part.shape[2]):
                out[i] += pair.scale * (k + 1) * part[i][j, k] + part[i, j][k] * j


def test_each_batch_gets_its_own_arguments():
    log = np.zeros((3, 3), dtype=np.int64)
    tape = Tape()
    tape.add(note, log, Batch.STEP, Batch.FIRST, Batch.SIZE, Batch.PADDED)
    tape.play([5, 6, 70, 170])
    assert log.tolist() == [[5, 1, padded(1)], [6, 64, 64], [70, 100, padded(100)]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_views_index_as_arrays_do_and_a_tape_keeps_them_alive(dtype):
    cube = np.arange(60).reshape(5, 3, 4)
    out = np.zeros(2)
    tape = Tape()
    tape.add(weigh, Pair(cube.astype(dtype), -3), 2, out)
    gc.collect()
    np.full(60, 7, dtype)  # It would take the place of the copy.
    tape.play()
    factors = -3 * np.arange(1, 5) + np.arange(3)[:, None]
    assert_array_equal(out, (cube[2:4] * factors).sum(axis=(1, 2)))


def test_python_runs_in_other_threads_while_a_tape_plays():
    @taped
    def work_until_told(progress, is_told, has_noticed):
        if is_told[0]:
            has_noticed[0] = 1
        else:
            for _ in range(100_000):  # About a millisecond.
                progress[0] = math.sqrt(progress[0] + 1)

    progress, is_told, has_noticed = np.zeros((3, 1))
    tape = Tape()
    tape.add(work_until_told, progress, is_told, has_noticed)
    player = threading.Thread(target=tape.play, args=[np.arange(20_000)])
    player.start()
    while player.is_alive() and not progress[0]:
        time.sleep(0.001)
    is_told[0] = 1  # If the tape held the GIL, this would come after its last call.
    player.join()
    assert has_noticed[0]


def test_a_call_that_a_tape_cannot_hold_is_refused():
    @taped
    def many(arrays):
        pass

    with pytest.raises(TypeError, match="at most 40 words; got 42"):
        Tape().add(many, (np.zeros((1, 1)),) * 14)
