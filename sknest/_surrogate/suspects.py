"""Predict each row from the others, with a Gaussian process that failed runs do not mislead.

It is fitted without the rows that it finds most surprising, and those that it then predicts are
taken back. The others are the suspects. y is in typical deviations from its median.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sknest._surrogate.process.kernel import Kernel
from sknest._surrogate.process.likelihood import (
    Observations,
    choose_kernel,
    factorize,
    invert,
    refine_kernel,
)

MAX_SHARE = 0.1  # Of the rows, that may have failed.
MAX_VALUE = 10.0  # The process sees no more of a far value.
PLACEHOLDER = 100.0  # A value this far out is most likely no result at all.
MIN_MISS = 0.1  # A suspect misses its prediction by at least this,
_MIN_DEVIATIONS = 6.0  # and by so many of that prediction's deviations.
_BLOCK_ROWS = 200  # Larger designs are cut into blocks of neighbouring rows.
_SMOOTHNESSES = (2.5,)
_N_ROUNDS = 2


class Suspects(NamedTuple):
    is_suspect: np.ndarray
    misses: np.ndarray  # Each row's y less its prediction from the other rows that are kept.
    length_scales: np.ndarray


def find_suspects(rows: Observations, is_out_of_time: Callable[[], bool]) -> Suspects:
    """In the blocks that time does not reach, only placeholders are suspects."""
    y = rows.y[:, 0]
    is_suspect = abs(y) > PLACEHOLDER
    misses = np.where(is_suspect, y, 0)
    log_length_scales = []
    for block in _blocks(rows.X, np.arange(len(y))):
        misses[block], is_suspect[block], kernel = _set_suspects_aside(rows.select(block))
        log_length_scales.append(np.log(kernel.length_scales))
        if is_out_of_time():
            break
    return Suspects(is_suspect, misses, np.exp(np.mean(log_length_scales, axis=0)))


def _blocks(X: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows along their widest input, until they are few enough."""
    if len(rows) <= _BLOCK_ROWS:
        yield rows
        return
    widest = X[rows].std(axis=0).argmax()
    for half in np.array_split(rows[X[rows, widest].argsort()], 2):
        yield from _blocks(X, half)


def _set_suspects_aside(rows: Observations) -> tuple[np.ndarray, np.ndarray, Kernel]:
    """Return each row's miss from the other rows that are kept, a mask of those that are not, and
    the kernel."""
    bounded = rows._replace(y=rows.y.clip(-MAX_VALUE, MAX_VALUE))
    # Failures that lie together would vouch for each other.
    is_extreme = abs(rows.y[:, 0]) > PLACEHOLDER
    if is_extreme.mean() > 0.5:  # This block is a region of its own.
        is_extreme[:] = False
    ordinary = bounded.select(~is_extreme)
    kernel = choose_kernel(ordinary, _SMOOTHNESSES)
    for _ in range(_N_ROUNDS):
        is_suspect = is_extreme.copy()
        is_suspect[~is_extreme] = _most_surprising(kernel, ordinary)
        kernel = choose_kernel(bounded.select(~is_suspect), _SMOOTHNESSES)

    # Without its hardest rows, the process is too sure. So it is refitted as they come back.
    while True:
        misses, deviations = _misses(kernel, bounded, is_suspect)
        is_plausible = abs(misses) < np.maximum(_MIN_DEVIATIONS * deviations, MIN_MISS)
        if not (is_suspect & is_plausible).any():
            return misses + (rows.y - bounded.y)[:, 0], is_suspect, kernel
        is_suspect &= ~is_plausible
        kernel = refine_kernel(kernel, bounded.select(~is_suspect)).kernel


def _precision(kernel: Kernel, rows: Observations) -> np.ndarray:
    correlation, _ = kernel.correlation_and_decay(rows.X)
    return invert(factorize(kernel, correlation, rows.weight))


def _most_surprising(kernel: Kernel, rows: Observations) -> np.ndarray:
    """Take out the row with the largest standardised leave-one-out residual, again and again."""
    precision = _precision(kernel, rows)
    is_out = np.zeros(len(rows.X), dtype=bool)
    for _ in range(int(MAX_SHARE * len(rows.X))):
        (kept,) = np.nonzero(~is_out)
        worst = np.argmax((precision @ rows.y[kept, 0]) ** 2 / precision.diagonal())
        is_out[kept[worst]] = True
        precision = precision - np.outer(
            precision[worst], precision[worst] / precision[worst, worst]
        )
        precision = np.delete(np.delete(precision, worst, axis=0), worst, axis=1)
    return is_out


def _misses(
    kernel: Kernel, rows: Observations, is_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each row from the other rows that are kept. Return the residuals and deviations."""
    kept = rows.select(~is_out)
    precision = _precision(kernel, kept)
    solution = precision @ kept.y[:, 0]
    misses = np.empty(len(is_out))
    variances = np.empty(len(is_out))
    variances[~is_out] = 1 / precision.diagonal()
    misses[~is_out] = solution * variances[~is_out]

    correlation, _ = kernel.correlation_and_decay(rows.X)
    covariance = kernel.variance * correlation[np.ix_(is_out, ~is_out)]
    misses[is_out] = rows.y[is_out, 0] - covariance @ solution
    explained = np.vecdot(covariance @ precision, covariance)
    variances[is_out] = (kernel.variance - explained).clip(min=0) + kernel.noise / rows.weight[
        is_out
    ]
    return misses, np.sqrt(variances)
