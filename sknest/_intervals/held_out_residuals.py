"""Gather the ensemble's residuals on rows that some of its members did not train on."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sknest._intervals.residual_model import VOTE_FLOOR, disagreement
from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink, Loss
from sknest._model.settings import fold_indices
from sknest._model.targets import Values
from sknest._rows import distinct_rows
from sknest._rows.encoded_data import EncodedData
from sknest._rows.folds import Fold
from sknest._rows.held_out import HeldOutOutputs

_MIN_DISTINCT_ROWS = 5
_MAX_ROWS = 10_000


class HeldOutResiduals(NamedTuple):
    """Held-out rows, each as predicted by the members that did not train on it.

    The last three arrays have the shape (n_rows, n_targets). If a target has several quantiles,
    they are for the central one.
    """

    data: EncodedData
    rows: np.ndarray  # Indices into the data.
    is_first_copy: np.ndarray  # False for a row that repeats an earlier one.
    outputs: np.ndarray  # The members' weighted mean, on the scale of the link.
    disagreements: np.ndarray
    residuals: np.ndarray  # The encoded y minus its prediction.

    @property
    def weight(self) -> np.ndarray:
        return self.data.weight[self.rows]

    def noise_variance(self, loss: Loss) -> np.ndarray:
        """Return each target's mean squared residual, on the scale of the link."""
        residuals = self.residuals
        if isinstance(loss, LogLink):
            residuals = residuals / np.exp(self.outputs).mean(axis=0)
        return np.average(residuals**2, axis=0, weights=self.weight)


def gather_residuals(
    ensemble: Ensemble,
    folds: list[Fold],
    held_out_outputs: list[HeldOutOutputs | None],
    shift: np.ndarray,
) -> HeldOutResiduals | None:
    """Return None if too few rows were held out, or a result is not finite."""
    targets = ensemble.targets
    assert isinstance(targets, Values)
    full_folds = _full_folds(folds, held_out_outputs)
    if not full_folds:
        return None
    data = next(held_out.data for _, held_out in folds if held_out is not None)
    rows, outputs, disagreements = _combine_members(ensemble, full_folds)

    drawn = np.random.default_rng(0).choice(len(rows), min(len(rows), _MAX_ROWS), replace=False)
    rows = rows[drawn]
    outputs = outputs[drawn]
    if ensemble.waves:
        outputs = outputs * ensemble.members_share + ensemble.wave_outputs(data.X[rows])
    outputs = (outputs + shift)[:, targets.central]
    disagreements = disagreements[drawn][:, targets.central]
    residuals = data.y[rows][:, targets.central] - targets.loss.link(np, outputs)

    is_first_copy = distinct_rows.first_copies(data, rows)
    if is_first_copy.sum() < _MIN_DISTINCT_ROWS:
        return None
    if not (np.isfinite(residuals).all() and np.isfinite(disagreements).all()):
        return None
    return HeldOutResiduals(data, rows, is_first_copy, outputs, disagreements, residuals)


def _full_folds(
    folds: list[Fold], held_out_outputs: list[HeldOutOutputs | None]
) -> list[dict[int, HeldOutOutputs]]:
    """Return the outputs in each fold, by the member's index, for the folds with the most members.

    The mean of fewer members errs more, and their disagreement is on another scale.
    """
    by_fold: dict[int, dict[int, HeldOutOutputs]] = defaultdict(dict)
    for member, ((_, held_out), outputs) in enumerate(zip(folds, held_out_outputs, strict=True)):
        if outputs is not None:
            by_fold[id(held_out)][member] = outputs  # The members of a fold share one object.
    most_members = max(map(len, by_fold.values()), default=0)
    return [fold for fold in by_fold.values() if len(fold) == most_members]


def _combine_members(
    ensemble: Ensemble, folds: list[dict[int, HeldOutOutputs]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of all folds, and their members' mean outputs and disagreements."""
    fold_of_member = np.array(fold_indices(member.settings for member in ensemble.members))
    rows, means, disagreements = [], [], []
    for fold in folds:
        members = list(fold)
        member_outputs = np.array([fold[member].outputs for member in members], dtype=float)
        votes = ensemble.votes[members]
        rows.append(fold[members[0]].rows)
        means.append(np.average(member_outputs, axis=0, weights=votes + VOTE_FLOOR))
        disagreements.append(disagreement(member_outputs, votes, fold_of_member[members]))
    return np.concatenate(rows), np.concatenate(means), np.concatenate(disagreements)
