"""The shapes that a network may have, and their arithmetic. Nothing here needs torch."""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

MAX_PARAMETERS = 2**30
MAX_UNITS = 2**16  # The ReLUs of one activation, with all its nesting written out.
MAX_HEIGHT = 64
STARTS = ("paper", "zigzag", "relu", "grid")  # The values of ``activation_init``.
SHARINGS = ("network", "layer", "neuron")  # The values of ``activation_sharing``.


def count(name: str, value: Any, minimum: int = 1) -> int:
    """Check that an argument is an integer of at least ``minimum``, and return it as an int."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def layer_sizes(name: str, value: Any) -> tuple[int, ...]:
    """Read one width, or a sequence of them."""
    sizes = value if isinstance(value, Iterable) else [value]
    return tuple(count(f"Each width in {name}", size) for size in sizes)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Check that an argument is one of the options, and return it."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def affordable(n_parameters: int, remedy: str) -> None:
    """Raise ValueError, with this remedy, if a model would have too many parameters."""
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"This model needs {n_parameters:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. {remedy}"
        )


def count_weights(sizes: Sequence[int]) -> int:
    """Count the entries of the affine maps between layers of these sizes."""
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def is_lookup(sizes: tuple[int, ...], height: int, init: str) -> bool:
    """Tell whether an activation is one grid, whose cost need not grow with its knots."""
    return init == "grid" and height == 2 and len(sizes) == 1


def check_nesting(sizes: tuple[int, ...], height: int, n_functions: int) -> None:
    """Raise ValueError if activations with these hidden layers and this height cannot be built."""
    if not sizes:
        raise ValueError("An activation needs at least one hidden layer; got (). Try (3,).")
    if height > MAX_HEIGHT or sum(sizes) ** (height - 1) > MAX_UNITS:
        raise ValueError(
            f"Written out, an activation may have {MAX_UNITS:,} units and a height of "
            f"{MAX_HEIGHT}, but layers {sizes} at height {height} make {sum(sizes)}^{height - 1} "
            "units. Lower the height or narrow the activation's layers."
        )
    n_parameters = n_functions * (height - 1) * count_weights((1, *sizes, 1))
    affordable(n_parameters, "Narrow the activation's layers, or share it more widely.")


class KnotGrid(NamedTuple):
    """How a grid activation spreads its knots and its trained values."""

    radius: float  # The knots cover this much on either side of zero.
    most_spans: int  # With more knots than this, the values are the coefficients of a spline.
    # Whether a lookup evaluates that spline itself. Up to release 0.2, it drew straight pieces
    # between the spline's heights at the knots, as a deeper or taller activation still does.
    smooth: bool = True

    def spacing(self, n_knots: int) -> float:
        return 2 * self.radius / n_knots

    def start(self, n_knots: int) -> float:
        """Return where the first knot lies. The first span starts there too."""
        return -(n_knots // 2) * self.spacing(n_knots)

    def stride(self, n_knots: int) -> int:
        """Return the number of knots in a span, which runs from one trained value to the next."""
        return math.ceil(n_knots / self.most_spans)

    def span_width(self, n_knots: int) -> float:
        return self.stride(n_knots) * self.spacing(n_knots)

    def count_spans(self, n_knots: int) -> int:
        return math.ceil(n_knots / self.stride(n_knots))

    def count_values(self, n_knots: int) -> int:
        """Count the trained values: those of a broken line, or of a cubic B-spline."""
        degree = 1 if self.stride(n_knots) == 1 else 3
        return self.count_spans(n_knots) + degree


GRID = KnotGrid(radius=4.0, most_spans=32)


def is_spline(sizes: tuple[int, ...], height: int, init: str, grid: KnotGrid) -> bool:
    """Tell whether an activation is a cubic spline. Any other is piecewise linear."""
    return is_lookup(sizes, height, init) and grid.smooth and sizes[0] > grid.most_spans


def spline_pieces(xp: Any, values: Any, span_width: float) -> Any:
    """Turn the coefficients of uniform cubic B-splines into polynomials, in NumPy or torch.

    ``values`` has shape (..., n_spans + 3), and the result (4, ..., n_spans + 2). Entry ``k`` of
    the result multiplies the k-th power of the distance from the start of a piece. The first and
    the last piece are the straight lines that continue the spline with its value and its slope.
    The first starts one span before the spline does.
    """
    # The height, the slope and the curvature at each end of a span.
    rises = xp.diff(values)
    second_differences = xp.diff(rises)
    heights = values[..., 1:-1] + second_differences / 6
    slopes = (rises[..., :-1] + rises[..., 1:]) / (2 * span_width)
    curvatures = second_differences / span_width**2

    zero = xp.zeros_like(heights[..., :1])
    constant = [heights[..., :1] - span_width * slopes[..., :1], heights]
    linear = [slopes[..., :1], slopes]
    quadratic = [zero, curvatures[..., :-1] / 2, zero]
    cubic = [zero, xp.diff(curvatures) / (6 * span_width), zero]
    return xp.stack([xp.concatenate(power, -1) for power in (constant, linear, quadratic, cubic)])


def grid_heights(xp: Any, values: Any, blend: Any, n_knots: int) -> Any:
    """Return a grid's function at each knot, and one step past the last, in NumPy or torch.

    ``values`` has shape (..., n_values), and the result (..., n_knots + 1). ``blend`` has a row for
    each knot of a span, both ends included, with the weights of the values around that span.
    """
    window = blend.shape[1]
    n_spans = values.shape[-1] - window + 1
    windows = xp.stack([values[..., k : k + n_spans] for k in range(window)], -1)
    by_span = windows @ blend.T
    # A span ends where the next begins, so only the last one keeps its end.
    without_ends = by_span[..., :-1].reshape(*values.shape[:-1], -1)
    return xp.concatenate([without_ends, by_span[..., -1, -1:]], -1)[..., : n_knots + 1]


def grid_hinges(xp: Any, heights: Any, spacing: float) -> tuple[Any, Any]:
    """Return the weights and the bias of the hinges that pass through these heights."""
    slopes = xp.diff(heights) / spacing
    return xp.concatenate([slopes[..., :1], xp.diff(slopes)], -1), heights[..., 0]
