"""Trace a trained model, from the raw columns to its predictions, as one ONNX graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.categories import Categories
from sknest._data.columns.dates import Dates
from sknest._data.encoder import Encoder
from sknest._export.onnx import row_blocks
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.onnx.inputs import GraphInputs, InputMatrix, declare_inputs
from sknest._export.onnx.levels import level_codes, look_up_levels
from sknest._export.onnx.rounding import check_rounding
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Classes

_MAX_WEIGHTS = 250_000_000  # In float64, with room to spare under protobuf's limit of 2 GiB.

# The ways of reading cells that a graph has. It takes a date as a number of seconds.
_KNOWN_READERS = (Columns.read, Categories.read, Dates.read)


def trace(
    ensemble: Ensemble,
    names: list[str],
    missing_string: str = "",
    matrices: list[InputMatrix] | None = None,
) -> GraphBuilder:
    """Return the graph of a model whose columns have these names.

    ``missing_string`` stands for a missing value among strings. ``matrices`` are the inputs, if
    the caller has already chosen them.
    """
    ensemble.check_unchanged("to_onnx")
    check_rounding(ensemble, names)
    _check_size(ensemble)

    graph = GraphBuilder(output_names={"label", "probabilities", "prediction"})
    inputs = declare_inputs(graph, ensemble.encoder, names, matrices)
    encoded = _encode(graph, ensemble.encoder, inputs, names, missing_string)

    parts = [part for member in ensemble.members for part in member.architecture.parts]
    with _refusing_unknown_operations(parts):
        outputs = ensemble.outputs(graph, encoded)
    targets = ensemble.targets
    max_rows = row_blocks.rows_per_block(ensemble)
    outputs = row_blocks.loop_over_blocks(graph, outputs, targets.n_outputs, max_rows)

    with _refusing_unknown_operations([targets.loss]):
        if isinstance(targets, Classes):
            _output_classes(graph, targets, outputs)
        else:
            graph.output("prediction", targets.decode(outputs, graph), float, *targets.centre.shape)
    return graph


def _check_size(ensemble: Ensemble) -> None:
    n_weights = sum(_count_weights(member.steps) for member in ensemble.members)
    if n_weights > _MAX_WEIGHTS:
        raise ValueError(
            f"An ONNX file may hold {_MAX_WEIGHTS:,} weights, but this model needs {n_weights:,}. "
            "Lower n_estimators or the widths, or use sknest.save."
        )


def _count_weights(steps: Any) -> int:
    """Count the numbers in the arrays of some folded steps, which are tuples and may nest."""
    if isinstance(steps, np.ndarray):
        return steps.size
    if isinstance(steps, tuple | list):
        return sum(_count_weights(item) for item in steps)
    return 0


@contextmanager
def _refusing_unknown_operations(traced: Iterable[Any]) -> Iterator[None]:
    """Explain the error that these objects raise if they use something that the graph lacks."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        kinds = ", ".join(dict.fromkeys(type(item).__name__ for item in traced))
        message = f"to_onnx has no rule for a step of {kinds} ({error}). Use sknest.save."
        raise ValueError(message) from error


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

    def encode_group(group: Columns) -> TracedArray:
        positions = group.positions.tolist()
        reader = type(group).read
        if inputs.X is not None and reader is Columns.read:
            cells = inputs.X[:, positions]
        else:
            cells = graph.concatenate([read_column(j) for j in positions], axis=1)
        with _refusing_unknown_operations([group]):
            if reader not in _KNOWN_READERS:
                raise TypeError("it reads the cells in its own way")
            return group.apply(graph, cells)

    joined = encoder.join(graph, map(encode_group, encoder.in_use))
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
        graph.output("label", graph.take(labels, best), labels.dtype)
    graph.output("probabilities", targets.loss.link(graph, outputs), np.float64, n_classes)
