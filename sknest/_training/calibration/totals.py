"""Under a logarithmic link, scale the predictions to where the loss is least."""

import numpy as np
import torch
from scipy import special

from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink
from sknest._rows.batches import EncodedData
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.sampling import RowReader, draw_by_weight, in_chunks
from sknest._training.members.net import Net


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
    if any(net.user_edit() for net in nets):
        return shift
    biases = [net.module_.network.linears[-1].bias for net in nets]
    if not all(bias.requires_grad for bias in biases):
        return shift
    assert isinstance(ensemble.targets.loss, LogLink)
    power, y = ensemble.targets.loss.power, data.y
    rows, weight = np.arange(len(y)), data.weight.astype(float)
    mean = np.average(y, axis=0, weights=weight)
    if len(rows) > most_rows:
        rows, weight = draw_by_weight(weight, most_rows), np.ones_like(weight)
    reader = RowReader(ensemble, data)
    chunks = in_chunks(rows, reader.chunk_rows)
    log_mean = np.concatenate([ensemble.in_blocks(reader.read(chunk)) for chunk in chunks])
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
