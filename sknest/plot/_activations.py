"""The hidden layers' activations, before and after training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sknest.plot._axes import panels, shade_density
from sknest.plot._columns import histogram, points_to_draw
from sknest.plot._text import AS_WRITTEN


@dataclass(eq=False, repr=False, kw_only=True)
class ActivationDisplay:
    """A plot of the hidden layers' activations, before and after training.

    Create it with :meth:`from_estimator`. An activation that all layers share gets one panel.
    Otherwise each layer gets a panel, with a curve for each of its activations. Every parameter has
    one entry for each panel, and is stored as an attribute.

    Parameters
    ----------
    x : sequence of ndarray of shape (n_points, n_functions)
        The inputs at which each activation is drawn.
    learned : sequence of ndarray of shape (n_points, n_functions)
        The activations' values at those inputs after training.
    initial : sequence of ndarray of shape (n_points, n_functions)
        Their values before training.
    counts : sequence of ndarray of shape (n_bins,)
        A histogram of the inputs that the activations receive, in equal bins across ``x``.
    titles : sequence of str
        The panels' titles.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        The figure that holds them.

    See Also
    --------
    FeatureActivationDisplay : The learned functions of the input features.
    NestingDisplay : A diagram of the nested networks.

    Examples
    --------
    >>> from sknest import NestNetClassifier
    >>> from sknest.datasets import make_spiral
    >>> from sknest.plot import ActivationDisplay
    >>> X, y = make_spiral(500, random_state=0)
    >>> model = NestNetClassifier((8, 8), activation_sharing="layer", max_iter=5).fit(X, y)
    >>> ActivationDisplay.from_estimator(model, X).titles
    ['Layer 1', 'Layer 2']
    """

    x: Sequence[np.ndarray]
    learned: Sequence[np.ndarray]
    initial: Sequence[np.ndarray]
    counts: Sequence[np.ndarray]
    titles: Sequence[str]

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, *, member: int = 0, ax: Any = None) -> Self:
        """Draw the activations of a fitted classifier or regressor.

        Parameters
        ----------
        estimator : NestNetClassifier or NestNetRegressor
            A fitted model with a hidden layer.
        X : array-like or data frame of shape (n_samples, n_features)
            Typical rows, of which up to 2,000 are used. Each curve covers 99% of the inputs that
            its activation receives from them.
        member : int, default=0
            The position of the ensemble member to draw. Each member learns its own activations.
        ax : Axes or sequence of Axes, default=None
            The axes to draw on, as for :meth:`plot`.

        Returns
        -------
        display : ActivationDisplay
            The display, already drawn.
        """
        from sknest.plot._trained import InspectedMember, evaluate_activations

        inspected = InspectedMember(estimator, X, member)
        inputs = inspected.activation_inputs()
        if not inputs:
            raise ValueError("This model has no activations, as hidden_layer_sizes is empty.")
        titles = [f"Layer {layer + 1}" for layer in range(len(inputs))]
        sharing = inspected.architecture.layers.activation_sharing
        if sharing == "network":
            inputs = [np.hstack(inputs)]
            titles = ["All layers"]
        if sharing != "neuron":  # One function takes the inputs of all the neurons.
            inputs = [values.reshape(-1, 1) for values in inputs]
        x = [points_to_draw(values) for values in inputs]
        display = cls(
            x=x,
            learned=evaluate_activations(inspected.learned, x),
            initial=evaluate_activations(inspected.initial, x),
            counts=list(map(histogram, inputs, x)),
            titles=titles,
        )
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            One Axes for each panel, or a single Axes to divide among them. None creates a new
            figure.

        Returns
        -------
        self : ActivationDisplay
            This display, with its axes and figure as attributes.
        """
        self.axes_ = panels(ax, len(self.x))
        self.figure_ = self.axes_[0].figure
        for index, panel in enumerate(self.axes_):
            x = self.x[index]
            style = {"linewidth": 2} if x.shape[1] == 1 else {"linewidth": 0.8, "alpha": 0.6}
            learned_lines = panel.plot(x, self.learned[index], color="C0", **style)
            learned_lines[0].set_label("Learned")
            # All functions start alike, so one line through all their points shows the start.
            order = np.argsort(x, axis=None)
            initial = self.initial[index].flat[order]
            panel.plot(x.flat[order], initial, color="C1", linestyle="--", label="At the start")
            shade_density(panel, self.counts[index], x.min(), x.max(), "Inputs seen")
            panel.set_title(self.titles[index], **AS_WRITTEN)
            panel.set_xlabel("Input")
        self.axes_[0].set_ylabel("Output")
        self.axes_[0].legend(frameon=False)
        return self
