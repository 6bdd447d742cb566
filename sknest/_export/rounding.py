"""Refuse to export a model whose predictions turn on the last digit of a sine or a logarithm.

Releases up to 0.2 gave values that differ by rounding their own knots and codes. An ONNX runtime
or a C program adds and multiplies as NumPy does, but rounds those two functions in its own way.
"""

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.ensemble import Ensemble
from sknest._model.parts.inputs import FeatureActivations

_ROUNDING = 1e-12  # Encoded values that are closer than this differ only by rounding.


def check_rounding(ensemble: Ensemble, names: list[str], form: str) -> None:
    """Raise ValueError for such a model. ``form`` is what it is to be exported as."""
    encoder = ensemble.encoder
    exact_ranges = _exact_ranges(encoder)
    for column, value in _jumps(ensemble):
        if abs(value) >= exact_ranges[column]:
            raise ValueError(
                f"{form} would not predict as this model does. In column "
                f"{names[encoder.sources[column, 0]]!r}, the model tells apart values that differ "
                "only by rounding, as sknest did up to 0.2. Refit it with this release, and export "
                "that."
            )


def _exact_ranges(encoder: Encoder) -> np.ndarray:
    """Return, for each column with knots, the size below which its encoding is plain arithmetic."""
    ranges = np.zeros(len(encoder.knots))
    for _, numbers, first in encoder.numbers_with_knots():
        count = len(numbers.quantiles)
        is_compressed = len(numbers.linear_range) > 0  # Beyond that range, by a logarithm.
        ranges[first : first + count] = numbers.linear_range[:count] if is_compressed else np.inf
    return ranges


def _jumps(ensemble: Ensemble) -> list[tuple[int, float]]:
    """List each column and encoded training value at which a member's output jumps."""
    jumps: list[tuple[int, float]] = []
    for member in ensemble.members:
        features = member.architecture.find(FeatureActivations)
        if features is not None:
            gaps = np.diff(features.knots)
            columns, ramps = np.nonzero((gaps > 0) & (gaps < _ROUNDING))
            jumps += zip(columns, features.knots[columns, ramps], strict=True)

    derived = ensemble.encoder.derived
    knots = ensemble.encoder.knots
    for column, edges in zip(derived.value_columns, derived.edges, strict=True):
        is_on_a_value = np.abs(edges[:, None] - knots[column]).min(axis=1) < _ROUNDING
        jumps += [(column, edge) for edge in edges[is_on_a_value]]
    return jumps
