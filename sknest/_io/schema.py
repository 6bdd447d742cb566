"""What is stored of a trained model, written out apart from its classes.

Reading trusts nothing. The kernels check no bounds, so a size or an index that is wrong here would
be read as memory. No array is allocated, so a small file cannot claim much of it either.
"""

from typing import Any

import numpy as np

from sknest._data.derived import Derived
from sknest._data.encoder import Encoder
from sknest._intervals.interval_model import IntervalModel
from sknest._intervals.novelty import Novelty
from sknest._intervals.residual_model import ResidualModel
from sknest._io.consistency import check_model
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble, MemberState, Problem
from sknest._model.monotone import Directions
from sknest._model.settings import SCHEDULES, Settings
from sknest._model.targets import Classes, Values
from sknest._registry import ATTACHMENTS, COLUMNS, LOSSES, NOTATIONS, PARTS, SOLVERS
from sknest._surrogate.error_bars import LaplacePosterior
from sknest._training.trained_model import FitResults, TrainedModel
from sknest._utils import rules
from sknest._utils.records import (
    MATRIX,
    NOT_STORED,
    VECTOR,
    Many,
    Maybe,
    OneOf,
    Record,
    StoredAs,
    array,
    dict_of,
    list_of,
    read,
)
from sknest._utils.rules import (
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    SEED,
    instance,
    one_of,
    require,
)

_SOLVER = rules.Rule("the name of a solver", lambda v: isinstance(v, str) and v in SOLVERS)
_SCALAR = instance(bool | int | float | str | None, "plain values")
_ARRAYS = dict_of(instance(np.ndarray, "arrays"))


class _History:
    """A list for each number or string that the epochs record, with None where one has none."""

    def write(self, epochs: list[dict[str, Any]]) -> dict[str, list[Any]]:
        def scalar(value: Any) -> Any:
            value = value.item() if getattr(value, "ndim", None) == 0 else value
            return value if type(value) in (bool, int, float, str) else None

        keys = dict.fromkeys(key for epoch in epochs for key in epoch if key != "batches")
        return {str(key): [scalar(epoch.get(key)) for epoch in epochs] for key in keys}

    def read(self, stored: Any, name: str) -> list[dict[str, Any]]:
        columns = read(dict_of(list_of(_SCALAR)), stored, name)
        require(len(set(map(len, columns.values()))) < 2, "the history's columns differ in length")
        for key in "train_loss", "valid_loss", "valid_score", "best_epoch":
            read(list_of(instance(float | int | None, "numbers")), columns.get(key, []), key)
        return [
            {k: v for k, v in zip(columns, epoch, strict=True) if v is not None} | {"batches": [{}]}
            for epoch in zip(*columns.values(), strict=True)
        ]


_SETTINGS = Record(
    Settings, solver=_SOLVER, max_iter=COUNT, batch_size=COUNT,
    learning_rate_init=POSITIVE, learning_rate=one_of(*SCHEDULES),
    activation_lr_factor=NON_NEGATIVE, weight_decay=NON_NEGATIVE, dropout=rules.DROPOUT,
    early_stopping=BOOLEAN, n_iter_no_change=COUNT, input_sparsity=rules.DROPOUT,
    leniency=rules.DROPOUT, recipe=instance(str, "a name"),
)  # fmt: skip
_DIRECTIONS = Many(rules.integer(-1, 1))
_ARCHITECTURE = Record(
    Architecture, n_numbers=rules.integer(0), parts=Many(OneOf(PARTS)),
    attachments=Many(OneOf(ATTACHMENTS)), dtype=one_of("float32", "float64"),
    directions=Record(Directions, numbers=_DIRECTIONS, layers=Many(_DIRECTIONS)),
)  # fmt: skip
_MEMBER = Record(
    MemberState, architecture=_ARCHITECTURE, settings=_SETTINGS, seed=SEED,
    weights=_ARRAYS,
    optimizer_state=StoredAs("optimizer", dict_of(_ARRAYS)), history=_History(),
    change=NOT_STORED, in_torch=NOT_STORED,  # An edited member is refused.
)  # fmt: skip
_LABELS = rules.Rule("a vector", lambda v: isinstance(v, np.ndarray) and v.ndim == 1)
_PER_TARGET = array(float) | VECTOR | MATRIX
_TARGETS = {
    "classes": Record(
        Classes, loss=OneOf(LOSSES), classes=_LABELS, indicator_dtype=instance(str | None, "a name")
    ),
    "values": Record(Values, loss=OneOf(LOSSES), centre=_PER_TARGET, spread=_PER_TARGET),
}
_PROBLEM = Record(
    Problem, n_rows=COUNT, streamed=BOOLEAN, weight_unit=POSITIVE, seed=SEED,
    fixed=dict_of(_SCALAR | list_of(_SCALAR)),
)  # fmt: skip
_DERIVED = Record(
    Derived, value_columns=Many(rules.integer(0)), n_values=Many(COUNT), edges=MATRIX,
    pairs=Many(Many(rules.integer(0))), n_keys=Many(COUNT), keys=VECTOR,
)  # fmt: skip
_ENCODER = Record(
    Encoder, groups=StoredAs("columns", Many(OneOf(COLUMNS))),
    left_out=dict_of(list_of(rules.integer(0))),
    derived=_DERIVED, notations=Many(OneOf(NOTATIONS)),
)  # fmt: skip
_RESIDUAL_MODEL = Record(
    ResidualModel, features=Many(rules.integer(0)), knots=Many(VECTOR), heights=Many(VECTOR),
    centres=VECTOR, logits=VECTOR, quantiles=MATRIX, n_rows=COUNT,
)  # fmt: skip
_POSTERIOR = Record(
    LaplacePosterior, roots=Many(MATRIX), stretch=POSITIVE, box=array(float, 2, None),
    checksum=instance(str, "a checksum"),
)  # fmt: skip
_NOVELTY = Record(
    Novelty, spare_extents=array(float, 2, None), if_unknown=MATRIX, distances=VECTOR,
    curves=array(float, None, None, None, None), curve_of_column=array(np.int64, None),
    curve_factors=VECTOR, exponents=VECTOR, in_bands=VECTOR,
)  # fmt: skip
_INTERVALS = Record(IntervalModel, residual_models=Many(_RESIDUAL_MODEL), novelty=Maybe(_NOVELTY))
_RESULTS = Record(
    FitResults, validation_fraction=rules.FRACTION | NONE, n_planned=COUNT | NONE,
    holdout=instance(str, "a checksum") | NONE, importances=VECTOR | NONE,
    intervals=Maybe(_INTERVALS), posterior=Maybe(_POSTERIOR),
)  # fmt: skip
_ENSEMBLE = Record(
    Ensemble, encoder=_ENCODER, targets=OneOf(_TARGETS), problem=_PROBLEM, members=Many(_MEMBER)
)
_MODEL = Record(
    TrainedModel, ensemble=_ENSEMBLE, engine=one_of("torch", "compiled"), results=_RESULTS
)


def write_model(model: TrainedModel, n_features: int) -> dict[str, Any]:
    """Whatever this returns, `read_model` takes. The ensemble's entries lie beside the others."""
    model.ensemble.check_unchanged("Saving or copying a model")
    stored = _MODEL.write(model)
    stored = stored.pop("ensemble") | stored
    try:
        read_model(stored, n_features)
    except ValueError as error:
        message = f"This model would not open again: {error}. Undo what was done to its members."
        raise ValueError(message) from None
    return stored


def read_model(stored: dict[str, Any], n_features: int) -> TrainedModel:
    nested = {key: value for key, value in stored.items() if key not in _ENSEMBLE.entries}
    nested["ensemble"] = {key: value for key, value in stored.items() if key in _ENSEMBLE.entries}
    model: TrainedModel = _MODEL.read(nested, "fitted")
    check_model(model, n_features)
    return model
