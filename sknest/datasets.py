"""Synthetic data."""

import warnings
from numbers import Integral

with warnings.catch_warnings():  # Some dependencies add warning filters as they load.
    import numpy as np
    from sklearn.utils import check_scalar

    from sknest._utils.seeds import local_random_state

__all__ = ["make_spiral"]

_NOISE_RADIUS = 0.005
_MAX_SAMPLES = 10**8


def make_spiral(
    n_samples: int = 10_000,
    *,
    half_turns: int = 30,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate the two interleaved Archimedean spirals of the NestNet paper.

    This is the data of Section 3.1 of [1]_. Arm ``i`` is ``r = i + theta / pi``, scaled into the
    unit square. Each point is drawn uniformly along an arm's length, and then moved uniformly
    within a disc of radius 0.005.

    Parameters
    ----------
    n_samples : int, default=10_000
        The total number of points, at most ``10**8``. Each arm gets half of them.
    half_turns : int, default=30
        The number of half turns of each arm, from 1 to 47. The paper uses 30. Fewer make the task
        easier, and at 47 the arms nearly touch.
    random_state : int, RandomState or None, default=None
        Seeds the points. Pass an integer for reproducible output.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The points, in random order.
    y : ndarray of shape (n_samples,)
        The arm of each point, 0 or 1.

    See Also
    --------
    sknest.presets.paper : The parameters with which the paper fits this data.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.datasets import make_spiral
    >>> X, y = make_spiral(1000, random_state=0)
    >>> X.shape, int(y.sum())
    ((1000, 2), 500)
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1, max_val=_MAX_SAMPLES)
    check_scalar(half_turns, "half_turns", Integral, min_val=1, max_val=47)
    rng = local_random_state(random_state)
    y = rng.permutation(n_samples) % 2
    angles = np.linspace(0, half_turns * np.pi, 100_000)
    points = np.empty(n_samples, dtype=complex)  # The point (a, b) is the number a + bi.
    for arm in 0, 1:
        curve = (arm + angles / np.pi) * np.exp(1j * angles) / (2 * half_turns + 4)
        arc_lengths = np.cumsum(np.abs(np.diff(curve, prepend=curve[0])))
        drawn_lengths = rng.uniform(0, arc_lengths[-1], np.sum(y == arm))
        points[y == arm] = np.interp(drawn_lengths, arc_lengths, curve)
    squared_radii, turns = rng.uniform(size=(2, n_samples))
    points += _NOISE_RADIUS * np.sqrt(squared_radii) * np.exp(2j * np.pi * turns)
    return np.column_stack([points.real, points.imag]) + 0.5, y
