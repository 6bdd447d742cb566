"""The ONNX model of any approximator on a box: its input, clipping, output and doc_string."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

import sknest
from sknest._export.box.description import BoxDescription
from sknest._export.c.text import escaped
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.onnx.row_blocks import BLOCK_CELLS, loop_over_blocks


def build_box_model(
    description: BoxDescription,
    evaluate: Callable[[GraphBuilder, TracedArray], TracedArray],
    cells_per_row: int,
) -> ModelProto:
    """Return the whole model, given a function that traces the approximator inside its box.

    `evaluate` maps points within the limits, of shape (n, n_features), to values of shape
    (n, n_outputs). For a row with NaN it may give anything, but must not fail. `cells_per_row` is
    the width of its widest array, and sets how many rows it gets at a time.
    """
    float_type = description.float_type
    n_outputs = description.n_outputs
    graph = GraphBuilder({"prediction"}, float_type)
    X = graph.input("X", float_type, description.n_features)

    low, high = description.limits.T
    values = evaluate(graph, X.clip(low, high))
    # Runtimes differ in what Min and Max make of NaN, and an output may not read every input.
    n_missing = graph.sum(graph.isnan(X), axis=1, keepdims=True)
    values = graph.where(n_missing > 0, np.nan, values)

    values = loop_over_blocks(graph, values, n_outputs, max(BLOCK_CELLS // cells_per_row, 1))
    if n_outputs == 1:
        graph.output("prediction", values[:, 0], float_type)
    else:
        graph.output("prediction", values, float_type, n_outputs)

    model = graph.model(description.kind, sknest.__version__)
    model.doc_string = _doc_string(description)
    return model


def padded_length(n_terms: int) -> int:
    """Return a power of two with room for the terms of a sum. Zeros, which add exactly, fill it.

    It is at least 2, as onnxruntime drops a product with a single number that is 1 in float32.
    """
    return 1 << (max(n_terms, 2) - 1).bit_length()


def pairwise_sum(terms: TracedArray, n_rows: int) -> TracedArray:
    """Add up the rows. ReduceSum would leave the order, and so the rounding, to the runtime."""
    while n_rows > 1:
        n_rows //= 2
        terms = terms[:n_rows] + terms[n_rows:]
    return terms


def _doc_string(description: BoxDescription) -> str:
    output_label = "prediction" if description.n_outputs == 1 else "prediction[:, {}]"
    title = f"A {escaped(description.kind)}, written by sknest {sknest.__version__}."
    return "\n".join([title, "", *description.paragraphs("X[:, {}]", output_label)])
