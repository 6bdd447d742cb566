"""Draw training rows, and read them as the folded members take them."""

from typing import Any

import numpy as np
from scipy import sparse

from sknest._model.ensemble import Ensemble
from sknest._rows.distinct_rows import at_even_steps
from sknest._rows.encoded_data import EncodedData


def draw_by_weight(weight: np.ndarray, count: int) -> np.ndarray:
    """Draw rows by their weights, evenly, so that none is doubled or missed by chance."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(weight))
    return rng.permutation(order[at_even_steps(weight[order], count)])


def in_chunks(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split the rows into as few chunks as possible, of nearly equal size."""
    return np.array_split(rows, -(-len(rows) // max_size))


class RowReader:
    """Gives rows in float64, and keeps them sparse if the ensemble can read them so."""

    def __init__(self, ensemble: Ensemble, data: EncodedData) -> None:
        self.data = data
        self.keeps_sparse = sparse.issparse(data.X) and ensemble.reads_sparse
        self.chunk_rows = ensemble.sparse_chunk_rows if self.keeps_sparse else ensemble.chunk_rows

    def read(self, rows: np.ndarray) -> Any:
        if self.keeps_sparse:
            return self.data.X[rows].astype(float)
        return self.data.dense(rows)[0].astype(float)
