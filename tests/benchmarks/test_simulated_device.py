"""The simulated device keeps a GPU's rules, and every test that needs a GPU passes on it."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from benchmarks._simulated_device import obstacle
from tests.processes import ROOT, run_module


@pytest.mark.skipif(bool(obstacle()), reason=str(obstacle()))
def test_the_gpu_tests_pass_on_the_simulated_device():
    tests = sorted((ROOT / "tests").rglob("test_*.py"))
    files = [path for path in tests if re.search(r"\b(gpu|simulator)[,)]", path.read_text("utf-8"))]
    options = ["-q", "-m", "gpu", "-p", "no:cacheprovider", "--color=no", "-rfEs"]
    environment = {"SKNEST_SIMULATE_GPU": "1", "PYTEST_ADDOPTS": ""}
    printed = run_module("pytest", *options, *files, environment=environment)
    none_skipped = re.search(r"^\d+ passed(, \d+ deselected)? in ", printed, re.MULTILINE)
    assert none_skipped, printed


def fused_step(gradient, step):
    weight, mean, square = torch.ones(3, 2, 2, device=gradient.device)
    options = {"lr": 1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0, "eps": 1e-8}
    torch._fused_adamw_(
        [weight], [gradient], [mean], [square], [], [step], **options, amsgrad=False, maximize=False
    )


REFUSED = {
    "a host tensor": (lambda x: x + torch.ones(2), "same device"),
    "a host scalar in a list": (lambda x: torch.stack([x[0, 0], torch.tensor(1.0)]), "same device"),
    "a result on the host": (lambda x: torch.tensor(1.0).add_(x[0, 0]), "same device"),
    "an index into the host": (lambda x: torch.ones(2)[x.long()], "same device"),
    "a selection by the host": (lambda x: x.index_select(0, torch.tensor([0])), "same device"),
    "numpy": (lambda x: x.numpy(), "to numpy"),
    "a host generator": (lambda x: x.bernoulli_(0.5, generator=torch.Generator()), "generator"),
    "a product of integers": (lambda x: x.long() @ x.long(), "not implemented"),
    "pinning": (lambda x: x.pin_memory(), "pin"),
    "a fused step counted on the host": (lambda x: fused_step(x, torch.tensor(1.0)), "same device"),
    "a fused step with another layout": (lambda x: fused_step(x.T, x[0, 0]), "layout"),
    "a fused step counted in float64": (lambda x: fused_step(x, x[0, 0].double()), "float32"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses_what_cuda_does(case, simulator):
    action, message = REFUSED[case]
    with pytest.raises((RuntimeError, TypeError), match=message):
        action(torch.ones(2, 2, device="sim"))


COUNTED = {
    "views": (lambda x: x.T[0].unsqueeze(0).expand(3, 2).detach(), 0, 0),
    "arithmetic": (lambda x: (x @ x + torch.tensor(2.0)).relu_(), 3, 0),
    "a list at once": (lambda x: torch._foreach_add_([x[0], x[1]], 1), 1, 0),
    "its generator": (lambda x: x.bernoulli_(0.5, generator=torch.Generator("sim")), 1, 0),
    "item": (lambda x: x[0, 0].item(), 1, 1),
    "a condition": (lambda x: bool(x.any()), 2, 1),
    "a list": (lambda x: x.tolist(), 1, 1),
    "a download": (lambda x: x.cpu(), 1, 1),
    "nonzero": (lambda x: x.nonzero(), 1, 1),
    "a mask": (lambda x: x[x > 0], 2, 1),
    "indices from the host": (lambda x: x[torch.tensor([1, 0])], 1, 1),
    "an upload": (lambda x: torch.ones(2).pin_memory().to("sim"), 1, 1),
    "an upload that is not pinned": (lambda x: torch.ones(2).to("sim", non_blocking=True), 1, 1),
    "a pinned upload": (lambda x: torch.ones(2).pin_memory().to("sim", non_blocking=True), 1, 0),
}


@pytest.mark.parametrize("case", COUNTED)
def test_it_counts_operations_and_waits(case, simulator):
    action, n_operations, n_waits = COUNTED[case]
    x = torch.ones(2, 2, device="sim")
    with simulator.counting() as counts:
        action(x)
    assert counts.operations.total() == n_operations
    assert counts.waits.total() == n_waits


def test_views_share_memory_and_moves_copy_it(simulator):
    host = torch.zeros(2, 3)
    there = host.to("sim")
    there.T[1].add_(1)
    there.cpu().add_(1)
    assert (there.tolist(), host.any()) == ([[0, 1, 0]] * 2, False)


def test_each_thread_has_a_current_device_and_the_two_do_not_mix(simulator):
    with ThreadPoolExecutor(1, initializer=torch.sim.set_device, initargs=[1]) as other:
        second = other.submit(torch.ones, 2, device="sim").result()
    first = torch.ones(2, device="sim")
    assert (first.device.index, second.device.index) == (0, 1)
    with pytest.raises(RuntimeError, match="same device"):
        first + second
