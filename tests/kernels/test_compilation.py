"""When kernels are compiled, and where they are kept."""

import os
import subprocess
import sys

from numba.core import caching

from sknest._kernels import jit, network


def run(code, **environment):
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)


def test_importing_compiles_nothing():
    run(
        "from numba.core import event\n"
        "with event.install_recorder('numba:compile') as compilations:\n"
        "    from sknest import NestNetClassifier, NestNetRegressor, nn\n"
        "assert not compilations.buffer"
    )


def test_a_second_process_loads_the_kernels_from_the_cache():
    fit = (
        "from sknest import NestNetRegressor\n"
        "from sknest._kernels.network import train\n"
        "NestNetRegressor(max_iter=1).fit([[0], [1]], [0, 1])\n"
    )
    exec(fit, {})
    run(fit + "assert train.stats.cache_hits and not train.stats.cache_misses")


def test_a_kernel_runs_when_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only")

    def double(x):
        return 2 * x

    locator = getattr(caching, "_CacheLocator", None) or caching.CacheLocator
    monkeypatch.setattr(locator, "ensure_cache_path", refuse)
    compiled = jit.entry_point(double)
    assert compiled(21) == 42
    assert compiled.stats.cache_path is None


def test_training_releases_the_gil():
    assert network.train.targetoptions["nogil"]
