"""What both exports need to run the code of ``predict`` on a stand-in for NumPy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.categories import Categories
from sknest._data.columns.dates import Dates
from sknest._data.encoder import Encoder
from sknest._model.ensemble import Ensemble

FloatType = type[np.float32] | type[np.float64]

_FLOAT_TYPES: dict[str, FloatType] = {"float32": np.float32, "float64": np.float64}
# The ways of reading cells that an export has. It takes a date as a number of seconds.
_KNOWN_READERS = (Columns.read, Categories.read, Dates.read)


def read_dtype(dtype: Any) -> FloatType:
    """Return the type that a name, or one of NumPy's types, stands for."""
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    if not isinstance(name, str) or name not in _FLOAT_TYPES:
        raise ValueError(f'dtype must be "float32" or "float64"; got {dtype!r}.')
    return _FLOAT_TYPES[name]


def count_weights(ensemble: Ensemble) -> int:
    """Count the numbers in the members' folded steps."""
    return sum(_count_numbers(steps) for steps, _ in ensemble.networks)


def _count_numbers(steps: Any) -> int:
    """Count the numbers in the arrays of some folded steps, which are tuples and may nest."""
    if isinstance(steps, np.ndarray):
        return steps.size
    if isinstance(steps, tuple | list):
        return sum(_count_numbers(item) for item in steps)
    return 0


@contextmanager
def refusing_unknown_operations(purpose: str, traced: Iterable[Any]) -> Iterator[None]:
    """Explain the error that these objects raise if they use something that the stand-in lacks."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        kinds = ", ".join(dict.fromkeys(type(item).__name__ for item in traced))
        message = f"{purpose} has no rule for a step of {kinds} ({error}). Use sknest.save."
        raise ValueError(message) from error


def encode_groups(
    xp: Any, encoder: Encoder, read: Callable[[Columns], Any], purpose: str
) -> list[Any]:
    """Apply each group in use to its cells, which ``read`` gives as ``Columns.read`` would."""
    encoded = []
    for group in encoder.in_use:
        cells = read(group)
        with refusing_unknown_operations(purpose, [group]):
            if type(group).read not in _KNOWN_READERS:
                raise TypeError("it reads the cells in its own way")
            encoded.append(group.apply(xp, cells))
    return encoded
