"""AdamW and RAdam with decoupled weight decay, as torch defines them."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.dense import FIRST_MOMENT, GRADIENT, SECOND_MOMENT, VALUE
from sknest._kernels.simd import LANES, fill, load, maximum, minimum, sqrt, store, where_positive

SEGMENT = np.dtype(
    [
        ("start", np.int64),
        ("stop", np.int64),
        ("step", np.int64),  # The steps taken so far.
        ("rectify", np.int64),  # 1 for RAdam, and 0 for AdamW.
        ("n_out", np.int64),  # The shape of a matrix that takes Muon's steps, and otherwise zero.
        ("n_in", np.int64),
        ("rate", np.float64),
        ("decay", np.float64),
        ("beta1", np.float64),
        ("beta2", np.float64),
        ("epsilon", np.float64),
        ("l1_penalty", np.float64),
    ]
)
"""The range of ``params`` that holds one trainable tensor, and its optimiser's settings."""

Segment = Any
"""One element of an array of `SEGMENT`, whose fields a kernel reads as attributes."""

MIN_MOMENT = 1e-30  # The moments of a dead unit would decay into subnormal numbers, which are slow.


@taped
def clip_to_bounds(params: ndarray, bounds: ndarray) -> None:
    """Clip each parameter between the two rows of ``bounds``."""
    for k in range(0, bounds.shape[1], LANES):
        value = load(params, VALUE, k)
        low = load(bounds, 0, k)
        high = load(bounds, 1, k)
        store(params, VALUE, k, minimum(maximum(value, low), high))


@kernel
def flush_to_zero(mean: Any) -> Any:
    """Zero those values of a vector that are no larger in size than `MIN_MOMENT`."""
    return where_positive(maximum(mean, 0.0 - mean) - MIN_MOMENT, mean)


@kernel
def begin_step(segment: Segment, rate_factor: float) -> tuple[float, float, float, float]:
    """Count a step, and return its ``decay_factor``, ``rate``, ``root_factor`` and ``epsilon``.

    With the moments ``mean`` and ``square``, the step sets a value to
    ``value * decay_factor - rate * mean / (root_factor * sqrt(square) + epsilon)``.
    """
    segment.step += 1
    t = float(segment.step)
    beta2 = segment.beta2
    rate = rate_factor * segment.rate
    decay_factor = 1 - rate * segment.decay
    bias_correction = 1 - beta2**t
    rate /= 1 - segment.beta1**t
    if not segment.rectify:
        return decay_factor, rate, 1 / math.sqrt(bias_correction), segment.epsilon

    rho_limit = 2 / (1 - beta2) - 1
    rho = rho_limit - 2 * t * (1 - bias_correction) / bias_correction
    if rho <= 5:  # Too few steps to trust the variance: plain momentum.
        return decay_factor, rate, 0.0, 1.0
    rectifier = (rho - 4) * (rho - 2) * rho_limit / ((rho_limit - 4) * (rho_limit - 2) * rho)
    return decay_factor, rate * math.sqrt(rectifier * bias_correction), 1.0, segment.epsilon


@kernel
def update_range(
    params: ndarray,
    segment: Segment,
    start: int,
    stop: int,
    decay_factor: float,
    rate: float,
    root_factor: float,
    epsilon: float,
    threshold: float,
) -> None:
    """Take the step that `begin_step` describes, and then move towards zero by ``threshold``."""
    beta1 = segment.beta1
    beta2 = segment.beta2
    for k in range(start, stop, LANES):
        g = load(params, GRADIENT, k)
        mean = load(params, FIRST_MOMENT, k) * beta1 + g * (1 - beta1)
        square = load(params, SECOND_MOMENT, k) * beta2 + g * g * (1 - beta2)
        decayed = load(params, VALUE, k) * decay_factor
        value = decayed - mean * rate / (sqrt(square) * root_factor + epsilon)
        store(params, VALUE, k, value - minimum(maximum(value, -threshold), threshold))
        store(params, GRADIENT, k, fill(params, 0.0))
        store(params, FIRST_MOMENT, k, flush_to_zero(mean))
        store(params, SECOND_MOMENT, k, maximum(square, MIN_MOMENT))


@taped
def adam(params: ndarray, segments: ndarray, rate_factors: ndarray, step: int) -> None:
    """Take one step, at a factor times each segment's rate, and clear the gradients."""
    for index in range(len(segments)):
        segment = segments[index]
        rate_factor = rate_factors[step]
        decay_factor, rate, root_factor, epsilon = begin_step(segment, rate_factor)
        threshold = rate_factor * segment.rate * segment.l1_penalty
        start, stop = segment.start, segment.stop
        update_range(
            params, segment, start, stop, decay_factor, rate, root_factor, epsilon, threshold
        )
