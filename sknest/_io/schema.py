"""The fields that are stored of a trained model. Its columns, parts and losses are in `_registry`.

Reading checks every field. The kernels check no bounds, so a wrong size or index would make them
read other memory. Reading allocates no array either, so a small file cannot claim much memory.
"""

from typing import Any

import numpy as np

from sknest._data.derived import DerivedCodes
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
from sknest._model.waves import WaveNetwork
from sknest._registry import ATTACHMENTS, COLUMNS, LOSSES, NOTATIONS, PARTS, SOLVERS
from sknest._surrogate.laplace import LaplacePosterior
from sknest._surrogate.posterior import Disagreement, Posterior, ProcessPosterior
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


class _HistoryForm:
    """A list of epochs, stored as one list for each key. An epoch that lacks the key has None.

    Only numbers, booleans and strings are kept, and nothing of single batches.
    """

    _NUMERIC_KEYS = ("train_loss", "valid_loss", "valid_score", "best_epoch")

    def write(self, epochs: list[dict[str, Any]]) -> dict[str, list[Any]]:
        keys = dict.fromkeys(key for epoch in epochs for key in epoch if key != "batches")
        return {str(key): [_scalar_or_none(epoch.get(key)) for epoch in epochs] for key in keys}

    def read(self, stored: Any, name: str) -> list[dict[str, Any]]:
        columns = read(dict_of(list_of(_SCALAR)), stored, name)
        lengths = {len(column) for column in columns.values()}
        require(len(lengths) <= 1, "the history's columns differ in length")
        for key in self._NUMERIC_KEYS:
            read(list_of(instance(float | int | None, "numbers")), columns.get(key, []), key)

        epochs = []
        for row in zip(*columns.values(), strict=True):
            entries = zip(columns, row, strict=True)
            epoch = {key: value for key, value in entries if value is not None}
            epoch["batches"] = [{}]  # skorch expects every epoch to have some.
            epochs.append(epoch)
        return epochs


def _scalar_or_none(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0:  # A NumPy scalar, or a tensor of one number.
        value = value.item()
    return value if type(value) in (bool, int, float, str) else None


_SETTINGS = Record(
    Settings,
    solver=_SOLVER,
    max_iter=COUNT,
    batch_size=COUNT,
    learning_rate_init=POSITIVE,
    learning_rate=one_of(*SCHEDULES),
    activation_lr_factor=NON_NEGATIVE,
    weight_decay=NON_NEGATIVE,
    dropout=rules.DROPOUT,
    early_stopping=BOOLEAN,
    n_iter_no_change=COUNT,
    input_sparsity=rules.DROPOUT,
    leniency=rules.DROPOUT,
    recipe=instance(str, "a name"),
    noise_ranges=Many(Many(NON_NEGATIVE)),
)
_DIRECTIONS = Many(rules.integer(-1, 1))
_ARCHITECTURE = Record(
    Architecture,
    n_numbers=rules.integer(0),
    parts=Many(OneOf(PARTS)),
    attachments=Many(OneOf(ATTACHMENTS)),
    dtype=one_of("float32", "float64"),
    directions=Record(Directions, numbers=_DIRECTIONS, layers=Many(_DIRECTIONS)),
)
_MEMBER = Record(
    MemberState,
    architecture=_ARCHITECTURE,
    settings=_SETTINGS,
    seed=SEED,
    weights=_ARRAYS,
    optimizer_state=StoredAs("optimizer", dict_of(_ARRAYS)),
    history=_HistoryForm(),
    # These two describe a member whose layers a user has edited, and saving refuses such a member.
    edited_layer=NOT_STORED,
    torch_step=NOT_STORED,
)
_LABELS = rules.Rule("a vector", lambda v: isinstance(v, np.ndarray) and v.ndim == 1)
_PER_TARGET = array(float) | VECTOR | MATRIX
_TARGETS = {
    "classes": Record(
        Classes, loss=OneOf(LOSSES), classes=_LABELS, indicator_dtype=instance(str | None, "a name")
    ),
    "values": Record(Values, loss=OneOf(LOSSES), centre=_PER_TARGET, spread=_PER_TARGET),
}
_PROBLEM = Record(
    Problem,
    n_rows=COUNT,
    streamed=BOOLEAN,
    weight_unit=POSITIVE,
    seed=SEED,
    fixed=dict_of(_SCALAR | list_of(_SCALAR)),
)
_DERIVED = Record(
    DerivedCodes,
    value_columns=Many(rules.integer(0)),
    n_values=Many(COUNT),
    edges=MATRIX,
    n_binned=rules.integer(0),
    pairs=Many(Many(rules.integer(0))),
    n_keys=Many(COUNT),
    keys=VECTOR,
)
_ENCODER = Record(
    Encoder,
    groups=StoredAs("columns", Many(OneOf(COLUMNS))),
    left_out=dict_of(list_of(rules.integer(0))),
    derived=_DERIVED,
    notations=Many(OneOf(NOTATIONS)),
)
_RESIDUAL_MODEL = Record(
    ResidualModel,
    features=Many(rules.integer(0)),
    knots=Many(VECTOR),
    heights=Many(VECTOR),
    set_log_scales=StoredAs("centres", VECTOR),
    level_logits=StoredAs("logits", VECTOR),
    quantiles=MATRIX,
    n_rows=COUNT,
)
_PROCESS = Record(
    ProcessPosterior,
    loading=VECTOR,
    centre=VECTOR,
    frequencies=MATRIX,
    mean=VECTOR,
    covariance_factor=MATRIX,
    median_variance=POSITIVE,
    gain=NON_NEGATIVE,
    members_variance=NON_NEGATIVE,
)
_DISAGREEMENT = Record(
    Disagreement,
    projection=MATRIX,
    weights=VECTOR,
    weights_between_levels=VECTOR,
    mean_squares=MATRIX,
    grid_columns=Many(rules.integer(0)),
    grid_levels=Many(VECTOR),
    hidden_waves=MATRIX,
)
_POSTERIOR = Record(
    Posterior,
    processes=Many(_PROCESS),
    disagreement=_DISAGREEMENT,
    noise=VECTOR,
    remainder=VECTOR,
    training_box=array(float, 2, None),
    checksum=instance(str, "a checksum"),
    n_rows_of_full_fit=COUNT,
)
_LAPLACE_POSTERIOR = Record(
    LaplacePosterior,
    covariance_factors=StoredAs("roots", Many(MATRIX)),
    calibration_factor=StoredAs("stretch", POSITIVE),
    training_box=StoredAs("box", array(float, 2, None)),
    checksum=instance(str, "a checksum"),
)
_NOVELTY = Record(
    Novelty,
    fallback_extents=array(float, 2, None),
    unknown_deviations=MATRIX,
    distances=VECTOR,
    curves=array(float, None, None, None, None),
    curve_of_column=array(np.int64, None),
    curve_factors=VECTOR,
    exponents=VECTOR,
    held_out_deviation=VECTOR,
)
_INTERVALS = Record(IntervalModel, residual_models=Many(_RESIDUAL_MODEL), novelty=Maybe(_NOVELTY))
_RESULTS = Record(
    FitResults,
    validation_fraction=rules.FRACTION | NONE,
    n_planned=COUNT | NONE,
    holdout=instance(str, "a checksum") | NONE,
    importances=VECTOR | NONE,
    intervals=Maybe(_INTERVALS),
    posterior=Maybe(OneOf({"processes": _POSTERIOR, "laplace": _LAPLACE_POSTERIOR})),
    fidelity=dict_of(instance(int | float, "numbers")) | NONE,
)
_WAVES = Record(
    WaveNetwork,
    n_levels=Many(COUNT),
    frequencies=MATRIX,
    phases=VECTOR,
    weights=MATRIX,
    loadings=MATRIX,
)
_ENSEMBLE = Record(
    Ensemble,
    encoder=_ENCODER,
    targets=OneOf(_TARGETS),
    problem=_PROBLEM,
    members=Many(_MEMBER),
    waves=Many(_WAVES),
    members_share=NON_NEGATIVE,
)
_MODEL = Record(
    TrainedModel, ensemble=_ENSEMBLE, engine=one_of("torch", "compiled"), results=_RESULTS
)


def write_model(model: TrainedModel, n_features: int) -> dict[str, Any]:
    """Return the state of a trained model. Refuse one that `read_model` would not take back."""
    model.ensemble.check_unchanged("Saving or copying a model")
    stored = _MODEL.write(model)
    # In the stored format, the ensemble's entries lie beside the model's other entries.
    stored = stored.pop("ensemble") | stored
    try:
        read_model(stored, n_features)
    except ValueError as error:
        message = f"This model would not open again: {error}. Undo what was done to its members."
        raise ValueError(message) from None
    return stored


def read_model(stored: dict[str, Any], n_features: int) -> TrainedModel:
    """Undo `write_model`. Raise ValueError if the state is damaged."""
    nested = {key: value for key, value in stored.items() if key not in _ENSEMBLE.keys}
    nested["ensemble"] = {key: value for key, value in stored.items() if key in _ENSEMBLE.keys}
    model: TrainedModel = _MODEL.read(nested, "fitted")
    check_model(model, n_features)
    return model
