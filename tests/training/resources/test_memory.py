"""A model too large for the memory is refused with its size and the way out."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from sknest._training.members.net import Net
from sknest._training.resources import memory
from tests.small import plane, regressor

X, y = plane()
LARGE = {"hidden_layer_sizes": (10_000, 10_000), "feature_channels": 0}
MESSAGE = r"100,060,011 parameters needs at least 3\.2 GB .* Lower hidden_layer_sizes"


@pytest.mark.parametrize("limit", ["machine", "container"])
def test_it_is_refused_before_a_member_is_built(limit, monkeypatch, tmp_path):
    monkeypatch.delattr(Net, "build")
    if limit == "machine":
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    else:
        (tmp_path / "memory.max").write_text("2000000000\n")
        monkeypatch.setattr(memory, "_CGROUP", tmp_path / "memory.max")
    model = regressor(**LARGE)
    with pytest.raises(ValueError, match=MESSAGE):
        model.fit(X, y)
    assert vars(model).keys() == model.get_params().keys()


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
def test_it_is_refused_under_a_real_limit():
    code = (
        "import psutil, resource, sknest, sknest._training.steps\n"
        f"model = sknest.NestNetRegressor(**{LARGE}, n_estimators=1)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))\n"
        "model.fit([[0], [1]], [0, 1])"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "needs at least 3.2 GB of memory, and 0.5 GB is free" in error


def test_an_allocation_that_fails_all_the_same_gives_the_way_out(monkeypatch):
    monkeypatch.setattr(Net, "build", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match=r"ran out of memory .* Lower hidden_layer_sizes"):
        regressor().fit(X, y)


def test_the_fixed_knots_of_all_members_count_towards_the_limit(monkeypatch):
    monkeypatch.delattr(Net, "build")
    grid = {"activation_init": "grid", "activation_layer_sizes": 2**16}
    with pytest.raises(ValueError, match="Narrow the activation's layers"):
        regressor(**grid, activation_sharing="neuron", n_estimators=1000).fit(X, y)
