"""Show a user's text as it is written, where matplotlib would read it as markup."""

from collections.abc import Mapping
from typing import Any

AS_WRITTEN = {"parse_math": False, "usetex": False}
"""The properties to give a title, an axis label or any other text that a user chose."""


def draw_legend(ax: Any, names: Mapping[Any, str], **style: Any) -> None:
    """Label each of these artists with its name, and draw a legend of every labelled artist."""
    for artist, name in names.items():
        artist.set_label(_escaped(name))
    artists, labels = ax.get_legend_handles_labels()
    legend = ax.legend(artists, labels, **style)
    for artist, text in zip(artists, legend.get_texts(), strict=True):
        if artist in names:
            text.set(text=names[artist], **AS_WRITTEN)


def _escaped(name: str) -> str:
    """Return a label that also shows the name in any legend that is drawn later."""
    from matplotlib import rcParams

    if rcParams["text.parse_math"]:
        name = name.replace("$", r"\$")
    # A legend leaves out a label that begins with an underscore.
    return f" {name}" if name.startswith("_") or not name else name
