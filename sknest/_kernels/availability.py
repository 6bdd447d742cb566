"""Whether kernels can run with the installed Numba.

A `Tape` calls kernels by address, so it relies on how Numba passes arguments between its own
functions. That is no public promise. So on first use in a process, one small tape is played and its
result is compared with what was sent.
"""

import threading
from typing import NamedTuple

import numba
import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from sknest._kernels.decorators import taped
from sknest._kernels.simd import padded
from sknest._kernels.tape import Batch, Tape
from sknest._utils.warn import warn


def can_compile() -> bool:
    """Tell whether kernels can run. They have no form that runs as plain Python."""
    return obstacle() is None


def obstacle() -> str | None:
    """Name what keeps kernels from running. The first call warns if Numba's version is at fault."""
    if getattr(numba.config, "DISABLE_JIT", False):
        return "Numba's compiler turned off by NUMBA_DISABLE_JIT"
    fault = _TAPE_CHECK.fault()
    if fault is None:
        return None
    return f"Numba {numba.__version__}, which failed the check of calls by address ({fault})"


class _TapeCheck:
    """Plays the test tape once, however many threads ask, and remembers what went wrong."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._has_run = False
        self._fault: str | None = None

    def fault(self) -> str | None:
        if not self._has_run:
            with self._lock:
                if not self._has_run:
                    self._run()
        return self._fault

    def _run(self) -> None:
        try:
            _play_test_tape()
        except Exception as error:  # Another Numba could fail in any way.
            first_line = str(error).strip().partition("\n")[0]
            self._fault = f"{type(error).__name__}: {first_line}".removesuffix(".")
        self._has_run = True  # Before the warning, which a filter may turn into an error.
        if self._fault is not None:
            warn(
                f"sknest cannot call its compiled kernels with Numba {numba.__version__} "
                f"({self._fault}). It uses torch instead to train, and NumPy to predict, which "
                "is slower. To get the kernels back, upgrade sknest or install an earlier Numba."
            )


_TAPE_CHECK = _TapeCheck()


class _MixedArguments(NamedTuple):
    cube: ndarray
    number: int
    records: ndarray


@taped
def _echo(
    received: ndarray,
    step: int,
    first: int,
    n_samples: int,
    n_padded: int,
    matrix: ndarray,
    mixed: _MixedArguments,
    pair: tuple[ndarray, ndarray],
    last: int,
) -> None:
    """Write down what arrived. It takes 21 words, and no processor passes more than 8 in registers.

    It has no loop, and only small fixed indices, so that wrong arguments do no harm.
    """
    received[0] = step
    received[1] = first
    received[2] = n_samples
    received[3] = n_padded
    received[4] = len(matrix)
    received[5] = matrix[1, 1]
    received[6] = len(mixed.cube)
    received[7] = mixed.cube.shape[1]
    received[8] = mixed.cube[0, 1, 1]
    received[9] = mixed.number
    received[10] = mixed.records[1].value
    received[11] = len(pair[0])
    received[12] = pair[1][2]
    received[13] = last


def _play_test_tape() -> None:
    """Pass every kind of argument to a kernel, and raise unless all arrive as they were sent."""
    received = _counting_array((14,), np.float64, start=0)
    matrix = _counting_array((2, 3), np.float32, start=100)
    cube = _counting_array((4, 5, 6), np.float64, start=200)
    records = _counting_array((7,), [("index", np.int64), ("value", np.float64)], start=300)
    pair = _counting_array((9,), np.int32, start=400), _counting_array((10,), np.int32, start=500)

    tape = Tape()
    batch = Batch.STEP, Batch.FIRST, Batch.SIZE, Batch.PADDED
    tape.add(_echo, received, *batch, matrix, _MixedArguments(cube, 13, records), pair, -3)
    tape.play(edges=[0, 11, 23])  # The second batch overwrites what the first wrote.

    sent = [1, 11, 12, padded(12)]
    sent += [len(matrix), matrix[1, 1]]
    sent += [len(cube), cube.shape[1], cube[0, 1, 1], 13, records["value"][1]]
    sent += [len(pair[0]), pair[1][2], -3]
    if received.tolist() != sent:
        raise ValueError("A kernel received other arguments than it was sent.")


def _counting_array(shape: tuple[int, ...], dtype: DTypeLike, start: int) -> ndarray:
    """Return an array that counts up from ``start``, and has spare memory on both sides.

    So a kernel that mixes up its arrays or their shapes still touches only memory of ours.
    """
    margin = 256
    size = int(np.prod(shape))
    memory = np.arange(start - margin, start + size + margin).astype(dtype)
    return memory[margin : margin + size].reshape(shape)
