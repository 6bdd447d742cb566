"""Error against size, for several ways to approximate a function."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from sknest.plot._axes import one_panel
from sknest.plot._text import draw_legend

_SIZE_LABELS = {"n_parameters": "Parameters", "n_bits": "Stored bits", "fit_time": "Seconds to fit"}
_COLOURS_AND_MARKERS = {
    "constructed, height 1": ("#6baed6", "o"),
    "constructed, height 2": ("#2171b5", "o"),
    "constructed, height 3": ("#08306b", "o"),
    "Liang-Srikant": ("#009e73", "s"),
    "shallow network": ("#cc79a7", "s"),
    "certified NestNet": ("#8b1a1a", "*"),
    "trained NestNet": ("#d55e00", "D"),
    "trained ReLU network": ("#e69f00", "D"),
    "linear interpolation": ("0.55", "^"),
    "Chebyshev interpolation": ("0.1", "v"),
}


@dataclass(eq=False, repr=False, kw_only=True)
class ApproximationCurvesDisplay:
    """A plot of each approximation method's largest error against its size.

    Every parameter is stored as an attribute. Call :meth:`plot` to draw it.

    Parameters
    ----------
    table : dict or data frame
        The result of :func:`sknest.approximation_curves`. You may add rows of your own.
    size : {"n_parameters", "n_bits", "fit_time"}, default="n_parameters"
        The column along the horizontal axis.
    show_bounds : bool, default=True
        Whether to draw the proved bounds too, as dotted lines.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes with the curves.
    figure_ : matplotlib Figure
        The figure that holds them.

    See Also
    --------
    sknest.approximation_curves : Compute the table.
    ApproximationDisplay : One approximator and its target.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import approximation_curves
    >>> from sknest.plot import ApproximationCurvesDisplay
    >>> table = approximation_curves(np.sin, [(0, 3)], methods=["linear interpolation"])
    >>> ApproximationCurvesDisplay(table=table, size="n_bits").plot().ax_.get_xlabel()
    'Stored bits'
    """

    table: Mapping[str, Any]
    size: str = "n_parameters"
    show_bounds: bool = True

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves on logarithmic axes. An error of zero leaves a gap.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        self : ApproximationCurvesDisplay
            This display, with its axes and figure as attributes.
        """
        self._check_table()
        methods = np.asarray(self.table["method"])
        sizes = np.asarray(self.table[self.size])
        errors = np.asarray(self.table["max_error"])
        bounds = np.asarray(self.table["error_bound"])
        is_proved = np.array(list(map(_is_true, np.asarray(self.table["certified"]))), dtype=bool)
        nonzero_errors = np.where(errors != 0, errors, np.nan)

        self.ax_ = ax = one_panel(ax)
        self.figure_ = ax.figure
        labels = {}
        for method in dict.fromkeys(methods.tolist()):
            rows = np.flatnonzero(methods == method)
            rows = rows[sizes[rows].argsort(kind="stable")]
            colour, marker = _COLOURS_AND_MARKERS.get(method, (None, "."))
            style = {"color": colour, "marker": marker, "markersize": 4}
            (line,) = ax.plot(sizes[rows], nonzero_errors[rows], **style)
            labels[line] = str(method)
            proved_rows = rows[is_proved[rows]]
            if self.show_bounds and len(proved_rows):
                ax.plot(sizes[proved_rows], bounds[proved_rows], ":", color=line.get_color())
        if self.show_bounds and is_proved.any():
            ax.plot([], [], ":", color="0.3", label="proved bound")  # For the legend alone.
        ax.set(xscale="log", xlabel=_SIZE_LABELS[self.size], ylabel="Largest error")
        ax.set_yscale("log" if errors.any() else "linear")
        draw_legend(ax, labels, frameon=False, fontsize="small")
        return self

    def _check_table(self) -> None:
        if self.size not in _SIZE_LABELS:
            raise ValueError(f"size must be one of {list(_SIZE_LABELS)}; got {self.size!r}.")
        names = ["method", self.size, "max_error", "error_bound", "certified"]
        missing = [name for name in names if name not in self.table]
        if missing:
            raise ValueError(
                f"table must have the columns {names}, but lacks {missing}. Start from the result "
                "of sknest.approximation_curves."
            )


def _is_true(cell: Any) -> bool:
    """Read a cell of "certified". A user's own rows may have NaN, which ``bool`` takes for true."""
    return isinstance(cell, Real | np.bool_) and bool(cell == 1)
