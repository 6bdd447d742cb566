"""A notation for wiring networks, in which a construction reads like its proof."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sknest.exact._checks import check_count
from sknest.exact._network import Activation, Network, Neuron
from sknest.exact._numbers import ONE, ZERO, Number, Rational, rational

_STALE_EXPRESSION = (
    "An expression can be used only in the layer after the one that made it. To use it "
    "later, carry it: pass it to each Builder.layer in between, and take what comes back."
)


class Expression:
    """An affine function of the neurons in a `Builder`'s newest layer.

    You get expressions from a builder, and do not construct them. They can be added, subtracted,
    and multiplied or divided by numbers, all exactly. These operations add no neurons: they become
    the weights of the neuron that uses the result.

    See Also
    --------
    Builder : Turn expressions into a network.
    weighted_sum : Add many expressions at once.

    Examples
    --------
    >>> from sknest.exact import Builder
    >>> builder = Builder(2)
    >>> x, y = builder.inputs
    >>> builder.build((x + y) / 3 - 1)(1, 1)
    Fraction(-1, 3)
    """

    __module__ = "sknest.exact"
    __slots__ = ("_constant", "_layer", "_weights")
    __array_ufunc__ = None  # Makes `np.float64(2) * expression` come here.

    def __init__(self, layer: object, weights: dict[int, Rational], constant: Rational) -> None:
        self._layer = layer  # A token for the layer that is read; None for a constant.
        self._weights = weights
        self._constant = constant

    def __add__(self, other: Any) -> Expression:
        return weighted_sum((ONE, ONE), (self, other))

    def __sub__(self, other: Any) -> Expression:
        return weighted_sum((ONE, -ONE), (self, other))

    def __rsub__(self, other: Any) -> Expression:
        return weighted_sum((-ONE, ONE), (self, other))

    def __mul__(self, factor: Number) -> Expression:
        if isinstance(factor, Expression):
            raise TypeError("The product of two expressions is not affine. Multiply by a number.")
        return weighted_sum((factor,), (self,))

    def __truediv__(self, divisor: Number) -> Expression:
        return self * (ONE / rational(divisor))

    def __neg__(self) -> Expression:
        return self * -ONE

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<Expression of {len(self._weights)} neuron(s)>"


def constant(value: Number) -> Expression:
    return Expression(None, {}, rational(value))


def is_constant(expression: Expression) -> bool:
    return expression._layer is None


def _as_expression(value: Expression | Number) -> Expression:
    return value if isinstance(value, Expression) else constant(value)


def weighted_sum(weights: Iterable[Number], terms: Iterable[Expression | Number]) -> Expression:
    """Return ``sum(weight * term)`` as one expression.

    Its time is linear in the number of terms, whereas that of repeated ``+`` is quadratic.

    Parameters
    ----------
    weights : iterable of number
        One weight for each term.
    terms : iterable of Expression or number
        The terms. All expressions must belong to the same layer.

    Returns
    -------
    Expression
        The sum.

    Examples
    --------
    >>> from sknest.exact import Builder, weighted_sum
    >>> builder = Builder(3)
    >>> builder.build(weighted_sum([1, 2, 4], builder.inputs))(1, 0, 1)
    Fraction(5, 1)
    """
    layer = None
    offset = ZERO
    total: dict[int, Rational] = {}
    for weight, term in zip(map(rational, weights), map(_as_expression, terms), strict=True):
        if term._constant:
            offset = offset + weight * term._constant
        if term._layer is None:
            continue
        if layer is not None and layer is not term._layer:
            raise ValueError(_STALE_EXPRESSION)
        layer = term._layer
        for i, inner in term._weights.items():
            # Sharing the unchanged numbers saves most of the time and memory of a build.
            if weight is ONE:
                scaled = inner
            elif inner is ONE:
                scaled = weight
            else:
                scaled = weight * inner
            total[i] = total[i] + scaled if i in total else scaled
    return Expression(layer, total, offset)


class _Unit(NamedTuple):
    """A neuron that has been asked for, or a whole network and its inputs."""

    activation: Activation
    arguments: tuple[Expression, ...]


def _carry(value: Expression | Number) -> _Unit:
    return _Unit("identity", (_as_expression(value),))


def relu(argument: Expression | Number) -> _Unit:
    """Describe a ReLU neuron, which computes ``max(argument, 0)``.

    Parameters
    ----------
    argument : Expression or number
        The input of the neuron.

    Returns
    -------
    unit
        An item to pass to `Builder.layer`, which creates the neuron.

    See Also
    --------
    step : A step neuron.
    apply : A neuron whose activation is a network.

    Examples
    --------
    >>> from sknest.exact import Builder, relu
    >>> builder = Builder(1)
    >>> (hinge,) = builder.layer(relu(builder.inputs[0] - 1))
    >>> builder.build(hinge)(3)
    Fraction(2, 1)
    """
    return _Unit("relu", (_as_expression(argument),))


def step(argument: Expression | Number) -> _Unit:
    """Describe a step neuron, which is 1 if ``argument >= 0`` and 0 otherwise.

    Parameters
    ----------
    argument : Expression or number
        The input of the neuron.

    Returns
    -------
    unit
        An item to pass to `Builder.layer`, which creates the neuron.

    See Also
    --------
    relu : A ReLU neuron.
    apply : A neuron whose activation is a network.

    Examples
    --------
    >>> from sknest.exact import Builder, step
    >>> builder = Builder(1)
    >>> (gate,) = builder.layer(step(builder.inputs[0] - 1))
    >>> builder.build(gate)(3)
    Fraction(1, 1)
    """
    return _Unit("step", (_as_expression(argument),))


def apply(network: Network, *arguments: Expression | Number) -> _Unit:
    """Describe the call ``network(*arguments)``, for use in a larger network.

    Parameters
    ----------
    network : Network
        The network to call.
    *arguments : Expression or number
        One value for each input of `network`.

    Returns
    -------
    unit
        An item to pass to `Builder.layer` or `Builder.inline`.

    Notes
    -----
    `Builder.layer` creates one neuron with `network` as its activation. That adds height, and the
    parameters of `network` count once, however many neurons use it. `Builder.inline` copies the
    layers of `network`. That adds depth, and every copy adds parameters.

    Examples
    --------
    >>> from sknest.exact import Builder, apply
    >>> inner = Builder(1)
    >>> double = inner.build(2 * inner.inputs[0])
    >>> builder = Builder(1)
    >>> (y,) = builder.layer(apply(double, builder.inputs[0] + 1))
    >>> nested = builder.build(y)
    >>> nested(3), nested.height
    (Fraction(8, 1), 2)
    """
    if not isinstance(network, Network):
        raise TypeError(f"apply takes a Network and then its inputs, but got {network!r}.")
    if len(arguments) != network.n_inputs:
        raise ValueError(
            f"This network takes {network.n_inputs} input(s), but got {len(arguments)}."
        )
    return _Unit(network, tuple(map(_as_expression, arguments)))


class Builder:
    """Build a `Network`, one layer at a time.

    Parameters
    ----------
    n_inputs : int
        The number of inputs.

    Attributes
    ----------
    inputs : tuple of Expression
        The inputs, for the first layer to read.

    See Also
    --------
    relu : Describe a ReLU neuron.
    step : Describe a step neuron.
    apply : Describe a call to another network.

    Examples
    --------
    The larger of two numbers is ``y + relu(x - y)``:

    >>> from sknest.exact import Builder, relu
    >>> builder = Builder(2)
    >>> x, y = builder.inputs
    >>> excess, y = builder.layer(relu(x - y), y)
    >>> maximum = builder.build(y + excess)
    >>> maximum(-2, 0.5)
    Fraction(1, 2)
    """

    __module__ = "sknest.exact"

    def __init__(self, n_inputs: int) -> None:
        self._newest = object()  # A token for the only layer that expressions may read.
        self._layers: list[list[_Unit]] = []
        self.inputs = tuple(map(self._read, range(check_count("n_inputs", n_inputs))))

    def layer(self, *items: _Unit | Expression | Number) -> list[Expression]:
        """Add a hidden layer, and return one expression for each item.

        Parameters
        ----------
        *items : unit, Expression or number
            The result of `relu`, `step` or `apply` becomes a neuron with that activation. An
            expression becomes an identity neuron, which passes its value on to the next layer. A
            number needs no neuron, and comes back as a constant expression.

        Returns
        -------
        list of Expression
            The items' values, for the next layer to read.
        """
        units = [item if isinstance(item, _Unit) else _carry(item) for item in items]
        for activation, arguments in units:
            if len(arguments) != 1:
                raise ValueError(
                    f"An activation has one input, but {activation!r} has {len(arguments)}. "
                    "Use Builder.inline for it."
                )
            self._check_fresh(arguments[0])
        self._newest = object()
        neurons: list[_Unit] = []
        values = []
        for unit in units:
            if unit.activation == "identity" and is_constant(unit.arguments[0]):
                values.append(unit.arguments[0])
            else:
                values.append(self._read(len(neurons)))
                neurons.append(unit)
        self._layers.append(neurons)
        return values

    def inline(self, *items: _Unit | Expression | Number) -> list[Expression]:
        """Copy in the layers of several networks, side by side, and return their outputs.

        Each network's first and last affine maps merge with their neighbours. The shallower
        networks are padded with identity neurons.

        Parameters
        ----------
        *items : unit, Expression or number
            The result of `apply` for each network. Expressions and numbers are passed on unchanged.

        Returns
        -------
        list of Expression
            The networks' outputs and the values passed on, in the order of `items`.
        """
        copies = [_InlinedItem(item) for item in items]
        while any(copy.layers for copy in copies):
            values = iter(self.layer(*(unit for copy in copies for unit in copy.units)))
            for copy in copies:
                copy.advance([next(values) for _ in copy.units])
        return [output for copy in copies for _, (output,) in copy.units]

    def build(self, *outputs: Expression | Number) -> Network:
        """Return the network with these outputs. Neurons that no output depends on are dropped.

        Parameters
        ----------
        *outputs : Expression or number
            Expressions of the newest layer.

        Returns
        -------
        Network
            The network.
        """
        if not outputs:
            raise ValueError("A network needs at least one output, but got none.")
        units = [_carry(self._check_fresh(_as_expression(output))) for output in outputs]
        layers = []
        for before in reversed(self._layers):
            # A weight that happens to be zero still counts as reading, so that the size of a
            # network depends on its wiring alone, and not on the data that it stores.
            read = sorted({i for _, (argument,) in units for i in argument._weights})
            if not read:
                break
            layers.append(_renumbered(units, read))
            units = [before[i] for i in read]
        layers.append(_renumbered(units, range(len(self.inputs))))
        return Network(len(self.inputs), reversed(layers))

    def _read(self, position: int) -> Expression:
        return Expression(self._newest, {position: ONE}, ZERO)

    def _check_fresh(self, expression: Expression) -> Expression:
        if not is_constant(expression) and expression._layer is not self._newest:
            raise ValueError(_STALE_EXPRESSION)
        return expression


def _renumbered(neurons: list[_Unit], read: Sequence[int]) -> list[Neuron]:
    """Make a layer that follows one of which only the positions `read` remain."""
    position = {old: new for new, old in enumerate(read)}
    return [
        Neuron({position[i]: w for i, w in z._weights.items()}, z._constant, activation)
        for activation, (z,) in neurons
    ]


class _InlinedItem:
    """One item of `Builder.inline`: the units that it needs next, and its layers after those."""

    def __init__(self, item: _Unit | Expression | Number) -> None:
        self.layers: deque[Sequence[Neuron]] = deque()
        if not isinstance(item, _Unit):
            self.units = [_carry(item)]
        elif isinstance(item.activation, Network):
            self.layers.extend(item.activation.layers)
            self.advance(item.arguments)
        else:
            raise TypeError(f"Builder.inline copies networks. Use Builder.layer for a {item[0]}.")

    def advance(self, inputs: Sequence[Expression]) -> None:
        """Apply the next layer to these values, or carry them if there is none left."""
        if self.layers:
            self.units = [_copied(neuron, inputs) for neuron in self.layers.popleft()]
        else:
            self.units = [_carry(value) for value in inputs]


def _copied(neuron: Neuron, inputs: Sequence[Expression]) -> _Unit:
    weights = [ONE, *(weight for _, weight in neuron._terms)]
    terms = [neuron._bias, *(inputs[i] for i, _ in neuron._terms)]
    return _Unit(neuron.activation, (weighted_sum(weights, terms),))
