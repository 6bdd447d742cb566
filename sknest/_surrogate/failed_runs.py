"""Find the few rows whose y cannot belong to the function that the others show.

A Gaussian process is fitted without the rows that it finds most surprising, and those that it then
predicts are taken back. A row that stays out has failed only if it misses by far more than any of
its neighbours does. Around a real peak or a cliff, the neighbours are hard to predict too.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from sknest._model.parts.modes import MAX_PLAIN_OUTPUTS
from sknest._surrogate.process.fit import Inputs
from sknest._surrogate.process.kernel import Kernel
from sknest._surrogate.process.likelihood import (
    Observations,
    choose_kernel,
    factorize,
    invert,
    refine_kernel,
)

_MIN_ROWS = 15  # Fewer cannot tell a failure from a feature.
_MAX_SHARE = 0.1  # Of the rows, that may have failed.
_BLOCK_ROWS = 300  # Larger designs are cut into blocks of neighbouring rows.
_SMOOTHNESSES = (2.5,)
_N_SUMMARIES = 3  # Of many outputs, so many combinations are searched.
_N_ROUNDS = 2
_MAX_VALUE = 10.0  # In typical deviations of y. The process sees no more of a far value.

# A failed run misses its prediction by at least all of these.
_MIN_DEVIATIONS = 6.0  # Of that prediction.
_MIN_MISS = 0.5  # In typical deviations of y.
_MIN_TIMES_USUAL_MISS = 12.0  # The root mean square, over the rows that are kept.
_MIN_TIMES_NEIGHBOURS = 6.0  # The largest miss among its neighbours that are kept.
_N_CLOSE_NEIGHBOURS = 2  # If one of them misses in the same way, the two support each other.
_PLACEHOLDER = 100.0  # In typical deviations. Equal values this far out do not.


def find_failed_runs(inputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Mark the rows in which any target has failed. ``y`` has a column for each target."""
    # Equal rows are judged as one.
    _, firsts, inverse = np.unique(np.hstack([inputs, y]), True, True, axis=0)
    has_failed = np.zeros(len(firsts), dtype=bool)
    if len(firsts) >= _MIN_ROWS:
        distinct = Inputs.of(inputs[firsts], weight[firsts] / weight[firsts].mean())
        for values in _summaries(y[firsts]):
            has_failed |= _find_in(distinct.observe(values[:, None], known_noise=None))
    return has_failed[inverse.ravel()]


def _summaries(y: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each target, or some combinations of many, in typical deviations from its median."""
    if y.shape[1] > MAX_PLAIN_OUTPUTS:
        # Outputs of little spread are the tails of a curve, and are spiky by nature.
        offsets = y - np.median(y, axis=0)
        largest = abs(offsets).max(axis=1, keepdims=True)
        limit = _MAX_VALUE * np.median(largest)
        bounded = offsets * np.divide(limit, largest, np.ones_like(largest), where=largest > limit)
        _, _, directions = np.linalg.svd(bounded, full_matrices=False)
        deviation = _typical_deviation(offsets @ directions[0])
        columns = [(offsets @ direction, deviation) for direction in directions[:_N_SUMMARIES]]
    else:
        columns = [(values, _typical_deviation(values)) for values in y.T]
    for values, deviation in columns:
        if deviation > 0:
            yield (values - np.median(values)) / deviation


def _typical_deviation(values: np.ndarray) -> float:
    """Return about the standard deviation, which the failed runs do not affect."""
    return float(np.quantile(abs(values - np.median(values)), 1 - _MAX_SHARE, method="lower")) / 1.5


def _find_in(rows: Observations) -> np.ndarray:
    n_rows, n_inputs = rows.X.shape
    misses = np.empty(n_rows)
    is_suspect = np.empty(n_rows, dtype=bool)
    log_length_scales = []
    for block in _blocks(rows.X, np.arange(n_rows)):
        misses[block], is_suspect[block], kernel = _set_suspects_aside(rows.select(block))
        log_length_scales.append(np.log(kernel.length_scales))
    misses *= np.sqrt(rows.weight)
    usual_miss = np.sqrt(np.mean(misses[~is_suspect] ** 2))
    has_failed = is_suspect & (abs(misses) > max(_MIN_MISS, _MIN_TIMES_USUAL_MISS * usual_miss))
    if not has_failed.any():
        return has_failed

    scaled = rows.X / np.exp(np.mean(log_length_scales, axis=0))
    tree = KDTree(scaled)
    y = rows.y[:, 0]
    is_far = has_failed.copy()
    for row in np.flatnonzero(is_far):
        _, nearest = tree.query(scaled[row], min(2 * n_inputs + 3, n_rows // 3))
        neighbours = nearest[nearest != row]
        largest_miss = abs(misses[neighbours[~is_far[neighbours]]]).max(initial=0)
        close = neighbours[:_N_CLOSE_NEIGHBOURS]
        is_alike = is_far[close] & (np.sign(misses[close]) == np.sign(misses[row]))
        is_placeholder = (y[close] == y[row]) & (abs(y[row]) > _PLACEHOLDER)
        is_supported = (is_alike & ~is_placeholder).any()
        if is_supported or abs(misses[row]) < _MIN_TIMES_NEIGHBOURS * largest_miss:
            has_failed[row] = False
    return has_failed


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
    bounded = rows._replace(y=rows.y.clip(-_MAX_VALUE, _MAX_VALUE))
    kernel = choose_kernel(bounded, _SMOOTHNESSES)
    for _ in range(_N_ROUNDS):
        is_suspect = _most_surprising(kernel, bounded)
        kernel = choose_kernel(bounded.select(~is_suspect), _SMOOTHNESSES)

    # Without its hardest rows, the process is too sure. So it is refitted as they come back.
    while True:
        misses, deviations = _misses(kernel, bounded, is_suspect)
        is_plausible = abs(misses) < np.maximum(_MIN_DEVIATIONS * deviations, _MIN_MISS)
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
    for _ in range(int(_MAX_SHARE * len(rows.X))):
        (kept,) = np.nonzero(~is_out)
        worst = np.argmax((precision @ rows.y[kept, 0]) ** 2 / precision.diagonal())
        is_out[kept[worst]] = True
        precision = precision - np.outer(precision[worst], precision[worst] / precision[worst, worst])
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
    variances[is_out] = (kernel.variance - explained).clip(min=0) + kernel.noise / rows.weight[is_out]
    return misses, np.sqrt(variances)
