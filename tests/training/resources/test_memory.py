"""A model too large for the memory is refused with its size and the way out."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from sknest._training.members.net import Net
from sknest._training.resources import cgroups
from tests.small import plane, regressor

X, y = plane()
LARGE = {"hidden_layer_sizes": (10_000, 10_000), "feature_channels": 0}
MESSAGE = r"100,060,011 parameters needs at least 3\.2 GB .* Lower hidden_layer_sizes"


@pytest.mark.parametrize("limit", ["machine", "container"])
def test_it_is_refused_before_a_member_is_built(limit, monkeypatch):
    monkeypatch.delattr(Net, "build")
    if limit == "machine":
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    else:
        monkeypatch.setattr(cgroups, "memory_limit", lambda: 2 * 10**9)
    model = regressor(**LARGE)
    with pytest.raises(ValueError, match=MESSAGE):
        model.fit(X, y)
    assert vars(model).keys() == model.get_params().keys()


NO_LIMIT_IN_VERSION_1 = "9223372036854771712"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        pytest.param("0::/", {"memory.max": "500"}, 500, id="Docker, version 2"),
        pytest.param(
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/step_0/memory.max": "max", "slurm/job_7/memory.max": "300"}
            | {"slurm/memory.max": "900", "slurm/job_8/memory.max": "1"},
            300,
            id="Slurm, version 2",
        ),
        pytest.param(
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
            {"memory/memory.limit_in_bytes": "700"},
            700,
            id="Docker, version 1",
        ),
        pytest.param(
            "4:memory:/slurm/job:7\n3:cpu:/other",
            {"memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1}
            | {"memory/slurm/job:7/memory.limit_in_bytes": "200"}
            | {"memory/other/memory.limit_in_bytes": "1"},
            200,
            id="Slurm, version 1",
        ),
        pytest.param("0::/user", {"user/memory.max": "max"}, None, id="no limit"),
        pytest.param(None, {}, None, id="not Linux"),
    ],
)
@pytest.mark.skipif(sys.platform == "win32", reason="a group's name may hold a colon")
def test_the_lowest_limit_of_the_processs_groups_counts(
    membership, files, expected, monkeypatch, tmp_path
):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    if membership is not None:
        (tmp_path / "cgroup").write_text(membership + "\n")
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    assert cgroups.memory_limit() == expected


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
