"""The fully connected NestNet."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from sknest._migrations.modules import upgrade_network
from sknest._utils import shapes
from sknest._utils.shapes import SHARINGS, count_weights
from sknest.nn._activation import NestActivation
from sknest.nn._sharing import ModuleList


class NestNet(nn.Module):
    """A fully connected network whose activation functions are smaller networks.

    This is the NestNet of [1]_. Each hidden layer applies an affine map and the activation, and
    then optionally batch normalisation and dropout. The output layer is affine.

    Parameters
    ----------
    in_features : int
        The number of inputs.
    hidden_layer_sizes : int or sequence of int
        The number of units in each hidden layer.
    out_features : int
        The number of outputs.
    height : int, default=2
        The number of levels of nesting. 1 gives an ordinary ReLU network.
    activation_layer_sizes : int or sequence of int, default=(3,)
        The number of units in each hidden layer of the network that computes an activation.
    activation_init : {"paper", "zigzag", "relu", "grid"}, default="paper"
        The shape of an activation before training; see :class:`NestActivation`.
    activation_sharing : {"network", "layer", "neuron"}, default="network"
        Whether there is a single activation, one for each layer, or one for each neuron.
    activations : sequence, default=None
        Your own activations, which replace those described by the four parameters above. For each
        hidden layer, give one elementwise module, or a sequence with one module for each neuron. A
        ``NestNet`` with one input and one output counts as elementwise. A module that appears more
        than once shares its weights.
    batch_norm : bool, default=False
        Whether to apply batch normalisation after each hidden activation.
    dropout : float, default=0.0
        The probability of dropping a hidden unit in training, from 0 to below 1.
    generator : torch.Generator, default=None
        A CPU generator for the initial weights. None uses torch's global one.
    device : str or torch.device, default=None
        The device of the weights. None uses torch's default device.
    dtype : torch.dtype, default=None
        The type of the weights. None uses torch's default type.

    Attributes
    ----------
    linears : torch.nn.ModuleList
        The affine maps of the hidden layers and of the output layer.
    activations : torch.nn.ModuleList
        The activation of each hidden layer.

    See Also
    --------
    NestActivation : The activation alone, for use in other architectures.
    sknest.NestNetClassifier : Train NestNets for classification, without a training loop.
    sknest.NestNetRegressor : The same for regression.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.nn import NestNet
    >>> NestNet(2, (20, 20, 20, 20), 2, batch_norm=True).n_parameters
    1372

    The paper's Figure 1, with two sub-networks among nine neurons:

    >>> a, b = NestNet(1, 3, 1, height=1), NestNet(1, 2, 1, height=1)
    >>> net = NestNet(2, (4, 5), 1, activations=[[a, b, a, a], [b, a, a, b, b]])
    >>> net.height, net.n_parameters
    (2, 60)
    """

    def __init__(
        self,
        in_features: int,
        hidden_layer_sizes: int | Sequence[int],
        out_features: int,
        *,
        height: int = 2,
        activation_layer_sizes: int | Sequence[int] = (3,),
        activation_init: str = "paper",
        activation_sharing: str = "network",
        activations: Sequence[nn.Module | Sequence[nn.Module]] | None = None,
        batch_norm: bool = False,
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = shapes.count("in_features", in_features)
        hidden = shapes.layer_sizes("hidden_layer_sizes", hidden_layer_sizes)
        self.hidden_layer_sizes = hidden
        self.out_features = shapes.count("out_features", out_features)
        shapes.count("height", height)
        shapes.choice("activation_sharing", activation_sharing, SHARINGS)
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1; got {dropout!r}.")
        sizes = (self.in_features, *hidden, self.out_features)
        shapes.affordable(count_weights(sizes), "Narrow hidden_layer_sizes.")

        device = device or torch.empty(0).device
        dtype = dtype or torch.get_default_dtype()
        self.linears = nn.ModuleList(
            _linear(n_in, n_out, generator).to(device, dtype) for n_in, n_out in pairwise(sizes)
        )

        def make_activation(n_functions: int) -> NestActivation:
            return NestActivation(
                activation_layer_sizes,
                height=height,
                init=activation_init,
                n_functions=n_functions,
                dim=-1,
                generator=generator,
                device=device,
                dtype=dtype,
            )

        if activations is not None:
            self.activations = _explicit_activations(activations, hidden).to(device, dtype)
        elif activation_sharing == "network" and hidden:
            self.activations = ModuleList([make_activation(1)] * len(hidden))
        elif activation_sharing == "neuron":
            self.activations = ModuleList(make_activation(width) for width in hidden)
        else:
            self.activations = ModuleList(make_activation(1) for _ in hidden)

        self.norms = nn.ModuleList()
        if batch_norm:
            self.norms.extend(nn.BatchNorm1d(width, device=device, dtype=dtype) for width in hidden)
        self.dropout = _Dropout(dropout)

    @property
    def height(self) -> int:
        """One more than the greatest height of a sub-network."""
        return max(map(_height_with, self.activations), default=1)

    @property
    def n_parameters(self) -> int:
        """The number of trainable parameters, excluding those of batch normalisation."""
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm1d)]
        of_norms = {tensor for norm in norms for tensor in norm.parameters()}
        return sum(tensor.numel() for tensor in self.parameters() if tensor not in of_norms)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_network(self, ModuleList)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the outputs of the network.

        Parameters
        ----------
        x : torch.Tensor of shape (..., in_features)
            The inputs.

        Returns
        -------
        y : torch.Tensor of shape (..., out_features)
            The outputs of the last affine map.
        """
        for layer, activation in enumerate(self.activations):
            x = _elementwise(activation, self.linears[layer](x))
            if self.norms:
                x = self.norms[layer](x.reshape(-1, x.shape[-1])).reshape(x.shape)
            x = self.dropout(x)
        return self.linears[-1](x)


class _Dropout(nn.Module):
    """Dropout that can draw from a private generator, which torch's cannot."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = float(p)
        self.generator: torch.Generator | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and self.generator):
            return nn.functional.dropout(x, self.p, self.training)
        keep = 1 - self.p
        return x * torch.empty_like(x).bernoulli_(keep, generator=self.generator).div_(keep)


class _PerNeuron(nn.Module):
    """Applies each distinct function once, to all the neurons that use it."""

    def __init__(self, functions: Sequence[nn.Module]) -> None:
        super().__init__()
        self.functions = nn.ModuleList(dict.fromkeys(functions))
        # The neurons of each distinct function.
        self.groups = [
            [neuron for neuron, function in enumerate(functions) if function is distinct]
            for distinct in self.functions
        ]
        # Where each neuron is, once the groups are put side by side.
        grouped = [neuron for group in self.groups for neuron in group]
        self.order = sorted(range(len(grouped)), key=grouped.__getitem__)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [
            _elementwise(function, x[..., group])
            for function, group in zip(self.functions, self.groups, strict=True)
        ]
        return torch.cat(outputs, dim=-1)[..., self.order]


def _linear(n_in: int, n_out: int, generator: torch.Generator | None) -> nn.Linear:
    """Return a layer that starts as torch's does, but draws from the given generator."""

    def draw(*shape: int) -> nn.Parameter:
        uniform = torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")
        return nn.Parameter((2 * uniform - 1) / n_in**0.5)

    linear = nn.Linear(n_in, n_out, device="meta")  # There it draws nothing.
    linear.weight = draw(n_out, n_in)
    linear.bias = draw(n_out)
    return linear


def _elementwise(function: nn.Module, x: Tensor) -> Tensor:
    if type(function) is NestActivation:
        # A check for infinities would make a GPU's host wait, and the next layer would turn them
        # into NaN anyway.
        return function(x, _assume_finite=True)
    if isinstance(function, NestNet):
        return function(x[..., None])[..., 0]
    return function(x)


def _height_with(function: nn.Module) -> int:
    """Return the height of a network that uses this activation."""
    if isinstance(function, NestNet):
        return function.height + 1
    if isinstance(function, NestActivation):
        return function.height
    return max(map(_height_with, function.children()), default=1)


def _explicit_activations(activations: Sequence[Any], hidden: tuple[int, ...]) -> nn.ModuleList:
    """Check the argument ``activations``, and return one module for each hidden layer."""
    if not isinstance(activations, Sequence | nn.ModuleList):
        raise TypeError(
            f"activations must be a sequence with an entry for each hidden layer; got "
            f"{activations!r}. To share one module, repeat it in a list."
        )
    if len(activations) != len(hidden):
        raise ValueError(
            f"activations needs an entry for each of the {len(hidden)} hidden layers; "
            f"got {len(activations)}."
        )
    layers = ModuleList()
    for entry, width in zip(activations, hidden, strict=True):
        if isinstance(entry, Sequence | nn.ModuleList):
            if len(entry) != width:
                raise ValueError(
                    f"A layer of {width} neurons needs as many activations; got {len(entry)}."
                )
            layers.append(_PerNeuron([_checked_activation(function) for function in entry]))
        else:
            layers.append(_checked_activation(entry))
    return layers


def _checked_activation(function: Any) -> nn.Module:
    if not isinstance(function, nn.Module):
        raise TypeError(f"An activation must be a module, such as nn.ReLU(); got {function!r}.")
    if isinstance(function, NestNet) and (function.in_features, function.out_features) != (1, 1):
        raise ValueError(
            "A NestNet used as an activation needs one input and one output; got "
            f"{function.in_features} and {function.out_features}."
        )
    return function
