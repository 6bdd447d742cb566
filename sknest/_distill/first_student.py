"""The size of the first student, before any pruning, and the least that pruning can reach."""

from typing import Any

import numpy as np

from sknest._data.columns.base import FEW_VALUES, ColumnSelection
from sknest._data.encoder import Encoder
from sknest._distill.pruning.column_options import MAX_COMMON_LEVELS
from sknest._distill.pruning.selection import WIDTHS
from sknest._distill.student import Student, StudentSpec, design
from sknest._model.ensemble import Ensemble
from sknest._model.monotone import Directions, alternating_directions
from sknest._solvers.base import Params
from sknest._training.text.learn import max_text_weights

_ACTIVATION_INIT = "zigzag"
_OVERSIZE = 1.5  # The first student's layers have about this many times the budget.
_MIN_WIDTH_FACTOR = 0.5  # Their width is at least this many times the budget's square root.
# The knots of one column. With many columns each has fewer, as pruning weighs them one by one.
_MIN_KNOTS = 9
_MAX_KNOTS = 65
_MAX_KNOTS_IN_ALL = 5000
_EMBEDDING_WIDTH = 4
_MAX_CHANNELS = 6
_CHANNELS_FACTOR = 0.7  # All the channels together, as a multiple of the budget's square root.
_LEVELS_PER_PARAMETER = 4  # Of a column with more levels than this allows, the rarest are left out.
_MIN_LEVELS = 1000


def student_spec(params: Params, ensemble: Ensemble) -> StudentSpec:
    """The network gets what the encoder's text leaves of ``max_parameters``.

    Raise ValueError if that is too few for the ensemble's columns and targets.
    """
    max_parameters = int(params["max_parameters"])
    encoder = ensemble.encoder
    spec = _spec(max(max_parameters - encoder.n_text_weights, 0), params, ensemble)
    if spec.max_parameters < _least_parameters(spec, encoder):
        least = max_parameters
        # A larger budget brings more channels, which a date needs room for.
        while least < (needed := _needed_with(least, params, ensemble)):
            least = needed
        raise ValueError(
            f"max_parameters must be at least {least} for this table; got {max_parameters}. That "
            "leaves room for only one column, so expect to need several hundred or more."
        )
    return spec


def _needed_with(max_parameters: int, params: Params, ensemble: Ensemble) -> int:
    encoder = ensemble.encoder
    for_network = _least_parameters(_spec(max_parameters, params, ensemble), encoder)
    if encoder.text is None:
        return for_network
    return for_network + max(max_text_weights(max_parameters), encoder.n_text_weights)


def _spec(max_parameters: int, params: Params, ensemble: Ensemble) -> StudentSpec:
    height = int(params["height"])
    # A monotone network's activation must not fall.
    activation_init = "relu" if params["monotonic_cst"] else _ACTIVATION_INIT
    n_channels = 0
    if height > 1:
        per_column = _CHANNELS_FACTOR * max_parameters**0.5 / max(len(ensemble.encoder.knots), 1)
        n_channels = int(np.clip(round(per_column), 1, _MAX_CHANNELS))
    return StudentSpec(
        max_parameters, ensemble.targets.n_outputs, height, activation_init, n_channels
    )


def _least_parameters(spec: StudentSpec, encoder: Encoder) -> int:
    """Count the narrowest network that reads whichever one column may turn out to matter most."""
    width = WIDTHS[0]
    sizes = np.full(encoder.own_width, width)
    sizes[np.flatnonzero(encoder.needs_knots)] += spec.n_channels * (width + 1)
    for column, n_levels in enumerate(encoder.own_n_levels, start=encoder.n_numbers):
        sizes[column] += n_levels if n_levels <= FEW_VALUES else min(n_levels, MAX_COMMON_LEVELS)
    by_table_column = np.bincount(encoder.sources[: encoder.own_width, 0], sizes)
    return int(by_table_column.max() + spec.count_beyond_first_layer(width, width))


def without_rarest_levels(encoder: Encoder, X: Any, spec: StudentSpec) -> Encoder:
    """Leave out the levels that the budget could never hold, so that no step has to train them."""
    max_levels = max(_LEVELS_PER_PARAMETER * spec.max_parameters, _MIN_LEVELS)
    levels = {}
    level_shares = {}
    for column, n_levels in enumerate(encoder.n_levels, start=encoder.n_numbers):
        if n_levels > max_levels:
            j = int(encoder.sources[column, 0])
            counts = np.bincount(X[:, column].astype(np.intp), minlength=n_levels + 1)[1:]
            commonest = np.argsort(-counts, kind="stable")[:max_levels]
            levels[j] = np.sort(commonest) + 1
            level_shares[j] = counts[commonest].sum() / max(counts.sum(), 1)
    if not levels:
        return encoder
    all_columns = set(encoder.sources[:, 0].tolist())
    return encoder.selected(ColumnSelection(all_columns, set(), levels, level_shares))


def first_student(
    spec: StudentSpec, encoder: Encoder, X: Any, monotonic_cst: list[int] | None, classifies: bool
) -> Student:
    """Return a student that reads every column of the encoded X, and has no weights yet."""
    n_knots = int(np.clip(_MAX_KNOTS_IN_ALL // max(len(encoder.knots), 1), _MIN_KNOTS, _MAX_KNOTS))
    knots = [_first_knots(row, n_knots) for row in encoder.knots] if spec.n_channels else []
    embedding_widths = [
        _first_embedding_width(X[:, column], n_levels, spec.max_parameters)
        for column, n_levels in enumerate(encoder.n_levels, start=encoder.n_numbers)
    ]

    n_inputs = encoder.n_numbers + len(knots) * spec.n_channels + sum(embedding_widths)
    sizes = n_inputs * WIDTHS + spec.count_beyond_first_layer(WIDTHS, WIDTHS)
    by_size = np.abs(sizes - _OVERSIZE * spec.max_parameters).argmin()
    by_root = np.abs(WIDTHS - _MIN_WIDTH_FACTOR * spec.max_parameters**0.5).argmin()
    hidden_layer_sizes = (int(WIDTHS[max(by_size, by_root)]),) * 2

    numbers = encoder.directions(monotonic_cst)
    # The logit of the first class falls as that of the second rises.
    outputs = -alternating_directions(spec.n_outputs) if classifies else np.ones(spec.n_outputs)
    all_constrained = bool(numbers.all()) and not encoder.n_levels
    directions = Directions.choose(numbers, hidden_layer_sizes, outputs, all_constrained)
    architecture = design(spec, encoder, knots, embedding_widths, hidden_layer_sizes, directions)
    return Student(encoder, architecture, weights={})


def _first_embedding_width(codes: np.ndarray, n_levels: int, max_parameters: int) -> int:
    """Narrowing a table loses much. So one starts narrow if most of its levels are needed."""
    shares = np.bincount(codes.astype(np.intp))[1:] / (np.count_nonzero(codes) or 1)
    # The sum of the squared shares is one over the effective number of levels.
    affordable = max(int(max_parameters * (shares**2).sum()), 1)
    return min(n_levels, affordable, _EMBEDDING_WIDTH)


def _first_knots(quantiles: np.ndarray, n_knots: int) -> np.ndarray:
    distinct = np.unique(quantiles)
    if len(distinct) <= n_knots:
        return distinct
    return np.unique(quantiles[np.linspace(0, len(quantiles) - 1, n_knots).round().astype(int)])
