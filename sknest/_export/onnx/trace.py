"""Trace a trained model, from the raw columns to its predictions, as one ONNX graph."""

from functools import cache

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.encoder import Encoder
from sknest._export.float32.check import check_float32
from sknest._export.float32.codes import append_codes
from sknest._export.onnx import row_blocks
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.onnx.inputs import GraphInputs, InputMatrix, declare_inputs
from sknest._export.onnx.levels import level_codes, look_up_levels
from sknest._export.rounding import check_rounding
from sknest._export.tracing import (
    FloatType,
    count_weights,
    encode_groups,
    refusing_unknown_operations,
)
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Classes

_MAX_WEIGHTS = 250_000_000  # In float64, with room to spare under protobuf's limit of 2 GiB.


def trace(
    ensemble: Ensemble,
    names: list[str],
    missing_string: str = "",
    matrices: list[InputMatrix] | None = None,
    float_type: FloatType = np.float64,
) -> GraphBuilder:
    """Return the graph of a model whose columns have these names.

    ``missing_string`` stands for a missing value among strings. ``matrices`` are the inputs, if
    the caller has already chosen them.
    """
    ensemble.check_unchanged("to_onnx")
    ensemble.encoder.refuse_text("ONNX", names)
    check_rounding(ensemble, names, "ONNX")
    _check_size(ensemble)
    if float_type is np.float32:
        check_float32(ensemble, names)

    graph = GraphBuilder({"label", "probabilities", "prediction"}, float_type)
    inputs = declare_inputs(graph, ensemble.encoder, names, matrices)
    encoded = _encode(graph, ensemble.encoder, inputs, names, missing_string)

    parts = [part for member in ensemble.members for part in member.architecture.parts]
    with refusing_unknown_operations("to_onnx", parts):
        outputs = ensemble.outputs(graph, encoded)
    targets = ensemble.targets
    max_rows = row_blocks.rows_per_block(ensemble)
    outputs = row_blocks.loop_over_blocks(graph, outputs, targets.n_outputs, max_rows)

    with refusing_unknown_operations("to_onnx", [targets.loss]):
        if isinstance(targets, Classes):
            _output_classes(graph, targets, outputs)
        else:
            prediction = targets.decode(outputs, graph)
            graph.output("prediction", prediction, float_type, *targets.centre.shape)
    return graph


def _check_size(ensemble: Ensemble) -> None:
    n_weights = count_weights(ensemble)
    if n_weights > _MAX_WEIGHTS:
        raise ValueError(
            f"An ONNX file may hold {_MAX_WEIGHTS:,} weights, but this model needs {n_weights:,}. "
            "Lower n_estimators or the widths, or use sknest.save."
        )


def _encode(
    graph: GraphBuilder,
    encoder: Encoder,
    inputs: GraphInputs,
    names: list[str],
    missing_string: str,
) -> TracedArray:
    """Trace the encoder: read the columns of each kind, apply that kind, and join the results."""
    spellings = encoder.spellings

    def read_column(j: int) -> TracedArray:
        matrix, position, dtype = inputs.columns[j]
        cells = matrix[:, [position]]
        if j not in spellings:
            return cells
        codes = level_codes(encoder.codebooks[j], spellings[j], dtype, missing_string, names[j])
        return look_up_levels(graph, cells, codes, dtype)

    @cache
    def read(group: Columns) -> TracedArray:
        positions = group.positions.tolist()
        if inputs.X is not None and type(group).read is Columns.read:
            return inputs.X[:, positions]
        return graph.concatenate([read_column(j) for j in positions], axis=1)

    joined = encoder.join(graph, encode_groups(graph, encoder, read, "to_onnx"))
    if graph.float_type is np.float32:
        return append_codes(graph, encoder, joined, read)
    return encoder.derived.append(graph, joined)


def _output_classes(graph: GraphBuilder, targets: Classes, outputs: TracedArray) -> None:
    labels = targets.classes
    n_classes = len(labels)
    if targets.indicator_dtype:
        graph.output("label", (outputs > 0).astype(np.int64), np.int64, n_classes)
    else:
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(label) for label in labels], dtype=object)
        best = graph.node("ArgMax", outputs, axis=1, keepdims=0)
        graph.output(
            "label", graph.node("Gather", graph.constant(labels), best, axis=0), labels.dtype
        )
    graph.output("probabilities", targets.loss.link(graph, outputs), graph.float_type, n_classes)
