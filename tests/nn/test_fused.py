"""The fused activation against its unfused twin, and the places where it has to give way."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint

from sknest._kernels import pieces
from sknest._kernels.tape import Tape
from sknest.nn import NestActivation, _functional


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def random(*shape, seed=0):
    return torch.randn(shape, generator=seeded(seed), dtype=torch.float64)


def shaken(sizes=(3,), seed=0, **options):
    """An activation that has moved away from its start, as if trained."""
    activation = NestActivation(sizes, generator=seeded(seed), dtype=torch.float64, **options)
    with torch.no_grad():
        for index, weights in enumerate(activation.parameters()):
            weights += 0.4 * random(*weights.shape, seed=100 * seed + index)
    return activation


def unfused(activation, x):
    flat = _functional.unfused(
        x.reshape(1, -1), activation._weights(), activation.hidden_layer_sizes
    )
    return flat.reshape(x.shape)


def with_gradients(function, x, weights, sizes):
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    y = function(x, weights, sizes)
    return y, *torch.autograd.grad(y, (x, weights), random(*x.shape, seed=7).to(x.dtype))


@pytest.mark.parametrize("init", ["paper", "zigzag", "relu", "grid"])
@pytest.mark.parametrize(
    ("sizes", "height"),
    [((1,), 2), ((3,), 2), ((3,), 3), ((3,), 6), ((40,), 2), ((4, 3), 3), ((2, 5, 2), 2)],
)
def test_values_and_gradients_match_the_unfused_form(sizes, height, init):
    if init == "grid" and sizes == (40,):
        sizes = (32,)  # A finer grid is a spline, which has no units.
    for seed in range(3):
        weights = shaken(sizes, seed, height=height, init=init, n_functions=2)._weights()
        x = 3 * random(2, 2500 + seed, seed=seed)
        fused = with_gradients(_functional._Fused.apply, x, weights, sizes)
        torch.testing.assert_close(fused, with_gradients(_functional.unfused, x, weights, sizes))


def test_gradients_match_finite_differences():
    weights = shaken(height=3)._weights().detach().requires_grad_()
    x = random(1, 20).requires_grad_()
    assert torch.autograd.gradcheck(_functional._Fused.apply, (x, weights, (3,)))


@pytest.mark.parametrize("slope", [0.0, 1e-12, -1e-25, 1e-38])
def test_a_nearly_flat_unit_costs_float32_no_precision(slope):
    weights = shaken()._weights().detach().float()
    weights[0, 0, 0], weights[0, 0, 3] = slope, 1.0  # Its knot lies at -1 / slope.
    x = random(1, 500).float()
    fused = with_gradients(_functional._Fused.apply, x, weights, (3,))
    expected = with_gradients(_functional.unfused, x, weights, (3,))
    torch.testing.assert_close(fused, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spoiled", ["input", "weight"])
def test_nan_comes_through(spoiled):
    activation, x = shaken(), random(5)
    with torch.no_grad():
        (x if spoiled == "input" else next(activation.parameters())).view(-1)[0] = torch.nan
    assert activation(x)[0].isnan()


def test_nothing_larger_than_the_input_is_saved():
    saved, x = [], random(1000).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()), lambda t: t):
        shaken(height=4)(x)
    assert sum(saved) <= x.numel() + 30


def test_the_output_may_be_changed_in_place():
    activation, x = shaken(), random(7, 5).requires_grad_()
    activation(x).mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(2 * unfused(activation, x).sum(), x)[0])


def test_too_many_possible_pieces_are_evaluated_directly(monkeypatch):
    monkeypatch.setattr(pieces, "allocate", None)
    activation, x = shaken((6,) * 6), random(50)
    torch.testing.assert_close(activation(x), unfused(activation, x))


def test_a_deep_sawtooth_has_its_knots_at_the_eighths():
    # Each layer folds [0, 1] in half with two units, so three layers make eight slopes.
    fold, bias = [2.0, -4.0], [0.0, -0.5]
    weights = np.array([[[1.0, 1.0, *bias, *fold, *fold, *bias, *fold, *fold, *bias, *fold, 0.0]]])
    tape = Tape()
    tables = pieces.allocate((2, 2, 2), weights)
    tape.add(pieces.tabulate, tables)
    tape.play()
    knots = tables.tables[0, -1, pieces.KNOT, : tables.n_knots[0, -1]]
    assert knots.tolist() == [k / 8 for k in range(9)]


def test_double_backward_with_a_shared_activation():
    activation, x = shaken(), random(30).requires_grad_()

    def penalty_gradient(apply):
        (slope,) = torch.autograd.grad(apply(apply(x)).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *activation.parameters()])

    expected = penalty_gradient(lambda v: unfused(activation, v))
    torch.testing.assert_close(penalty_gradient(activation), expected)


def _forward_mode(activation, x):
    with forward_ad.dual_level():
        dual = activation(forward_ad.make_dual(x, torch.ones_like(x)))
        return forward_ad.unpack_dual(dual).tangent


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")  # Forward mode loads TorchScript.
@pytest.mark.parametrize(
    "derivative",
    [
        lambda f, x: torch.func.vmap(torch.func.grad(f))(x),
        lambda f, x: torch.func.jacfwd(f)(x).diagonal(),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True).diagonal(),
        _forward_mode,
    ],
)
def test_transforms_give_the_same_derivative(derivative):
    activation, x = shaken(height=3), random(12)
    slope = (activation(x + 1e-7) - activation(x - 1e-7)) / 2e-7
    torch.testing.assert_close(derivative(activation, x), slope, atol=1e-6, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning:torch.(export|fx)")  # 2.6 warns of any constant.
@pytest.mark.parametrize(
    "capture",
    [
        lambda f, x: torch.compile(f, backend="eager", fullgraph=True),
        lambda f, x: torch.export.export(f, (x,)).module(),
        lambda f, x: make_fx(f)(x),
        lambda f, x: make_fx(f, pre_dispatch=True)(x),
        lambda f, x: torch.func.functionalize(f),
    ],
)
def test_a_captured_graph_works_on_new_input(capture):
    activation = shaken(height=3, channels=[1])
    captured, x = capture(activation, random(4, 3)), random(4, 3, seed=1)
    torch.testing.assert_close(captured(x), activation(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has removed it")
def test_a_trace_works_on_new_input():
    activation, x = shaken(), random(9, seed=1)
    torch.testing.assert_close(torch.jit.trace(activation, random(9))(x), activation(x))


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.jacrev])
def test_it_may_act_on_a_constant_inside_a_transform(transform):
    activation, x = shaken(), random(4)
    actual = transform(lambda scale: scale * activation(x))(random(4, seed=1))
    expected = transform(lambda scale: scale * unfused(activation, x))(random(4, seed=1))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("save", [False, True])
def test_selective_checkpoints_keep_the_gradient(save):
    activation, x = shaken(), random(2, 256).requires_grad_()
    saved = [torch.ops.aten.empty_like.default, torch.ops.aten.cat.default] if save else []
    y = checkpoint.checkpoint(
        lambda v: activation(activation(v)).square(),
        x,
        use_reentrant=False,
        context_fn=lambda: checkpoint.create_selective_checkpoint_contexts(saved),
    )
    expected = unfused(activation, unfused(activation, x)).square()
    gradient = torch.autograd.grad(y.sum(), x)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), x))


def test_half_precision_and_autocast_work():
    activation, x = shaken().float(), random(64).float()
    with torch.autocast("cpu"):
        lowered = activation(x.bfloat16())
    assert lowered.dtype == torch.bfloat16
    torch.testing.assert_close(lowered.float(), activation(x), atol=0.1, rtol=0.05)
