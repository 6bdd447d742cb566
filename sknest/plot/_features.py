"""The learned activations of the input features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sknest.plot._axes import panels, shade_density
from sknest.plot._columns import find_column, histogram, points_to_draw
from sknest.plot._text import AS_WRITTEN

_DEFAULT_PANELS = 12


@dataclass(eq=False, repr=False, kw_only=True)
class FeatureActivationDisplay:
    """A plot of the functions that a model has learned of each numeric feature.

    Create it with :meth:`from_estimator`. The functions are inputs of the first layer, and are
    steep where the model is sensitive to small changes in a feature. They are not the feature's
    effect on the prediction. Every parameter has one entry for each panel, and is stored as an
    attribute.

    Parameters
    ----------
    x : sequence of ndarray of shape (n_points,)
        The values of the feature, in its own units.
    channels : sequence of ndarray of shape (n_points, n_channels)
        The feature's activations at those values.
    counts : sequence of ndarray of shape (n_bins,)
        A histogram of the feature, in equal bins across ``x``.
    feature_names : sequence of str
        The panels' labels.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        The figure that holds them.

    See Also
    --------
    ActivationDisplay : The activations of the hidden layers.
    sklearn.inspection.PartialDependenceDisplay : The effect of a feature on the prediction.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sknest import NestNetRegressor
    >>> from sknest.plot import FeatureActivationDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> model = NestNetRegressor(8, max_iter=5).fit(X, y)
    >>> FeatureActivationDisplay.from_estimator(model, X, features=["bmi", 0]).feature_names
    ['bmi', 'age']
    """

    x: Sequence[np.ndarray]
    channels: Sequence[np.ndarray]
    counts: Sequence[np.ndarray]
    feature_names: Sequence[str]

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, features: Any = None, member: int = 0, ax: Any = None
    ) -> Self:
        """Draw the feature activations of a fitted classifier or regressor.

        Parameters
        ----------
        estimator : NestNetClassifier or NestNetRegressor
            A fitted model that has feature activations.
        X : array-like or data frame of shape (n_samples, n_features)
            Typical rows, of which up to 2,000 are used. Each panel covers 99% of a column's values.
        features : sequence of str or int, default=None
            The columns to draw, by name or position. None takes the first 12 that have activations.
        member : int, default=0
            The position of the ensemble member to draw. Each member learns its own activations.
        ax : Axes or sequence of Axes, default=None
            The axes to draw on, as for :meth:`plot`.

        Returns
        -------
        display : FeatureActivationDisplay
            The display, already drawn.
        """
        from sknest.plot._trained import InspectedMember

        inspected = InspectedMember(estimator, X, member)
        if inspected.features is None or not inspected.activated_columns:
            raise ValueError(
                "This model has no feature activations. They need feature_channels above 0, a "
                "height above 1, and a dense numeric column with more than two values."
            )
        names = estimator._column_names()
        columns = _choose_columns(features, sorted(inspected.activated_columns), names)
        x = []
        channels = []
        counts = []
        for j in columns:
            values = inspected.feature_values(j)
            if not len(values):
                raise ValueError(
                    f"X has no values in column {names[j]!r}. Leave it out of features."
                )
            points = points_to_draw(values)
            channels.append(inspected.feature_channels(j, points))
            counts.append(histogram(values, points))
            if inspected.holds_dates(j):
                points = (points * 1e6).astype("datetime64[us]")
            x.append(points)
        feature_names = [names[j] for j in columns]
        return cls(x=x, channels=channels, counts=counts, feature_names=feature_names).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw a panel for each feature, all on one scale, with a curve for each channel.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            One Axes for each feature, or a single Axes to divide among them. None creates a new
            figure.

        Returns
        -------
        self : FeatureActivationDisplay
            This display, with its axes and figure as attributes.
        """
        self.axes_ = panels(ax, len(self.feature_names))
        self.figure_ = self.axes_[0].figure
        largest = max(np.abs(channels).max() for channels in self.channels)
        y_limit = 1.05 * largest if largest else 1
        for panel, x, channels, counts, name in zip(
            self.axes_, self.x, self.channels, self.counts, self.feature_names, strict=True
        ):
            panel.plot(x, channels)
            shade_density(panel, counts, x[0], x[-1], label=None)
            panel.set_xlabel(name, **AS_WRITTEN)
            panel.set_ylim(-y_limit, y_limit)
            if x.dtype.kind == "M":
                panel.tick_params(axis="x", labelrotation=90)
        self.axes_[0].set_ylabel("Activation")
        return self


def _choose_columns(features: Any, activated: list[int], names: list[str]) -> list[int]:
    """Return the positions of the columns to draw, which must be among the ``activated`` ones."""
    if features is None:
        return activated[:_DEFAULT_PANELS]
    listed = features if np.ndim(features) else [features]
    columns = [find_column(feature, names) for feature in listed]
    if not columns or not set(columns) <= set(activated):
        raise ValueError(
            f"features must list numeric columns with more than two values; got {features!r}. "
            f"Choose from {[names[j] for j in activated]!r:.300}."
        )
    return columns
