"""All that a regressor keeps for its prediction intervals, and how it computes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._intervals.novel_cells import all_extents, find_novel_cells
from sknest._intervals.novelty import Novelty, widened, widened_in_logs
from sknest._intervals.residual_model import ResidualModel, disagreement
from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink, Loss
from sknest._model.settings import fold_indices
from sknest._model.targets import Values
from sknest._utils.warn import warn


@dataclass(frozen=True, eq=False)
class IntervalModel:
    residual_models: tuple[ResidualModel, ...]  # One for each target.
    novelty: Novelty | None = None  # A model from sknest 0.2 has none.

    def predict(self, ensemble: Ensemble, table: Table, coverage: float) -> np.ndarray:
        """Return the ends of each target's interval, in an array of shape (n_rows, ..., 2)."""
        targets = ensemble.targets
        assert isinstance(targets, Values)
        chunks = []
        start = 0
        compiled = ensemble.compiled_for(table)
        for X in compiled.chunks(table) if compiled else ensemble.chunks(table):
            rows = slice(start, start + X.shape[0])
            start = rows.stop
            with np.errstate(all="ignore"):
                by_member = compiled.member_outputs(X) if compiled else None
                outputs, log_scales = self.outputs_and_log_scales(ensemble, X, by_member)
                extra = self._extra_deviations(ensemble.encoder, table, rows, log_scales)
                central = outputs[:, targets.central]
                offsets = self.offsets(targets.loss, central, log_scales, extra, coverage)
                ends = targets.interval_ends(outputs, offsets)
            ensemble.check_finite(X, ends)
            chunks.append(ends)
        return np.concatenate(chunks)

    def warn_if_too_few_rows(self, coverage: float) -> None:
        n_rows = self.residual_models[0].n_rows
        if coverage > (n_rows - 1) / (n_rows + 1):
            warn(
                f"coverage={coverage} needs more than the {n_rows} held-out rows that an interval "
                "rests on, and these may cover less. A group counts as one row, and uneven weights "
                "as fewer. Lower the coverage, or fit on more rows or with more members."
            )

    def outputs_and_log_scales(
        self, ensemble: Ensemble, X: Any, member_outputs: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ensemble's outputs and the `log_scales` for a chunk of encoded rows.

        ``member_outputs`` is (n_members, n_outputs, n_rows), and by default is computed in NumPy.
        """
        assert isinstance(ensemble.targets, Values)
        central = ensemble.targets.central
        folds = np.array(fold_indices(member.settings for member in ensemble.members))
        if member_outputs is None:
            member_outputs = np.array(list(ensemble.member_outputs(np, X)))
        outputs = np.tensordot(ensemble.factors, member_outputs, 1).T + ensemble.shift
        outputs += ensemble.wave_outputs(X)
        disagreements = disagreement(member_outputs[:, central], ensemble.votes, folds).T
        return outputs, self.log_scales(outputs[:, central], disagreements, X)

    def log_scales(self, outputs: np.ndarray, disagreements: np.ndarray, X: Any) -> np.ndarray:
        """Return the logarithm of the residuals' scale, of shape (n_rows, n_targets).

        ``outputs`` and ``disagreements`` have that shape too, and X holds the encoded rows.
        """
        by_target = [
            model.log_scales(outputs[:, target], disagreements[:, target], X)
            for target, model in enumerate(self.residual_models)
        ]
        return np.column_stack(by_target)

    def offsets(
        self,
        loss: Loss,
        outputs: np.ndarray,
        log_scales: np.ndarray,
        extra_deviations: np.ndarray,
        coverage: float,
    ) -> np.ndarray:
        """Return the residuals' intervals, of shape (n_rows, n_targets, 2).

        The three arrays have the shape (n_rows, n_targets).
        """
        by_target = list(zip(self.residual_models, log_scales.T, strict=True))
        offsets = np.stack([model.offsets(logs, coverage) for model, logs in by_target], axis=1)
        if not extra_deviations.any():
            return offsets
        if isinstance(loss, LogLink):
            return widened_in_logs(offsets, np.exp(outputs), extra_deviations, coverage)
        medians = np.column_stack([model.medians(logs) for model, logs in by_target])
        return widened(offsets, medians, extra_deviations, coverage)

    def _extra_deviations(
        self, encoder: Encoder, table: Table, rows: slice, log_scales: np.ndarray
    ) -> np.ndarray:
        """Return what the novel cells of some rows add, of shape (n_rows, n_targets)."""
        if self.novelty is not None:
            extents = all_extents(encoder, self.novelty.fallback_extents)
            cells = find_novel_cells(encoder, extents, table, rows)
            if len(cells.rows):
                return self.novelty.deviations(cells, log_scales)
        return np.zeros_like(log_scales)
