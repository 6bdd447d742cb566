"""The module that one member of an estimator trains: an input layer, then a NestNet."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sknest._shapes import count_parameters, count_weights
from sknest.nn import FeatureActivation, NestNet

EMBEDDING_WIDTH = 8


@dataclass(frozen=True)
class Architecture:
    """The shape and starting point of a member.

    Its input is an encoded table: ``n_plain`` columns of numbers, of which the first ``len(knots)``
    have feature activations, and then a column of codes for each entry of ``n_levels``.
    """

    n_plain: int
    knots: np.ndarray
    n_levels: tuple[int, ...]
    quiet: tuple[int, ...]  # Columns that have not varied yet. They start with no influence.
    output_bias: np.ndarray
    feature_channels: int
    hidden_layer_sizes: tuple[int, ...]
    height: int
    activation_layer_sizes: tuple[int, ...]
    activation_init: str
    activation_sharing: str
    batch_norm: bool
    input_gains: bool
    shortcut: bool  # A linear map from the plain columns, added to the outputs.
    dtype: str

    @property
    def n_channels(self) -> int:
        return len(self.knots) * self.feature_channels

    @property
    def n_inputs(self) -> int:
        """The width of the input layer's result."""
        return self.n_plain + self.n_channels + sum(min(n, EMBEDDING_WIDTH) for n in self.n_levels)

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        return self.n_inputs, *self.hidden_layer_sizes, len(self.output_bias)

    @property
    def n_functions(self) -> int:
        """The number of distinct activations in the hidden layers."""
        hidden = self.hidden_layer_sizes
        counts = {"network": min(len(hidden), 1), "layer": len(hidden), "neuron": sum(hidden)}
        return counts[self.activation_sharing] if self.height > 1 else 0

    @property
    def n_parameters(self) -> int:
        """A member's trainable numbers, but for the gains and batch norm, which fold into maps."""
        function = self.activation_layer_sizes, self.height, self.activation_init
        return (
            count_weights(self.layer_sizes)
            + self.n_functions * count_parameters(*function)
            + self.n_channels * (self.knots.shape[1] - 1)
            + sum(n * min(n, EMBEDDING_WIDTH) for n in self.n_levels)
            + self.shortcut * self.n_plain * len(self.output_bias)
        )


class Member(nn.Module):
    """Maps an encoded table to logits, or to standardised targets."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        super().__init__()
        self.architecture = a = architecture
        generator = torch.Generator().manual_seed(seed)
        dtype = getattr(torch, a.dtype)
        self.features = self.gain = self.shortcut = None
        if a.n_channels:
            self.features = FeatureActivation(
                a.knots, a.feature_channels, generator=generator, dtype=dtype
            )
        if a.input_gains:
            # A gain learns faster than a column of weights, so the network can select its inputs.
            # The feature activations start as noise, and so start quietly.
            gain = torch.full((a.n_inputs,), 1.0, dtype=dtype)
            gain[a.n_plain : a.n_plain + a.n_channels] = 0.5
            self.gain = nn.Parameter(gain)
        if a.shortcut:
            # Feature activations are flat beyond the data. This path carries a trend on.
            self.shortcut = nn.Parameter(torch.zeros(len(a.output_bias), a.n_plain, dtype=dtype))
        self.embeddings = nn.ParameterList(_embedding(n, generator).to(dtype) for n in a.n_levels)
        self.network = NestNet(
            a.n_inputs,
            a.hidden_layer_sizes,
            len(a.output_bias),
            height=a.height,
            activation_layer_sizes=a.activation_layer_sizes,
            activation_init=a.activation_init,
            activation_sharing=a.activation_sharing,
            batch_norm=a.batch_norm,
            generator=generator,
            dtype=dtype,
        )
        weights = [linear.get_parameter("weight") for linear in self.network.linears]
        with torch.no_grad():
            weights[0][:, list(a.quiet)] = 0
            self.network.linears[-1].get_parameter("bias").copy_(torch.tensor(a.output_bias))

    def silence(self, outputs: np.ndarray) -> None:
        """Start the masked outputs at their bias alone, which is exact for a constant target."""
        self.network.linears[-1].get_parameter("weight").detach().numpy()[outputs] = 0

    def _inputs(self, x: Tensor) -> Tensor:
        """Return the input layer's result, before the gains."""
        a = self.architecture
        parts = [x[:, : a.n_plain]]
        if self.features is not None:
            parts.append(self.features(x[:, : len(a.knots)]))
        for table, codes in zip(self.embeddings, x[:, a.n_plain :].long().T, strict=True):
            # Code 0 is an unknown level, and gives zeros.
            parts.append(nn.functional.embedding(codes, nn.functional.pad(table, (0, 0, 1, 0))))
        return torch.cat(parts, dim=1)

    def forward(self, x: Tensor) -> Tensor:
        inputs = self._inputs(x)
        outputs = self.network(inputs if self.gain is None else inputs * self.gain)
        if self.shortcut is None:
            return outputs
        return outputs + x[:, : self.architecture.n_plain] @ self.shortcut.T


def _embedding(n_levels: int, generator: torch.Generator) -> Tensor:
    """Start one-hot if the levels fit. Centring puts an unknown level among the known ones."""
    if n_levels <= EMBEDDING_WIDTH:
        table = torch.eye(n_levels, dtype=torch.float64)
    else:
        shape = n_levels, EMBEDDING_WIDTH
        table = 0.1 * torch.randn(shape, generator=generator, dtype=torch.float64)
    return table - table.mean(dim=0)
