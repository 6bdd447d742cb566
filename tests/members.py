"""Members of any shape, put together from their parts without an estimator."""

import numpy as np
import torch

from sknest._model.architecture import Architecture
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.shortcut import Shortcut

KNOTS = np.array([[-2, -0.5, 0, 0, 2], [-1, 0, 0.2, 1, 3]], dtype=float)
LAYERS = {
    "hidden_layer_sizes": (7, 12),
    "height": 2,
    "activation_layer_sizes": (3,),
    "activation_init": "paper",
    "activation_sharing": "network",
    "batch_norm": False,
    "output_bias": np.zeros(3),
    "constant_inputs": np.zeros(0, dtype=int),
    "constant_outputs": np.zeros(0, dtype=int),
}


def architecture(
    feature_channels=2, n_levels=(3, 11), input_gains=True, shortcut=True, dtype="float64", **layers
):
    """A member that reads three numbers, two of them with knots, and then the codes."""
    widths = tuple(min(count, 8) for count in n_levels)
    n_inputs = 3 + 2 * feature_channels + sum(widths)
    network = Layers(n_inputs, **LAYERS | layers)
    parts = (
        feature_channels and FeatureActivations(KNOTS, feature_channels),
        n_levels and Embeddings(3, n_levels, widths),
        input_gains and Gains(n_inputs, 3, 2 * feature_channels),
        network,
        shortcut and Shortcut(network.sizes[-1], 3),
    )
    return Architecture(3, tuple(filter(None, parts)), dtype)


def encoded_rows(architecture, n_rows, rng, spread=1):
    tables = architecture.find(Embeddings)
    codes = [rng.integers(n + 1, size=n_rows) for n in (tables.n_levels if tables else ())]
    return np.column_stack([rng.normal(0, spread, (n_rows, 3)), *codes])


def disturbed(module, size=0.3):
    """Move every weight, so that spare units and starting symmetries hide no mistake."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for p in module.parameters():
            p += size * torch.randn(p.shape, generator=generator, dtype=p.dtype)
    return module
