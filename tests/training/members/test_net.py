"""Each of ``nets_`` is a skorch net whose parameters say what ran."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone
from skorch.callbacks import Callback, Checkpoint, LoadInitState
from torch import nn

from sknest._registry import PARTS
from tests.small import LBFGS, classifier, halves, plane, regressor

X, y = plane()


class AtFirst(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_begin(self, net, **kwargs):
        self.action(net)


def with_action(action, make=regressor, **params):
    return make(skorch_callbacks=[AtFirst(action)], **{"max_iter": 3} | params)


@pytest.mark.parametrize(
    ("params", "name", "rate"),
    [
        ({"weight_decay": 0.3}, "AdamW", 0.02),
        ({"solver": "radam"}, "RAdam", 0.02),
        (LBFGS, "LBFGS", 1),
        (LBFGS | {"solver": "lm"}, "LevenbergMarquardt", 1),
    ],
    ids=["adamw", "radam", "lbfgs", "lm"],
)
def test_the_parameters_say_what_ran(params, name, rate):
    model = regressor(**params, max_iter=2, loss="squared_error").fit(X, y)
    for net in model.nets_[0], copy.deepcopy(model).nets_[0]:
        assert (net.optimizer.__name__, net.lr, net.max_epochs) == (name, rate, 2)
        assert (type(net.optimizer_), net.criterion_) == (net.optimizer, net.criterion)
        first = net.optimizer_.param_groups[0]
        assert all(first[key] == value for key, value in net.get_params_for("optimizer").items())


def test_a_net_can_be_cloned_and_trained_by_skorch_alone():
    net = regressor(max_iter=10, scaling=None).fit(X, y).nets_[0]
    data = X.astype(np.float32), y.astype(np.float32)
    assert clone(net).fit(*data).score(*data) > 0.9


def test_training_a_net_by_itself_counts():
    model = regressor(max_iter=5, scaling=None).fit(X, y)
    assert model.score(X, y) > 0.8
    model.nets_[0].partial_fit(X, -y / y.std(), epochs=10)
    assert model.score(X, -y) > 0.8


SET_CRITERION = {
    "set_params": lambda net: net.set_params(criterion=nn.L1Loss),
    "directly": lambda net: setattr(net, "criterion_", nn.L1Loss()),
    "as a parameter": lambda net: setattr(net, "criterion", nn.L1Loss),
}


@pytest.mark.parametrize("way", SET_CRITERION)
def test_a_callbacks_criterion_is_the_one_that_trains_and_validates(way):
    model = with_action(SET_CRITERION[way], learning_rate_init=1e-12).fit(X, y, X_val=X, y_val=y)
    error = np.abs(model.predict(X) - y).mean() / y.std()
    assert_allclose([model.loss_curve_, model.validation_loss_curve_], error, rtol=1e-4)
    assert "L1Loss" in repr(model.nets_[0].criterion)


def test_a_criterion_gets_class_indices_and_weighs_rows_if_it_can():
    data = *halves(), np.linspace(0.1, 2, len(X))
    each = with_action(
        lambda net: net.set_params(criterion=nn.CrossEntropyLoss(reduction="none")), classifier
    )
    expected = classifier(max_iter=3).fit(*data).loss_curve_
    assert_allclose(each.fit(*data).loss_curve_, expected, rtol=1e-3)
    mean = with_action(lambda net: net.set_params(criterion=nn.CrossEntropyLoss), classifier)
    with pytest.raises(ValueError, match=r"CrossEntropyLoss .* cannot weigh the rows"):
        mean.fit(*data)


SET_SGD = {
    "as a parameter": lambda net: setattr(net, "optimizer", torch.optim.SGD),
    "set_params": lambda net: net.set_params(optimizer=torch.optim.SGD, lr=0.02),
    "directly": lambda net: setattr(
        net, "optimizer_", torch.optim.SGD(net.module_.parameters(), 0.02)
    ),
}


@pytest.mark.parametrize("way", SET_SGD)
def test_a_callbacks_sgd_takes_the_steps_and_stays(way):
    params = {"batch_size": 200, "scaling": None, "learning_rate": "constant", "weight_decay": 1.0}
    model = with_action(SET_SGD[way], **params).fit(X, y)
    net = model.set_params(skorch_callbacks=None).nets_[0]
    assert (net.optimizer, net.lr, net.get_params_for("optimizer")) == (torch.optim.SGD, 0.02, {})

    weight = net.module_.network.linears[0].weight
    errors = net.module_(torch.tensor(X).float())[:, 0] - torch.tensor((y - y.mean()) / y.std())
    expected = weight.detach() - 0.02 * torch.autograd.grad(errors.square().mean() / 2, weight)[0]
    assert model.partial_fit(X, y).engine_ == "torch"
    torch.testing.assert_close(weight.detach(), expected)
    assert_allclose(copy.deepcopy(model).predict(X), model.predict(X))


def _maximize(net):
    for group in net.optimizer_.param_groups:
        group["maximize"] = True


DEPARTURES = {
    "the criterion L1Loss": SET_CRITERION["directly"],
    "the optimizer SGD": SET_SGD["set_params"],
    "the optimizer's options": _maximize,
    "a hook on a gradient": lambda net: net.module_.gain.register_hook(lambda g: g.clamp(max=0)),
    "a hook": lambda net: net.module_.gain.register_post_accumulate_grad_hook(lambda _: None),
    "other methods": lambda net: setattr(net.criterion_, "forward", lambda a, *_: a.abs().mean()),
    "a hook on a gradient, the criterion": lambda net: net.criterion_.register_forward_hook(
        lambda *a: -a[2]
    ),
    "weights of dtype": lambda net: net.module_.double(),
}


@pytest.mark.parametrize("name", DEPARTURES)
def test_what_the_kernels_would_ignore_trains_in_torch_or_is_refused_by_name(name):
    auto, eager = (with_action(DEPARTURES[name], engine=e).fit(X, y) for e in ("auto", "torch"))
    assert (auto.engine_, auto.loss_curve_) == ("torch", eager.loss_curve_)
    with pytest.raises(ValueError, match=f'engine="compiled" cannot train with {name}'):
        with_action(DEPARTURES[name], engine="compiled").fit(X, y)


@pytest.mark.parametrize(
    ("solver", "name"),
    [("lm", "the criterion L1Loss"), ("lm", "the optimizer SGD"), ("lbfgs", "the optimizer SGD")],
)
def test_a_full_batch_solver_refuses_by_name_what_it_would_ignore(solver, name):
    with pytest.raises(ValueError, match=f"solver='{solver}' cannot train with {name}"):
        with_action(DEPARTURES[name], **LBFGS | {"solver": solver}).fit(X, y)


def test_the_best_epochs_are_marked_across_calls():
    model = regressor(learning_rate_init=0.1)
    for sign in 1, 1, -1, 1, -1, -1, -1, -1, -1, -1:
        model.partial_fit(X, sign * y)
    losses, marks = zip(*model.nets_[0].history[:, ("train_loss", "train_loss_best")], strict=True)
    assert list(marks) == [loss < min(losses[:i], default=np.inf) for i, loss in enumerate(losses)]
    assert len(set(marks)) == 2


class AfterFirstEpoch(AtFirst):
    def on_train_begin(self, net, **kwargs):
        pass

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 1:
            self.action(net.module_.network)


def _widen(network):
    first, last = network.linears
    first.weight.data, first.bias.data = torch.zeros(256, 9), torch.ones(256)
    last.weight.data = torch.zeros(1, 256)


def _replace(network):
    network.linears[1] = copy.deepcopy(network.linears[1])
    nn.init.zeros_(network.linears[1].weight)


@pytest.mark.parametrize("action", [_widen, _replace])
def test_the_optimiser_follows_what_a_callback_does_to_the_layers(action):
    model = regressor(max_iter=3, skorch_callbacks=[AfterFirstEpoch(action)]).fit(X, y)
    assert model.nets_[0].module_.network.linears[1].weight.all()


def test_a_callback_may_cast_a_module_that_has_moments():
    class Cast(Callback):
        def on_epoch_end(self, net, **kwargs):
            net.module_.double()

    cast, single = (regressor(max_iter=3, skorch_callbacks=c).fit(X, y) for c in ([Cast()], None))
    assert_allclose(cast.loss_curve_, single.loss_curve_, rtol=1e-3)


def test_a_users_optimiser_keeps_its_rate_and_is_refused_once_its_layers_are_gone():
    model = regressor(max_iter=1).fit(X, y)
    net, before = model.nets_[0], model.predict(X)
    net.optimizer_ = torch.optim.AdamW(net.module_.parameters(), lr=0.0)
    with pytest.warns(UserWarning, match="no effect on an optimizer that was set on a net"):
        model.set_params(learning_rate_init=0.5).partial_fit(X, y)
    assert_allclose(model.predict(X), before, atol=1e-12)
    _replace(net.module_.network)
    with pytest.raises(ValueError, match="AdamW holds weights that the module no longer has"):
        model.partial_fit(X, y)


def test_a_rate_that_the_estimator_replaces_is_not_lost_in_silence():
    model = regressor(max_iter=1).fit(X, y)
    model.nets_[0].set_params(lr=0.0)
    with pytest.warns(UserWarning, match=r"learning_rate_init replaces the lr=0\.0"):
        model.partial_fit(X, y)


def test_a_checkpoint_of_the_first_release_resumes(engine, monkeypatch):
    """It holds two epochs of this model, which that release wrote."""
    folder = Path(__file__).parents[2] / "fixtures/checkpoint_0_1"
    params = {"hidden_layer_sizes": (3,), "learning_rate": "constant", "engine": engine}
    params["categorical_features"], table = [3], np.c_[X, y > 0]
    resume = LoadInitState(Checkpoint(dirname=str(folder), f_criterion=None))
    resumed = regressor(**params, max_iter=2, skorch_callbacks=[resume]).fit(table, y)
    monkeypatch.delitem(PARTS, "trend")  # That release had none.
    whole = regressor(**params, max_iter=4).fit(table, y)
    assert_allclose(resumed.loss_curve_, whole.loss_curve_, rtol=1e-3)
