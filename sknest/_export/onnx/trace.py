"""Trace a trained model, from the raw columns to its predictions, as one ONNX graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.categories import Categories
from sknest._data.columns.dates import Dates
from sknest._data.encoder import Encoder
from sknest._export.onnx.graph import Graph, Value
from sknest._export.onnx.levels import level_codes
from sknest._export.onnx.rounding import check_rounding
from sknest._model.ensemble import Ensemble
from sknest._model.folded import cells_per_row
from sknest._model.targets import Classes

_MAX_NUMBERS = 250_000_000  # In float64, with room to spare under protobuf's limit of 2 GiB.
_BLOCK_CELLS = 2**18  # In the widest array of one block of rows.
_FEWEST_BLOCK_ROWS = 32  # Each block reads all the weights, which fewer rows would not repay.

Blocks = list[tuple[type, int]]
"""The dtype and the width of each input matrix. Side by side, they are the columns of X."""


def trace(
    ensemble: Ensemble, names: list[str], missing_string: str, blocks: Blocks | None = None
) -> Graph:
    """Without ``blocks``, the graph chooses its own inputs."""
    ensemble.check_unchanged("to_onnx")
    check_rounding(ensemble, names)
    arrays = (part for m in ensemble.members for step in m.steps for part in _arrays(step))
    if (count := sum(array.size for array in arrays)) > _MAX_NUMBERS:
        raise ValueError(
            f"An ONNX file may hold {_MAX_NUMBERS:,} weights, but this model needs {count:,}. "
            "Lower n_estimators or the widths, or use sknest.save."
        )
    graph, targets = Graph(reserved={"label", "probabilities", "prediction"}), ensemble.targets
    X = _encode(graph, ensemble.encoder, names, missing_string, blocks)
    parts = {type(part): part for m in ensemble.members for part in m.architecture.parts}
    with _needing_rules(*parts.values()):
        outputs = ensemble.outputs(graph, X)
    outputs = graph.in_blocks(outputs, targets.n_outputs, _rows_per_block(ensemble))
    with _needing_rules(targets.loss):
        if isinstance(targets, Classes):
            _decode_classes(graph, targets, outputs)
        else:
            graph.output("prediction", targets.decide(outputs, graph), float, *targets.centre.shape)
    return graph


def _rows_per_block(ensemble: Ensemble) -> int:
    widths = [cells_per_row(member.steps) for member in ensemble.members]
    fitting = _BLOCK_CELLS // max(ensemble.encoder.width, *widths)
    return min(max(fitting, _FEWEST_BLOCK_ROWS), ensemble.chunk_rows)


def _arrays(step: Any) -> Iterator[np.ndarray]:
    for part in step if isinstance(step, tuple | list) else ():
        yield from [part] if isinstance(part, np.ndarray) else _arrays(part)


@contextmanager
def _needing_rules(*traced: Any) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError) as error:
        kinds = ", ".join(type(each).__name__ for each in traced)
        message = f"to_onnx has no rule for a step of {kinds} ({error}). Use sknest.save."
        raise ValueError(message) from error


def _encode(
    graph: Graph, encoder: Encoder, names: list[str], missing_string: str, blocks: Blocks | None
) -> Value:
    """Declare the inputs, read them as each kind of column does, and apply it."""
    levels = encoder.spellings
    dtypes: dict[int, type] = {
        j: object if any(isinstance(level, str) for level in levels.get(j, ())) else np.float64
        for group in encoder.in_use
        for j in group.positions.tolist()
    }
    if not dtypes:
        raise ValueError(
            "An ONNX graph needs an input, but this model uses none of its columns: each was "
            "empty, an identifier or a single category. Fit it on other columns."
        )
    # The type of a column that the model ignores is not known, so it cannot share a matrix.
    given, is_matrix = dtypes, len(dtypes) == len(names) and object not in dtypes.values()
    homes: dict[int, tuple[Value, int]] = {}  # Each column's matrix, and its place in that.
    if blocks is not None:
        given, is_matrix = _dtypes_in(blocks, dtypes, names), len(blocks) == 1
        inputs = [graph.input("X", dtype, width) for dtype, width in blocks]
        for index, (dtype, width) in enumerate(blocks):
            inputs[index] = inputs[index] if dtype is object else inputs[index].astype(np.float64)
            homes |= {len(homes) + i: (inputs[index], i) for i in range(width)}
    elif is_matrix:
        inputs = [graph.input("X", np.float64, len(names))]
        homes = {j: (inputs[0], j) for j in dtypes}
    else:
        homes = {j: (graph.input(names[j], dtypes[j]).reshape(-1, 1), 0) for j in sorted(dtypes)}

    def column(j: int) -> Value:
        cells = homes[j][0][:, [homes[j][1]]]
        if j not in levels:
            return cells
        codes = level_codes(encoder.codebooks[j], levels[j], given[j], missing_string, names[j])
        return graph.look_up(cells, codes, dtypes[j])

    def encode(group: Columns) -> Value:
        positions, reads = group.positions.tolist(), type(group).read
        whole = is_matrix and reads is Columns.read
        raw = inputs[0][:, positions] if whole else graph.concatenate([*map(column, positions)], 1)
        with _needing_rules(group):
            if reads not in (Columns.read, Categories.read, Dates.read):  # Dates come as seconds.
                raise TypeError("it reads the cells in its own way")
            return group.apply(graph, raw)

    return encoder.derived.append(graph, encoder.join(graph, map(encode, encoder.in_use)))


def _dtypes_in(blocks: Blocks, needed: dict[int, type], names: list[str]) -> dict[int, type]:
    found = dict(enumerate(dtype for dtype, width in blocks for _ in range(width)))
    if len(found) != len(names):
        raise ValueError(
            f"The model has {len(names)} columns, but its ONNX inputs have {len(found)} in all. "
            "Declare every column of X, in order."
        )
    for j, dtype in needed.items():
        if (dtype is object) != (found[j] is object):
            kinds = ("strings", "numbers")[:: 1 if dtype is object else -1]
            raise ValueError(
                f"Column {names[j]!r} holds {kinds[0]} in the model, but its ONNX input holds "
                f"{kinds[1]}. Declare it as {kinds[0]}; a date counts as seconds. A step "
                "before the model cannot pass on both strings and numbers, so encode the strings."
            )
    return found


def _decode_classes(graph: Graph, targets: Classes, outputs: Value) -> None:
    labels, n_classes = targets.classes, len(targets.classes)
    if targets.indicator_dtype:
        graph.output("label", (outputs > 0).astype(np.int64), np.int64, n_classes)
    else:
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(label) for label in labels], dtype=object)
        best = graph("ArgMax", outputs, axis=1, keepdims=0)
        graph.output("label", graph.take(labels, best), labels.dtype)
    graph.output("probabilities", targets.loss.link(graph, outputs), np.float64, n_classes)
