"""Declare the inputs of an ONNX graph, and say where each column of X is among them."""

from typing import NamedTuple

import numpy as np

from sknest._data.encoder import Encoder
from sknest._export.onnx.graph import GraphBuilder, TracedArray


class InputMatrix(NamedTuple):
    """An input that skl2onnx has declared. Side by side, such inputs are the columns of X."""

    dtype: type  # ``object`` for strings.
    n_columns: int


class InputColumn(NamedTuple):
    """Where one column of X is in the graph."""

    matrix: TracedArray  # Of strings, or of the graph's floats.
    position: int
    dtype: type  # As the input was declared, before any cast.


class GraphInputs(NamedTuple):
    columns: dict[int, InputColumn]  # By position in X.
    X: TracedArray | None  # All the columns, if one input holds them.


def declare_inputs(
    graph: GraphBuilder, encoder: Encoder, names: list[str], matrices: list[InputMatrix] | None
) -> GraphInputs:
    """Declare ``matrices`` as the inputs or, without them, choose inputs that suit the model."""
    dtypes = _dtypes_in_use(encoder, graph.float_type)
    if not dtypes:
        raise ValueError(
            "An ONNX graph needs an input, but this model uses none of its columns: each was "
            "empty, an identifier or a single category. Fit it on other columns."
        )
    if matrices is not None:
        _check_matrices(matrices, dtypes, names)
        return _declare_matrices(graph, matrices)

    # The type of a column that the model ignores is not known, so it cannot share a matrix.
    if len(dtypes) == len(names) and object not in dtypes.values():
        X = graph.input("X", graph.float_type, len(names))
        return GraphInputs({j: InputColumn(X, j, dtypes[j]) for j in dtypes}, X)

    columns = {}
    for j in sorted(dtypes):
        matrix = graph.input(names[j], dtypes[j]).reshape(-1, 1)
        columns[j] = InputColumn(matrix, 0, dtypes[j])
    return GraphInputs(columns, None)


def _dtypes_in_use(encoder: Encoder, float_type: type) -> dict[int, type]:
    """Return ``object`` or ``float_type`` for each column that the model reads, by its position."""
    spellings = encoder.spellings
    dtypes: dict[int, type] = {}
    for group in encoder.in_use:
        for j in group.positions.tolist():
            has_strings = any(isinstance(level, str) for level in spellings.get(j, ()))
            dtypes[j] = object if has_strings else float_type
    return dtypes


def _check_matrices(matrices: list[InputMatrix], dtypes: dict[int, type], names: list[str]) -> None:
    declared = [matrix.dtype for matrix in matrices for _ in range(matrix.n_columns)]
    if len(declared) != len(names):
        raise ValueError(
            f"The model has {len(names)} columns, but its ONNX inputs have {len(declared)} in all. "
            "Declare every column of X, in order."
        )
    for j, dtype in dtypes.items():
        in_model = "strings" if dtype is object else "numbers"
        in_input = "strings" if declared[j] is object else "numbers"
        if in_model != in_input:
            raise ValueError(
                f"Column {names[j]!r} holds {in_model} in the model, but its ONNX input holds "
                f"{in_input}. Declare it as {in_model}; a date counts as seconds. A step "
                "before the model cannot pass on both strings and numbers, so encode the strings."
            )


def _declare_matrices(graph: GraphBuilder, matrices: list[InputMatrix]) -> GraphInputs:
    inputs = [graph.input("X", matrix.dtype, matrix.n_columns) for matrix in matrices]
    columns = []
    for matrix, cells in zip(matrices, inputs, strict=True):
        if matrix.dtype is not object:
            cells = cells.astype(np.float64)
        columns += [InputColumn(cells, i, matrix.dtype) for i in range(matrix.n_columns)]
    X = columns[0].matrix if len(matrices) == 1 else None
    return GraphInputs(dict(enumerate(columns)), X)
