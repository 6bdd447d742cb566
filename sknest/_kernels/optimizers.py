"""AdamW and RAdam with decoupled weight decay, as torch defines them."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from sknest._kernels.dense import GRADIENT, MEAN, SQUARE, VALUE
from sknest._kernels.jit import Record, kernel, taped
from sknest._kernels.simd import LANES, fill, load, maximum, minimum, sqrt, store, where_positive

SEGMENT = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "step", "rectify", "n_out", "n_in")]
    + [(name, np.float64) for name in ("rate", "decay", "beta1", "beta2", "epsilon", "shrink")]
)
"""The stretch of ``params`` that holds one trainable tensor, and its optimiser's settings.

``n_out`` and ``n_in`` are the shape of a matrix that takes Muon's steps, and otherwise zero.
"""

TINY = 1e-30


@taped
def project(params: ndarray, bounds: ndarray) -> None:
    """Clip each parameter to the two rows of ``bounds``, which is empty if there are none."""
    for k in range(0, bounds.shape[1], LANES):
        value, low, high = load(params, VALUE, k), load(bounds, 0, k), load(bounds, 1, k)
        store(params, VALUE, k, minimum(maximum(value, low), high))


@kernel
def without_tiny(mean: Any) -> Any:
    """The moments of a dead unit would decay into subnormal numbers, which are slow."""
    return where_positive(maximum(mean, 0.0 - mean) - TINY, mean)


@kernel
def advance(segment: Record, factor: float) -> tuple[float, float, float, float]:
    """Count a step, which is ``value * keep - rate * mean / (adapt * sqrt(square) + epsilon)``."""
    segment.step += 1
    t, rate, beta2 = float(segment.step), factor * segment.rate, segment.beta2
    keep, correction = 1 - rate * segment.decay, 1 - beta2**t
    rate /= 1 - segment.beta1**t
    if not segment.rectify:
        return keep, rate, 1 / math.sqrt(correction), segment.epsilon
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * (1 - correction) / correction
    if rho <= 5:  # Too few steps to trust the variance: plain momentum.
        return keep, rate, 0.0, 1.0
    rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
    return keep, rate * math.sqrt(rectifier * correction), 1.0, segment.epsilon


@kernel
def adam_stretch(
    params: ndarray, segment: Record, start: int, stop: int, keep: float, rate: float,
    adapt: float, epsilon: float, shrink: float,
) -> None:  # fmt: skip
    beta1, beta2 = segment.beta1, segment.beta2
    for k in range(start, stop, LANES):
        g = load(params, GRADIENT, k)
        mean = load(params, MEAN, k) * beta1 + g * (1 - beta1)
        square = load(params, SQUARE, k) * beta2 + g * g * (1 - beta2)
        value = load(params, VALUE, k) * keep - mean * rate / (sqrt(square) * adapt + epsilon)
        store(params, VALUE, k, value - minimum(maximum(value, -shrink), shrink))
        store(params, GRADIENT, k, fill(params, 0.0))
        store(params, MEAN, k, without_tiny(mean))
        store(params, SQUARE, k, maximum(square, TINY))


@taped
def adam(params: ndarray, segments: ndarray, factors: ndarray, step: int) -> None:
    """Take one step, at a factor times each segment's rate, and clear the gradients."""
    for index in range(len(segments)):
        each, factor = segments[index], factors[step]
        keep, rate, adapt, epsilon = advance(each, factor)
        shrink = factor * each.rate * each.shrink
        adam_stretch(params, each, each.start, each.stop, keep, rate, adapt, epsilon, shrink)
