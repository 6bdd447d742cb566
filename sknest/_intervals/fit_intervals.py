"""Learn what prediction intervals rest on: the bands, and the extra errors of novel rows."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from sknest._data.sample import Sample
from sknest._intervals import fit_residual_model
from sknest._intervals.effects import Effects
from sknest._intervals.fit_novelty import measure_novelty
from sknest._intervals.interval_model import IntervalModel
from sknest._intervals.novel_cells import NovelCells, all_extents, find_novel_cells
from sknest._intervals.novelty import Novelty
from sknest._intervals.residual_model import (
    MAX_TARGETS,
    N_OWN_FEATURES,
    ResidualModel,
    disagreement,
)
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink, Loss
from sknest._model.settings import fold_indices
from sknest._model.targets import Values
from sknest._rows import distinct_rows
from sknest._rows.batches import EncodedData, RowSubset
from sknest._rows.folds import Fold, deal
from sknest._rows.held_out import HeldOutOutputs

_FEWEST_HELD, _MOST_HELD, _MOST_CLUES = 5, 10_000, 200
# So many held-out rows with a gap, or a new level, show what share of its deviation a band lacks.
_FEWEST_NOVEL = 10
_SHARES = 0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1
_COVERAGE = 0.9  # At which that is judged.


class HeldOut(NamedTuple):
    """Rows, with the mean and the disagreement of the members that did not train on them."""

    data: EncodedData
    rows: np.ndarray
    outputs: np.ndarray  # The central ones, as the next two are: a column for each target.
    unrest: np.ndarray
    misses: np.ndarray


@np.errstate(all="ignore")
def fit_intervals(
    ensemble: Ensemble,
    importances: np.ndarray | None,
    folds: list[Fold],
    opinions: list[HeldOutOutputs | None],
    shift: np.ndarray,
    sample: Sample,
    valid: Sample | None,
) -> IntervalModel | None:
    """``shift`` is how far the outputs have moved since the members gave their held-out ones."""
    held = _held_out(ensemble, [rows for _, rows in folds], opinions, shift)
    if held is None:
        return None
    model = IntervalModel(_bands(ensemble, importances, held))

    relative = held.misses
    if isinstance(ensemble.targets.loss, LogLink):
        relative = held.misses / np.exp(held.outputs).mean(axis=0)
    noise = np.average(relative**2, axis=0, weights=held.data.weight[held.rows])
    effects = Effects(ensemble, model, folds[0][0].data)
    novelty = measure_novelty(effects, importances, sample, noise)
    if not (np.isfinite(novelty.if_unknown).all() and np.isfinite(novelty.curves).all()):
        return model
    if valid is None:
        novelty = _less_untrained_levels(novelty, effects, folds)
    cells = _novel_cells(ensemble, novelty, valid or sample, held.rows)
    novelty = _less_what_bands_hold(novelty, model, ensemble.targets.loss, held, cells)
    return replace(model, novelty=novelty)


def _held_out(
    ensemble: Ensemble,
    held: list[RowSubset | None],
    opinions: list[HeldOutOutputs | None],
    shift: np.ndarray,
) -> HeldOut | None:
    """Return None if the model can have no intervals."""
    targets = ensemble.targets
    if not isinstance(targets, Values) or targets.n_targets > MAX_TARGETS or not any(opinions):
        return None
    if targets.n_outputs != targets.centre.size:  # A loss with outputs that are not predictions.
        return None
    folds: dict[int, dict[int, HeldOutOutputs]] = defaultdict(dict)
    for index, (valid, opinion) in enumerate(zip(held, opinions, strict=True)):
        if opinion:
            folds[id(valid)][index] = opinion
    fullest, found = max(map(len, folds.values())), []
    all_places = np.array(fold_indices(member.settings for member in ensemble.members))
    for fold in (fold for fold in folds.values() if len(fold) == fullest):
        each = np.array([opinion.outputs for opinion in fold.values()], dtype=float)
        votes, rows = ensemble.votes[list(fold)], fold[min(fold)].rows
        mean = np.average(each, axis=0, weights=votes + 1e-12)
        found.append((rows, mean, disagreement(each, votes, all_places[list(fold)])))
    rows, outputs, unrest = (np.concatenate(parts) for parts in zip(*found, strict=True))
    some = np.random.default_rng(0).choice(len(rows), min(len(rows), _MOST_HELD), replace=False)
    data, own = next(each.data for each in held if each is not None), targets.central
    rows, outputs, unrest = rows[some], (outputs[some] + shift)[:, own], unrest[some][:, own]
    misses = data.y[rows][:, own] - targets.loss.link(np, outputs)
    if distinct_rows.first_copies(data, rows).sum() < _FEWEST_HELD:
        return None
    if not (np.isfinite(misses).all() and np.isfinite(unrest).all()):
        return None
    return HeldOut(data, rows, outputs, unrest, misses)


def _bands(
    ensemble: Ensemble, importances: np.ndarray | None, held: HeldOut
) -> tuple[ResidualModel, ...]:
    encoder, data, rows = ensemble.encoder, held.data, held.rows
    columns = np.arange(encoder.own_width)
    if importances is not None:
        columns = np.argsort(-importances[encoder.sources[columns, 0]], kind="stable")
    columns, is_dense = columns[:_MOST_CLUES], not sparse.issparse(data.X)
    X = data.X[np.ix_(rows, columns)] if is_dense else data.X[rows][:, columns].toarray()
    features = dict(zip((columns + N_OWN_FEATURES).tolist(), X.T.astype(float), strict=True))
    weight = data.weight[rows].astype(float)
    masses = weight if data.groups is None else np.bincount(data.groups[rows], weight)
    worth = masses.sum() ** 2 / (masses**2).sum() / len(rows)  # Kish's, with a group as one row.
    parts = deal(RowSubset(data, rows), fit_residual_model.N_PARTS, seed=0)
    rest = weight, parts, distinct_rows.first_copies(data, rows), worth
    return tuple(
        fit_residual_model.fit_residual_model(
            {0: z, 1: u} | features, N_OWN_FEATURES + encoder.n_numbers, miss, *rest
        )
        for z, u, miss in zip(held.outputs.T, held.unrest.T, held.misses.T, strict=True)
    )


def _less_untrained_levels(novelty: Novelty, effects: Effects, folds: list[Fold]) -> Novelty:
    """A level that lies wholly in a held-out fold, as a group does, was as good as new there."""
    data, if_unknown = effects.data, novelty.if_unknown.copy()
    held_out = {id(rows): rows.index for _, rows in folds if rows is not None}.values()
    for column in effects.ensemble.encoder.categories:
        codes = data.X[:, effects.encoded_columns(column)[0]].astype(np.intp)
        counts, n_untrained = np.bincount(codes), 0
        for rows in held_out:
            is_untrained = np.bincount(codes[rows], minlength=len(counts)) == counts
            n_untrained += counts[1:][is_untrained[1:]].sum()
        if_unknown[column] *= np.sqrt(1 - n_untrained / sum(map(len, held_out)))
    return replace(novelty, if_unknown=if_unknown)


def _less_what_bands_hold(
    novelty: Novelty, model: IntervalModel, loss: Loss, held: HeldOut, cells: NovelCells
) -> Novelty:
    """Where held-out rows were novel too, keep only what their bands fail to cover."""
    is_first = distinct_rows.first_copies(held.data, held.rows)
    drifts = novelty.drifts(cells, len(held.rows))[is_first]
    novelty = replace(novelty, in_bands=stats.trim_mean(drifts, 0.25))

    is_unknown, if_unknown = np.isnan(cells.distances), novelty.if_unknown.copy()
    counts = np.bincount(cells.columns[is_unknown & is_first[cells.rows]])
    common = np.flatnonzero(counts >= _FEWEST_NOVEL)
    if not len(common):
        return novelty
    X, weight = held.data.X[held.rows], held.data.weight[held.rows]
    log_scales = model.log_scales(held.outputs, held.unrest, X)
    factors, variance = np.exp(novelty.exponents * log_scales), np.zeros(log_scales.shape)
    # Gaps come together. What one column has added to a row is not needed again for the next.
    for column in common[np.argsort(-if_unknown[common].sum(axis=1), kind="stable")]:
        rows = cells.rows[is_unknown & (cells.columns == column)]
        is_enough = []
        for share in _SHARES:
            extra = np.sqrt(variance[rows] + (share * if_unknown[column]) ** 2) * factors[rows]
            ends = model.offsets(loss, held.outputs[rows], log_scales[rows], extra, _COVERAGE)
            is_inside = (ends[..., 0] <= held.misses[rows]) & (held.misses[rows] <= ends[..., 1])
            covered = np.average(is_inside, axis=0, weights=weight[rows] + 1e-30)
            is_enough.append((covered >= _COVERAGE) | (share == 1))
        if_unknown[column] *= np.take(_SHARES, np.argmax(is_enough, axis=0))
        variance[rows] += if_unknown[column] ** 2
    return replace(novelty, if_unknown=if_unknown)


def _novel_cells(
    ensemble: Ensemble, novelty: Novelty, source: Sample, rows: np.ndarray
) -> NovelCells:
    """Find them a chunk at a time, with no temporary the size of the table."""
    table, encoder, parts = source.table, ensemble.encoder, []
    rows = np.arange(table.shape[0])[source.rows][rows]
    size = len(rows) if encoder.keeping_sparse(table) else CHUNK_CELLS // table.shape[1] + 1
    extents = all_extents(encoder, novelty.spare_extents)
    for start in range(0, len(rows), size):
        cells = find_novel_cells(encoder, extents, table, rows[start : start + size])
        parts.append(cells._replace(rows=cells.rows + start))
    return NovelCells.joined(parts)
