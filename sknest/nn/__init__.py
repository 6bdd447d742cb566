"""NestNets as PyTorch modules, usable without scikit-learn."""

from sknest.nn._activation import NestActivation
from sknest.nn._features import FeatureActivation
from sknest.nn._network import NestNet

__all__ = ["FeatureActivation", "NestActivation", "NestNet"]
