"""The parts of a member that the compiled and the stacked engine have their own code for."""

from sknest._model.architecture import Architecture
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.terms import TermActivations
from sknest._model.parts.trend import Trend

# In the order in which both engines apply them.
_KNOWN_PARTS = (
    FeatureActivations,
    PrunedFeatureActivations,
    TermActivations,
    Embeddings,
    LevelStatistics,
    Gains,
    Layers,
    Shortcut,
    Trend,
)


def unknown_part(architecture: Architecture) -> str | None:
    """Name the first part that is of another type, out of order, or there a second time."""
    allowed = list(_KNOWN_PARTS)
    for part in architecture.parts:
        if type(part) not in allowed:
            return f"the part {type(part).__name__}"
        allowed = allowed[allowed.index(type(part)) + 1 :]
    return None
