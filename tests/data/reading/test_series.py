"""Columns whose distinct cells pandas finds, against columns of plain objects."""

import numpy as np
import pandas as pd
import pytest

from sknest._data.columns.levels import Codebook
from sknest._data.reading import code_memo
from sknest._data.table import Table

CELLS = ["b", None, "a\0x", "a\0y", " B", "", "new", "b"]
CODES = [1, 2, 3, 4, 1, 2, 0, 1]


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", "category"])
def test_every_dtype_of_strings_gives_the_same_codes(dtype, monkeypatch):
    monkeypatch.setattr(code_memo, "_MAX_CELLS", 3)
    if dtype == "category":
        dtype = pd.CategoricalDtype(
            pd.Index(["unused", *sorted(set(CELLS) - {None})], dtype=object)
        )
    table = Table(pd.DataFrame({"c": pd.Series(CELLS, dtype=object).astype(dtype)}))
    codebook = Codebook(["b", None, "a\0x", "a\0y"])
    for rows in slice(None), slice(2, 5), np.array([7, 1]), np.arange(8) % 2 == 0:
        assert table.codes(0, rows, codebook).tolist() == np.array(CODES)[rows].tolist()
    assert table.codes(0, slice(None), Codebook(["new"])).tolist() == [0, 0, 0, 0, 0, 0, 1, 0]
