"""Find the few rows whose y cannot belong to the function that the others show.

A Gaussian process is fitted without the rows that it finds most surprising, and those that it then
predicts are taken back. A row that stays out has failed only if it misses by far more than any of
its neighbours does. Around a real peak or a cliff, the neighbours are hard to predict too.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from sknest._model.parts.modes import MAX_PLAIN_OUTPUTS
from sknest._surrogate.process.fit import ProcessInputs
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
_LONG_TAIL = 10.0  # y has one if it reaches this many median absolute deviations.
_TAIL_REACH = 3.0  # A value within this factor of the tail's end is one more of its kind.

# A failed run misses its prediction by at least all of these.
_MIN_DEVIATIONS = 6.0  # Of that prediction.
_MIN_MISS = 0.1  # In typical deviations of y.
_FEW_ROWS = 24  # On so many rows, one typical deviation. That falls as their square.
_MIN_TIMES_USUAL_MISS = 10.0  # The root mean square, over the rows that are kept.

# These tell when its neighbours support it all the same.
_COMMON_SHARE = 0.9  # Of the rows. Their misses and their values count as common.
_TIMES_COMMON_MISS = 5.0
_LEAST_FLANK = 0.01  # As a share of the peak's height.
_PLACEHOLDER = 100.0  # In typical deviations of y.
_TIMES_NEIGHBOURS = 5.0
_TIMES_NEIGHBOURS_ON_SUMMIT = 20.0


def find_failed_runs(inputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Mark the rows in which any target has failed. ``y`` has a column for each target."""
    # Equal rows are judged as one.
    _, firsts, inverse = np.unique(np.hstack([inputs, y]), True, True, axis=0)
    has_failed = np.zeros(len(firsts), dtype=bool)
    if len(firsts) >= _MIN_ROWS:
        distinct = ProcessInputs.of(inputs[firsts], weight[firsts] / weight[firsts].mean())
        for values in _summaries(y[firsts]):
            is_far = _find_in(distinct.observe(values[:, None], known_noise=None))
            if (
                is_far.any()
                and 0 < _LONG_TAIL * np.median(abs(values)) < abs(values[~is_far]).max()
            ):
                is_far &= ~_belongs_to_long_tail(distinct, values, is_far)
            has_failed |= is_far
    return has_failed[inverse.ravel()]


def _belongs_to_long_tail(
    inputs: ProcessInputs, values: np.ndarray, is_far: np.ndarray
) -> np.ndarray:
    """A function that spans decades is steep at its top, but its logarithm is not."""
    logarithms = np.arcsinh(values / np.median(abs(values)))
    is_far_in_logs = _find_in(inputs.observe(logarithms[:, None], known_noise=None))
    extreme = values[~is_far][abs(values[~is_far]).argmax()]
    is_in_reach = (values / extreme > 1 / _TAIL_REACH) & (values / extreme < _TAIL_REACH)
    return is_in_reach | (~is_far_in_logs & (abs(values) < _PLACEHOLDER))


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
    least_miss = max(_MIN_MISS, (_FEW_ROWS / n_rows) ** 2, _MIN_TIMES_USUAL_MISS * usual_miss)
    is_far = is_suspect & (abs(misses) > least_miss)
    if not is_far.any():
        return is_far

    # A peak need not follow the length scales of the rest, so plain distances count too.
    has_failed = is_far.copy()
    candidates = np.flatnonzero(is_far)
    y = rows.y[:, 0]
    for X in rows.X, rows.X / np.exp(np.mean(log_length_scales, axis=0)):
        _, nearest = KDTree(X).query(X[candidates], min(2 * n_inputs + 3, n_rows // 3))
        for row, rows_around in zip(candidates.tolist(), nearest, strict=True):
            neighbours = rows_around[rows_around != row]
            flank = _flank(row, neighbours, y, misses, is_far)
            if len(flank) or _is_in_rough_region(row, neighbours, y, misses, is_far):
                has_failed[[row, *flank]] = False
    return has_failed


def _flank(
    row: int, neighbours: np.ndarray, y: np.ndarray, misses: np.ndarray, is_far: np.ndarray
) -> np.ndarray:
    """Return the nearest neighbours of a far row, as long as they miss in the same direction."""
    unusual_miss = _TIMES_COMMON_MISS * np.quantile(abs(misses[~is_far]), _COMMON_SHARE)
    least_miss = max(unusual_miss, _LEAST_FLANK * abs(misses[row]))
    is_on_flank = np.sign(misses[row]) * misses[neighbours] > least_miss
    is_placeholder = (y[neighbours] == y[row]) & (abs(y[row]) > _PLACEHOLDER)
    is_on_flank &= ~is_placeholder
    n_exceptions = np.cumsum(~is_on_flank)
    return neighbours[is_on_flank & (n_exceptions <= 1)]


def _is_in_rough_region(
    row: int, neighbours: np.ndarray, y: np.ndarray, misses: np.ndarray, is_far: np.ndarray
) -> bool:
    """Tell whether the neighbours are hard to predict too. If they are extreme, less will do."""
    heights = np.sign(misses[row]) * y
    kept = neighbours[~is_far[neighbours]]
    is_on_summit = (heights[kept[:1]] >= np.quantile(heights, _COMMON_SHARE)).any()
    factor = _TIMES_NEIGHBOURS_ON_SUMMIT if is_on_summit else _TIMES_NEIGHBOURS
    return abs(misses[row]) < factor * abs(misses[kept]).max(initial=0)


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
    # Failures that lie together would vouch for each other.
    is_extreme = abs(rows.y[:, 0]) > _PLACEHOLDER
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
