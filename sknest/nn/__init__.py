"""NestNets as PyTorch modules, usable without scikit-learn."""

# A pickled module names its classes by file, private ones included, and lists their attributes.
# Users keep such pickles, so those names must go on working.

import warnings

with warnings.catch_warnings():  # Some dependencies add warning filters as they load.
    from sknest.nn._activation import NestActivation
    from sknest.nn._features import FeatureActivation
    from sknest.nn._from_exact import from_exact
    from sknest.nn._network import NestNet

__all__ = ["FeatureActivation", "NestActivation", "NestNet", "from_exact"]
