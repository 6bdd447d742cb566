"""Open the pickles of an `Approximation` that releases up to 0.2 wrote.

Beside the network and its bounds, they hold a formula of the target, under the names of private
modules that no longer exist. This module stands in for them, and `Approximation` drops the formula.
"""

import sys
from typing import Any

_FORMER_MODULES = ("bernstein", "branches", "formula", "intervals", "leaves")


class DiscardedObject:
    """Takes whatever was stored for an object, and keeps none of it."""

    def __new__(cls, *fields: Any) -> "DiscardedObject":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


Interval = Peak = Table = DiscardedObject
Polynomial = NearSeries = NearChords = NearNetwork = DiscardedObject
Sum = Product = Composition = Pieces = DiscardedObject


def stand_in_for_former_modules() -> None:
    """Make each former name import this module, since pickle finds a class by its module's name."""
    for name in _FORMER_MODULES:
        sys.modules[f"{__package__}.{name}"] = sys.modules[__name__]
