"""Figures and CSV files that the benchmarks publish."""

import csv
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from benchmarks._shared.report import IMAGES, RESULTS, destination

HEIGHT_COLOURS = {1: "#6baed6", 2: "#2171b5", 3: "#08306b"}


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Figure, name: str, quick: bool) -> None:
    path = destination(IMAGES, name, quick)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print("Wrote", path)


def save_rows(rows: Sequence[NamedTuple], name: str, quick: bool) -> None:
    path = destination(RESULTS, name, quick)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(rows[0]._fields)
        writer.writerows([f"{v:.6g}" if isinstance(v, float) else v for v in row] for row in rows)
    print("Wrote", path)
