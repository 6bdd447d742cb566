"""The graph's inputs, and their encoding as ONNX operators."""

from typing import Any

import numpy as np

from sknest._estimators.categories import Level
from sknest._estimators.encoder import Encoder
from sknest._estimators.scaling import LINEAR_RANGE
from sknest._io.onnx_graph import Graph


def encode_table(
    graph: Graph, encoder: Encoder, names: list[str], missing_string: str
) -> tuple[str, list[str]]:
    """Follow `Encoder.dense`. Return the matrix of numbers, and each categorical column's codes."""
    levels = dict(zip(encoder.categorical, encoder.levels, strict=True))
    dtypes: dict[int, type] = dict.fromkeys(encoder.numeric.tolist(), np.float64)
    for j, known in levels.items():
        dtypes[j] = object if any(isinstance(level, str) for level in known) else np.float64
    if not dtypes:
        raise ValueError(
            "An ONNX graph needs an input, but this model uses none of its columns: each was "
            "empty, an identifier or a single category. Fit it on other columns."
        )

    # The type of a column that the model ignores is not known, so it cannot share a matrix.
    if len(dtypes) == len(names) and object not in dtypes.values():
        X = graph.input("X", np.float64, len(names))
        columns = {j: graph("Gather", X, j, axis=1) for j in levels}
        numbers = graph("Gather", X, encoder.numeric, axis=1) if len(encoder.numeric) else ""
    else:
        columns = {j: graph.input(names[j], dtypes[j]) for j in sorted(dtypes)}
        parts = [graph("Unsqueeze", columns[j], [1]) for j in encoder.numeric.tolist()]
        numbers = graph("Concat", *parts, axis=1) if parts else ""

    codes = [
        graph.look_up(columns[j], _codes(known, dtypes[j], missing_string, names[j]), dtypes[j])
        for j, known in levels.items()
    ]
    return numbers and _encode_numbers(graph, encoder, numbers), codes


def _codes(levels: list[Level], dtype: type, missing_string: str, name: str) -> dict[Any, int]:
    keys: list[Any]
    if dtype is object:
        if missing_string in levels:
            raise ValueError(
                f"missing_string must not be a category, but column {name!r} has the category "
                f'{missing_string!r}. Choose another, such as missing_string="<missing>".'
            )
        keys = [missing_string if level is None else str(level) for level in levels]
    else:
        keys = [np.nan if level is None else float(level) for level in levels]
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"ONNX reads column {name!r} as {'strings' if dtype is object else 'float64'}, in "
            "which two of its categories are the same. Convert it to distinct strings, and refit."
        )
    return {key: code for code, key in enumerate(keys, start=1)}


def _encode_numbers(graph: Graph, encoder: Encoder, numbers: str) -> str:
    missing = graph("IsNaN", numbers)
    # Sum, because onnxruntime drops an Add or a Sub of one number that is zero in float32.
    centred = graph("Sum", graph("Where", missing, encoder.fill, numbers), -encoder.centre)
    scaled = graph("Mul", centred, encoder.multiplier)
    if encoder.scaling == "robust":
        scaled = _compress(graph, scaled)
    if not len(encoder.flagged):
        return scaled
    flags = graph("CastLike", graph("Gather", missing, encoder.flagged, axis=1), scaled)
    return graph("Concat", scaled, flags, axis=1)


def _compress(graph: Graph, z: str) -> str:
    inner = graph("Clip", z, -LINEAR_RANGE, LINEAR_RANGE)
    excess = graph("Min", graph("Abs", graph("Sub", z, inner)), 1e300)
    return graph(
        "Add", inner, graph("Mul", graph("Sign", z), graph("Log", graph("Add", excess, 1.0)))
    )
