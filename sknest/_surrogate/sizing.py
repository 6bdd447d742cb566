"""Set the sizes of the parts of the error bars.

The constants were fitted for the log predictive density on test functions, with a penalty on any
design that the 95% band covered too little. Those for hidden waves and losers rest on a few cases.
"""

from dataclasses import replace

import numpy as np

from sknest._surrogate.points import Points
from sknest._surrogate.posterior import Disagreement, ProcessPosterior
from sknest._surrogate.votes import Ranking

# These multiply standard deviations.
PROCESS_GAIN = 1.35
_MEMBER_GAIN = 0.1
_GAIN_BETWEEN_LEVELS = 17.0
_HIDDEN_GAIN = 0.25

# A weight falls as such a power of a predictor's error.
_POWER_BETWEEN_LEVELS = 0.43
_POWER_OF_LOSERS = 0.5

_MAX_LEVELS_THAT_HIDE = 8
_SHARE_OF_LOSERS = 0.4  # Of the winner's own error.
_MAX_SPARSITY_FOR_LOSERS = 0.03


def weights_in_error_bars(ranking: Ranking, points: Points) -> np.ndarray:
    """The fewer the points, the less the ranking can be trusted, so the more even these are."""
    return ranking.shares(power=6 / (1 + 56 * points.sparsity))


def size_disagreement(ranking: Ranking, points: Points, projection: np.ndarray) -> Disagreement:
    # On few points, all members make the same mistake. And a few members may agree by chance.
    gain = 0.55 + 18 * points.X.shape[1] ** 0.15 / points.effective_count
    for_few_members = 1 + 12 / len(ranking.members) ** 2
    weights = gain**2 * weights_in_error_bars(ranking, points)
    between_levels = _GAIN_BETWEEN_LEVELS**2 * ranking.shares(_POWER_BETWEEN_LEVELS)

    on_probes = np.array([each.on_probes for each in ranking.everyone])
    differences = on_probes - np.tensordot(ranking.votes, on_probes, axes=1)
    mean_squares = np.square(differences).mean(axis=2)
    return Disagreement(
        projection=projection,
        weights=for_few_members * weights + _weights_of_losers(ranking, points, mean_squares),
        weights_between_levels=for_few_members * between_levels,
        mean_squares=mean_squares,
        grid_columns=tuple(points.grid_levels),
        grid_levels=tuple(points.grid_levels.values()),
        hidden_waves=_hidden_waves(points, projection),
    )


def _hidden_waves(points: Points, projection: np.ndarray) -> np.ndarray:
    """On a few levels, a wavy function may look like a parabola, and then all members agree.

    As for a truncated series, the error is taken to be about as large as the last two terms of the
    polynomial through a column's mean effects. A straight line is trusted.
    """
    scores = points.y @ projection.T
    sizes = np.zeros((len(points.grid_levels), len(projection)))
    for size, (column, levels) in zip(sizes, points.grid_levels.items(), strict=True):
        if len(levels) <= _MAX_LEVELS_THAT_HIDE:
            means = [scores[points.X[:, column] == level].mean(axis=0) for level in levels]
            polynomials, _ = np.linalg.qr(
                np.vander(np.linspace(-1, 1, len(levels)), increasing=True)
            )
            last_terms = polynomials[:, max(len(levels) - 2, 2) :].T @ means
            size[:] = _HIDDEN_GAIN * len(levels) ** 0.5 * np.linalg.norm(last_terms, axis=0)
    return sizes


def _weights_of_losers(ranking: Ranking, points: Points, mean_squares: np.ndarray) -> np.ndarray:
    """On many points, one predictor may take all the weight. The others still show where the
    function is hard, so their distances count too, scaled down to the winner's own error."""
    own_error = ranking.votes @ [each.own_error for each in ranking.everyone]
    ratios = own_error / np.maximum(mean_squares, own_error + np.finfo(float).tiny)
    shares = ranking.shares(_POWER_OF_LOSERS) * (1 - ranking.votes)
    # On few points, leave-one-out errors are too erratic for this.
    amount = _SHARE_OF_LOSERS * max(1 - points.sparsity / _MAX_SPARSITY_FOR_LOSERS, 0)
    return amount * ratios.min(axis=1, initial=1) * shares / (shares.sum() + np.finfo(float).tiny)


def size_processes(
    processes: list[ProcessPosterior], ranking: Ranking, points: Points
) -> list[ProcessPosterior]:
    """Give each process that competes with the members its weight, and their part.

    The members' own posteriors would be too large to store, so they take the process's shape. So
    does whatever they took for noise, but the process did not.
    """
    weights = weights_in_error_bars(ranking, points)
    variances = [
        _MEMBER_GAIN**2 * member.posterior_variance + (member.noise - ranking.noise).clip(min=0)
        for member in ranking.members
    ]
    gain = float(PROCESS_GAIN * np.sqrt(weights[-1]))
    return [
        replace(process, gain=gain, members_variance=float(variance))
        for process, variance in zip(processes, weights[:-1] @ variances, strict=True)
    ]
