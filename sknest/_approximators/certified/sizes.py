"""The sizes through which a network grows."""

from collections.abc import Iterator

from sknest._approximators.certified.resize import LayerShape

MAX_PARAMETERS = 2500
_WIDTHS = (2, 3, 5, 7, 10, 14, 19, 26, 36, 48)  # Of the first layer.


def growing_shapes(n_inputs: int, max_parameters: int) -> Iterator[list[LayerShape]]:
    """Yield no layer, one neuron, and then two layers with about 1.6 times the parameters each."""
    yield []
    shapes = [[LayerShape(1, 6)]]
    for width in _WIDTHS:
        n_spans = max(round(3 + 0.6 * width), 4)
        shapes.append([LayerShape(width, n_spans), LayerShape(round(0.7 * width), n_spans)])
    if n_inputs:
        yield from (each for each in shapes if _count_parameters(n_inputs, each) <= max_parameters)


def _count_parameters(n_inputs: int, shapes: list[LayerShape]) -> int:
    n_parameters = 0
    n_values = n_inputs
    for width, n_spans in shapes:
        n_parameters += width * (n_values + 1) + n_spans + 3
        n_values += width
    return n_parameters + n_values + 1
