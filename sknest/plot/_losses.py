"""The training and validation loss by epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sknest.plot._axes import one_panel
from sknest.plot._text import draw_legend


@dataclass(eq=False, repr=False, kw_only=True)
class LossCurveDisplay:
    """A plot of the training and validation loss by epoch.

    Create it with :meth:`from_estimator`. Every parameter is stored as an attribute.

    Parameters
    ----------
    train_loss : sequence of float
        The training loss of each epoch.
    validation_loss : sequence of float, default=None
        The validation loss of each epoch, or NaN for an epoch without validation.
    name : str, default=None
        The model's name in the legend, as plain text. Use it to draw several models on one Axes.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes with the curves.
    figure_ : matplotlib Figure
        The figure that holds them.

    See Also
    --------
    sklearn.model_selection.LearningCurveDisplay : The score against the number of training rows.

    Examples
    --------
    >>> from sknest import NestNetClassifier
    >>> from sknest.datasets import make_spiral
    >>> from sknest.plot import LossCurveDisplay
    >>> model = NestNetClassifier(8, max_iter=5).fit(*make_spiral(500, random_state=0))
    >>> len(LossCurveDisplay.from_estimator(model).validation_loss)
    5
    """

    train_loss: Sequence[float]
    validation_loss: Sequence[float] | None = None
    name: str | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, name: str | None = None, ax: Any = None) -> Self:
        """Draw the curves of a fitted classifier or regressor, averaged over its members.

        Parameters
        ----------
        estimator : NestNetClassifier or NestNetRegressor
            A fitted model.
        name : str, default=None
            The model's name in the legend.
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : LossCurveDisplay
            The display, already drawn.
        """
        from sknest.plot._trained import check_trained

        check_trained(estimator)
        curves = estimator._store.curves.by_epoch
        train = curves["train_loss"]
        valid = curves["valid_loss"]
        validation_loss = None
        if valid:  # partial_fit may have added epochs without validation, at any point.
            validation_loss = [valid.get(epoch, np.nan) for epoch in train]
        display = cls(train_loss=list(train.values()), validation_loss=validation_loss, name=name)
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves in one colour, on a logarithmic scale if they fall more than tenfold.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        self : LossCurveDisplay
            This display, with its axes and figure as attributes.
        """
        self.ax_ = ax = one_panel(ax)
        self.figure_ = ax.figure
        epochs = np.arange(1, len(self.train_loss) + 1)
        marker = "." if len(epochs) < 20 else None
        (line,) = ax.plot(epochs, self.train_loss, marker=marker)
        labels = {line: self._label("training")}
        if self.validation_loss is not None:
            style = {"color": line.get_color(), "linestyle": "--", "marker": marker}
            (dashed,) = ax.plot(epochs, self.validation_loss, **style)
            labels[dashed] = self._label("validation")
        if 0 < 10 * min(self.train_loss) < max(self.train_loss):
            ax.set_yscale("log")
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        draw_legend(ax, labels, frameon=False)
        return self

    def _label(self, curve: str) -> str:
        return curve.capitalize() if self.name is None else f"{self.name}, {curve}"
