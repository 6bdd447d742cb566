"""Reduce the extra deviations of novel cells by what the residual models already include.

Held-out rows may have gaps, new levels and far values too. Their residuals are then larger for it,
and to add the whole deviation on top would count that error twice.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._intervals.held_out_residuals import HeldOutResiduals
from sknest._intervals.interval_model import IntervalModel
from sknest._intervals.novel_cells import NovelCells, all_extents, find_novel_cells
from sknest._intervals.novelty import Novelty
from sknest._intervals.perturbation import Perturber
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.losses import Loss
from sknest._rows.folds import Fold

_MIN_UNKNOWN_CELLS = 10  # Fewer in a column cannot show how well such rows are covered.
_FRACTIONS = 0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1  # Of a deviation, to try in turn.
_COVERAGE = 0.9  # What a fraction has to reach.
_WEIGHT_FLOOR = 1e-30  # So that rows which all have no weight can be averaged.


def for_held_out_levels(novelty: Novelty, perturber: Perturber, folds: list[Fold]) -> Novelty:
    """Discount a column's variance by the share of held-out rows whose level was not trained on.

    The encoder knows such a level, so its cells are not novel. But if the level lies wholly in one
    fold, as a group does, it was new to the members that held that fold out.
    """
    distinct_folds = {id(rows): rows.index for _, rows in folds if rows is not None}
    n_held_out = sum(len(rows) for rows in distinct_folds.values())
    unknown_deviations = novelty.unknown_deviations.copy()
    for column in perturber.ensemble.encoder.categories:
        codes = perturber.data.X[:, perturber.encoded_columns(column)[0]].astype(np.intp)
        counts = np.bincount(codes)
        n_untrained = 0
        for rows in distinct_folds.values():
            is_untrained = np.bincount(codes[rows], minlength=len(counts)) == counts
            is_untrained[0] = False  # Code 0 is no level.
            n_untrained += counts[is_untrained].sum()
        unknown_deviations[column] *= np.sqrt(1 - n_untrained / n_held_out)
    return replace(novelty, unknown_deviations=unknown_deviations)


def held_out_cells(
    encoder: Encoder, novelty: Novelty, source: Sample, held_out: HeldOutResiduals
) -> NovelCells:
    """Find the held-out rows' novel cells in the sample that those rows came from."""
    table = source.table
    rows = np.arange(table.shape[0])[source.rows][held_out.rows]
    extents = all_extents(encoder, novelty.fallback_extents)
    # Dense rows go in chunks, so that no temporary has the size of the table.
    chunk_rows = len(rows) if encoder.sparse_group(table) else CHUNK_CELLS // table.shape[1] + 1
    chunks = []
    for start in range(0, len(rows), chunk_rows):
        cells = find_novel_cells(encoder, extents, table, rows[start : start + chunk_rows])
        chunks.append(cells._replace(rows=cells.rows + start))
    return NovelCells.concatenate(chunks)


def for_out_of_range_cells(
    novelty: Novelty, cells: NovelCells, held_out: HeldOutResiduals
) -> Novelty:
    """Record a typical held-out row's deviation, which a new row then has to exceed."""
    deviations = novelty.extrapolation_deviations(cells, len(held_out.rows))
    typical = stats.trim_mean(deviations[held_out.is_first_copy], 0.25)
    return replace(novelty, held_out_deviation=typical)


def for_unknown_cells(
    novelty: Novelty,
    cells: NovelCells,
    held_out: HeldOutResiduals,
    model: IntervalModel,
    loss: Loss,
) -> Novelty:
    """Keep the least fraction of a column's deviation that covers its unknown held-out cells."""
    unknown = cells.unknown()
    counts = np.bincount(unknown.columns[held_out.is_first_copy[unknown.rows]])
    columns = np.flatnonzero(counts >= _MIN_UNKNOWN_CELLS)
    if not len(columns):
        return novelty

    X = held_out.data.X[held_out.rows]
    log_scales = model.log_scales(held_out.outputs, held_out.disagreements, X)
    units = np.exp(novelty.exponents * log_scales)
    weight = held_out.weight + _WEIGHT_FLOOR

    def is_covered(rows: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Tell for each target whether so much extra variance covers these rows often enough."""
        extra = np.sqrt(variance) * units[rows]
        ends = model.offsets(loss, held_out.outputs[rows], log_scales[rows], extra, _COVERAGE)
        residuals = held_out.residuals[rows]
        is_inside = (ends[..., 0] <= residuals) & (residuals <= ends[..., 1])
        return np.average(is_inside, axis=0, weights=weight[rows]) >= _COVERAGE

    # Gaps come together, and what one column has added to a row is not needed again for the next.
    # So the columns take turns, from the largest deviation down.
    unknown_deviations = novelty.unknown_deviations.copy()
    added_variance = np.zeros(log_scales.shape)
    for column in columns[np.argsort(-unknown_deviations[columns].sum(axis=1), kind="stable")]:
        rows = unknown.rows[unknown.columns == column]
        variances = (
            added_variance[rows] + (f * unknown_deviations[column]) ** 2 for f in _FRACTIONS
        )
        is_enough = np.array([is_covered(rows, variance) for variance in variances])
        is_enough[-1] = True  # If no fraction is enough, the whole deviation stays.
        unknown_deviations[column] *= np.take(_FRACTIONS, is_enough.argmax(axis=0))
        added_variance[rows] += unknown_deviations[column] ** 2
    return replace(novelty, unknown_deviations=unknown_deviations)
