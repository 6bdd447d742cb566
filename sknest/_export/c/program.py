"""Trace a trained model, from the raw columns to its predictions, as one C file."""

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.encoder import Encoder
from sknest._export.c import header
from sknest._export.c.arrays import CArray
from sknest._export.c.file import CFile
from sknest._export.c.function import CFunction
from sknest._export.c.levels import CategoricalInput, categorical_inputs
from sknest._export.c.spellings import write_code_functions
from sknest._export.c.stack import checked_stack_bytes
from sknest._export.c.steps import apply_step
from sknest._export.float32.check import check_float32
from sknest._export.float32.codes import append_codes
from sknest._export.rounding import check_rounding
from sknest._export.tracing import (
    FloatType,
    count_weights,
    encode_groups,
    refusing_unknown_operations,
)
from sknest._model import folded
from sknest._model.ensemble import Ensemble
from sknest._model.losses import Softmax
from sknest._model.targets import Classes, Targets

_MAX_WEIGHTS = 25_000_000  # The file then has 300 to 600 MB, and gcc needs some gigabytes.


def write_program(ensemble: Ensemble, names: list[str], name: str, float_type: FloatType) -> str:
    """Return the source of the function ``name``, for a model whose columns have these names."""
    ensemble.check_unchanged("to_c")
    ensemble.encoder.refuse_text("The C function", names)
    check_rounding(ensemble, names, "C")
    _check_weights(ensemble)
    if float_type is np.float32:
        check_float32(ensemble, names)

    file = CFile(name, float_type)
    categorical = categorical_inputs(ensemble.encoder, names)
    function = CFunction(file)
    row = _encode(function, ensemble.encoder, function.parameter("x", 1, len(names)), categorical)

    function.comment("Add up the members' outputs.")
    total = function.store(np.broadcast_to(ensemble.shift, (1, ensemble.targets.n_outputs)))
    member_sizes = []
    for index in range(len(ensemble.networks)):
        member_sizes.append(_write_member(file, ensemble, index))
        function.call(f"member_{index}", row, total)

    function.comment("Turn them into the result.")
    result = _decode(function, ensemble.targets, total)
    function.assign(function.parameter("out", *result.shape), result)
    file.functions.append(function.definition(header.signature(file)))
    if categorical:
        write_code_functions(file, categorical)

    stack_bytes = checked_stack_bytes(file, function.work_size + max(member_sizes))
    head = header.head_of_file(file, ensemble, names, categorical, stack_bytes)
    return "\n\n".join([head, *file.definitions()]) + "\n"


def _check_weights(ensemble: Ensemble) -> None:
    ensemble_weights = (array for member in ensemble.members for array in member.weights.values())
    if not all(np.isfinite(array).all() for array in ensemble_weights):
        raise ValueError("A member has weights that are not finite. Fit afresh.")
    n_weights = count_weights(ensemble)
    if n_weights > _MAX_WEIGHTS:
        raise ValueError(
            f"A C file may hold {_MAX_WEIGHTS:,} weights, but this model needs {n_weights:,}. "
            "Fit it with max_parameters, or use sknest.to_onnx."
        )


def _encode(
    function: CFunction, encoder: Encoder, x: CArray, categorical: dict[int, CategoricalInput]
) -> CArray:
    """Trace the encoder, and return the encoded row."""

    def read(group: Columns) -> CArray:
        positions = group.positions.tolist()
        if not categorical.keys() >= set(positions):
            return x[:, positions]
        codes = [categorical[j].read(function, x[:, [j]]) for j in positions]
        return function.concatenate(codes, 1)

    function.comment("Encode the row: scaled numbers, flags for gaps, and then codes.")
    if not encoder.in_use:
        return function.store(np.zeros((1, 1)))
    groups = encode_groups(function, encoder, read, "to_c")
    X = function.store(encoder.join(function, groups))
    if function.file.float_type is np.float32:
        return function.contiguous(append_codes(function, encoder, X, read))
    # `DerivedCodes.append` compares a value with all of its edges, which suits only many rows.
    columns = zip(encoder.derived.value_columns, encoder.derived.edges, strict=True)
    codes = [function.searchsorted(edges, X[:, [j]], side="left") + 1 for j, edges in columns]
    X = function.concatenate([X, *codes], 1)
    return function.contiguous(encoder.derived.append_pairs(function, X))


def _write_member(file: CFile, ensemble: Ensemble, index: int) -> int:
    """Write the function that adds a member's share to the total. Return the size of its arrays."""
    steps, factor = ensemble.networks[index]
    parts = ensemble.members[index].architecture.parts if index < len(ensemble.members) else ()
    function = CFunction(file)
    inputs = folded.Inputs(function, function.parameter("row", ensemble.encoder.width, 1))
    h = inputs.columns[: ensemble.encoder.n_numbers]
    with refusing_unknown_operations("to_c", parts):
        for step in steps:
            h = apply_step(step, h, inputs)
    total = function.parameter("total", *h.shape)
    function.assign(total, h * factor + total)
    signature = f"static void NAME_member_{index}(const REAL *row, REAL *total)"
    file.functions.append(function.definition(file.substitute(signature)))
    return function.work_size


def _decode(function: CFunction, targets: Targets, outputs: CArray) -> CArray:
    """Turn the outputs into probabilities or predictions."""
    if type(targets.loss) is Softmax:  # Its link goes through logarithms, which cost twice as much.
        odds = function.store(function.exp(outputs - function.amax(outputs, 1, keepdims=True)))
        return odds / function.sum(odds, 1, keepdims=True)
    with refusing_unknown_operations("to_c", [targets.loss]):
        if isinstance(targets, Classes):
            return targets.loss.link(function, outputs)
        return targets.decode(outputs, function)
