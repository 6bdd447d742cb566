"""An encoded table with its targets and weights."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

_MIN_CELLS_PER_ENTRY = 20  # In a sparse table that is worth keeping sparse.


@dataclass
class EncodedData:
    """An encoded table with its targets and weights. All members read the same one."""

    X: np.ndarray | sparse.csr_array  # (n_rows, n_columns)
    y: np.ndarray  # (n_rows, n_targets)
    weight: np.ndarray  # (n_rows,)
    groups: np.ndarray | None = None  # Numbered from 0.
    copies: np.ndarray | None = None  # Rows that are copies of each other share a number.
    level_statistics: np.ndarray | None = None  # The table that filled X's last columns, if any.
    # For each device that has been asked, X, y and the weights there, or None if they do not fit.
    on_devices: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __sizeof__(self) -> int:
        """Dask asks this to tell data from small arguments."""
        values = self.X.data if sparse.issparse(self.X) else self.X
        return values.nbytes + self.y.nbytes + self.weight.nbytes

    @property
    def is_thin(self) -> bool:
        """Whether X is sparse, with too few entries to gain from being made dense."""
        if not sparse.issparse(self.X):
            return False
        return self.X.size * _MIN_CELLS_PER_ENTRY <= math.prod(self.X.shape)

    def dense(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return X, y and the weights of some rows, as ordinary arrays."""
        X = self.X[rows]
        if sparse.issparse(X):
            X = X.toarray()
        return [X, self.y[rows], self.weight[rows]]
