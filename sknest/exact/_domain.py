"""The box that a target function lives on, and checked samples of the function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sknest.exact._bounds import are_positions, read_bounds
from sknest.exact._builder import Builder, Expression, apply, constant
from sknest.exact._network import Network
from sknest.exact._numbers import rational

Bounds = Sequence[tuple[float, float]] | Mapping[Any, tuple[float, float]]
Target = Callable[[np.ndarray], Any]

# Leaves room for the sums and differences of values, which must not overflow.
MAX_VALUE = 1e290

_VECTORISE_ADVICE = (
    "Work on columns, as in lambda X: np.cos(X[:, 0]). Unless a bound is to be proved from the "
    "formula, you may also loop over the rows, as in lambda X: [math.cos(x[0]) for x in X]."
)


def check_box(bounds: Any, n_features: int | None = None) -> np.ndarray:
    """Return `bounds` as a new array of shape (n_features, 2), in the order that it gives."""
    labels, pairs = read_bounds(bounds)
    if labels and _are_shuffled_positions(labels):
        raise ValueError(
            f"Labels of bounds that count from 0 must be in order, since they could be either "
            f"names or positions; got {labels!r:.200}. Sort them, or give a list of pairs."
        )
    rule = "bounds must hold one (low, high) pair for each feature, such as [(0, 1)]"
    try:
        box = np.array(pairs, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{rule}, but got {bounds!r}.") from None
    if box.ndim != 2 or box.shape[1] != 2 or len(box) == 0:
        raise ValueError(f"{rule}, but got {bounds!r}.")
    if n_features not in (None, len(box)):
        raise ValueError(
            f"bounds must hold one (low, high) pair for each of the {n_features} features, "
            f"but has {len(box)}."
        )
    for feature, (low, high) in enumerate(box.tolist()):
        if not 0 <= high - low < np.inf:
            raise ValueError(
                f"bounds must have low <= high and a finite width, but feature {feature} spans "
                f"({low}, {high}). Correct or rescale it."
            )
    return box


def _are_shuffled_positions(labels: list[str]) -> bool:
    positions = {str(position) for position in range(len(labels))}
    return set(labels) == positions and not are_positions(labels)


def box_or_cube(bounds: Bounds | None, n_features: int | None) -> np.ndarray:
    """Return the checked box, or by default the unit cube. None allows any number of features."""
    if bounds is None:
        bounds = [(0, 1)] * (n_features or 1)
    return check_box(bounds, n_features)


def unit_coordinates(builder: Builder, box: np.ndarray) -> list[Expression]:
    """Map the inputs from the box to the unit cube, exactly. An axis of no width maps to 0."""
    return [
        (x - low) / (rational(high) - rational(low)) if low < high else constant(0)
        for x, (low, high) in zip(builder.inputs, box.tolist(), strict=True)
    ]


def onto_box(network: Network, box: np.ndarray) -> Network:
    """Turn a network on the unit cube into one on the box, by changing its first affine map."""
    builder = Builder(len(box))
    return builder.build(*builder.inline(apply(network, *unit_coordinates(builder, box))))


class Rounding(NamedTuple):
    """How far numbers of one floating-point type are taken to be from the true ones.

    These compare by their size, so ``max`` gives the coarsest of several.
    """

    relative: float  # Two units in the last place of 1: 2**-51 for float64, 2**-22 for float32.
    absolute: float  # The same for numbers so small that they underflow.
    name: str

    @classmethod
    def of(cls, values: np.ndarray) -> "Rounding":
        """Return the rounding of the coarsest type in an array, and of float64 at best."""
        types = set(map(type, values.flat)) if values.dtype == object else {values.dtype.type}
        info: np.finfo[Any]
        if np.float16 in types:
            info = np.finfo(np.float16)
        elif np.float32 in types:
            info = np.finfo(np.float32)
        else:
            info = np.finfo(np.float64)
        return cls(2 * float(info.eps), 2 * float(info.smallest_subnormal), info.dtype.name)

    @classmethod
    def of_columns(cls, table: Any, n_columns: int) -> list["Rounding"]:
        """Read the types of a table as it was given. One array would promote them to the finest."""
        if hasattr(table, "columns") and hasattr(table, "dtypes"):
            # As an array, a nullable column of pandas may turn into Python's own floats.
            return [
                cls.of(np.asarray(table[name], getattr(dtype, "numpy_dtype", None)))
                for name, dtype in zip(table.columns, table.dtypes, strict=True)
            ]
        rounding = cls.of(np.asarray(table))
        if isinstance(table, list | tuple):
            rounding = max(rounding, cls.of(np.asarray(table, dtype=object)))
        return [rounding] * n_columns

    @property
    def is_coarse(self) -> bool:
        return self.name != "float64"

    def error(self, values: np.ndarray) -> float:
        """Return the error in any of these computed values. It depends on the largest of them."""
        return float(np.abs(values).max()) * self.relative + self.absolute

    def shift(self, box: np.ndarray) -> np.ndarray:
        """Return how far along each axis a point of the box can move if rounded to this type."""
        return np.abs(box).max(axis=1) * (self.relative / 4) + self.absolute


FLOAT64 = Rounding.of(np.zeros(0, np.float64))
FLOAT32 = Rounding.of(np.zeros(0, np.float32))


def grid_rounding(box: np.ndarray) -> np.ndarray:
    """Return how far along each axis a grid point, computed in floats, can be from its place."""
    widths = box[:, 1] - box[:, 0]
    error = widths * 2.0**-51 + np.spacing(np.abs(box).max(axis=1) / 2) * 2
    return np.where(widths > 0, error, 0)


def sample(f: Target, points: np.ndarray) -> np.ndarray:
    """Return ``f(points)`` as one finite float64 for each row."""
    return sample_with_rounding(f, points)[0]


def sample_with_rounding(f: Target, points: np.ndarray) -> tuple[np.ndarray, Rounding]:
    """Return what `sample` does, and the rounding of the type that f returned."""
    values, rounding = sample_outputs(f, points, n_outputs=1)
    return values[:, 0], rounding


def sample_outputs(
    f: Target, points: np.ndarray, n_outputs: int | None = None
) -> tuple[np.ndarray, Rounding]:
    """Return ``f(points)`` as float64 of shape (n_points, n_outputs), and its rounding.

    With ``n_outputs=None``, f may have any number of outputs.
    """
    result, as_array = _call(f, points)
    values = _as_columns(as_array, points, n_outputs)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"f must return real numbers, but returned dtype {values.dtype}.")
    values = values.astype(np.float64)
    is_valid = np.abs(values) <= MAX_VALUE
    if not is_valid.all():
        row, output = np.argwhere(~is_valid)[0]
        raise ValueError(
            f"f must return finite values up to {MAX_VALUE:g} in size, with no NaN, but gave "
            f"{values[row, output]} at {points[row].tolist()}. Mend f, or narrow the bounds."
        )
    return values, max(Rounding.of_columns(result, 1))


def _as_columns(returned: np.ndarray, points: np.ndarray, n_outputs: int | None) -> np.ndarray:
    """Give what f returned a row for each point and a column for each output, or refuse it."""
    if len(points) == 1 and returned.size == n_outputs:  # An f may squeeze out the axis of points.
        return returned.reshape(1, -1)
    values = returned[:, None] if returned.ndim == 1 else returned
    is_table = values.ndim == 2 and len(values) == len(points) and values.shape[1] > 0
    if is_table and n_outputs in (None, values.shape[1]):
        return values

    if n_outputs is None:
        expected = "n values, or to shape (n, k) for k outputs"
    elif n_outputs == 1:
        expected = "n values"
    else:
        expected = f"shape (n, {n_outputs})"
    is_transposed = n_outputs != 1 and returned.shape[1:] == (len(points),)
    advice = "Join the outputs with np.column_stack." if is_transposed else _VECTORISE_ADVICE
    raise ValueError(
        f"f must map an array of shape (n, d) to {expected}, but for shape {points.shape} it "
        f"returned shape {returned.shape}. {advice}"
    )


def _call(f: Target, points: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the result of f as it is, and as an array."""
    try:
        result = f(points.copy())
        return result, np.asarray(result)
    except (TypeError, ValueError, IndexError) as error:  # As from math.sin, or an `if` on x.
        hint = f"f is called on many points at once, as one array of shape {points.shape}."
        # A note is left out of str(error), but only a built-in type's message is safe to extend.
        if type(error) in (TypeError, ValueError, IndexError):
            error.args = (f"{str(error).rstrip('.')}. {hint} {_VECTORISE_ADVICE}",)
        else:
            error.add_note(f"{hint} {_VECTORISE_ADVICE}")
        raise
