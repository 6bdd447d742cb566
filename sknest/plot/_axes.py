"""Get the axes that a display draws on. This is where matplotlib is imported."""

import math
from typing import Any

import numpy as np

_MAX_PANELS_IN_A_ROW = 4


def one_panel(ax: Any, size: tuple[float, float] | None = None) -> Any:
    """Return the given axes, or those of a new figure of this size."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("sknest.plot needs matplotlib. Run: pip install matplotlib") from error
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, plt.Axes):
        raise TypeError(f"ax must be a matplotlib Axes or None; got a {type(ax).__name__}.")
    return ax


def panels(ax: Any, count: int) -> np.ndarray:
    """Return ``count`` axes: those given, or new ones in the place of a single one."""
    if isinstance(ax, list | tuple | np.ndarray):
        axes = np.ravel(np.array(ax, dtype=object))
        if len(axes) != count:
            raise ValueError(
                f"This display has {count} panels, but ax holds {len(axes)} axes. Give one for "
                "each panel, or a single Axes to divide."
            )
        return np.array([one_panel(panel) for panel in axes])
    if count == 1:
        return np.array([one_panel(ax)])
    n_rows = math.ceil(count / _MAX_PANELS_IN_A_ROW)
    n_columns = math.ceil(count / n_rows)
    whole = one_panel(ax, size=(3 * n_columns, 0.3 + 2.4 * n_rows))
    if whole.get_subplotspec() is None:
        raise ValueError(f"Only a subplot can be divided. Give ax as a list of {count} axes.")
    figure = whole.figure
    grid = whole.get_subplotspec().subgridspec(n_rows, n_columns)
    whole.remove()
    return np.array([figure.add_subplot(grid[index]) for index in range(count)])


def shade_density(ax: Any, counts: np.ndarray, low: Any, high: Any, label: str | None) -> None:
    """Put a histogram with equal bins along the foot of the panel, behind the curves."""
    edges = low + (high - low) * np.linspace(0, 1, len(counts) + 1)
    heights = 0.25 * np.append(counts, 0) / max(counts.max(), 1)
    style = {"color": "0.85", "linewidth": 0, "zorder": 0, "label": label}
    ax.fill_between(edges, heights, step="post", transform=ax.get_xaxis_transform(), **style)
