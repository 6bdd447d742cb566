"""Kernels that are called by address, on views, against NumPy."""

import gc
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sknest._kernels import jit
from sknest._kernels.simd import padded
from sknest._kernels.tape import Batch, Tape
from sknest._kernels.views import rows


class Pair(NamedTuple):
    cube: np.ndarray
    scale: int


@pytest.fixture(autouse=True)
def without_a_cache(monkeypatch):
    monkeypatch.setattr(jit.entry_point, "use_cache", False)


@jit.taped
def note(log, step, first, size, n):
    log[step, 0], log[step, 1], log[step, 2] = first, size, n


@jit.taped
def weigh(pair, first, out):
    part = rows(pair.cube, first, len(out))
    for i in range(len(part)):
        for j in range(part.shape[1]):
            for k in range(part.shape[2]):
                out[i] += pair.scale * (k + 1) * part[i][j, k] + part[i, j][k] * j


def test_each_batch_gets_its_own_arguments():
    tape, log = Tape(), np.zeros((3, 3), dtype=np.int64)
    tape.add(note, log, Batch.STEP, Batch.FIRST, Batch.SIZE, Batch.PADDED)
    tape.play([5, 6, 70, 170])
    assert log.tolist() == [[5, 1, padded(1)], [6, 64, 64], [70, 100, padded(100)]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_views_index_as_arrays_do_and_a_tape_keeps_them_alive(dtype):
    cube, out, tape = np.arange(60).reshape(5, 3, 4), np.zeros(2), Tape()
    tape.add(weigh, Pair(cube.astype(dtype), -3), 2, out)
    gc.collect()
    np.full(60, 7, dtype)  # It would take the place of the copy.
    tape.play()
    assert_array_equal(
        out, (cube[2:4] * (-3 * np.arange(1, 5) + np.arange(3)[:, None])).sum((1, 2))
    )


def test_a_call_that_a_tape_cannot_hold_is_refused():
    @jit.taped
    def many(arrays):
        pass

    with pytest.raises(TypeError, match="takes too much"):
        Tape().add(many, (np.zeros((1, 1)),) * 14)
