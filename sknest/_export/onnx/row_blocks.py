"""Make a graph take its rows in blocks, so that its memory does not grow with their number."""

from typing import Any

import numpy as np

from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._model.ensemble import Ensemble
from sknest._model.folded import cells_per_row

BLOCK_CELLS = 2**18  # In the widest array of one block.
_MIN_BLOCK_ROWS = 32  # Each block reads all the weights, which fewer rows would not repay.

# As arrays, because the graph takes Python's integers for floats.
_ZERO = np.array(0)
_ONE = np.array(1)


def rows_per_block(ensemble: Ensemble) -> int:
    widths = [cells_per_row(steps) for steps, _ in ensemble.networks]
    n_rows = BLOCK_CELLS // max(ensemble.encoder.width, *widths)
    return min(max(n_rows, _MIN_BLOCK_ROWS), ensemble.chunk_rows)


def loop_over_blocks(
    graph: GraphBuilder, result: TracedArray, n_columns: int, max_rows: int
) -> TracedArray:
    """Move all the nodes so far into a loop, which takes up to ``max_rows`` rows at a time.

    ``result`` is a matrix of floats with ``n_columns``. Return its value for all the rows. No other
    value of those nodes can be used afterwards.
    """
    body = graph.take_as_loop_body(result, n_columns)

    # The longest input sets the count, so that a shorter one is an error.
    lengths = [graph.node("Shape", value, end=1) for value in graph.inputs]
    n_rows = graph.node("Max", *lengths)[0]
    n_blocks = graph.node("Max", _divide_upwards(graph, n_rows, np.array(max_rows)), _ONE)
    block_size = _divide_upwards(graph, n_rows, n_blocks)

    starts = graph.node("Range", _ZERO, n_blocks, _ONE).reshape(-1, 1) * block_size
    rows = graph.node("Add", starts, graph.node("Range", _ZERO, block_size, _ONE))
    # The blocks must be of one size, so the last row is repeated to fill them.
    rows = graph.node("Min", rows, graph.node("Sub", n_rows, _ONE))

    blocks = [graph.node("Gather", value, rows) for value in graph.inputs]
    stacked = graph.node("Scan", *blocks, body=body, num_scan_inputs=len(blocks))
    return graph.node("Slice", stacked.reshape(-1, n_columns), np.array([0]), n_rows.reshape(1))


def _divide_upwards(graph: GraphBuilder, count: TracedArray, divisor: Any) -> TracedArray:
    """Return ``(count + divisor - 1) // divisor``."""
    numerator = graph.node("Sub", graph.node("Add", count, divisor), _ONE)
    return graph.node("Div", numerator, divisor)
