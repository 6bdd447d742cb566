"""A float64 torch module with the layers of an exact network."""

import math
import sys
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sknest.exact import Network, Neuron
from sknest.exact._network import Activation
from sknest.exact._numbers import ceil_log2, describe, to_float
from sknest.nn._sharing import Sequential

_MAX_PARAMETERS = 2**27  # A gigabyte.
_N_PROBES = 16
_TOLERANCE = 1e-9

_WAY_OUT = "Call the network itself, or use its estimator's predict."


class _Step(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return (z >= 0).to(z.dtype)


class _Layer(nn.Module):
    """A dense affine map, and then an activation for each group of its outputs."""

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

        kinds = [neuron.activation for neuron in neurons]
        groups = {a: i for i, a in enumerate(dict.fromkeys(a for a in kinds if a in modules))}
        self.activations = nn.ModuleList(modules[activation] for activation in groups)
        self.group = nn.Buffer(torch.from_numpy(np.array([groups.get(a, -1) for a in kinds])))

    def forward(self, x: Tensor) -> Tensor:
        z = nn.functional.linear(x, self.weight, self.bias)
        for i, activation in enumerate(self.activations):
            (columns,) = torch.nonzero(self.group == i, as_tuple=True)
            z = z.index_copy(-1, columns, activation(z[..., columns, None])[..., 0])
        return z


def from_exact(network: Network, X: ArrayLike | None = None) -> nn.Sequential:
    """Copy an exact network into a float64 module, if float64 can carry it.

    The networks of `sknest.SmoothApproximator` normally can be carried. Those of
    `sknest.ConstructiveApproximator` cannot: they pack a table into a few very long weights.

    Parameters
    ----------
    network : sknest.exact.Network
        The network, of at most ``2**27`` parameters.
    X : array-like of shape (n_points, n_inputs), default=None
        Points at which the copy must agree with the network, to 1e-9 of its largest output. By
        default, 16 points around those where the first layer's units switch.

    Returns
    -------
    torch.nn.Sequential
        Maps a float64 tensor of shape (..., n_inputs) to (..., n_outputs), on the CPU. A
        sub-network that several neurons share is one module, with one set of parameters.

    Raises
    ------
    ValueError
        If a weight is outside the range of float64, if rounding merges two different neurons, or
        if the copy disagrees with the network at `X`.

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
    points = _probes(network) if X is None else np.array(X, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != network.n_inputs or not len(points):
        raise ValueError(
            f"X must have shape (n_points, {network.n_inputs}), but has {points.shape}."
        )

    modules: dict[Activation, nn.Module] = {"relu": nn.ReLU(), "step": _Step()}
    for each in (*network.subnetworks, network):
        for layer in each.layers:
            _check_rounding(layer)
        widths = [each.n_inputs, *map(len, each.layers)]
        layers = zip(widths, each.layers, strict=False)
        modules[each] = module = Sequential(*(_Layer(*layer, modules) for layer in layers))
    _check_agreement(network, module, points)
    return module


def _check_rounding(layer: Iterable[Neuron]) -> None:
    rounded: dict[object, Neuron] = {}
    for neuron in layer:
        numbers = [neuron._bias, *(weight for _, weight in neuron._terms)]
        floats = tuple(map(to_float, numbers))
        for number, nearest in zip(numbers, floats, strict=True):
            if number and not sys.float_info.min <= abs(nearest) < math.inf:
                raise ValueError(
                    f"float64 cannot carry this network: it has a weight near "
                    f"2**{ceil_log2(abs(number))}, outside the range of a float. {_WAY_OUT}"
                )
        sources = tuple(i for i, _ in neuron._terms)
        twin = rounded.setdefault((neuron.activation, sources, floats), neuron)
        are_parallel_hinges = neuron.activation == "relu" and twin._terms == neuron._terms
        if are_parallel_hinges and twin._bias != neuron._bias:
            n_bits = ceil_log2(abs(neuron._bias / (twin._bias - neuron._bias)))
            raise ValueError(
                f"float64 cannot carry this network: telling two of its neurons apart takes "
                f"{n_bits} bits, but a float holds 53. {_WAY_OUT}"
            )


def _probes(network: Network) -> np.ndarray:
    """Guess where the network is meant to be used, from the units that read one input."""
    rng, n_inputs = np.random.default_rng(0), network.n_inputs
    switches: list[list[tuple[float, float]]] = [[] for _ in range(n_inputs)]
    for neuron in network.layers[0]:
        if len(neuron._terms) == 1:
            ((i, weight),) = neuron._terms
            switches[i].append((to_float(-neuron._bias / weight), to_float(1 / weight)))
    columns = []
    for found in switches:
        centres, scales = rng.choice(found or [(0.0, 1.0)], _N_PROBES).T
        with np.errstate(over="ignore", invalid="ignore"):
            columns.append(centres + scales * rng.uniform(-0.5, 1, _N_PROBES))
    return np.nan_to_num(np.column_stack(columns))


def _check_agreement(network: Network, module: nn.Module, points: np.ndarray) -> None:
    exact = np.array([network(point) for point in points], dtype=object).reshape(len(points), -1)
    expected = np.vectorize(to_float, otypes=[float])(exact)
    with torch.no_grad():
        found = module(torch.from_numpy(points)).numpy()
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - expected).max(axis=1)
    worst = np.argmax(errors)
    if not errors[worst] <= _TOLERANCE * (np.abs(expected).max() or 1):
        raise ValueError(
            f"float64 cannot carry this network: rounding in its layers turns the output at "
            f"{points[worst].tolist()} from {expected[worst].tolist()} into "
            f"{found[worst].tolist()}. {_WAY_OUT}"
        )
