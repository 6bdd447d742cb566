"""What every benchmark shares: its command line, where its files go, and its printed table."""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

RESULTS = Path(__file__).parents[1] / "results"
IMAGES = Path(__file__).parents[2] / "docs" / "images"
# A mixture that trains in a moment, for --quick.
QUICK_PARAMS: dict[str, Any] = {"n_estimators": 3, "max_iter": 2}


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a small run that checks the script")
    return parser


def destination(folder: Path, name: str, quick: bool) -> Path:
    """Return where a result goes. A quick run never overwrites a published one."""
    if quick:
        folder = Path(tempfile.mkdtemp(prefix="sknest-"))
    return folder / name


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to four significant digits."""
    cells = [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    for row in (header, ["-" * width for width in widths], *cells):
        print("|", " | ".join(v.ljust(w) for v, w in zip(row, widths, strict=True)), "|")
    print(flush=True)
