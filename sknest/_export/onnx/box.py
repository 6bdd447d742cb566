"""The ONNX model of any approximator on a box: its input, clipping, output and doc_string."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto

import sknest
from sknest._export.box.description import BoxDescription
from sknest._export.box.floats import enclosing_box
from sknest._export.c.text import escaped
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.onnx.row_blocks import BLOCK_CELLS, loop_over_blocks


def build_box_model(
    description: BoxDescription,
    evaluate: Callable[[GraphBuilder, TracedArray], TracedArray],
    cells_per_row: int,
) -> ModelProto:
    """Return the whole model, given a function that traces the approximator inside its box.

    `evaluate` maps points of `enclosing_box`, of shape (n, n_features), to values of shape
    (n, n_outputs). For a row with NaN it may give anything, but must not fail. `cells_per_row` is
    the width of its widest array, and sets how many rows it gets at a time.
    """
    float_type = description.float_type
    n_outputs = description.n_outputs
    graph = GraphBuilder({"prediction"}, float_type)
    X = graph.input("X", float_type, description.n_features)

    low, high = enclosing_box(description.box, float_type).T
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


def _doc_string(description: BoxDescription) -> str:
    output_label = "prediction" if description.n_outputs == 1 else "prediction[:, {}]"
    title = f"A {escaped(description.kind)}, written by sknest {sknest.__version__}."
    return "\n".join([title, "", *description.paragraphs("X[:, {}]", output_label)])
