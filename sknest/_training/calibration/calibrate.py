"""Turn trained members into a model: weigh them, and measure what else is to be kept."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sknest._data.sample import Sample
from sknest._explain.feature_importances import measure_importances, update_importances
from sknest._intervals.fit_intervals import fit_intervals
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import LogLink
from sknest._rows.folds import checksum
from sknest._rows.subset import RowSubset
from sknest._surrogate.posterior import Posterior
from sknest._training.calibration.mixture import set_votes
from sknest._training.calibration.totals import match_totals
from sknest._training.members.store import MemberStore
from sknest._training.plan import Plan
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import FitResults, TrainedModel
from sknest._training.trainer import TrainedMembers

_ROWS_WHEN_TIME_IS_SHORT = 50_000  # The totals are then matched on a sample.


class CombinedMembers(NamedTuple):
    model: TrainedModel
    shift: np.ndarray  # How far its outputs have moved since the members gave their held-out ones.
    posterior: Posterior | None


def combine_members(
    store: MemberStore, plan: Plan, trained: TrainedMembers, budget: Budget
) -> CombinedMembers:
    """Settle what the model predicts."""
    training_rows, _ = trained.folds[0]
    data = training_rows.data
    held_out_rows = [rows for _, rows in trained.folds]

    # Weigh the members.
    with ordinary_torch():
        if plan.early_stopping:
            set_votes(store.nets, held_out_rows, trained.held_out_outputs)
        ensemble, posterior = plan.solver.after_training(
            store.nets, lambda: store.snapshot().ensemble
        )
    model = TrainedModel(ensemble, store.engine, store.committed.results)

    # Under a logarithmic link, scale the predictions to where the loss is least.
    shift = np.zeros(model.ensemble.targets.n_outputs)
    if isinstance(model.ensemble.targets.loss, LogLink) and not plan.one_pass:
        max_rows = _ROWS_WHEN_TIME_IS_SHORT if budget.is_short else len(data.y)
        outputs = list(filter(None, trained.held_out_outputs)) if _drawn_from_X(trained) else []
        with ordinary_torch():
            shift = match_totals(store.nets, model.ensemble, data, max_rows, outputs)
        model = store.snapshot()
    return CombinedMembers(model, shift, posterior)


def _drawn_from_X(trained: TrainedMembers) -> list[RowSubset]:
    """Return the members' held-out rows, unless those are the user's validation data."""
    return [
        held_out
        for training, held_out in trained.folds
        if held_out is not None and held_out.data is training.data
    ]


def calibrate(
    store: MemberStore,
    plan: Plan,
    trained: TrainedMembers,
    budget: Budget,
    sample: Sample,
    validation: Sample | None = None,
) -> TrainedModel:
    """Return the model that the store is to commit."""
    before = store.committed.results
    training_rows, _ = trained.folds[0]
    data = training_rows.data
    rows_drawn_from_X = _drawn_from_X(trained)
    model, shift, posterior = combine_members(store, plan, trained, budget)

    importances = measure_importances(model.ensemble, data, sample.table.shape[1])
    if plan.one_pass:
        importances = update_importances(before.importances, importances, len(data.y))

    # Intervals need held-out rows that no call has trained on.
    validation_fraction = before.validation_fraction
    holdout = None
    is_holdout_unseen = True
    if rows_drawn_from_X:
        validation_fraction = plan.validation_fraction
        this_holdout = checksum(rows_drawn_from_X[0])
        is_holdout_unseen = store.is_new or this_holdout == before.holdout
        if is_holdout_unseen:
            holdout = this_holdout
    intervals = None
    if is_holdout_unseen:
        intervals = fit_intervals(
            model.ensemble,
            importances,
            trained.folds,
            trained.held_out_outputs,
            shift,
            sample,
            validation,
        )

    n_planned = before.n_planned
    if len(store.nets) < len(plan.settings):
        n_planned = len(plan.settings)
    results = FitResults(validation_fraction, n_planned, holdout, importances, intervals, posterior)
    return replace(model, results=results)
