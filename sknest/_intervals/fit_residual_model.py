"""Learn a `ResidualModel` from the errors on held-out rows."""

from itertools import pairwise

import numpy as np
from scipy import sparse, special

from sknest._data.derived import FEWEST_ROWS
from sknest._data.rounding import without_rounding
from sknest._intervals.residual_model import ResidualModel
from sknest._rows import distinct_rows

N_PARTS = 5
_KNOT_LEVELS, _MOST_LEVELS = np.linspace(0.005, 0.995, 5), 24
_MOST_STEPS, _PATIENCE, _RATE = 40, 6, 0.7
_PRIOR_ROWS = 10.0  # A knot's height is drawn towards zero, as if by this many rows.
_FAR = 15.0  # An error of more scales than this pulls no harder.
_ROWS_PER_SHAPE, _MOST_SHAPES = 500, 3
_LOGITS = np.linspace(-8, 8, 161)
_LEAST_STEP = 0.5  # Rows of little weight have almost one level, and would give a tail any slope.


def fit_residual_model(
    features: dict[int, np.ndarray], first_code: int, errors: np.ndarray, weight: np.ndarray,
    parts: np.ndarray, is_first: np.ndarray, worth: float,
) -> ResidualModel:  # fmt: skip
    """Each row's error is measured in a scale that was learned on the other ``parts``.

    Groups and uneven weights make a row worth less than an independent one. Nothing that
    is stored rests on fewer than three different rows: ``is_first`` is false for a row's copies.
    """
    found = {j: _knots(values[is_first], j >= first_code) for j, values in features.items()}
    knots = {j: each for j, each in found.items() if len(each) > 1}
    logs, heights, weight = np.zeros(len(errors)), {}, weight / weight.mean()
    if knots and (typical := np.quantile(np.abs(errors), 0.75) or np.abs(errors).max()):
        basis = sparse.hstack([_hats(features[j], each) for j, each in knots.items()], format="csr")
        has_enough_rows = (basis[is_first] > 0).sum(axis=0) >= FEWEST_ROWS
        basis = sparse.csr_array(basis * has_enough_rows)  # The other knots keep a height of zero.
        edges = np.cumsum([0, *map(len, knots.values())])
        logs, flat = _boost(basis, edges, np.abs(errors) / typical, weight, parts)
        pieces = (flat[start:stop] for start, stop in pairwise(edges))
        heights = {j: piece for j, piece in zip(knots, pieces, strict=True) if piece.any()}
    n_rows = max(round(worth * len(errors)), 1)
    n_shapes = int(np.clip(n_rows // _ROWS_PER_SHAPE, 1, _MOST_SHAPES)) if heights else 1
    shapes, scaled = np.array_split(np.argsort(logs), n_shapes), errors * np.exp(-logs)
    quantiles = [_quantiles(scaled[rows], weight[rows], is_first[rows], worth) for rows in shapes]
    return ResidualModel(
        features=tuple(heights),
        knots=tuple(knots[j] for j in heights),
        heights=tuple(heights.values()),
        centres=np.sort([logs[rows].mean() for rows in shapes]),
        logits=_LOGITS,
        quantiles=np.array(quantiles),
        n_rows=n_rows // n_shapes,
    )


def _knots(values: np.ndarray, is_code: bool) -> np.ndarray:
    """The commonest levels have the lowest codes, and the others share the last knot."""
    if is_code:
        return np.arange(min(values.max(), _MOST_LEVELS) + 1.0)
    values = without_rounding(values)
    allowed = distinct_rows.shared_values(values)
    gaps = np.abs(allowed[:, None] - np.quantile(values, _KNOT_LEVELS))
    return np.unique(allowed[gaps.argmin(axis=0)]) if len(allowed) else allowed


def _hats(values: np.ndarray, knots: np.ndarray) -> sparse.csr_array:
    """Return the matrix that interpolates heights at the knots."""
    place = np.interp(values, knots, np.arange(len(knots)))
    left = np.minimum(place.astype(np.intp), len(knots) - 2)
    shares, columns = np.column_stack([left + 1 - place, place - left]), left[:, None] + [0, 1]
    entries = shares.ravel(), columns.ravel(), 2 * np.arange(len(values) + 1)
    return sparse.csr_array(entries, shape=(len(values), len(knots)))


def _boost(
    basis: sparse.csr_array, edges: np.ndarray, sizes: np.ndarray, weight: np.ndarray,
    parts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Fit the logarithm of the mean size by the gamma deviance, one clue at each step.

    There is a model without each part, and all stop where the parts that they lack are fitted best.
    Returns each row's logarithm from the model that lacks it, and the models' mean heights.
    """
    trained = (parts[:, None] != np.arange(N_PARTS)) * weight[:, None]
    shares, rows = trained / trained.sum(axis=0).clip(min=1e-12), np.arange(len(sizes))
    transposed, counts = basis.T.tocsr(), np.diff(edges)
    mass, owners = transposed @ trained + _PRIOR_ROWS, np.arange(len(counts)).repeat(counts)
    heights, level, trials = np.zeros(mass.shape), np.zeros(N_PARTS), []
    for step in range(_MOST_STEPS):
        logs = basis @ heights
        ratios = sizes[:, None] * np.exp(-logs - level)
        ratio, log = ratios[rows, parts], (logs + level)[rows, parts]
        loss = weight @ (log + ratio.clip(max=_FAR) + _FAR * np.log(ratio.clip(min=_FAR) / _FAR))
        trials.append((loss, step, logs[rows, parts], heights.mean(axis=1)))
        if step - min(trials)[1] >= _PATIENCE:
            break
        ratios = ratios.clip(max=_FAR)
        mean = (shares * ratios).sum(axis=0).clip(min=1e-3)
        pulls, level = ratios / mean - 1, level + np.log(mean)
        moves = (sums := transposed @ (trained * pulls)) / mass
        # Less what so many knots would gain by chance.
        by_chance = counts[:, None] * (shares * trained * pulls**2).sum(axis=0)
        gains = np.add.reduceat(moves * sums, edges[:-1]) - by_chance
        heights = heights + _RATE * moves.clip(max=2) * (owners[:, None] == gains.argmax(axis=0))
    return min(trials)[2:]


def _quantiles(
    values: np.ndarray, weight: np.ndarray, is_first: np.ndarray, worth: float
) -> np.ndarray:
    """A new value lies below the i-th of n with probability i / (n + 1).

    Only the means of three neighbouring rows are used. Past the outermost, the tails are logistic.
    """
    order = np.argsort(values)
    weight = worth * weight[order] / weight.mean()
    levels = (weight.cumsum() + (1 - weight) / 2) / (weight.sum() + 1)
    block = distinct_rows.blocks(is_first[order])
    logits = distinct_rows.block_means(special.logit(levels), block)
    means = distinct_rows.block_means(values[order], block)
    slopes = np.full(2, values.std(ddof=1) * np.sqrt(3) / np.pi)
    if len(means) > 1:
        slopes = (np.diff(means) / np.diff(logits).clip(min=_LEAST_STEP))[[0, -1]]
    beyond = _LOGITS - _LOGITS.clip(logits[0], logits[-1])
    tails = beyond * np.where(beyond < 0, *slopes)
    return np.maximum.accumulate(np.interp(_LOGITS, logits, means) + tails)
