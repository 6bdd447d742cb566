"""Check the rows that a surrogate is to be fitted on, before any member trains."""

from dataclasses import replace

import numpy as np

from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._model.waves import wave_inputs
from sknest._solvers.base import Params
from sknest._surrogate.failed_runs import find_failed_runs
from sknest._surrogate.noise import check_points
from sknest._surrogate.updates import has_usable_scale, is_small_update
from sknest._training.encoding import Subsample
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import TrainedModel
from sknest._utils.blas_threads import one_blas_thread
from sknest._utils.warn import warn

_MAX_LISTED_ROWS = 100
_TIME_SHARE = 0.1  # Of max_time, for the search.


def usable_runs(encoder: Encoder, sample: Sample, params: Params, budget: Budget) -> Sample:
    """Return the sample without its failed runs. Refuse points that ``noise=0`` cannot meet."""
    row_numbers = np.arange(sample.table.shape[0])[sample.rows]
    X = encoder.dense(sample.table, row_numbers)
    y = sample.y.reshape(len(X), -1)
    inputs = wave_inputs(np, X, encoder.n_numbers, encoder.n_levels)
    is_exact = np.zeros(y.shape[1], dtype=bool)
    if not isinstance(params["noise"], str):
        is_exact |= np.ravel(params["noise"]) == 0
    if is_exact.all() and np.ptp(sample.weight):  # A weight scales a noise, and there is none.
        sample = sample._replace(weight=np.full(len(y), sample.weight.max()))
    time = budget.share(_TIME_SHARE)
    with one_blas_thread():
        has_failed = find_failed_runs(
            inputs, y, sample.weight / sample.weight.max(), lambda: time.is_spent
        )

    is_kept = ~has_failed
    if is_exact.any():
        check_points(X[is_kept], y[np.ix_(is_kept, is_exact)], row_numbers[is_kept])
    if is_kept.all():
        return sample

    _warn_of(row_numbers[has_failed])
    given_weight = sample.given_weight.copy()
    given_weight[row_numbers[has_failed]] = 0
    return sample._replace(
        rows=row_numbers[is_kept],
        y=sample.y[is_kept],
        weight=sample.weight[is_kept],
        given_weight=given_weight,
        groups=None if sample.groups is None else sample.groups[is_kept],
    )


def prepare_update(
    earlier: TrainedModel, sample: Sample, params: Params, budget: Budget
) -> tuple[Sample, bool, Params]:
    """Return a warm start's usable runs, whether the members can go on with them, and the
    parameters with ``is_small_update``."""
    ensemble = earlier.ensemble
    sample = usable_runs(ensemble.encoder, sample, params, budget)
    if not has_usable_scale(ensemble.targets, sample):
        return sample, False, params
    is_small = is_small_update(ensemble, earlier.results.posterior, sample)
    return sample, True, params | {"is_small_update": is_small}


def with_scale_of(ensemble: Ensemble, sample: Sample) -> tuple[Ensemble, Subsample]:
    """Scale the targets of an ensemble that has no members yet anew, by these rows alone."""
    targets = Values.learn(sample.y, sample.weight, ensemble.targets.loss)
    problem = replace(ensemble.problem, n_rows=len(sample.y))
    ensemble = replace(ensemble, targets=targets, problem=problem)
    return ensemble, Subsample(ensemble.encoder, sample)


def _warn_of(failed_rows: np.ndarray) -> None:
    listed = ", ".join(map(str, failed_rows[:_MAX_LISTED_ROWS]))
    if len(failed_rows) > _MAX_LISTED_ROWS:
        listed += f" and {len(failed_rows) - _MAX_LISTED_ROWS:,} more"
    warn(
        f"These rows, counted from 0, look like failed runs and were set aside: [{listed}]. The y "
        "of each is far from all that its neighbours suggest. If it is right, give that row twice, "
        "or add a run close to it."
    )
