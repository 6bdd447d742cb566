"""CSV files of finished runs, so that a long benchmark can be stopped and started again."""

from pathlib import Path
from typing import Any

import pandas as pd


def has_row(path: Path, key: dict[str, Any]) -> bool:
    """Tell whether a CSV file of results exists, and has a row with these values."""
    if not path.exists():
        return False
    return tuple(key.values()) in pd.read_csv(path).set_index(list(key)).index


def append_row(path: Path, row: dict[str, Any], float_format: str | None = None) -> None:
    """Add a row to a CSV file of results, which need not exist yet."""
    pd.DataFrame([row]).to_csv(
        path, mode="a", header=not path.exists(), index=False, float_format=float_format
    )
