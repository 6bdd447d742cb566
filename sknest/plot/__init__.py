"""Pictures of fitted models, in the style of scikit-learn's displays. They need matplotlib.

Make a model's display with its ``from_estimator``. It keeps the numbers that it drew, so that its
``plot`` can draw them again on other axes.
"""

from sknest.plot._activations import ActivationDisplay
from sknest.plot._approximation import ApproximationDisplay
from sknest.plot._curves import ApproximationCurvesDisplay
from sknest.plot._features import FeatureActivationDisplay
from sknest.plot._losses import LossCurveDisplay
from sknest.plot._nesting import NestingDisplay

__all__ = [
    "ActivationDisplay",
    "ApproximationCurvesDisplay",
    "ApproximationDisplay",
    "FeatureActivationDisplay",
    "LossCurveDisplay",
    "NestingDisplay",
]
