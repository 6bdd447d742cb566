"""Tiny networks of every shape, for the tests of both exports."""

import numpy as np
import pandas as pd
import pytest
import torch

from sknest import NestNetClassifier

TINY = {"hidden_layer_sizes": (5, 4), "max_iter": 2, "n_estimators": 1, "random_state": 0}
X = np.random.default_rng(0).normal(size=(60, 3))
y = X[:, 0] * X[:, 1]


def shaken(model):
    """Move every weight, so that spare units and starting symmetries hide no mistake."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for tensor in model.module_.parameters():
            tensor += 0.1 * torch.randn(tensor.shape, generator=generator)
    return model


SHAPES = [
    {"height": 2, "activation_init": "paper", "activation_sharing": "network"},
    {"height": 3, "activation_init": "paper", "activation_sharing": "layer"},
    {"height": 4, "activation_init": "paper", "activation_sharing": "neuron"},
    {"height": 2, "activation_init": "zigzag", "activation_sharing": "network"},
    {"height": 3, "activation_init": "zigzag", "activation_sharing": "layer"},
    {"height": 2, "activation_init": "zigzag", "activation_sharing": "neuron"},
    {"height": 3, "activation_init": "relu", "activation_sharing": "network"},
    {"height": 4, "activation_init": "relu", "activation_sharing": "layer"},
    {"height": 2, "activation_init": "relu", "activation_sharing": "neuron"},
    {"height": 3, "activation_init": "grid", "activation_sharing": "network"},
    {"height": 2, "activation_init": "grid", "activation_sharing": "layer"},
    {"height": 3, "activation_init": "grid", "activation_sharing": "neuron"},
    {"height": 1},
    {"height": 3, "activation_layer_sizes": (4, 2), "activation_sharing": "neuron"},
    {"activation_init": "grid", "activation_layer_sizes": (8, 3), "solver": "lbfgs"},
    {"hidden_layer_sizes": (), "scaling": None},
    {"hidden_layer_sizes": (1, 3), "activation_sharing": "neuron", "scaling": "standard"},
    {"batch_norm": True, "n_estimators": 3, "feature_channels": 0},
]


@pytest.fixture(scope="session")
def mixture():
    """A classifier of several recipes, with a frame that gets every kind of derived code."""
    rng = np.random.default_rng(0)
    shop = rng.integers(40, size=600)
    frame = pd.DataFrame(
        {
            "shop": [f"shop {i}" for i in shop],
            "item": pd.Categorical(100 + (shop + rng.integers(2, size=600)) % 40),
            "rooms": rng.integers(1, 7, size=600),
            "size": np.where(rng.random(600) < 0.1, np.nan, rng.lognormal(size=600)),
        }
    )
    params = TINY | {"n_estimators": 4, "effort": "fast", "value_embeddings": True}
    model = NestNetClassifier(**params, target_statistics=True)
    return model.fit(frame, (shop + frame["rooms"]) % 3), frame
