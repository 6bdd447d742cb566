"""An approximator beside its target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknest._approximators.base import Approximator
from sknest._utils.rules import integer
from sknest.exact._domain import sample_outputs
from sknest.plot._axes import one_panel
from sknest.plot._columns import find_column
from sknest.plot._text import AS_WRITTEN

_N_POINTS = 2001


@dataclass(eq=False, repr=False, kw_only=True)
class ApproximationDisplay:
    """A plot of an approximator and its target along one feature, with the error bound as a band.

    Create it with :meth:`from_estimator`. Every parameter is stored as an attribute.

    Parameters
    ----------
    x : ndarray of shape (n_points,)
        The values of the feature.
    prediction : ndarray of shape (n_points,)
        The network's output at those values.
    target : ndarray of shape (n_points,), default=None
        The target function at those values. None leaves it out.
    error_bound : float
        How far the band extends on each side. An infinite band is not drawn.
    certified : bool
        Whether the legend calls the bound certified. Otherwise it calls it estimated.
    feature_name : str, default="x"
        The label of the horizontal axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes with the curves.
    figure_ : matplotlib Figure
        The figure that holds them.

    See Also
    --------
    ApproximationCurvesDisplay : Error against size, for several methods.
    sklearn.inspection.PartialDependenceDisplay : The effect of a feature in any other model.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import ConstructiveApproximator
    >>> from sknest.plot import ApproximationDisplay
    >>> model = ConstructiveApproximator(tol=0.2, lipschitz=1, bounds=[(0, 6)]).fit_function(np.sin)
    >>> display = ApproximationDisplay.from_estimator(model, np.sin)
    >>> bool(np.abs(display.target - display.prediction).max() <= display.error_bound)
    True
    """

    x: np.ndarray
    prediction: np.ndarray
    target: np.ndarray | None = None
    error_bound: float
    certified: bool
    feature_name: str = "x"

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        f: Callable[[np.ndarray], Any] | None = None,
        *,
        feature: int | str = 0,
        through: Any = None,
        output: int | None = None,
        kind: str = "values",
        ax: Any = None,
    ) -> Self:
        """Draw a fitted approximator across its bounds, at 2,001 points.

        Parameters
        ----------
        estimator : CertifiedApproximator, ConstructiveApproximator or SmoothApproximator
            A fitted model.
        f : callable, default=None
            The target function, as for ``fit_function``. None draws only the network and the band.
        feature : int or str, default=0
            The feature that varies, by position or name.
        through : array-like of shape (n_features,), default=None
            A point in the box, which gives the values of the other features. None takes the centre.
        output : int, default=None
            The position of the output to draw. It is required if the model has several outputs.
        kind : {"values", "error"}, default="values"
            Whether to draw the values or the error, as for :meth:`plot`.
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : ApproximationDisplay
            The display, already drawn.
        """
        if not isinstance(estimator, Approximator):
            raise TypeError(
                "This display takes one of sknest's three approximators; got a "
                f"{type(estimator).__name__}. For others, use PartialDependenceDisplay."
            )
        check_is_fitted(estimator)
        names = estimator._column_names()
        point = _check_point(through, estimator.bounds_)
        output = _check_output(output, estimator.n_outputs_)
        j = find_column(feature, names)
        low, high = estimator.bounds_[j]
        x = np.linspace(low, high, _N_POINTS)
        points = np.tile(point, (_N_POINTS, 1))
        points[:, j] = x
        prediction = estimator._decoder(points)[:, output]
        target = None
        if f is not None:
            target = sample_outputs(f, points, estimator.n_outputs_)[0][:, output]
        display = cls(
            x=x,
            prediction=prediction,
            target=target,
            error_bound=float(np.ravel(estimator.error_bound_)[output]),
            certified=estimator.certified_,
            feature_name=names[j],
        )
        return display.plot(ax, kind=kind)

    def plot(self, ax: Any = None, *, kind: str = "values") -> Self:
        """Draw the curves and the band.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.
        kind : {"values", "error"}, default="values"
            ``"values"`` draws the network and the target. ``"error"`` draws the target minus the
            network, which helps if the band is too thin to see.

        Returns
        -------
        self : ApproximationDisplay
            This display, with its axes and figure as attributes.
        """
        if kind not in ("values", "error"):
            raise ValueError(f'kind must be "values" or "error"; got {kind!r}.')
        if kind == "error" and self.target is None:
            raise ValueError('kind="error" needs the target. Pass f to from_estimator.')
        self.ax_ = ax = one_panel(ax)
        self.figure_ = ax.figure
        if kind == "values":
            middle = self.prediction
            ax.plot(self.x, middle, color="C0", label="Network")
            if self.target is not None:
                ax.plot(self.x, self.target, color="C1", linestyle="--", label="Target")
        else:
            middle = np.zeros(len(self.x))
            error = self.target - self.prediction
            ax.plot(self.x, error, color="C1", linewidth=0.7, label="Target minus network")
        bound = self.error_bound
        if np.isfinite(bound):
            label = f"{'Certified' if self.certified else 'Estimated'} bound, ±{bound:.2g}"
            style = {"color": "C0", "alpha": 0.2, "linewidth": 0, "label": label}
            ax.fill_between(self.x, middle - bound, middle + bound, **style)
        ax.set_xlabel(self.feature_name, **AS_WRITTEN)
        ax.set_ylabel("Value" if kind == "values" else "Error")
        ax.legend(loc="best" if kind == "values" else "upper right")
        return self


def _check_point(through: Any, bounds: np.ndarray) -> np.ndarray:
    """Return the point that the slice passes through. ``bounds`` has shape (n_features, 2)."""
    low, high = bounds.T
    point = (low + high) / 2 if through is None else np.asarray(through, dtype=float)
    if point.shape != low.shape or not np.all((low <= point) & (point <= high)):
        raise ValueError(
            f"through must be a point within the bounds, {bounds.tolist()}; got {through!r}."
        )
    return point


def _check_output(output: int | None, n_outputs: int) -> int:
    """Return the position of the output to draw."""
    if output is None and n_outputs == 1:
        return 0
    if output is None or not integer(0, n_outputs - 1).accepts(output):
        raise ValueError(
            f"output must be the position of one of the model's {n_outputs} output(s), from 0 to "
            f"{n_outputs - 1}; got {output!r}. Pass one, such as output=0."
        )
    return output
