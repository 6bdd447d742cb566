"""Choose a side for a value that lies on a knot of its column.

The knots are quantiles of the training rows, so such values are common, and in a column of counts
they are the rule. A member's ramps are rounded to float32, so at a knot two neighbours overlap or
leave a gap. The slope just there is the sum of both sides' slopes, or zero, and describes neither.
"""

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._model.parts.inputs import FeatureActivations
from sknest._model.parts.terms import TermActivations

# How far rounding may move the end of a ramp, as a share of its position plus its width. Twice this
# is still less than the narrowest ramp; see `without_narrow_ramps`.
_ROUNDING = 2.0**-21


class ColumnKnots:
    """The knots at which an ensemble's functions of the leading encoded columns bend."""

    def __init__(self, ensemble: Ensemble) -> None:
        distinct = {}
        for member in ensemble.members:
            for part in member.architecture.parts:
                if isinstance(part, FeatureActivations):
                    distinct[part.knots.tobytes()] = part.knots
                elif isinstance(part, TermActivations):
                    distinct[part.operand_knots.tobytes()] = part.operand_knots
        self._knots_and_radii = [(knots, _radii(knots)) for knots in distinct.values()]

    def offsets(self, encoded: np.ndarray) -> np.ndarray:
        """Return what moves each cell off its knot, towards the middle of the column's range.

        It is zero for a cell that is on no knot.
        """
        offsets = np.zeros_like(encoded)
        for knots, radii in self._knots_and_radii:
            values = encoded[:, : len(knots)]
            is_on_knot = abs(values[..., None] - knots) <= radii
            rows, columns, indices = np.nonzero(is_on_knot)
            distances = np.zeros_like(values)
            np.maximum.at(distances, (rows, columns), 2 * radii[columns, indices])

            middle = (knots[:, 0] + knots[:, -1]) / 2
            moves = np.where(values > middle, -distances, distances)
            earlier_moves = offsets[:, : len(knots)]
            offsets[:, : len(knots)] = np.where(
                distances > abs(earlier_moves), moves, earlier_moves
            )
        return offsets


def _radii(knots: np.ndarray) -> np.ndarray:
    """Return the distance from each knot within which rounding decides the slope."""
    widths = np.diff(knots, prepend=knots[:, :1], append=knots[:, -1:])
    return _ROUNDING * (abs(knots) + np.maximum(widths[:, :-1], widths[:, 1:]))
