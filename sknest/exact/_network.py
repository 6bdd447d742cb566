"""The immutable network with rational weights, and its exact evaluation."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

from sknest.exact._checks import MAX_HEIGHT, check_count
from sknest.exact._numbers import ONE, ZERO, Number, Rational, rational, to_fraction

Activation: TypeAlias = "Literal['identity', 'relu', 'step'] | Network"

PLAIN_ACTIVATIONS = ("identity", "relu", "step")


def activate(activation: str, z: Rational) -> Rational:
    """Apply one of the `PLAIN_ACTIVATIONS`."""
    if activation == "relu":
        return z if z > 0 else ZERO
    if activation == "step":
        return ONE if z >= 0 else ZERO
    return z


class Neuron:
    """One unit of a `Network`: ``activation(bias + sum(weights[i] * previous_layer[i]))``.

    Parameters
    ----------
    weights : mapping of int to number
        Maps positions in the previous layer to their weights. Positions left out have weight zero.
    bias : number, default=0
        The constant term. Floats, here and in `weights`, are converted to fractions exactly.
    activation : {"identity", "relu", "step"} or Network, default="identity"
        The activation function. ``"step"`` is 1 for inputs of at least 0, and 0 otherwise. A
        network must have one input and one output. It is not copied, so neurons can share it.

    See Also
    --------
    Network : Layers of neurons.

    Examples
    --------
    >>> from sknest.exact import Neuron
    >>> Neuron({0: 0.25}, bias=-1, activation="relu").weights[0]
    Fraction(1, 4)
    """

    __module__ = "sknest.exact"
    __slots__ = ("_activation", "_bias", "_terms")

    def __init__(
        self, weights: Mapping[int, Number], bias: Number = 0, activation: Activation = "identity"
    ) -> None:
        if isinstance(activation, Network):
            if (activation.n_inputs, activation.n_outputs) != (1, 1):
                raise ValueError(
                    f"An activation has one input and one output, but this network has "
                    f"{activation.n_inputs} and {activation.n_outputs}. Use Builder.inline for it."
                )
        elif activation not in PLAIN_ACTIVATIONS:
            raise ValueError(
                f"activation must be a Network or one of {PLAIN_ACTIVATIONS}, "
                f"but got {activation!r}."
            )
        self._terms = tuple([(operator.index(i), rational(w)) for i, w in weights.items() if w])
        self._bias = rational(bias)
        self._activation = activation

    @property
    def weights(self) -> Mapping[int, Fraction]:
        """The non-zero weights, by position in the layer before."""
        return MappingProxyType({i: to_fraction(weight) for i, weight in self._terms})

    @property
    def bias(self) -> Fraction:
        """The constant term."""
        return to_fraction(self._bias)

    @property
    def activation(self) -> Activation:
        """``"identity"``, ``"relu"``, ``"step"`` or a `Network`."""
        return self._activation

    def __reduce__(self) -> tuple[Any, ...]:
        return Neuron, (dict(self.weights), self.bias, self._activation)

    def __repr__(self) -> str:
        return f"<Neuron n_weights={len(self._terms)} activation={self._activation!r}>"


class Network:
    """An immutable feed-forward network with rational weights, evaluated without rounding.

    A neuron's activation may be another network, which makes this a NestNet [1]_.

    Parameters
    ----------
    n_inputs : int
        The number of inputs.
    layers : sequence of sequence of Neuron
        The hidden layers in order, and then the output layer. The neurons of the output layer must
        have the activation ``"identity"``.

    See Also
    --------
    Builder : A more convenient way to make a network.
    sknest.nn.from_exact : Convert a network to a PyTorch module.
    sknest.plot.NestingDisplay : Draw a network.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> from sknest.exact import Network, Neuron
    >>> hinges = [Neuron({0: 1}, activation="relu"), Neuron({0: -1}, activation="relu")]
    >>> absolute = Network(1, [hinges, [Neuron({0: 1, 1: 1})]])
    >>> absolute(-0.75)
    Fraction(3, 4)
    >>> absolute.height, absolute.n_parameters
    (1, 7)
    """

    __module__ = "sknest.exact"
    __slots__ = ("_children", "_height", "_layers", "_n_inputs", "_n_parameters")

    def __init__(self, n_inputs: int, layers: Iterable[Iterable[Neuron]]) -> None:
        self._n_inputs = check_count("n_inputs", n_inputs)
        self._layers = tuple(tuple(layer) for layer in layers)
        widths = [self._n_inputs, *map(len, self._layers)]
        _check_wiring(widths, self._layers)
        activations = (neuron._activation for layer in self._layers for neuron in layer)
        self._children = tuple(dict.fromkeys(g for g in activations if isinstance(g, Network)))
        self._height: int = 1 + max((child._height for child in self._children), default=0)
        if self._height > MAX_HEIGHT:
            raise ValueError(f"A network's height is at most {MAX_HEIGHT}, but got {self._height}.")
        n_affine = sum((before + 1) * after for before, after in pairwise(widths))
        self._n_parameters: int = n_affine + sum(child._n_parameters for child in self._children)

    @property
    def layers(self) -> tuple[tuple[Neuron, ...], ...]:
        """The hidden layers, and then the output layer."""
        return self._layers

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self._n_inputs

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return len(self._layers[-1])

    @property
    def height(self) -> int:
        """One more than the greatest height among the activations; 1 for a plain network."""
        return self._height

    @property
    def depth(self) -> int:
        """The number of hidden layers, not counting those inside the activations."""
        return len(self._layers) - 1

    @property
    def width(self) -> int:
        """The number of neurons in the widest hidden layer."""
        return max(map(len, self._layers[:-1]), default=0)

    @property
    def n_parameters(self) -> int:
        """The number of parameters, counted as in Eq. 3 of the NestNet paper.

        Every layer counts as dense, and each distinct activation network counts once.
        """
        return self._n_parameters

    @property
    def subnetworks(self) -> tuple[Network, ...]:
        """The distinct networks nested in this one at any level, each after those that it uses."""
        visited: dict[Network, None] = {}

        def visit(network: Network) -> None:
            for child in network._children:
                if child not in visited:
                    visit(child)
                    visited[child] = None

        visit(self)
        return tuple(visited)

    @property
    def n_bits(self) -> int:
        """The bits in the numerators and denominators of all the non-zero weights and biases."""
        numbers = []
        for neuron in self._stored_neurons():
            numbers += [weight for _, weight in neuron._terms]
            if neuron._bias:
                numbers.append(neuron._bias)
        return sum(x.numerator.bit_length() + x.denominator.bit_length() for x in numbers)

    @property
    def n_relu_units(self) -> int:
        """The number of ReLU neurons. Those of a shared activation count once."""
        return sum(neuron._activation == "relu" for neuron in self._stored_neurons())

    @property
    def n_step_units(self) -> int:
        """The number of step neurons. Those of a shared activation count once."""
        return sum(neuron._activation == "step" for neuron in self._stored_neurons())

    def __call__(self, *x: Number) -> Any:
        """Evaluate the network at one point, exactly.

        Parameters
        ----------
        *x : number
            The `n_inputs` coordinates, one by one or as a single sequence.

        Returns
        -------
        Fraction or tuple of Fraction
            The output, or the outputs if there are several.
        """
        if len(x) == 1 and isinstance(x[0], Iterable):
            x = tuple(x[0])
        if len(x) != self._n_inputs:
            raise ValueError(f"This network takes {self._n_inputs} input(s), but got {len(x)}.")
        outputs = tuple(map(to_fraction, self._run([rational(value) for value in x])))
        return outputs[0] if len(outputs) == 1 else outputs

    def _run(self, values: Sequence[Rational]) -> Sequence[Rational]:
        """Evaluate at one point, with no checks and no conversion to `Fraction`."""
        for layer in self._layers:
            outputs = []
            for neuron in layer:
                z = neuron._bias
                for i, weight in neuron._terms:
                    if values[i]:
                        z = z + weight * values[i]
                activation = neuron._activation
                if isinstance(activation, Network):
                    (z,) = activation._run((z,))
                elif activation != "identity":  # Most neurons only carry a value.
                    z = activate(activation, z)
                outputs.append(z)
            values = outputs
        return values

    def _stored_neurons(self) -> Iterable[Neuron]:
        """Yield every neuron, with those of a shared activation only once."""
        for network in (*self.subnetworks, self):
            for layer in network._layers:
                yield from layer

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._n_inputs, self._layers)

    def __deepcopy__(self, memo: dict[int, Any]) -> Network:
        return self

    def __repr__(self) -> str:
        return (
            f"<Network n_inputs={self._n_inputs} height={self._height} depth={self.depth} "
            f"n_parameters={self._n_parameters}>"
        )


def _check_wiring(widths: Sequence[int], layers: Sequence[Sequence[Neuron]]) -> None:
    if not layers or not all(layers):
        raise ValueError("A network needs an output layer, and a neuron in every layer.")
    for position, (width, layer) in enumerate(zip(widths, layers, strict=False)):
        for neuron in layer:
            if not isinstance(neuron, Neuron):
                raise TypeError(f"A layer is a sequence of Neuron objects, but got {neuron!r}.")
            for i, _ in neuron._terms:
                if not 0 <= i < width:
                    raise ValueError(
                        f"A neuron of layer {position} reads input {i}, but that layer's inputs "
                        f"are numbered 0 to {width - 1}."
                    )
    if any(neuron._activation != "identity" for neuron in layers[-1]):
        raise ValueError(
            "The last layer is the output, and must have identity activations. Add a layer."
        )
