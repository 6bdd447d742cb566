"""Members of any shape, put together from their parts without an estimator."""

import numpy as np
import torch

from sknest._model.architecture import Architecture
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.terms import TermActivations
from sknest._model.parts.trend import Trend

N_NUMBERS = 3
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
    feature_channels=2,
    n_levels=(3, 11),
    input_gains=True,
    shortcut=True,
    trend=False,
    n_terms=0,
    dtype="float64",
    **layers,
):
    """A member that reads three numbers, two of them with knots, and then the codes."""
    n_channels = len(KNOTS) * feature_channels + n_terms
    widths = tuple(min(count, 8) for count in n_levels)
    n_inputs = N_NUMBERS + n_channels + sum(widths)
    network = Layers(n_inputs, **LAYERS | layers)
    n_outputs = network.sizes[-1]

    parts = []
    if feature_channels:
        parts.append(FeatureActivations(KNOTS, feature_channels))
    if n_terms:
        heights = np.stack([KNOTS, np.log(KNOTS + 2.5)], axis=1)
        parts.append(TermActivations(KNOTS, heights, np.ones((2, 2)), n_terms, n_knots=6))
    if n_levels:
        parts.append(Embeddings(N_NUMBERS, n_levels, widths))
    if input_gains:
        parts.append(Gains(n_inputs, N_NUMBERS, n_channels))
    parts.append(network)
    if shortcut:
        parts.append(Shortcut(n_outputs, N_NUMBERS))
    if trend:
        parts.append(Trend(np.random.default_rng(0).normal(0, 0.5, (n_outputs, N_NUMBERS))))
    return Architecture(N_NUMBERS, tuple(parts), dtype)


def encoded_rows(architecture, n_rows, rng, spread=1):
    """Draw normal numbers, and codes that include 0, the unknown level."""
    codes = []
    if embeddings := architecture.find(Embeddings):
        codes = [rng.integers(count + 1, size=n_rows) for count in embeddings.n_levels]
    return np.column_stack([rng.normal(0, spread, (n_rows, N_NUMBERS)), *codes])


def disturbed(module, size=0.3):
    """Move every weight, so that spare units and starting symmetries hide no mistake."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in module.parameters():
            weight += size * torch.randn(weight.shape, generator=generator, dtype=weight.dtype)
    return module
