"""What is settled once the members have trained: totals and importances."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse, special

from sknest._engines.batches import EncodedData
from sknest._engines.distinct_rows import at_even_steps
from sknest._explain.importances import importances
from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink
from sknest._training.members.net import Net
from sknest._training.mixture import HeldOutOutputs

_FEWEST_PAIRS, _MOST_PAIRS, _PAIRS_AT_ONCE, _ENTRIES_AT_ONCE = 256, 4096, 256, 2**14


def _by_weight(weight: np.ndarray, count: int) -> np.ndarray:
    """Draw rows by their weights, evenly, so that none is doubled or missed by chance."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(weight))
    return rng.permutation(order[at_even_steps(weight[order], count)])


def _chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // size))


def _reader(ensemble: Ensemble, data: EncodedData) -> tuple[Callable[[np.ndarray], Any], int]:
    """Return what gives rows as the folded members take them, and how many to take at once."""
    if sparse.issparse(data.X) and ensemble.reads_sparse:
        return lambda rows: data.X[rows].astype(float), ensemble.sparse_chunk_rows
    return lambda rows: data.dense(rows)[0].astype(float), ensemble.chunk_rows


@np.errstate(all="ignore")
def match_totals(
    nets: list[Net],
    ensemble: Ensemble,
    data: EncodedData,
    most_rows: int,
    opinions: list[HeldOutOutputs],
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


def _mean_opinion(opinions: list[HeldOutOutputs]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that any member held out, and the mean output of those that did."""
    all_rows, outputs = (np.concatenate(each) for each in zip(*opinions, strict=True))
    rows, inverse, counts = np.unique(all_rows, return_inverse=True, return_counts=True)
    sums = np.zeros((len(rows), outputs.shape[1]))
    np.add.at(sums, inverse, outputs)
    return rows, sums / counts[:, None]


@np.errstate(all="ignore")
def find_importances(ensemble: Ensemble, data: EncodedData, n_columns: int) -> np.ndarray | None:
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
