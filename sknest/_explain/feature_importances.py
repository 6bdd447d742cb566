"""Measure ``feature_importances_`` on a sample of the training rows."""

import numpy as np
from scipy import sparse

from sknest._explain.deeplift import importances
from sknest._model.ensemble import Ensemble
from sknest._rows.encoded_data import EncodedData
from sknest._rows.sampling import RowReader, draw_by_weight, in_chunks

_MIN_PAIRS = 256
_MAX_PAIRS = 4096
_PAIRS_AT_ONCE = 256
_SPARSE_ENTRIES_AT_ONCE = 2**14  # Each entry takes a column of weights.


@np.errstate(all="ignore")
def measure_importances(ensemble: Ensemble, data: EncodedData, n_columns: int) -> np.ndarray | None:
    """Return each column's share, or None if the members do not allow it to be measured."""
    if not ensemble.split_members:
        return None
    n_rows = len(data.y)
    n_pairs = min(n_rows, int(np.clip(n_rows // 8, _MIN_PAIRS, _MAX_PAIRS)))
    rows = draw_by_weight(data.weight, n_pairs)  # Each is paired with the one before it.

    reader = RowReader(ensemble, data)
    chunk_rows = reader.chunk_rows
    if sparse.issparse(data.X):
        chunk_rows = min(chunk_rows, _SPARSE_ENTRIES_AT_ONCE * n_rows // (data.X.size + 1))
    chunks = in_chunks(rows, int(np.clip(chunk_rows, 4, _PAIRS_AT_ONCE)))
    shares = importances(ensemble, map(reader.read, chunks), n_columns)
    return shares if np.isfinite(shares).all() else None


def update_importances(
    before: np.ndarray | None, of_new_rows: np.ndarray | None, n_new_rows: int
) -> np.ndarray | None:
    """Merge the importances of one ``partial_fit`` call into those of the calls before it.

    The earlier ones count as `_MIN_PAIRS` rows, so a few new rows move them only a little.
    """
    if before is None or of_new_rows is None:
        return of_new_rows
    total = before * _MIN_PAIRS + of_new_rows * n_new_rows
    return total / (total.sum() or 1)
