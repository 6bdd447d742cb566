"""When kernels are compiled, and where they are kept."""

import os
import subprocess
import sys

import pytest
from numba.core import caching

from sknest._kernels.decorators import entry_point

FIT_AND_COUNT_COMPILATIONS = """
import numpy as np
from numba.core import event

compilations = event.RecordingListener()
event.register("numba:compile", compilations)
from sknest import NestNetClassifier, NestNetRegressor, nn
n_at_import = len(compilations.buffer)

X = np.random.default_rng(0).normal(size=(200, 4))
model = NestNetRegressor(height=3, batch_norm=True, n_estimators=5, max_iter=3, random_state=0)
predictions = model.fit(X, X[:, 0] * X[:, 1]).predict(X)
print(n_at_import, len(compilations.buffer), predictions.tobytes().hex())
"""

WITHOUT_THE_COMPILER = """
import pytest, sknest, torch

x = torch.tensor([-1.0, 0.25, 2.0], requires_grad=True)
activated = sknest.nn.NestActivation(init="zigzag")(x)
activated.sum().backward()
assert activated.tolist() == [1, 0.25, -1]
assert x.grad.tolist() == [-1, 1, -1]

X, y = [[0], [1], [2]] * 20, [0, 1, 2] * 20
model = sknest.NestNetRegressor(8, n_estimators=1, max_iter=40, random_state=0).fit(X, y)
assert model.score(X, y) > 0.9
print(model.engine_)
with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
    model.set_params(engine="compiled").fit(X, y)
"""


def run(code, **environment):
    """Run code in a new process, and return the words that it prints."""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


def test_only_the_first_fit_compiles_and_a_second_process_rounds_as_it_did(tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    n_at_import, n_in_all, first_predictions = run(FIT_AND_COUNT_COMPILATIONS, **environment)
    assert int(n_at_import) == 0
    assert int(n_in_all) > 0

    _, n_in_all, second_predictions = run(FIT_AND_COUNT_COMPILATIONS, **environment)
    assert int(n_in_all) == 0
    assert second_predictions == first_predictions


def test_a_kernel_runs_when_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only")

    def double(x):
        return 2 * x

    locator = getattr(caching, "_CacheLocator", None) or caching.CacheLocator
    monkeypatch.setattr(locator, "ensure_cache_path", refuse)
    compiled = entry_point(double)
    assert compiled(21) == 42
    assert compiled.cached.stats.cache_path is None


@pytest.mark.parametrize(
    ("environment", "lanes"),
    [({"NUMBA_ENABLE_AVX": "0"}, 8), ({"NUMBA_CPU_FEATURES": "+avx512f"}, 16)],
)
def test_vectors_fit_the_processor_that_numba_compiles_for(environment, lanes):
    code = "from sknest._kernels.simd import LANES; print(LANES)"
    assert run(code, **environment) == [str(lanes)]


def test_modules_and_estimators_use_torch_with_numbas_compiler_turned_off():
    assert run(WITHOUT_THE_COMPILER, NUMBA_DISABLE_JIT="1") == ["torch"]
