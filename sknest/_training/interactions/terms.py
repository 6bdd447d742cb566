"""Choose a member's terms, from its own training rows alone."""

import numpy as np
import torch

from sknest._data.derived import MIN_ROWS
from sknest._model.parts.inputs import Embeddings
from sknest._model.parts.statistics import targets_to_average
from sknest._model.parts.terms import N_OPERANDS, TermActivations, operand_values
from sknest._rows.distinct_rows import first_copies
from sknest._rows.subset import RowSubset
from sknest._training.interactions.residuals import additive_residuals, few_targets
from sknest._training.members.net import Net

_MAX_ROWS = 4096
_MAX_CANDIDATES = 400
_SHORTLIST_FACTOR = 4  # So many candidates for each term go on to the greedy selection.
_N_BINS = 16
_STEP_SIZE = 0.7  # The share of a chosen term's effect that is taken out of the residuals.
_MAX_SPREAD_RATIO = 8.0  # Of two operands. Beyond it, their sum is just the larger one.
# If two operands cancel to less than this share of their spread, the rest is mostly rounding.
_MIN_REMAINDER = 2e-3
_MIN_KNOT_GAP = 0.02  # In deviations of the term. A steeper ramp would magnify rounding.


def choose_terms(net: Net, train: RowSubset) -> None:
    """Set the coefficients and the knots of a member's terms, unless it has trained before."""
    part = net.architecture.find(TermActivations)
    if part is None or net.history:
        return
    built = net.module_.terms
    rng = np.random.default_rng(net.module__seed)
    distinct_rows = train.index[first_copies(train.data, train.index)]
    n_rows = min(len(distinct_rows), _MAX_ROWS) // _N_BINS * _N_BINS
    if n_rows < MIN_ROWS * _N_BINS:
        return
    X, y, weight = train.data.dense(rng.choice(distinct_rows, n_rows, replace=False))
    weight = weight / weight.mean()

    operands = np.array([operand_values(built, X, k) for k in range(part.operand_units.size)])
    coefficients, values = _draw_candidates(operands, part.operand_units.ravel(), rng)
    chosen = _select(values, _residuals(net, X, y, weight, rng), weight, part.n_terms)

    n_chosen = len(chosen)
    built.coefficients[:n_chosen] = torch.from_numpy(coefficients[chosen])
    built.knots[:n_chosen] = torch.from_numpy(_knots(values[chosen], part.n_knots))


def _residuals(
    net: Net, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    architecture = net.architecture
    embeddings = architecture.find(Embeddings)
    codes = X[:, embeddings.columns if embeddings else []]
    targets = few_targets(targets_to_average(y, net.loss, len(net.classes_)), rng)
    return additive_residuals(X[:, : architecture.n_numbers], codes, targets, weight)


def _draw_candidates(
    operands: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw sums and differences of two values, or of two logarithms, in the table's own units.

    Return their coefficients, as (n_candidates, n_operands), and their values, as (n_candidates,
    n_rows). Each is scaled to a deviation of 1.
    """
    deviations = operands.std(axis=1)
    spreads = deviations * units
    first, second = np.triu_indices(len(operands), k=1)
    is_candidate = (
        (first % N_OPERANDS == second % N_OPERANDS)
        & (spreads[first] / _MAX_SPREAD_RATIO < spreads[second])
        & (spreads[second] / _MAX_SPREAD_RATIO < spreads[first])
    )
    pairs = np.flatnonzero(is_candidate)
    drawn = rng.choice(2 * len(pairs), min(2 * len(pairs), _MAX_CANDIDATES), replace=False)
    first = first[pairs[drawn // 2]]
    second = second[pairs[drawn // 2]]
    factors = np.where(drawn % 2, -1.0, 1.0) * (units[second] / units[first])

    operands = operands.astype(np.float32)
    values = operands[first] + factors[:, None].astype(np.float32) * operands[second]
    term_deviations = values.std(axis=1)
    kept = np.flatnonzero(term_deviations > _MIN_REMAINDER * deviations[first])

    coefficients = np.zeros((len(drawn), len(operands)))
    coefficients[np.arange(len(drawn)), first] = 1
    coefficients[np.arange(len(drawn)), second] = factors
    scales = term_deviations[kept, None]
    return coefficients[kept] / scales, values[kept] / scales


def _select(values: np.ndarray, residuals: np.ndarray, weight: np.ndarray, count: int) -> list[int]:
    """Take in turn the candidate whose bins explain most of what the earlier ones have left."""
    n_candidates, n_rows = values.shape
    # The rows of each bin, as (n_candidates, n_bins, rows in a bin).
    binned_rows = values.argsort(axis=1).reshape(n_candidates, _N_BINS, n_rows // _N_BINS)
    weighted = (residuals * weight).astype(np.float32)

    def gains(rows: np.ndarray) -> np.ndarray:
        bin_sums = np.array([target.take(rows).sum(axis=2) for target in weighted])
        return (bin_sums**2).sum(axis=(0, 2))

    shortlist = np.argsort(-gains(binned_rows), kind="stable")[: _SHORTLIST_FACTOR * count]
    binned_rows = binned_rows[shortlist]
    chosen: list[int] = []
    for _ in range(min(count, len(shortlist))):
        remaining_gains = gains(binned_rows)
        remaining_gains[chosen] = -1
        best = int(remaining_gains.argmax())
        chosen.append(best)
        rows = binned_rows[best]
        for target in weighted:
            means = target[rows].sum(axis=1, keepdims=True) / weight[rows].sum(axis=1)[:, None]
            target[rows] -= _STEP_SIZE * means * weight[rows]
    return shortlist[chosen].tolist()


def _knots(values: np.ndarray, n_knots: int) -> np.ndarray:
    """Return each term's quantiles, from its third lowest value to its third highest."""
    ranks = np.linspace(MIN_ROWS - 1, values.shape[1] - MIN_ROWS, n_knots).round().astype(int)
    knots = np.sort(values, axis=1)[:, ranks].astype(np.float64)
    for k in range(1, n_knots):
        is_too_close = knots[:, k] - knots[:, k - 1] < _MIN_KNOT_GAP
        knots[is_too_close, k] = knots[is_too_close, k - 1]
    return knots
