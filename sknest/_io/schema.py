"""What is stored of a trained model, written out apart from its classes.

Reading trusts nothing. The kernels check no bounds, so a size or an index that is wrong here would
be read as memory. No array is allocated, so a small file cannot claim much of it either.
"""

from typing import Any

import numpy as np

from sknest._data.derived import Derived
from sknest._data.encoder import Encoder
from sknest._intervals.novelty import Novelty
from sknest._intervals.residual_model import N_OWN_CLUES, ResidualModel
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble, Findings, MemberState, Problem
from sknest._model.monotone import Directions
from sknest._model.settings import SCHEDULES, SOLVERS, Settings
from sknest._model.targets import Classes, Values
from sknest._registry import COLUMNS, LOSSES, NOTATIONS, PARTS
from sknest._surrogate.error_bars import LaplacePosterior
from sknest._surrogate.prior import Prior
from sknest._utils import rules
from sknest._utils.records import (
    MATRIX,
    VECTOR,
    Many,
    Maybe,
    OneOf,
    Record,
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

_MOST_STEPS = 2**36  # Years of training.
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
    Settings, solver=one_of(*SOLVERS), max_iter=COUNT, batch_size=COUNT,
    learning_rate_init=POSITIVE, learning_rate=one_of(*SCHEDULES),
    activation_lr_factor=NON_NEGATIVE, weight_decay=NON_NEGATIVE, dropout=rules.DROPOUT,
    early_stopping=BOOLEAN, n_iter_no_change=COUNT, input_sparsity=rules.DROPOUT,
    leniency=rules.DROPOUT, recipe=instance(str, "a name"),
)  # fmt: skip
_DIRECTIONS = Many(rules.integer(-1, 1))
_ARCHITECTURE = Record(
    Architecture, n_numbers=rules.integer(0), parts=Many(OneOf(PARTS)),
    dtype=one_of("float32", "float64"),
    directions=Record(Directions, numbers=_DIRECTIONS, layers=Many(_DIRECTIONS)),
)  # fmt: skip
_MEMBER = Record(
    MemberState, architecture=_ARCHITECTURE, settings=_SETTINGS, seed=SEED,
    weights=_ARRAYS, optimizer=dict_of(_ARRAYS), history=_History(),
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
    Encoder, columns=Many(OneOf(COLUMNS)), left_out=dict_of(list_of(rules.integer(0))),
    derived=_DERIVED, notations=Many(OneOf(NOTATIONS)),
)  # fmt: skip
_BAND = Record(
    ResidualModel, clues=Many(rules.integer(0)), knots=Many(VECTOR), heights=Many(VECTOR),
    centres=VECTOR, logits=VECTOR, quantiles=MATRIX, n_rows=COUNT,
)  # fmt: skip
_DOUBT = Record(
    LaplacePosterior, roots=Many(MATRIX), stretch=POSITIVE, box=array(float, 2, None),
    checksum=instance(str, "a checksum"),
)  # fmt: skip
_NOVELTY = Record(
    Novelty, spare_extents=array(float, 2, None), if_unknown=MATRIX, distances=VECTOR,
    curves=array(float, None, None, None, None), curve_of_column=array(np.int64, None),
    curve_factors=VECTOR, exponents=VECTOR, in_bands=VECTOR,
)  # fmt: skip
_FINDINGS = Record(
    Findings, validation_fraction=rules.FRACTION | NONE, n_planned=COUNT | NONE,
    holdout=instance(str, "a checksum") | NONE, importances=VECTOR | NONE, bands=Many(_BAND),
    doubt=Maybe(_DOUBT), novelty=Maybe(_NOVELTY),
)  # fmt: skip
_ENSEMBLE = Record(
    Ensemble, encoder=_ENCODER, targets=OneOf(_TARGETS), problem=_PROBLEM, members=Many(_MEMBER),
    engine=one_of("torch", "compiled"), findings=_FINDINGS,
)  # fmt: skip


def write_ensemble(ensemble: Ensemble, n_features: int) -> dict[str, Any]:
    """Whatever this returns, `read_ensemble` takes."""
    ensemble.check_unchanged("Saving or copying a model")
    stored = _ENSEMBLE.write(ensemble)
    try:
        read_ensemble(stored, n_features)
    except ValueError as error:
        message = f"This model would not open again: {error}. Undo what was done to its members."
        raise ValueError(message) from None
    return stored


def read_ensemble(stored: dict[str, Any], n_features: int) -> Ensemble:
    ensemble: Ensemble = _ENSEMBLE.read(stored, "fitted")
    encoder, members = ensemble.encoder, ensemble.members
    require(encoder.groups and members, "there are no columns, or no members")
    used = [j for group in encoder.groups for j in group.positions.tolist()]
    require(len(set(used)) == len(used), "a column is of two kinds")
    require(max(used, default=0) < n_features, f"a column is not among the {n_features} of X")
    chosen = ensemble.problem.fixed.get("categorical_features")
    listed = set(chosen if isinstance(chosen, list) else ()).intersection(used)
    agrees = not encoder.categories if chosen is None else listed <= encoder.categories.keys()
    require(agrees, "categorical_features contradicts the kinds of the columns")
    for member in members:
        member.architecture.check_between(encoder, ensemble.targets.n_outputs)
        solver = ensemble.problem.fixed.get("solver")
        is_mixed = solver == "auto" and member.settings.is_stochastic
        require(member.settings.solver == solver or is_mixed, "it names two different solvers")
        _check_tensors(member)
        prior = member.architecture.find(Prior)
        require((prior is None) != (solver == "evidence"), "the solver and the prior disagree")
        if prior:
            prior.check_beside(member.architecture.layers, member.weights)
    require(
        ensemble.votes.min() >= 0 and ensemble.votes.any(),
        "a member's vote is negative, or none has any",
    )
    _check_findings(ensemble, n_features)
    return ensemble


def _check_findings(ensemble: Ensemble, n_features: int) -> None:
    importances, bands = ensemble.findings.importances, ensemble.findings.bands
    require(importances is None or len(importances) == n_features, "a column has no importance")
    n_targets = 0 if ensemble.targets.loss.classifies else ensemble.targets.n_targets
    require(len(bands) in (0, n_targets), "the intervals do not suit the targets")
    last = max((clue for band in bands for clue in band.clues), default=0)
    require(last < N_OWN_CLUES + ensemble.encoder.width, "an interval reads no column")
    if novelty := ensemble.findings.novelty:
        fits = novelty.if_unknown.shape == (n_features, len(bands))
        require(fits, "the tables for novel rows do not suit the columns or the intervals")
    if doubt := ensemble.findings.doubt:
        priors = (member.architecture.find(Prior) for member in ensemble.members)
        shapes = [prior and (len(prior.groups), len(prior.groups)) for prior in priors]
        fits = shapes == [root.shape for root in doubt.roots]
        fits &= doubt.box.shape[1] == ensemble.encoder.n_numbers
        require(fits, "the error bars do not suit the members")


def _check_tensors(member: MemberState) -> None:
    known, trained = set(), set()
    for name, shape, is_trained, _ in member.architecture.slots():
        stored, counts = member.weights.get(name, np.array(None)), name.endswith("batches_tracked")
        dtypes = (np.int64,) if counts else (np.float32, np.float64)
        fits = stored.shape == shape and stored.dtype in dtypes
        require(fits, f"{name} is missing, or is not an array of shape {shape} and the right dtype")
        require(np.isfinite(stored).all(), f"{name} is not finite")
        require(not counts or 0 <= stored <= _MOST_STEPS, f"{name} is not a count of steps")
        require(not name.endswith("running_var") or (stored >= 0).all(), f"{name} is negative")
        known.add(name)
        trained |= {name} if is_trained else set()
    strays = (member.weights.keys() - known) | (member.moments.keys() - trained)
    require(not strays, f"the tensors {strays!r:.100} do not belong")
    for name, moments in member.moments.items():
        shape = member.weights[name].shape
        found = {k: v.shape for k, v in moments.items() if v.dtype in (np.float32, np.float64)}
        fits = found == {"step": (), "exp_avg": shape, "exp_avg_sq": shape} and len(moments) == 3
        require(fits, f"the optimiser's state does not suit {name}")
        step = float(moments["step"])
        require(0 <= step <= _MOST_STEPS and step.is_integer(), f"{name} took {step:g} steps")
        # A square may overflow in training, which only stops that weight.
        sound = np.isfinite(moments["exp_avg"]).all() and (moments["exp_avg_sq"] >= 0).all()
        require(sound, f"the optimiser's moments of {name} are negative or not finite")
