"""The scaling of numeric columns, in one pass."""

import math

from numpy import ndarray

from sknest._kernels.decorators import taped

# The columns of ``constants``, which has a row for each column of numbers.
N_CONSTANTS = 7
FILL, LOW, HIGH, CENTRE, MULTIPLIER, LINEAR_RANGE, LARGEST_LOGARITHM = range(N_CONSTANTS)


@taped
def scale_columns(columns: ndarray, constants: ndarray) -> None:
    """Fill, clip, scale and compress each row of ``columns``, in place."""
    for j in range(len(columns)):
        values = columns[j]
        fill = constants[j, FILL]
        low = constants[j, LOW]
        high = constants[j, HIGH]
        centre = constants[j, CENTRE]
        multiplier = constants[j, MULTIPLIER]
        # The compiler vectorises this loop, which a logarithm in it would prevent.
        for row in range(len(values)):
            value = fill if math.isnan(values[row]) else values[row]
            values[row] = (min(max(value, low), high) - centre) * multiplier
        limit = constants[j, LINEAR_RANGE]
        for row in range(len(values)):
            z = values[row]
            if abs(z) > limit:
                logarithm = min(math.log1p(abs(z) - limit), constants[j, LARGEST_LOGARITHM])
                values[row] = math.copysign(logarithm + limit, z)
