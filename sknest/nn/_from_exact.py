"""A float64 torch module with the layers of an exact network."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sknest.exact import Network, Neuron
from sknest.exact._network import Activation
from sknest.exact._numbers import ceil_log2, describe, to_float
from sknest.nn._sharing import Sequential

_MAX_PARAMETERS = 2**27  # A gigabyte.
_N_POINTS = 16  # At which the copy is checked, unless the caller gives points.
_TOLERANCE = 1e-9  # Relative to the largest output.

_WAY_OUT = "Call the network itself, or use its estimator's predict."


class _Heaviside(nn.Module):
    """The activation that exact networks call "step"."""

    def forward(self, z: Tensor) -> Tensor:
        return (z >= 0).to(z.dtype)


class _MixedLayer(nn.Module):
    """A dense affine map, and then an activation for each group of its outputs.

    ``modules`` has the module of each activation. A neuron whose activation it lacks is linear.
    """

    def __init__(
        self, n_inputs: int, neurons: tuple[Neuron, ...], modules: dict[Activation, nn.Module]
    ) -> None:
        super().__init__()
        weight = np.zeros((len(neurons), n_inputs))
        for row, neuron in zip(weight, neurons, strict=True):
            for i, value in neuron._terms:
                row[i] = to_float(value)
        bias = np.array([to_float(neuron._bias) for neuron in neurons])
        self.weight = nn.Parameter(torch.from_numpy(weight))
        self.bias = nn.Parameter(torch.from_numpy(bias))

        groups: dict[Activation, int] = {}
        for neuron in neurons:
            if neuron.activation in modules:
                groups.setdefault(neuron.activation, len(groups))
        self.activations = nn.ModuleList(modules[activation] for activation in groups)
        group_of_neuron = np.array([groups.get(neuron.activation, -1) for neuron in neurons])
        self.group = nn.Buffer(torch.from_numpy(group_of_neuron))

    def forward(self, x: Tensor) -> Tensor:
        z = nn.functional.linear(x, self.weight, self.bias)
        for i, activation in enumerate(self.activations):
            (columns,) = torch.nonzero(self.group == i, as_tuple=True)
            z = z.index_copy(-1, columns, activation(z[..., columns, None])[..., 0])
        return z


# Pickles from sknest 0.1 and 0.2 look for the two classes under these names.
_Step = _Heaviside
_Layer = _MixedLayer


def from_exact(network: Network, X: ArrayLike | None = None) -> nn.Sequential:
    """Convert an exact network to a PyTorch module in float64.

    This normally works for the network of a `sknest.SmoothApproximator`. It fails for that of a
    `sknest.ConstructiveApproximator`, whose weights need more digits than float64 has.

    Parameters
    ----------
    network : sknest.exact.Network
        The network, with at most ``2**27`` parameters.
    X : array-like of shape (n_points, n_inputs), default=None
        The points at which to check the module. It must match the network there, to within 1e-9
        times the largest output. None takes 16 points near the kinks and steps of the first layer.

    Returns
    -------
    module : torch.nn.Sequential
        A module on the CPU that maps a float64 tensor of shape (..., n_inputs) to one of shape
        (..., n_outputs). A sub-network that several neurons share becomes one shared module.

    Raises
    ------
    ValueError
        If a weight is outside the range of float64, if rounding makes two different neurons equal,
        or if the module does not match the network at `X`.

    See Also
    --------
    sknest.exact.Network : Evaluate the network without rounding.

    Examples
    --------
    >>> import torch
    >>> from sknest import exact
    >>> from sknest.nn import from_exact
    >>> square = from_exact(exact.polynomial([0, 0, 1], tol=1e-12).network)
    >>> square(torch.tensor([[0.5]], dtype=torch.float64)).item()
    0.25
    """
    if not isinstance(network, Network):
        raise TypeError(
            f"network must be a sknest.exact.Network, such as an estimator's network_ or an "
            f"Approximation's network, but got {type(network).__name__}."
        )
    if network.n_parameters > _MAX_PARAMETERS:
        raise ValueError(
            f"A dense copy of this network needs {describe(network.n_parameters)} parameters, but "
            f"the limit is {_MAX_PARAMETERS:,}. {_WAY_OUT}"
        )
    points = _default_points(network) if X is None else np.array(X, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != network.n_inputs or not len(points):
        raise ValueError(
            f"X must have shape (n_points, {network.n_inputs}), but has {points.shape}."
        )

    # A sub-network is listed before any that uses it.
    modules: dict[Activation, nn.Module] = {"relu": nn.ReLU(), "step": _Heaviside()}
    for subnetwork in network.subnetworks:
        modules[subnetwork] = _to_module(subnetwork, modules)
    module = _to_module(network, modules)
    _check_agreement(network, module, points)
    return module


def _to_module(network: Network, activations: dict[Activation, nn.Module]) -> Sequential:
    layers = []
    n_inputs = network.n_inputs
    for neurons in network.layers:
        _check_range(neurons)
        _check_hinges_stay_apart(neurons)
        layers.append(_MixedLayer(n_inputs, neurons, activations))
        n_inputs = len(neurons)
    return Sequential(*layers)


def _check_range(neurons: Iterable[Neuron]) -> None:
    """Refuse a weight that would overflow or underflow."""
    for neuron in neurons:
        for number in [neuron._bias, *(weight for _, weight in neuron._terms)]:
            if number and not sys.float_info.min <= abs(to_float(number)) < math.inf:
                raise ValueError(
                    f"float64 cannot carry this network: it has a weight near "
                    f"2**{ceil_log2(abs(number))}, outside the range of a float. {_WAY_OUT}"
                )


def _check_hinges_stay_apart(neurons: Iterable[Neuron]) -> None:
    """Refuse two ReLUs that differ only in their biases, if those round to the same float."""
    biases: dict[object, Any] = {}
    for neuron in neurons:
        if neuron.activation != "relu":
            continue
        other_bias = biases.setdefault((tuple(neuron._terms), to_float(neuron._bias)), neuron._bias)
        if other_bias != neuron._bias:
            n_bits = ceil_log2(abs(neuron._bias / (other_bias - neuron._bias)))
            raise ValueError(
                f"float64 cannot carry this network: telling two of its neurons apart takes "
                f"{n_bits} bits, but a float holds 53. {_WAY_OUT}"
            )


def _default_points(network: Network) -> np.ndarray:
    """Guess where the network is meant to be used, from the first units that read one input."""
    # For each input, where such a unit switches, and the change of input that moves it by 1.
    switches: list[list[tuple[float, float]]] = [[] for _ in range(network.n_inputs)]
    for neuron in network.layers[0]:
        if len(neuron._terms) == 1:
            ((i, weight),) = neuron._terms
            switches[i].append((to_float(-neuron._bias / weight), to_float(1 / weight)))

    rng = np.random.default_rng(0)
    columns = []
    for switches_of_input in switches:
        centres, scales = rng.choice(switches_of_input or [(0.0, 1.0)], _N_POINTS).T
        with np.errstate(over="ignore", invalid="ignore"):
            columns.append(centres + scales * rng.uniform(-0.5, 1, _N_POINTS))
    return np.nan_to_num(np.column_stack(columns))


def _check_agreement(network: Network, module: nn.Module, points: np.ndarray) -> None:
    exact = np.array([network(point) for point in points], dtype=object).reshape(len(points), -1)
    expected = np.vectorize(to_float, otypes=[float])(exact)
    with torch.no_grad():
        outputs = module(torch.from_numpy(points)).numpy()
    with np.errstate(invalid="ignore"):
        errors = np.abs(outputs - expected).max(axis=1)
    worst = np.argmax(errors)
    scale = np.abs(expected).max() or 1
    if not errors[worst] <= _TOLERANCE * scale:  # NaN fails too.
        raise ValueError(
            f"float64 cannot carry this network: rounding in its layers turns the output at "
            f"{points[worst].tolist()} from {expected[worst].tolist()} into "
            f"{outputs[worst].tolist()}. {_WAY_OUT}"
        )
