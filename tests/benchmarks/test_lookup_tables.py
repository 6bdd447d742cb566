"""The baselines of `benchmarks.certified` are what they claim to be."""

import ctypes

import numpy as np
import pytest

from benchmarks._shared import lookup_c, lookup_tables
from benchmarks._shared.engineering import FORMULAS
from benchmarks._shared.simulators import Simulator
from tests.export.compiled import run


def test_the_smallest_table_and_series_are_the_known_ones():
    # Linear interpolation of x² errs by a quarter of the spacing's square.
    formula = Simulator(lambda x, y: x**2 + x * y, [(0, 1), (0, 1)])
    assert lookup_tables.smallest_table(formula, 1.01 / 4 / 20**2).shape == (21, 2)
    assert lookup_tables.smallest_series(formula, 1e-9).shape == (3, 2)


@pytest.mark.parametrize(
    ("find", "write"),
    [
        (lookup_tables.smallest_table, lookup_c.write_table),
        (lookup_tables.smallest_series, lookup_c.write_series),
    ],
)
def test_their_c_code_has_about_the_error_that_was_asked(find, write, tmp_path):
    formula = FORMULAS["Robot arm"]
    write(tmp_path / "model.c", find(formula, 0.1), formula.bounds)
    run("gcc", "-O2", "-shared", "-fPIC", "model.c", "-o", "model.so", folder=tmp_path)
    predict = ctypes.CDLL(str(tmp_path / "model.so")).predict
    X, y = formula.design(1000, 0)
    found = np.zeros((1000, 1), dtype=np.float32)
    for row, out in zip(X.astype(np.float32), found, strict=True):
        predict(ctypes.c_void_p(row.ctypes.data), ctypes.c_void_p(out.ctypes.data))
    assert 0.02 < abs(found[:, 0] - y).max() < 0.105
