"""What all tests share."""

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(params=["compiled", "torch"])
def engine(request):
    return request.param


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame(request):
    """Makes a frame of each library from a pandas frame, or from its columns."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    def make(columns):
        table = pd.DataFrame(columns)
        if request.param == "pandas":
            return table
        arrow = pa.Table.from_pandas(table, preserve_index=False)
        return arrow if request.param == "pyarrow" else pl.from_arrow(arrow)

    return make
