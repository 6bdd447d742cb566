"""Whether a batch goes through the kernels. Importing this module does not import Numba."""

import functools
import sys
from collections.abc import Iterable, Iterator

from sknest._model import folded
from sknest._utils.loading import heavy_imports

MIN_ROWS = 256  # Fewer always stay in NumPy, and so get the same last digits in every process.

# Importing Numba and loading cached kernels takes about half of this. Compiling them takes a few
# times this, but only once on a machine.
_SECONDS_TO_LOAD = 1.0
_SECONDS_PER_PRODUCT = 4e-11  # What NumPy takes for one weight of a matrix, on one row.
_SECONDS_PER_CELL = 1e-9  # And for one cell of an array that it fills.
_MAX_WEIGHTS = 2**20  # Of one step. BLAS has threads for a larger matrix.
_MAX_WIDTH = 2**14  # A block of wider rows would take tens of megabytes.
_MAX_RAMPS = 2**9  # Of one feature. The time to tabulate them grows with their square.


def numpy_seconds_per_row(steps: Iterable[folded.Step]) -> float | None:
    """Estimate the time that NumPy takes for some steps, or return None if no kernel suits one."""
    n_products = 0
    n_cells = 0
    ramps_by_key = {}
    for step in _without_nesting(steps):
        # A subclass may compute something else.
        if type(step) is folded.Affine or type(step) is folded.Skip:
            if step.weight.size > _MAX_WEIGHTS or max(step.weight.shape) > _MAX_WIDTH:
                return None
            n_products += step.weight.size
            n_cells += len(step.weight)
        elif type(step) is folded.Ramps:
            if step.slopes.shape[1] > _MAX_RAMPS:
                return None
            n_products += step.weight.size
            ramps_by_key[step.key] = step.slopes.size
        elif type(step) is folded.Hinges:
            n_hinges = step.width * step.knots.shape[1]
            if n_hinges > _MAX_WEIGHTS:
                return None
            n_cells += n_hinges
        elif type(step) is folded.Lookup:
            n_cells += len(step.columns)
        elif type(step) is not folded.ReLU:
            return None
    n_cells += sum(ramps_by_key.values())
    return n_products * _SECONDS_PER_PRODUCT + n_cells * _SECONDS_PER_CELL


def _without_nesting(steps: Iterable[folded.Step]) -> Iterator[folded.Step]:
    """Replace `Terms` by steps that cost as much."""
    for step in steps:
        if type(step) is folded.Terms:
            yield from (step.operands, folded.Skip(step.coefficients), step.activations)
        else:
            yield step


class _Loader:
    """Loads the kernels once NumPy has spent, or is about to spend, as long as that takes.

    So one large batch loads them, and so do many smaller ones. Training has loaded Numba already,
    which makes the choice within a fit depend only on the size of the batch.
    """

    def __init__(self) -> None:
        self._numpy_seconds = 0.0  # Threads may lose an addition, which only puts off the loading.

    def is_worth_using(self, numpy_seconds: float) -> bool:
        """Tell whether the kernels should, and can, do what would take NumPy so long."""
        self._numpy_seconds += numpy_seconds
        is_loaded = "sknest._kernels.tape" in sys.modules
        return (is_loaded or self._numpy_seconds >= _SECONDS_TO_LOAD) and _can_compile()


LOADER = _Loader()


def _can_compile() -> bool:
    if not _import_kernels():
        return False
    from sknest._kernels.availability import can_compile

    return can_compile()


@functools.cache
def _import_kernels() -> bool:
    if "sknest._kernels.tape" in sys.modules:
        return True
    try:
        with heavy_imports():
            import sknest._kernels.availability  # noqa: F401
    except (ImportError, OSError):  # A server may have no Numba, or one that does not suit NumPy.
        return False
    return True
