"""Small estimators and data. Every parameter that tuning may move is spelt out."""

import numpy as np
import pytest
from skorch.callbacks import Callback

from sknest import NestNetClassifier, NestNetRegressor

SMALL = {
    "effort": "plain",
    "hidden_layer_sizes": (16,),
    "activation_init": "paper",
    "activation_sharing": "network",
    "feature_channels": 2,
    "dropout": 0.0,
    "max_iter": 20,
    "batch_size": 32,
    "learning_rate_init": 0.02,
    "learning_rate": "cosine",
    "weight_decay": 0.0,
    "early_stopping": False,
    "validation_fraction": 0.2,
    "n_estimators": 1,
    "device": "cpu",
    "random_state": 0,
}
LBFGS = {
    "solver": "lbfgs",
    "batch_size": "auto",
    "learning_rate_init": "auto",
    "feature_channels": 0,
}

# For a test that predicts far beyond the training range on purpose.
goes_far = pytest.mark.filterwarnings("ignore:.* far outside (its|their) training range")
# For a test that gives certify too few evaluations on purpose.
may_stop_early = pytest.mark.filterwarnings("ignore:certify stopped after")


def _small(params):
    small = dict(SMALL)
    if params.get("height") == 1:
        small["feature_channels"] = 0
    if params.get("height") == 1 or np.size(params.get("hidden_layer_sizes", 1)) == 0:
        small["activation_init"] = "auto"  # It would have no effect, and so draw a warning.
    return small | params


def classifier(**params):
    return NestNetClassifier(**_small(params))


def regressor(**params):
    return NestNetRegressor(**_small(params))


def plane(n_rows=200, seed=0):
    """Three normal features, and a target that is the first less the second."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 3))
    return X, X[:, 0] - X[:, 1]


def halves(n_rows=200, seed=0):
    """The same features, and the side of the plane as 0 or 1."""
    X, y = plane(n_rows, seed)
    return X, (y > 0).astype(int)


def noise(n_rows=60, seed=0):
    """A target that the features say nothing about, so that training soon overfits."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 5)), rng.normal(size=n_rows)


class RaiseAt(Callback):
    """Raises an exception at the end of a member's given epoch."""

    def __init__(self, epoch, exception):
        self.epoch, self.exception = epoch, exception

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == self.epoch:
            raise self.exception
