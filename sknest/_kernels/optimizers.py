"""AdamW and RAdam with decoupled weight decay, as torch defines them, and Muon."""

import math

import numpy as np
from numpy import ndarray

from sknest._kernels.dense import GRADIENT, MEAN, SQUARE, VALUE
from sknest._kernels.jit import Record, inlined, kernel
from sknest._kernels.muon import orthogonal_step
from sknest._kernels.simd import LANES, fill, load, maximum, minimum, sqrt, store, where_positive

SEGMENT = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "step", "rectify", "n_out", "n_in")]
    + [(name, np.float64) for name in ("rate", "decay", "beta1", "beta2", "epsilon", "shrink")]
)
"""The stretch of ``params`` that holds one trainable tensor, and its optimiser's settings.

``n_out`` and ``n_in`` are the shape of a matrix that takes Muon's steps, and otherwise zero.
"""

_TINY = 1e-30


@inlined
def _muon(params: ndarray, segment: Record, scratch: ndarray, rate: float) -> None:
    for k in range(segment.start, segment.stop, LANES):
        fresh = load(params, GRADIENT, k) * (1 - segment.beta1)
        mean = load(params, MEAN, k) * segment.beta1 + fresh
        store(params, MEAN, k, where_positive(maximum(mean, 0.0 - mean) - _TINY, mean))
        store(params, GRADIENT, k, mean * segment.beta1 + fresh)
    orthogonal_step(params, segment, scratch, rate)


@kernel
def project(params: ndarray, bounds: ndarray) -> None:
    """Clip each parameter to the two rows of ``bounds``, which is empty if there are none."""
    for k in range(0, bounds.shape[1], LANES):
        value, low, high = load(params, VALUE, k), load(bounds, 0, k), load(bounds, 1, k)
        store(params, VALUE, k, minimum(maximum(value, low), high))


@kernel
def update(params: ndarray, segments: ndarray, scratch: ndarray, factor: float) -> None:
    """Take one step, at ``factor`` times each segment's rate, and clear the gradients."""
    for index in range(len(segments)):
        segment = segments[index]
        segment.step += 1
        beta1, beta2, epsilon = segment.beta1, segment.beta2, segment.epsilon
        t, rate = float(segment.step), factor * segment.rate
        if segment.n_out:
            _muon(params, segment, scratch, rate)
            continue
        shrink = rate * segment.shrink
        keep, correction = 1 - rate * segment.decay, 1 - beta2**t
        rate, adapt = rate / (1 - beta1**t), 1 / math.sqrt(correction)
        if segment.rectify:
            limit = 2 / (1 - beta2) - 1
            rho = limit - 2 * t * (1 - correction) / correction
            if rho > 5:
                rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
                rate, adapt = rate * math.sqrt(rectifier * correction), 1.0
            else:  # Too few steps to trust the variance: plain momentum.
                adapt, epsilon = 0.0, 1.0
        for k in range(segment.start, segment.stop, LANES):
            g = load(params, GRADIENT, k)
            mean = load(params, MEAN, k) * beta1 + g * (1 - beta1)
            square = load(params, SQUARE, k) * beta2 + g * g * (1 - beta2)
            change = mean * rate / (sqrt(square) * adapt + epsilon)
            value = load(params, VALUE, k) * keep - change
            store(params, VALUE, k, value - minimum(maximum(value, -shrink), shrink))
            store(params, GRADIENT, k, fill(params, 0.0))
            # The moments of a dead unit would decay into subnormal numbers, which are slow.
            store(params, MEAN, k, where_positive(maximum(mean, 0.0 - mean) - _TINY, mean))
            store(params, SQUARE, k, maximum(square, _TINY))
