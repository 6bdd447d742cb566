"""When kernels are compiled, and where they are kept."""

import os
import subprocess
import sys

import pytest
from numba.core import caching

from sknest._kernels import jit, tape


def run(code, **environment):
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | environment)


def test_importing_compiles_nothing():
    run(
        "from numba.core import event\n"
        "with event.install_recorder('numba:compile') as compilations:\n"
        "    from sknest import NestNetClassifier, NestNetRegressor, nn\n"
        "assert not compilations.buffer"
    )


def test_a_second_process_loads_the_cache_and_rounds_as_the_first_did(tmp_path):
    fit = (
        "import numpy as np, os, sknest\n"
        "from numba.core import event\n"
        "event.register('numba:compile', compilations := event.RecordingListener())\n"
        "X = np.random.default_rng(0).normal(size=(200, 4))\n"
        "model = sknest.NestNetRegressor(height=3, batch_norm=True, max_iter=3, random_state=0)\n"
        "result = model.fit(X, X[:, 0] * X[:, 1]).predict(X)\n"
        "path = os.environ['NUMBA_CACHE_DIR'] + '/result.npy'\n"
    )
    run(fit + "assert compilations.buffer; np.save(path, result)", NUMBA_CACHE_DIR=str(tmp_path))
    check = "assert not compilations.buffer and (np.load(path) == result).all()"
    run(fit + check, NUMBA_CACHE_DIR=str(tmp_path))


def test_a_kernel_runs_when_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only")

    def double(x):
        return 2 * x

    locator = getattr(caching, "_CacheLocator", None) or caching.CacheLocator
    monkeypatch.setattr(locator, "ensure_cache_path", refuse)
    compiled = jit.entry_point(double)
    assert compiled(21) == 42
    assert compiled.cached.stats.cache_path is None


def test_training_releases_the_gil():
    assert tape._play.cached.targetoptions["nogil"]
    assert tape._play.uncached.targetoptions["nogil"]


@pytest.mark.parametrize(
    ("environment", "lanes"),
    [({"NUMBA_ENABLE_AVX": "0"}, 8), ({"NUMBA_CPU_FEATURES": "+avx512f"}, 16)],
)
def test_vectors_fit_the_processor_that_numba_compiles_for(environment, lanes):
    run(f"from sknest._kernels.simd import LANES; assert LANES == {lanes}", **environment)


def test_modules_work_with_the_jit_disabled():
    assert jit.can_compile()
    run(
        "import torch, sknest.nn, sknest._engines.compiled.engine\n"
        "assert sknest._kernels.jit.can_compile() is False\n"
        "x = torch.tensor([-1.0, 0.25, 2.0], requires_grad=True)\n"
        "(y := sknest.nn.NestActivation(init='zigzag')(x)).sum().backward()\n"
        "assert (y.tolist(), x.grad.tolist()) == ([1, 0.25, -1], [-1, 1, -1])",
        NUMBA_DISABLE_JIT="1",
    )
