"""A fine grid as a cubic spline, against SciPy's B-splines and sums of cubed ReLUs."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.func import functional_call, grad, jacfwd, vmap
from torch.testing import assert_close

from sknest.nn import NestActivation, NestNet
from tests.members import disturbed
from tests.splines import breakpoints, reference_spline

VALUES = "levels.0.1.values"
X = torch.linspace(-6.013, 6, 301, dtype=torch.float64)


def spline(n_knots=4096, dtype=torch.float64, **options):
    return disturbed(NestActivation(n_knots, init="grid", dtype=dtype, **options))


def coefficients(activation):
    return activation.get_parameter(VALUES).detach().double().numpy()[:, 0]


def derivatives(activation, x):
    """Return the value and the first two derivatives, by backward passes."""
    x = x.clone().requires_grad_()
    y = activation(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    return y.detach(), slope.detach(), curvature


@pytest.mark.parametrize("n_knots", [33, 64, 70, 101, 4096])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-4)])
def test_value_slope_and_curvature_are_the_b_splines(n_knots, dtype, tolerance):
    activation = spline(n_knots, dtype, n_functions=2, dim=0)
    x = X.to(dtype).repeat(2, 1)
    for order, found in enumerate(derivatives(activation, x)):
        assert found.dtype == dtype
        for function, values in enumerate(coefficients(activation)):
            expected = reference_spline(values, n_knots, x[function].double().numpy(), order)
            assert_allclose(found[function], expected, rtol=0, atol=tolerance)


def test_the_derivatives_are_right_at_the_knots_themselves():
    activation = spline()
    knots = breakpoints(4096)
    (values,) = coefficients(activation)
    _, slope, curvature = derivatives(activation, torch.tensor(knots))
    assert_allclose(slope, reference_spline(values, 4096, knots, 1), atol=1e-12)
    # The curvature jumps to zero at the two ends.
    assert_allclose(curvature[1:-1], reference_spline(values, 4096, knots[1:-1], 2), atol=1e-11)


def test_over_its_grid_it_is_a_sum_of_cubed_relus():
    activation = spline()
    (values,) = coefficients(activation)
    x = np.linspace(-4, 4, 500)
    weights = np.diff(np.pad(values, (4, 0)), n=4) / (6 * 0.25**3)
    knots = -4.75 + 0.25 * np.arange(35)
    expected = np.maximum(x[:, None] - knots, 0) ** 3 @ weights
    assert_allclose(activation(torch.tensor(x)).detach(), expected, atol=1e-9)


def test_first_and_second_gradients_match_finite_differences():
    activation = spline(70)

    def apply(x, values):
        return functional_call(activation, {VALUES: values}, x)

    inputs = X[::30].clone().requires_grad_(), activation.get_parameter(VALUES)
    assert torch.autograd.gradcheck(apply, inputs)
    assert torch.autograd.gradgradcheck(apply, inputs)


# torch's forward mode compiles some of its own rules with the deprecated torch.jit.script.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_gives_the_curvature():
    activation = spline()
    expected = reference_spline(coefficients(activation)[0], 4096, X.numpy(), 2)
    for second_derivative in grad(grad(activation)), jacfwd(grad(activation)):
        assert_allclose(vmap(second_derivative)(X).detach(), expected, atol=1e-11)


def test_an_exported_program_computes_the_same():
    activation = spline()
    x = torch.cat([X, torch.tensor([-torch.inf, torch.inf])])
    program = torch.export.export(activation, (torch.zeros_like(x),))
    assert_close(program.module()(x), activation(x))


def test_it_holds_only_its_coefficients():
    activation = spline(2**16, n_functions=3)
    shapes = {name: tensor.shape for name, tensor in activation.state_dict().items()}
    assert shapes == {VALUES: (3, 1, 35)}
    assert len(pickle.dumps(activation)) < 5000


def test_copies_and_state_dicts_carry_the_function():
    activation = spline()
    fresh = NestActivation(4096, init="grid", dtype=torch.float64)
    fresh.load_state_dict(activation.state_dict())
    for other in fresh, copy.deepcopy(activation), pickle.loads(pickle.dumps(activation)):
        assert torch.equal(other(X), activation(X))


def test_an_infinite_input_gives_the_limit_of_each_tangent():
    activation = NestActivation(4096, init="grid")
    x = torch.tensor([-torch.inf, torch.inf, 1.0])
    assert activation(x).tolist() == [0, torch.inf, 1]
    with torch.no_grad():
        activation.get_parameter(VALUES).copy_(torch.linspace(-4.25, 4.25, 35).clamp(max=2))
    assert activation(x).tolist() == [-torch.inf, 2, 1]


def test_huge_and_infinite_inputs_leave_the_gradients_finite():
    activation = spline(dtype=torch.float32)
    x = torch.tensor([-1e30, 1e30, torch.inf, 0.3], requires_grad=True)
    activation(x)[[0, 1, 3]].sum().backward()
    assert x.grad.isfinite().all()
    assert activation.get_parameter(VALUES).grad.isfinite().all()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)], ids=str)
def test_it_keeps_any_shape_in_half_precision(shape):
    y = NestActivation(64, init="grid")(torch.full(shape, 1.5, dtype=torch.bfloat16))
    assert_close(y, torch.full(shape, 1.5, dtype=torch.bfloat16))


@pytest.mark.parametrize(("sizes", "height"), [((32,), 2), ((40, 2), 2), ((40,), 3)])
def test_other_grids_have_no_curvature(sizes, height):
    activation = spline(sizes, height=height)
    x = X.clone().requires_grad_()
    (slope,) = torch.autograd.grad(activation(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x, materialize_grads=True)
    assert slope.any()
    assert not curvature.any()


def test_a_network_learns_a_function_from_its_second_derivative():
    options = {"activation_init": "grid", "activation_layer_sizes": 64, "dtype": torch.float64}
    net = NestNet(1, 16, 1, generator=torch.Generator().manual_seed(0), **options)
    x = torch.linspace(-1, 1, 100, dtype=torch.float64)[:, None].requires_grad_()
    solution = torch.sin(torch.pi * x.detach())
    optimizer = torch.optim.LBFGS(net.parameters(), max_iter=150, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        u = net(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        total = (curvature + torch.pi**2 * solution).square().mean() + u[[0, -1]].square().mean()
        total.backward()
        return total

    optimizer.step(loss)
    assert (net(x) - solution).abs().max() < 1e-2
