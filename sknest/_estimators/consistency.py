"""Check the stored parts of a trained model against each other, before anything is built.

The kernels check no bounds, so a size or an index that is wrong here would be read as memory.
"""

import dataclasses
from numbers import Integral, Real
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from sklearn.utils._param_validation import validate_parameter_constraints

from sknest._estimators.defaults import check_size
from sknest._estimators.encoder import Encoder
from sknest._estimators.parameters import CONSTRAINTS
from sknest._estimators.state import State
from sknest._estimators.stored import read, read_array
from sknest._estimators.targets import Classes, Values
from sknest._kernels.losses import LOSSES
from sknest._shapes import count_weights
from sknest._training.member import Architecture
from sknest._training.settings import CLASS_LOSSES, Settings

_Record = TypeVar("_Record")
_ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, bool: bool | np.bool_}


def require(holds: Any, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def write_record(record: Any) -> State:
    fields = dataclasses.asdict(record).items()
    return {name: list(value) if isinstance(value, tuple) else value for name, value in fields}


def read_record(kind: type[_Record], state: State, key: str) -> _Record:
    """Undo `write_record`, checking each field against its annotation."""
    stored, annotations = dict(read(state, key, dict)), get_type_hints(kind)
    for name, value in stored.items():
        require(name in annotations, f"{key!r} has the unknown entry {name!r}")
        require(_conforms(value, annotations[name]), f"{name!r} has the wrong type")
        if get_origin(annotations[name]) is tuple:
            stored[name] = tuple(value)
    try:
        return kind(**stored)
    except TypeError:
        raise ValueError(f"{key!r} lacks {sorted(annotations.keys() - stored)}") from None


def _conforms(value: Any, annotation: Any) -> bool:
    origin, options = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_conforms(value, option) for option in options)
    if origin in (list, tuple):
        return isinstance(value, list) and all(_conforms(item, options[0]) for item in value)
    return isinstance(value, _ACCEPTED.get(annotation, annotation))


def check_encoder(encoder: Encoder, n_features: int) -> None:
    fields = vars(encoder)
    n_numeric = len(read_array(fields, "numeric", np.int64, None))
    _check_positions([*encoder.numeric.tolist(), *encoder.categorical], n_features, "the columns")
    for name in "centre", "multiplier", "fill":
        read_array(fields, name, np.float64, n_numeric)
    for name in "flagged", "quiet":
        _check_positions(read_array(fields, name, np.int64, None).tolist(), n_numeric, repr(name))
    n_curved = len(read_array(fields, "knots", np.float64, None, None))
    require(n_curved <= n_numeric, "there are knots for more columns than are numeric")
    require(len(encoder.levels) == len(encoder.categorical), "a categorical column has no levels")
    validate_parameter_constraints(CONSTRAINTS, fields, "the encoder")


def _check_positions(positions: Any, length: int, name: str) -> None:
    distinct = len(set(positions)) == len(positions)
    within = all(0 <= position < length for position in positions)
    require(distinct and within, f"{name} must be distinct positions below {length}")


def check_targets(targets: Classes | Values, architecture: Architecture, loss: str) -> None:
    require(loss in LOSSES and loss == targets.loss, f"the loss {loss!r} does not suit the targets")
    n_outputs = len(read_array(vars(architecture), "output_bias", np.float64, None))
    require(n_outputs, "the network has no outputs")
    if isinstance(targets, Classes):
        require(targets.classes.shape == (n_outputs,), "there is not one class for each output")
        names = {np.dtype(code).name for code in np.typecodes["All"]}
        require(targets.indicator_dtype in {*names, None}, "'indicator_dtype' is not a dtype")
    else:
        require(loss not in CLASS_LOSSES, f"a regressor cannot have the loss {loss!r}")
        shape = () if n_outputs == 1 and not targets.centre.ndim else (n_outputs,)
        for name in "centre", "spread":
            read_array(vars(targets), name, np.float64, *shape)


def check_architecture(a: Architecture, settings: Settings, encoder: Encoder) -> None:
    validate_parameter_constraints(CONSTRAINTS, vars(a) | vars(settings), "the members")
    require(a.dtype in ("float32", "float64"), f"the members cannot be of dtype {a.dtype!r}")
    require(a.n_plain == encoder.n_plain, "the network and the encoder differ in their columns")
    require(
        a.n_levels == tuple(map(len, encoder.levels)),
        "the embedding tables do not have one row for each level",
    )
    n_curved = len(read_array(vars(a), "knots", np.float64, None, None))
    require(n_curved <= len(encoder.knots), "too many columns have feature activations")
    _check_positions(a.quiet, a.n_plain, "'quiet'")
    widths = *a.layer_sizes, *a.activation_layer_sizes, *a.n_levels
    require(min(widths) > 0, "a layer or an embedding table is empty")


def check_members(members: list[Any], a: Architecture) -> None:
    """Refuse to build more than was stored, so that a small file cannot claim much memory."""
    require(members, "there are no members")
    check_size(a, len(members))
    n_numbers = a.n_parameters
    if a.activation_init == "grid":  # Its fixed knots are stored too.
        n_numbers += a.n_functions * count_weights((1, a.activation_layer_sizes[0]))
    for member in members:
        check_seed(member)
        _check_history(read(member, "history", dict))
        read(member, "optimizer", dict)
        weights = read(member, "weights", dict)
        sizes = [read(weights, name, np.ndarray, np.memmap).size for name in weights]
        require(
            sum(sizes) >= n_numbers and len(sizes) >= len(a.layer_sizes) + len(a.n_levels),
            f"a member needs at least {n_numbers:,} numbers in its layers, and has {sum(sizes):,}",
        )


def _check_history(columns: State) -> None:
    lengths = {len(read(columns, key, list)) for key in columns}
    require(len(lengths) == 1, "the history is empty, or its columns differ in length")
    for key in "train_loss", "valid_loss", "valid_score":
        require(_conforms(columns.get(key, []), list[float | None]), f"{key!r} is not numeric")


def check_seed(state: State) -> None:
    require(0 <= read(state, "seed", int) < 2**32, "'seed' is not an unsigned 32-bit integer")
