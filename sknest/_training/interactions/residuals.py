"""What no column explains on its own. An interaction is worth having if it explains some of it."""

import numpy as np

_N_BINS = 16
_PRIOR_ROWS = 20.0  # A bin's mean is drawn towards zero, as if by this many rows.
# Each pass takes this share of a column's effect, so that the first column does not take it all.
_STEP_SIZES = 0.3, 0.5, 0.7
_MAX_TARGETS = 10


def bin_edges(values: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut values into about equal bins. Return the two neighbouring values around each cut.

    A value that fills a bin or more gets one to itself.
    """
    distinct, counts = np.unique(values, return_counts=True)
    # Each value goes where the middle of its rows lies.
    bins = (counts.cumsum() - counts / 2) * n_bins // len(values)
    cuts = np.flatnonzero(np.diff(bins))
    return distinct[cuts], distinct[cuts + 1]


def as_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return each value's bin, counted from 0."""
    lower_values, _ = bin_edges(values, n_bins)
    return np.searchsorted(lower_values, values)


def few_targets(targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Reduce (n_rows, n_targets) to a few random mixtures of the columns, if there are many."""
    if targets.shape[1] <= _MAX_TARGETS:
        return targets
    return targets @ rng.normal(size=(targets.shape[1], _MAX_TARGETS))


def additive_residuals(
    numbers: np.ndarray, codes: np.ndarray, targets: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Backfit a step function of each column, and return what is left, as (n_targets, n_rows).

    ``numbers``, ``codes`` and ``targets`` have a row for each sample, and the weights a mean of 1.
    """
    columns = [as_bins(column, _N_BINS) for column in numbers.T] + list(codes.T.astype(np.intp))
    sizes = [np.bincount(bins, weight) + _PRIOR_ROWS for bins in columns]
    residuals = (targets - np.average(targets, axis=0, weights=weight)).T.copy()
    for step_size in _STEP_SIZES:
        for bins, size in zip(columns, sizes, strict=True):
            for residual in residuals:
                residual -= (step_size * np.bincount(bins, weight * residual) / size)[bins]
    return residuals
