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
    """The functions that a model has learned of each numeric feature, in the feature's own units.

    They are what the first layer reads, so they show where the model resolves a feature finely.
    For a feature's effect on the prediction, use scikit-learn's ``PartialDependenceDisplay``. Each
    parameter is a sequence with an entry for each panel, and is kept as an attribute.

    Parameters
    ----------
    x : sequence of ndarray of shape (n_points,)
        Values of the feature.
    channels : sequence of ndarray of shape (n_points, n_channels)
        The feature's activations there.
    counts : sequence of ndarray of shape (n_bins,)
        How many rows fall in equal bins across the range of ``x``.
    feature_names : sequence of str
        The panels' labels.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        The figure that holds them.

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
            Each panel spans 99% of its column, as judged from up to 2,000 rows.
        features : sequence of str or int, default=None
            Columns, by name or position. None takes the first 12 that have activations.
        member : int, default=0
            Which member to draw. Each learns its own activations.
        ax : Axes or sequence of Axes, default=None
            As for :meth:`plot`.

        Returns
        -------
        FeatureActivationDisplay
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
            One for each feature, or a single one whose place they share. None makes a figure.

        Returns
        -------
        self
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
