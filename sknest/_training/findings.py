"""What is settled once the members have trained: totals, importances and intervals."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse, special

from sknest._engines.batches import Data, Rows
from sknest._model.bands import MOST_BANDS, N_OWN_CLUES, Band, disagreement
from sknest._model.ensemble import Ensemble
from sknest._model.importance import importances
from sknest._model.losses import LogLink
from sknest._model.settings import places
from sknest._model.targets import Values
from sknest._training import errors
from sknest._training.folds import deal
from sknest._training.mixture import Opinion
from sknest._training.net import Net

_FEWEST_HELD, _MOST_HELD, _MOST_CLUES = 5, 10_000, 200
_FEWEST_PAIRS, _MOST_PAIRS, _PAIRS_AT_ONCE, _ENTRIES_AT_ONCE = 256, 4096, 256, 2**14


def _some(n_rows: int, most: int) -> np.ndarray:
    return np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)


def _by_weight(weight: np.ndarray, count: int) -> np.ndarray:
    """Draw rows by their weights, evenly, so that none is doubled or missed by chance."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(weight))
    ends = weight[order].cumsum(dtype=float)
    return rng.permutation(order[ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])])


def _chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // size))


def _reader(ensemble: Ensemble, data: Data) -> tuple[Callable[[np.ndarray], Any], int]:
    """Return what gives rows as the folded members take them, and how many to take at once."""
    if sparse.issparse(data.X) and ensemble.reads_sparse:
        return lambda rows: data.X[rows].astype(float), ensemble.sparse_chunk_rows
    return lambda rows: data.dense(rows)[0].astype(float), ensemble.chunk_rows


@np.errstate(all="ignore")
def match_totals(
    nets: list[Net], ensemble: Ensemble, data: Data, most_rows: int, opinions: list[Opinion]
) -> np.ndarray:
    """Move the members' last biases to where the loss is least, and return how far.

    Early stopping, dropout and the mean of logarithms all leave the predictions too low. With a
    mean ``mu`` and the loss's power ``p``, the best factor is
    ``sum(y * mu**(1 - p)) / sum(mu**(2 - p))``. For Poisson, the predictions then sum to y.

    On the training rows that factor is too low if ``p > 1``, since a large y has raised its own
    ``mu`` and so lowered its weight. So it is taken from the held-out rows of ``opinions``, if
    there are any. As those are few, it may move from the training rows' factor only towards the one
    that matches their sum, and the less far, the more a few large predictions dominate that sum.
    """
    shift = np.zeros(ensemble.targets.n_outputs)
    if any(net.customisation() for net in nets):
        return shift
    biases = [net.module_.network.linears[-1].bias for net in nets]
    if not all(bias.requires_grad for bias in biases):
        return shift
    assert isinstance(ensemble.targets.loss, LogLink)
    power, y = ensemble.targets.loss.power, data.y
    rows, weight = np.arange(len(y)), data.weight.astype(float)
    mean = np.average(y, axis=0, weights=weight)
    if len(rows) > most_rows:
        rows, weight = _by_weight(weight, most_rows), np.ones_like(weight)
    read, size = _reader(ensemble, data)
    log_mean = np.concatenate([ensemble.in_blocks(read(chunk)) for chunk in _chunks(rows, size)])
    shift = to_match_sum = _best_shift(1, mean, log_mean, weight[rows])
    if power != 1:
        shift = _best_shift(power, y[rows], log_mean, weight[rows])
        if opinions:
            limit = shift + (to_match_sum - shift) * _efficiency(power, log_mean, weight[rows])
            held, held_log_mean = _mean_opinion(opinions)
            best = _best_shift(power, y[held], held_log_mean, data.weight[held])
            shift = best.clip(np.minimum(shift, limit), np.maximum(shift, limit))
    for bias in biases:
        bias.detach().add_(torch.tensor(shift, dtype=bias.dtype, device=bias.device))
    return shift


def _best_shift(
    power: float, y: np.ndarray, log_mean: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    weight = weight[:, None].astype(float)
    observed = special.logsumexp((1 - power) * log_mean, axis=0, b=weight * y)
    predicted = special.logsumexp((2 - power) * log_mean, axis=0, b=weight)
    return np.nan_to_num(observed - predicted, posinf=0, neginf=0)


def _efficiency(power: float, log_mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the variance of the best factor over that of the one that matches the sum."""
    total, variance, information = (
        special.logsumexp(exponent * log_mean, axis=0, b=weight[:, None])
        for exponent in (1, power, 2 - power)
    )
    return np.nan_to_num(np.exp(2 * total - variance - information), posinf=0)


def _mean_opinion(opinions: list[Opinion]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that any member held out, and the mean output of those that did."""
    all_rows, outputs = (np.concatenate(each) for each in zip(*opinions, strict=True))
    rows, inverse, counts = np.unique(all_rows, return_inverse=True, return_counts=True)
    sums = np.zeros((len(rows), outputs.shape[1]))
    np.add.at(sums, inverse, outputs)
    return rows, sums / counts[:, None]


@np.errstate(all="ignore")
def find_importances(ensemble: Ensemble, data: Data, n_columns: int) -> np.ndarray | None:
    if not ensemble.opened:
        return None
    count = min(len(data.y), int(np.clip(len(data.y) // 8, _FEWEST_PAIRS, _MOST_PAIRS)))
    rows, (read, size) = _by_weight(data.weight, count), _reader(ensemble, data)
    if sparse.issparse(data.X):  # Each entry takes a column of weights.
        size = min(size, _ENTRIES_AT_ONCE * len(data.y) // (data.X.size + 1))
    chunks = _chunks(rows, int(np.clip(size, 4, _PAIRS_AT_ONCE)))
    found = importances(ensemble, map(read, chunks), n_columns)
    return found if np.isfinite(found).all() else None


def blended(before: np.ndarray | None, now: np.ndarray | None, n_rows: int) -> np.ndarray | None:
    """Let the importances of a few rows move those so far only a little."""
    if before is None or now is None:
        return now
    total = before * _FEWEST_PAIRS + now * n_rows
    return total / (total.sum() or 1)


@np.errstate(all="ignore")
def find_bands(
    ensemble: Ensemble, held: list[Rows | None], opinions: list[Opinion | None], shift: np.ndarray
) -> tuple[Band, ...]:
    """``shift`` is how far the outputs have moved since the members gave their opinions."""
    targets, encoder = ensemble.targets, ensemble.encoder
    if not isinstance(targets, Values) or targets.n_targets > MOST_BANDS or not any(opinions):
        return ()
    if targets.n_outputs != targets.centre.size:  # A loss with outputs that are not predictions.
        return ()
    rows, outputs, unrest = _held_out(ensemble, held, opinions)
    if len(rows) < _FEWEST_HELD:
        return ()
    data, own = next(each.data for each in held if each is not None), targets.central
    outputs, unrest = (outputs + shift)[:, own], unrest[:, own]
    misses = data.y[rows][:, own] - targets.loss.link(np, outputs)
    if not (np.isfinite(misses).all() and np.isfinite(unrest).all()):
        return ()
    columns = np.arange(encoder.width - len(encoder.derived.n_levels))
    if (known := ensemble.findings.importances) is not None:
        columns = np.argsort(-known[encoder.sources[columns, 0]], kind="stable")
    columns, is_dense = columns[:_MOST_CLUES], not sparse.issparse(data.X)
    X = data.X[np.ix_(rows, columns)] if is_dense else data.X[rows][:, columns].toarray()
    clues = dict(zip((columns + N_OWN_CLUES).tolist(), X.T.astype(float), strict=True))
    weight = data.weight[rows].astype(float)
    masses = weight if data.groups is None else np.bincount(data.groups[rows], weight)
    worth = masses.sum() ** 2 / (masses**2).sum() / len(rows)  # Kish's, with a group as one row.
    rest = weight, deal(Rows(data, rows), errors.N_PARTS, seed=0), worth
    return tuple(
        errors.fit_band({0: z, 1: u} | clues, N_OWN_CLUES + encoder.n_numbers, miss, *rest)
        for z, u, miss in zip(outputs.T, unrest.T, misses.T, strict=True)
    )


def _held_out(
    ensemble: Ensemble, held: list[Rows | None], opinions: list[Opinion | None]
) -> list[np.ndarray]:
    """Return some rows, with the mean and the disagreement of the members that held them out."""
    folds: dict[int, dict[int, Opinion]] = defaultdict(dict)
    for index, (valid, opinion) in enumerate(zip(held, opinions, strict=True)):
        if opinion:
            folds[id(valid)][index] = opinion
    fullest, found = max(map(len, folds.values())), []
    all_places = np.array(places(member.settings for member in ensemble.members))
    for fold in (fold for fold in folds.values() if len(fold) == fullest):
        each = np.array([opinion.outputs for opinion in fold.values()], dtype=float)
        votes, rows = ensemble.votes[list(fold)], fold[min(fold)].rows
        mean = np.average(each, axis=0, weights=votes + 1e-12)
        found.append((rows, mean, disagreement(each, votes, all_places[list(fold)])))
    whole = [np.concatenate(parts) for parts in zip(*found, strict=True)]
    return [part[_some(len(part), _MOST_HELD)] for part in whole]
