"""Learn how a new model reads its table, and encode the rows of a call for its members."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sknest._data.columns.base import ColumnContext
from sknest._data.copies import find_copies, without_copies
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble, Problem
from sknest._model.losses import Softmax
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.trend import MAX_TREND_TARGETS, clear_trends
from sknest._model.settings import fold_indices
from sknest._model.targets import Targets, Values
from sknest._registry import COLUMNS, make_solver
from sknest._rows import folds
from sknest._rows.folds import Fold
from sknest._solvers.base import Params
from sknest._training.members.store import MemberStore
from sknest._training.plan import Plan
from sknest._training.text.learn import with_text
from sknest._training.text.rows import TextRows
from sknest._utils.seeds import draw_seed

_MAX_SUBSAMPLE_ROWS = 20_000
_MAX_SUBSAMPLE_CELLS = 2**22
_MAX_SKEW = 30  # In spreads. A value further out is an outlier, whatever the line says.


class Subsample:
    """Some of the training rows, encoded only if something asks for them."""

    def __init__(self, encoder: Encoder, sample: Sample) -> None:
        self.encoder = encoder
        self.sample = sample
        self.table = sample.table

        n_rows = len(sample.y)
        max_rows = min(_MAX_SUBSAMPLE_ROWS, max(_MAX_SUBSAMPLE_CELLS // encoder.width, 100))
        rng = np.random.default_rng(0)
        chosen = np.sort(rng.choice(n_rows, min(n_rows, max_rows), replace=False))
        self.rows = np.arange(self.table.shape[0])[sample.rows][chosen]
        self.y = sample.y[chosen]
        self.weight = sample.weight[chosen] / sample.weight.max()

    @cached_property
    def X(self) -> np.ndarray:
        return self.encoder.dense(self.table, self.rows)


def learn_encoding(
    params: Params, sample: Sample, targets: Targets, n_rows: int, streamed: bool
) -> tuple[Ensemble, Subsample]:
    """Return an ensemble that has no members yet, and the rows to design them from.

    ``n_rows`` is more than the sample has if that was drawn from a larger stream.
    """
    # A full-batch solver fits a function, and has neither trends nor a shortcut.
    has_trends = not make_solver(params["solver"]).is_full_batch

    def context_of(rows: Sample) -> ColumnContext:
        return ColumnContext(
            table=rows.table,
            rows=rows.rows,
            weight=rows.weight if np.ptp(rows.weight) else None,
            y=rows.y,
            classifies=targets.loss.classifies,
            params=params,
            more_to_come=streamed,
            clips_far_values=has_trends,
        )

    encoder = Encoder.learn(context_of(sample), [record.kind for record in COLUMNS.values()])
    distinct = sample
    copies = find_copies(encoder, sample)
    if copies is not None:
        # Copies would make identifiers look like levels, and weak trends look significant.
        distinct = without_copies(sample, copies)
        encoder = encoder.relearned(context_of(distinct))

    subsample = Subsample(encoder, distinct)
    if isinstance(targets, Values):
        targets = targets.with_widened_spread(subsample.y, subsample.weight, lambda: subsample.X)

    # A stream may bring its rows many times over, and their scores could not be kept cross-fitted.
    training = TextRows.of(sample, targets, copies)
    encoder = with_text(encoder, training, params, has_scores=not streamed)
    if encoder is not subsample.encoder:
        subsample = Subsample(encoder, distinct)

    if isinstance(targets, Values):
        has_feature_activations = params["height"] > 1 and params["feature_channels"]
        if has_feature_activations and has_trends:
            subsample = _keep_straight_columns_linear(subsample, targets)

    problem = Problem(
        n_rows, streamed, _mean(sample.weight), draw_seed(params["random_state"]), fixed={}
    )
    return Ensemble(subsample.encoder, targets, problem), subsample


def _mean(weight: np.ndarray) -> float:
    """Take the mean of weights whose sum may overflow."""
    return float((weight / weight.max()).mean() * weight.max())


def _keep_straight_columns_linear(subsample: Subsample, targets: Values) -> Subsample:
    """Do not compress a skewed column in which y is linear, as that would bend the line."""
    if not targets.loss.predicts_y or targets.n_outputs > MAX_TREND_TARGETS:
        return subsample
    encoder = subsample.encoder
    groups = list(encoder.groups)
    for index, group, first_column in encoder.numbers_with_knots():
        if not len(group.linear_range):
            continue
        excess = np.abs(group.quantiles).max(axis=1) - group.linear_range[: len(group.quantiles)]
        skewed = np.flatnonzero((excess > 0) & (excess < np.log(_MAX_SKEW)))
        if not len(skewed):
            continue
        trial_groups = (*groups[:index], group.kept_linear(skewed), *groups[index + 1 :])
        trial = replace(encoder, groups=trial_groups)
        X = trial.dense(subsample.table, subsample.rows)[:, : encoder.n_numbers]
        slopes = [clear_trends(X, y, subsample.weight) for y in targets.encode(subsample.y).T]
        is_straight = np.any(slopes, axis=0)[first_column + skewed]
        groups[index] = group.kept_linear(skewed[is_straight])
    return Subsample(replace(encoder, groups=tuple(groups)), subsample.sample)


def share_rows(
    store: MemberStore, plan: Plan, sample: Sample, validation: Sample | None = None
) -> list[Fold]:
    """Encode the rows, and return those that each member trains on and holds out."""
    ensemble = store.ensemble_in_training
    architectures = [net.architecture for net in store.nets]
    dtype = architectures[0].dtype

    # With no held-out rows and no statistics, copies would make no difference.
    has_statistics = any(architecture.find(LevelStatistics) for architecture in architectures)
    copies = None
    if has_statistics or plan.early_stopping or validation is not None:
        copies = find_copies(ensemble.encoder, sample)
    rows = folds.encode(ensemble, sample, dtype, copies)

    member_folds: list[Fold]
    if validation is not None:
        validation_copies = find_copies(ensemble.encoder, validation)
        validation_rows = folds.encode(ensemble, validation, dtype, validation_copies)
        member_folds = [(rows, validation_rows)] * len(architectures)
    elif plan.early_stopping:
        indices = fold_indices(plan.settings)
        drawn = folds.draw_folds(
            rows.data,
            stratify=isinstance(ensemble.targets.loss, Softmax),
            n_folds=max(indices) + 1,
            fraction=plan.validation_fraction,
            seed=ensemble.problem.seed,
        )
        member_folds = [drawn[index] for index in indices]
    else:
        member_folds = [(rows, None)] * len(architectures)

    if architectures[0].layers.batch_norm and min(len(train) for train, _ in member_folds) < 2:
        raise ValueError(
            "batch_norm=True needs at least 2 rows to train on; got 1 sample. Turn it off."
        )
    return member_folds
