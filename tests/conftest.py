"""What all tests share."""

import gc
import os

import pytest

IS_SIMULATING = bool(os.environ.get("SKNEST_SIMULATE_GPU"))

collect_ignore = ["preload.py"]  # The search for doctests would import it, and so run it.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from searching the modules and tests, which live to the end.

    That took a quarter of the time of collecting the tests.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = getattr(item, "fixturenames", ())
        if "gpu" in fixtures or "simulator" in fixtures:
            item.add_marker("gpu")


@pytest.fixture(scope="session")
def simulator():
    """The module of the simulated device. It changes torch for the rest of the process."""
    if not IS_SIMULATING:
        pytest.skip("runs in the process that test_simulated_device.py starts")
    from benchmarks import _simulated_device

    _simulated_device.install()
    return _simulated_device


@pytest.fixture(scope="session")
def gpu(request):
    """The name of a kind of GPU, without an index."""
    if IS_SIMULATING:
        return request.getfixturevalue("simulator").NAME
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs CUDA; test_simulated_device.py runs it on a simulated device")
    return "cuda"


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
