"""A diagram of which network activates which."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.exact_base import ExactApproximator
from sknest.exact import Network
from sknest.plot._axes import one_panel
from sknest.plot._outline import outline_certified, outline_exact, outline_trained
from sknest.plot._text import AS_WRITTEN

_MAX_NETWORKS = 6
_MAX_LAYERS = 10  # Of each network.
_MAX_NEURONS = 5  # Of each layer.
_BASIC_ACTIVATIONS = {  # The label and the colour of each.
    "identity": ("Linear", "white"),
    "relu": ("ReLU", "0.65"),
    "cubed relu": ("Cubed ReLU", "0.4"),
    "step": ("Step", "0.15"),
}
_OMITTED_COLOUR = "C6"  # Of a neuron whose activation is a network that is not drawn.


class NestingDisplay:
    """A diagram of a model's nested networks, with one row for each network.

    Create it with :meth:`from_estimator` or :meth:`from_network`. A neuron has the colour of the
    network that is its activation.

    The diagram shows at most 6 networks, 10 layers of each network, and 5 neurons of each layer.
    The number under a layer is its true width. Adjacent layers are always drawn fully connected.

    Parameters
    ----------
    networks : mapping of str to sequence of sequence of str
        Maps the name of each network to its layers. The outermost network comes first, and the
        first layer of each is its inputs. A layer lists the activation of each neuron:
        ``"identity"``, ``"relu"``, ``"cubed relu"``, ``"step"`` or the name of a network. The
        mapping is stored as an attribute.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes with the diagram.
    figure_ : matplotlib Figure
        The figure that holds it.

    See Also
    --------
    ActivationDisplay : The functions that the nested networks compute.

    Examples
    --------
    >>> from sknest import NestNetRegressor
    >>> from sknest.plot import NestingDisplay
    >>> model = NestNetRegressor(8, height=3, max_iter=1).fit([[0], [1]], [0, 1])
    >>> networks = NestingDisplay.from_estimator(model).networks
    >>> [list(map(len, layers)) for layers in networks.values()]
    [[1, 8, 1], [1, 3, 1], [1, 3, 1]]
    """

    def __init__(self, *, networks: Mapping[str, Sequence[Sequence[str]]]) -> None:
        self.networks = networks

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the networks of a fitted estimator. For an ensemble, draw its first member.

        Parameters
        ----------
        estimator : estimator
            A fitted instance of any of sknest's estimators.
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : NestingDisplay
            The display, already drawn.
        """
        if isinstance(estimator, CertifiedApproximator):
            check_is_fitted(estimator)
            networks = [each.scaled.network for each in estimator._decoder.outputs]
            return cls(networks=outline_certified(networks)).plot(ax)
        if isinstance(estimator, ExactApproximator):
            check_is_fitted(estimator)
            return cls.from_network(estimator.network_, ax=ax)
        from sknest.plot._trained import check_trained

        architecture = check_trained(estimator).members[0].architecture
        return cls(networks=outline_trained(architecture)).plot(ax)

    @classmethod
    def from_network(cls, network: Network, *, ax: Any = None) -> Self:
        """Draw a network with rational weights.

        Parameters
        ----------
        network : sknest.exact.Network
            The network.
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : NestingDisplay
            The display, already drawn.
        """
        if not isinstance(network, Network):
            raise TypeError(
                f"network must be an sknest.exact.Network; got a {type(network).__name__}. For an "
                "estimator, use from_estimator."
            )
        return cls(networks=outline_exact(network)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the diagram.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        self : NestingDisplay
            This display, with its axes and figure as attributes.
        """
        names = list(self.networks)[:_MAX_NETWORKS]
        self.ax_ = ax = one_panel(ax, size=(7, 0.5 + 1.35 * len(names)))
        self.figure_ = ax.figure
        colours = {name: f"C{row}" for row, name in enumerate(names[1:])}
        colours |= {activation: colour for activation, (_, colour) in _BASIC_ACTIVATIONS.items()}
        activations: set[str] = set()
        for row, name in enumerate(names):
            colour = colours.get(name, "black")
            ax.axhspan(-row - 0.5, -row + 0.45, color=colour, alpha=0.07, linewidth=0)
            ax.text(-0.45, -row, name, color=colour, verticalalignment="center", **AS_WRITTEN)
            activations |= _draw_network(ax, self.networks[name], -row, colours)
        _draw_key(ax, activations, n_omitted=len(self.networks) - len(names))
        ax.set(xlim=(-0.48, 1.06), ylim=(0.5 - len(names), 0.45))
        ax.set_axis_off()
        return self


def _draw_network(
    ax: Any, layers: Sequence[Sequence[str]], y: float, colours: dict[str, str]
) -> set[str]:
    """Draw a network from x = 0 to 1, around this y, and return the activations that appear."""
    drawn = _choose_layers(layers)
    middle_y = y + 0.06  # The layers' widths are written below.
    layer_xs = dict(zip(drawn, np.linspace(0, 1, len(drawn)), strict=True))
    neuron_ys = {}
    for index, x in layer_xs.items():
        neurons = _choose_neurons(layers[index])
        ys = middle_y + 0.15 * ((len(neurons) - 1) / 2 - np.arange(len(neurons)))
        fills = [colours.get(activation, _OMITTED_COLOUR) for activation in neurons]
        ax.scatter([x] * len(neurons), ys, s=70, c=fills, edgecolors="0.2", zorder=3)
        ax.text(x, y - 0.47, f"{len(layers[index]):,}", ha="center", va="bottom", size="small")
        neuron_ys[index] = ys
    for before, after in pairwise(drawn):
        left, right = layer_xs[before], layer_xs[after]
        n_skipped = after - before - 1
        if n_skipped:
            noun = "layer" if n_skipped == 1 else "layers"
            note = f"+{n_skipped:,}\n{noun}"
            ax.text((left + right) / 2, middle_y, note, ha="center", va="center", size="x-small")
        else:
            links = np.array(list(product(neuron_ys[before], neuron_ys[after]))).T
            ax.plot([left, right], links, color="0.7", linewidth=0.5)
    return {activation for index in drawn for activation in layers[index]}


def _draw_key(ax: Any, activations: set[str], n_omitted: int) -> None:
    """Explain the colours that belong to no row: basic activations, and networks left out."""
    entries = [entry for name, entry in _BASIC_ACTIVATIONS.items() if name in activations]
    if n_omitted:
        entries.append((f"{n_omitted} more, not drawn", _OMITTED_COLOUR))
    dots = [ax.scatter([], [], c=colour, edgecolors="0.2", label=text) for text, colour in entries]
    ax.legend(
        handles=dots,
        frameon=False,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(len(entries), 1),
    )


def _choose_neurons(layer: Sequence[str]) -> list[str]:
    """Take one neuron of each activation in turn, and keep those that are alike together."""
    counts = Counter(layer)
    in_turns = []
    for turn in range(_MAX_NEURONS):
        in_turns += [activation for activation in counts if turn < counts[activation]]
    return sorted(in_turns[:_MAX_NEURONS], key=in_turns.index)


def _choose_layers(layers: Sequence[Sequence[str]]) -> list[int]:
    """Prefer the two ends, then the first layer to use each activation, then the earliest."""
    first_uses: dict[str, int] = {}
    for index, layer in enumerate(layers):
        for activation in set(layer):
            first_uses.setdefault(activation, index)
    ranked = [0, len(layers) - 1, *sorted(first_uses.values()), *range(len(layers))]
    without_repeats = list(dict.fromkeys(ranked))
    return sorted(without_repeats[:_MAX_LAYERS])
