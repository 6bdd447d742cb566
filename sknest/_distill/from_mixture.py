"""The end of a fit with ``max_parameters``: replace the trained members by one student."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.sample import Sample
from sknest._distill.compress import Compressed, compress
from sknest._distill.pruning.prune import reencode
from sknest._distill.transfer.raw_rows import RawRows
from sknest._distill.transfer.teachers import EnsembleTeacher, outputs_for
from sknest._distill.transfer.transfer_set import RealRows
from sknest._intervals.fit_intervals import can_have_intervals, fit_to_residuals
from sknest._intervals.held_out_residuals import HeldOutResiduals, gather_residuals
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._rows.encoded_data import EncodedData
from sknest._solvers.base import Params
from sknest._training.calibration.calibrate import CombinedMembers
from sknest._training.plan import RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import TrainedModel
from sknest._training.trainer import TrainedMembers


def distill_mixture(
    mixture: CombinedMembers,
    trained: TrainedMembers,
    X: Any,
    sample: Sample,
    validation: Sample | None,
    params: Params,
    options: RunOptions,
    budget: Budget,
) -> TrainedModel:
    """Return the model that the estimator is to keep."""
    ensemble = mixture.model.ensemble
    teacher = EnsembleTeacher(ensemble)
    training_rows, _ = trained.folds[0]
    data = _without_derived_codes(training_rows.data, ensemble)
    real = RealRows(RawRows(X, sample.table), sample.table.row_numbers(sample.rows), data)
    compressed = compress(teacher, ensemble, real, params, options, budget)

    model = compressed.model
    if not can_have_intervals(ensemble.targets):
        return model
    held_out = gather_residuals(ensemble, trained.folds, trained.held_out_outputs, mixture.shift)
    if held_out is None:
        return model
    with np.errstate(all="ignore"):
        held_out = _student_residuals(held_out, teacher, compressed, validation is None)
        intervals = fit_to_residuals(
            model.ensemble,
            model.results.importances,
            compressed.data,
            trained.folds,
            held_out,
            sample,
            validation,
        )
    return replace(model, results=replace(model.results, intervals=intervals))


def _without_derived_codes(data: EncodedData, ensemble: Ensemble) -> EncodedData:
    X = data.X if sparse.issparse(data.X) else data.X[:, : ensemble.encoder.own_width]
    return replace(data, X=X, on_devices={})


def _student_residuals(
    held_out: HeldOutResiduals,
    teacher: EnsembleTeacher,
    compressed: Compressed,
    is_training_data: bool,
) -> HeldOutResiduals:
    """Estimate the student's residuals on rows whose targets it has not learned.

    It never saw a target, but its teacher did: a row is held out from only some of the members.
    So the teacher's output differs from that of those members by what the others gained from the
    row. The student follows some share of that gain, which is found by least squares and taken off.
    """
    student = compressed.model.ensemble
    targets = student.targets
    assert isinstance(targets, Values)
    data = compressed.data
    teachers_data = _without_derived_codes(held_out.data, teacher.ensemble)
    if not is_training_data:
        data = replace(teachers_data, X=reencode(teachers_data.X, teacher.encoder, student.encoder))

    outputs = outputs_for(student, data.X[held_out.rows])[:, targets.central]
    if is_training_data:
        teachers_outputs = outputs_for(teacher.ensemble, teachers_data.X[held_out.rows])
        gains = teachers_outputs[:, targets.central] - held_out.outputs
        weighted_gains = gains * held_out.weight[:, None]
        products = (weighted_gains * (outputs - held_out.outputs)).sum(axis=0)
        shares = np.nan_to_num(products / (weighted_gains * gains).sum(axis=0)).clip(0, 1)
        outputs = outputs - shares * gains

    residuals = data.y[held_out.rows][:, targets.central] - targets.loss.link(np, outputs)
    # One member has no disagreement, and a constant is never chosen as a feature.
    disagreements = np.zeros_like(outputs)
    return held_out._replace(
        data=data, outputs=outputs, disagreements=disagreements, residuals=residuals
    )
