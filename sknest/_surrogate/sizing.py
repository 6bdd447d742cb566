"""Set the sizes of the parts of the error bars.

The constants were fitted for the log predictive density on test functions, with a penalty on any
design that the 95% band covered too little.
"""

from dataclasses import replace

import numpy as np

from sknest._surrogate.posterior import Disagreement, ProcessPosterior
from sknest._surrogate.points import Points
from sknest._surrogate.votes import Ranking

# These multiply standard deviations.
PROCESS_GAIN = 1.25
_MEMBER_GAIN = 0.25
_GAIN_BETWEEN_LEVELS = 14.0
_POWER_BETWEEN_LEVELS = 0.45


def weights_in_error_bars(ranking: Ranking, points: Points) -> np.ndarray:
    """The fewer the points, the less the ranking can be trusted, so the more even these are."""
    return ranking.shares(power=4.6 / (1 + 48 * points.sparsity))


def size_disagreement(ranking: Ranking, points: Points, projection: np.ndarray) -> Disagreement:
    gain = 0.45 + 12 * points.sparsity  # On few points, all members make the same mistake.
    on_probes = np.array([each.on_probes for each in ranking.everyone])
    differences = on_probes - np.tensordot(ranking.votes, on_probes, axes=1)
    return Disagreement(
        projection=projection,
        weights=gain**2 * weights_in_error_bars(ranking, points),
        weights_between_levels=_GAIN_BETWEEN_LEVELS**2 * ranking.shares(_POWER_BETWEEN_LEVELS),
        mean_squares=np.square(differences).mean(axis=2),
        grid_columns=tuple(points.grid_levels),
        grid_levels=tuple(points.grid_levels.values()),
    )


def size_processes(
    processes: list[ProcessPosterior], ranking: Ranking, points: Points
) -> list[ProcessPosterior]:
    """Set the gain of each process that competes with the members.

    The members' own posteriors would be too large to store, so they take the process's shape. So
    does whatever they took for noise, but the process did not.
    """
    weights = weights_in_error_bars(ranking, points)
    variances = [
        _MEMBER_GAIN**2 * member.posterior_variance + (member.noise - ranking.noise).clip(min=0)
        for member in ranking.members
    ]
    of_members = weights[:-1] @ variances / ranking.process.posterior_variance
    gains = np.sqrt(weights[-1] * PROCESS_GAIN**2 + of_members).tolist()
    return [replace(each, gain=gain) for each, gain in zip(processes, gains, strict=True)]
