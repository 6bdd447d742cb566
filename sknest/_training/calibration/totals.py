"""Under a logarithmic link, scale the predictions to where the loss is least."""

import numpy as np
import torch
from scipy import special

from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink
from sknest._rows.encoded_data import EncodedData
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.sampling import RowReader, draw_by_weight, in_chunks
from sknest._training.members.net import Net


@np.errstate(all="ignore")
def match_totals(
    nets: list[Net],
    ensemble: Ensemble,
    data: EncodedData,
    max_rows: int,
    held_out_outputs: list[HeldOutOutputs],
) -> np.ndarray:
    """Move the members' last biases to where the loss is least, and return how far.

    Early stopping, dropout and the mean of logarithms all leave the predictions too low. With a
    mean ``mu`` and the loss's power ``p``, the best factor is
    ``sum(y * mu**(1 - p)) / sum(mu**(2 - p))``. For Poisson, the predictions then sum to y.

    On the training rows that factor is too low if ``p > 1``, since a large y has raised its own
    ``mu`` and so lowered its weight. So it is taken from the held-out rows, if there are any. Those
    are few, so it must lie between the training rows' factor and the one that matches their sum.
    The more a few large predictions dominate that sum, the nearer it must stay to the former.
    """
    no_shift = np.zeros(ensemble.targets.n_outputs)
    if any(net.user_edit() for net in nets):
        return no_shift
    biases = [net.module_.network.linears[-1].bias for net in nets]
    if not all(bias.requires_grad for bias in biases):
        return no_shift
    assert isinstance(ensemble.targets.loss, LogLink)
    shift = _choose_shift(ensemble.targets.loss.power, ensemble, data, max_rows, held_out_outputs)
    for bias in biases:
        bias.detach().add_(torch.tensor(shift, dtype=bias.dtype, device=bias.device))
    return shift


def _choose_shift(
    power: float,
    ensemble: Ensemble,
    data: EncodedData,
    max_rows: int,
    held_out_outputs: list[HeldOutOutputs],
) -> np.ndarray:
    """Return the logarithm of each output's factor. At most ``max_rows`` rows are predicted."""
    rows = np.arange(len(data.y))
    weight = data.weight.astype(float)
    mean_y = np.average(data.y, axis=0, weights=weight)
    if len(rows) > max_rows:
        rows = draw_by_weight(weight, max_rows)
        weight = np.ones(len(rows))
    reader = RowReader(ensemble, data)
    chunks = in_chunks(rows, reader.chunk_rows)
    log_mean = np.concatenate([ensemble.in_numpy(reader.read(chunk)) for chunk in chunks])

    sum_shift = _best_shift(1, mean_y, log_mean, weight)  # It makes the predictions sum to y.
    if power == 1:
        return sum_shift
    training_shift = _best_shift(power, data.y[rows], log_mean, weight)
    if not held_out_outputs:
        return training_shift

    held_out = _average_by_row(held_out_outputs)
    held_out_shift = _best_shift(
        power, data.y[held_out.rows], held_out.outputs, data.weight[held_out.rows]
    )
    limit = training_shift + (sum_shift - training_shift) * _efficiency(power, log_mean, weight)
    return held_out_shift.clip(np.minimum(training_shift, limit), np.maximum(training_shift, limit))


def _best_shift(
    power: float, y: np.ndarray, log_mean: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the logarithm of the factor that `match_totals` gives the formula of."""
    weight = weight[:, None].astype(float)
    observed = special.logsumexp((1 - power) * log_mean, axis=0, b=weight * y)
    predicted = special.logsumexp((2 - power) * log_mean, axis=0, b=weight)
    return np.nan_to_num(observed - predicted, posinf=0, neginf=0)


def _efficiency(power: float, log_mean: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the variance of the best factor over that of the one that matches the sum."""

    def log_sum_of_powers(exponent: float) -> np.ndarray:
        return special.logsumexp(exponent * log_mean, axis=0, b=weight[:, None])

    log_total = log_sum_of_powers(1)
    log_variance = log_sum_of_powers(power)
    log_information = log_sum_of_powers(2 - power)
    return np.nan_to_num(np.exp(2 * log_total - log_variance - log_information), posinf=0)


def _average_by_row(members: list[HeldOutOutputs]) -> HeldOutOutputs:
    """Return the rows that any member held out, and the mean output of those that did."""
    all_rows = np.concatenate([member.rows for member in members])
    outputs = np.concatenate([member.outputs for member in members])
    rows, inverse, counts = np.unique(all_rows, return_inverse=True, return_counts=True)
    sums = np.zeros((len(rows), outputs.shape[1]))
    np.add.at(sums, inverse, outputs)
    return HeldOutOutputs(rows, sums / counts[:, None])
