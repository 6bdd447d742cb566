"""NestActivation at infinite inputs, against its own values far out."""

import pytest
import torch
from torch import inf, nan
from torch.testing import assert_close

from sknest.nn import NestActivation, _functional

ENDS = torch.tensor([-inf, inf], dtype=torch.float64)
SHAPES = [((3,), 2), ((3,), 3), ((4, 3), 3), ((40,), 2)]


@pytest.fixture(params=["fused", "unfused"])
def _either_form(request, monkeypatch):
    if request.param == "unfused":
        monkeypatch.setattr(_functional, "_kernels_can_read", lambda *tensors: False)


def coarse(sizes=(3,), seed=0, **options):
    """Weights in halves make many units and ends flat, and the values far out nearly exact."""
    generator = torch.Generator().manual_seed(seed)
    activation = NestActivation(sizes, generator=generator, dtype=torch.float64, **options)
    with torch.no_grad():
        for p in activation.parameters():
            p.copy_(torch.randint(-2, 3, p.shape, generator=generator) / 2)
    return activation


@pytest.mark.usefixtures("_either_form")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("height", [2, 3])
def test_each_start_has_its_limits_and_nan_stays(height, dtype):
    x = torch.tensor([-inf, inf, nan], dtype=dtype)
    starts = {"paper": [0, inf], "zigzag": [inf, -inf], "relu": [0, inf], "grid": [0, inf]}
    for init, ends in starts.items():
        actual = NestActivation(height=height, init=init, dtype=dtype)(x)
        assert_close(actual, torch.tensor([*ends, nan], dtype=dtype), equal_nan=True)


@pytest.mark.parametrize(
    ("sizes", "height", "init"),
    [*((*shape, "paper") for shape in SHAPES), ((8,), 2, "grid"), ((4,), 3, "grid")],
)
def test_the_limits_follow_the_values_far_out(sizes, height, init):
    activation = coarse(sizes, height=height, init=init, n_functions=200)
    far = ENDS.sign()[:, None].expand(2, 200) * 2**24
    value, rise = activation(far), activation(2 * far) - activation(far)
    assert 0 < (rise == 0).sum() < rise.numel()
    assert_close(activation(far * inf), torch.where(rise == 0, value, rise * inf))


@pytest.mark.usefixtures("_either_form")
@pytest.mark.parametrize("init", ["paper", "grid"])
@pytest.mark.parametrize(("sizes", "height"), SHAPES)
def test_finite_elements_keep_their_values_and_gradients(sizes, height, init):
    activation, finite = coarse(sizes, height=height, init=init), torch.linspace(-5, 5, 8).double()

    def run(x):
        y = activation(x.requires_grad_())[:8]
        d_x, *d_weights = torch.autograd.grad(y.square().sum(), [x, *activation.parameters()])
        assert not d_x[8:].any()
        return y, d_x[:8], d_weights

    assert_close(run(torch.cat([finite, ENDS])), run(finite))


@pytest.mark.filterwarnings("ignore::UserWarning:torch.(export|fx)")  # 2.6 warns of any constant.
@pytest.mark.parametrize("init", ["zigzag", "grid"])
@pytest.mark.parametrize(
    "capture",
    [
        lambda f, x: torch.compile(f, backend="eager", fullgraph=True),
        lambda f, x: torch.export.export(f, (x,)).module(),
        lambda f, x: torch.func.vmap(f),
    ],
    ids=["compile", "export", "vmap"],
)
def test_a_graph_captured_on_finite_input_has_the_limits(capture, init):
    activation = NestActivation(init=init, dtype=torch.float64)
    captured = capture(activation, ENDS.sign())
    captured(ENDS.sign())
    assert_close(captured(ENDS), activation(ENDS))


@pytest.mark.parametrize(("init", "slopes"), [("zigzag", [-1, -1]), ("grid", [0, 1])])
def test_the_gradient_at_an_infinity_is_the_slope_of_that_end(init, slopes):
    activation = NestActivation(init=init, dtype=torch.float64)
    assert_close(torch.func.vmap(torch.func.grad(activation))(ENDS), ENDS.new_tensor(slopes))
