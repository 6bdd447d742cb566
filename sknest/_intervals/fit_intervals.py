"""The steps that fit a regressor's prediction intervals, in order."""

import numpy as np

from sknest._data.sample import Sample
from sknest._intervals import discount_novelty
from sknest._intervals.fit_novelty import fit_novelty
from sknest._intervals.fit_residual_model import fit_residual_models
from sknest._intervals.held_out_residuals import HeldOutResiduals, gather_residuals
from sknest._intervals.interval_model import IntervalModel
from sknest._intervals.perturbation import Perturber
from sknest._intervals.residual_model import MAX_TARGETS
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Targets, Values
from sknest._rows.encoded_data import EncodedData
from sknest._rows.folds import Fold
from sknest._rows.held_out import HeldOutOutputs


@np.errstate(all="ignore")
def fit_intervals(
    ensemble: Ensemble,
    importances: np.ndarray | None,
    folds: list[Fold],
    held_out_outputs: list[HeldOutOutputs | None],
    shift: np.ndarray,
    sample: Sample,
    validation: Sample | None,
) -> IntervalModel | None:
    """Return None if the targets or the held-out rows allow no intervals.

    ``folds`` and ``held_out_outputs`` have an entry for each member. ``shift`` is how far the
    ensemble's outputs have been moved since the members gave those. The held-out rows are from
    ``validation`` if there is one, and otherwise from the training ``sample``.
    """
    if not can_have_intervals(ensemble.targets):
        return None
    held_out = gather_residuals(ensemble, folds, held_out_outputs, shift)
    if held_out is None:
        return None
    training_rows, _ = folds[0]
    data = training_rows.data
    return fit_to_residuals(ensemble, importances, data, folds, held_out, sample, validation)


def fit_to_residuals(
    ensemble: Ensemble,
    importances: np.ndarray | None,
    data: EncodedData,
    folds: list[Fold],
    held_out: HeldOutResiduals,
    sample: Sample,
    validation: Sample | None,
) -> IntervalModel:
    """``data`` holds the training rows as the ensemble reads them."""
    loss = ensemble.targets.loss

    # Model the residuals of the held-out rows. That is enough for rows like those.
    residual_models = fit_residual_models(ensemble.encoder, importances, held_out)
    without_novelty = IntervalModel(residual_models)

    # Measure what a novel cell adds, by changing one column at a time in some training rows.
    perturber = Perturber(ensemble, without_novelty, data)
    novelty = fit_novelty(perturber, importances, sample, held_out.noise_variance(loss))
    if not (np.isfinite(novelty.unknown_deviations).all() and np.isfinite(novelty.curves).all()):
        return without_novelty

    # Some held-out rows were novel themselves. What their residuals show must not count twice.
    if validation is None:
        novelty = discount_novelty.for_held_out_levels(novelty, perturber, folds)
    source = sample if validation is None else validation
    cells = discount_novelty.held_out_cells(ensemble.encoder, novelty, source, held_out)
    novelty = discount_novelty.for_out_of_range_cells(novelty, cells, held_out)
    novelty = discount_novelty.for_unknown_cells(novelty, cells, held_out, without_novelty, loss)
    return IntervalModel(residual_models, novelty)


def can_have_intervals(targets: Targets) -> bool:
    if not isinstance(targets, Values) or targets.n_targets > MAX_TARGETS:
        return False
    return targets.n_outputs == targets.centre.size  # Or some outputs are not predictions.
