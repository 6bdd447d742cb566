"""What a user does to a member counts, or is refused. The torch module is the oracle."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_html_repr
from skorch.callbacks import Callback
from torch import nn
from torch.nn.utils import parametrizations, prune

import sknest
from tests.small import RaiseAt, noise, plane, regressor

X, y = plane()


def fitted(**params):
    return regressor(**{"max_iter": 2, "batch_norm": True, "n_estimators": 2} | params).fit(X, y)


def in_torch(model):
    return model.module_(torch.tensor(X)).detach().numpy()


def narrow(network):
    network.linears[0] = nn.Linear(network.linears[0].in_features, 3)
    network.norms[0], network.linears[1] = nn.BatchNorm1d(3), nn.Linear(3, 1)


NEW_WEIGHTS = {
    "in place": lambda n: n.linears[1].bias.data.add_(1),
    "through numpy": lambda n: n.linears[0].weight.detach().numpy().fill(0.1),
    "new data": lambda n: setattr(n.linears[1].bias, "data", torch.ones(1)),
    "new parameter": lambda n: setattr(n.linears[1], "bias", nn.Parameter(torch.ones(1))),
    "new layer": lambda n: n.linears.__setitem__(1, nn.Linear(16, 1)),
    "pruned for good": lambda n: prune.remove(
        prune.l1_unstructured(n.linears[0], "weight", 0.8), "weight"
    ),
    "with a note": lambda n: setattr(n, "note", n.linears[1].bias.data.add_(1).item()),
    "statistics": lambda n: n.norms[0].reset_running_stats(),
    "assigned": lambda n: n.load_state_dict(
        {k: 2 * v for k, v in n.state_dict().items()}, assign=True
    ),
}
NEW_STRUCTURE = {
    "smaller layers": narrow,
    "activation": lambda n: n.activations.__setitem__(0, nn.Tanh()),
    "option": lambda n: setattr(n.norms[0], "eps", 1.0),
    "no bias": lambda n: setattr(n.linears[0], "bias", None),
    "no norms": lambda n: setattr(n, "norms", nn.ModuleList()),
    "hook": lambda n: n.register_forward_hook(lambda module, x, out: out + 1),
    "forward": lambda n: setattr(n.linears[1], "forward", lambda x: x.mean(1, keepdim=True)),
    "pruned": lambda n: prune.l1_unstructured(n.linears[0], "weight", 0.8),
    "parametrized": lambda n: parametrizations.spectral_norm(n.linears[0]),
}


@pytest.fixture(autouse=True)
def seeded_layers():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("change", NEW_WEIGHTS | NEW_STRUCTURE)
def test_a_change_counts_in_prediction_and_in_further_training(change):
    model = fitted()
    network, before = model.nets_[1].module_.network, model.predict(X)
    (NEW_WEIGHTS | NEW_STRUCTURE)[change](network)
    assert np.abs(model.predict(X) - before).max() > 1e-3
    assert_allclose(model.predict(X), in_torch(model), atol=1e-4)

    weights = [weight.detach().clone() for weight in network.linears[0].parameters()]
    assert model.partial_fit(X, y).engine_ == ("compiled" if change in NEW_WEIGHTS else "torch")
    assert not any(map(torch.equal, weights, network.linears[0].parameters()))
    assert_allclose(model.predict(X), in_torch(model), atol=1e-4)


@pytest.mark.parametrize("change", NEW_WEIGHTS)
def test_new_weights_are_saved(change):
    model = fitted()
    NEW_WEIGHTS[change](model.nets_[0].module_.network)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), in_torch(model), atol=1e-4)


@pytest.mark.parametrize("change", NEW_STRUCTURE)
def test_what_needs_the_structure_that_was_built_refuses_another_by_name(change, tmp_path):
    model = fitted()
    NEW_STRUCTURE[change](model.nets_[1].module_.network)
    for write in sknest.save, sknest.to_onnx:
        with pytest.raises(ValueError, match=r"nets_\[1\]\.module_\.network"):
            write(model, tmp_path / "model")
    assert not any(tmp_path.iterdir())
    with pytest.raises(ValueError, match=r"cannot train with a change to module_\.network"):
        model.set_params(engine="compiled").partial_fit(X, y)


def test_a_hook_that_was_removed_leaves_no_trace():
    model = fitted()
    member, before = model.nets_[0].module_, model.predict(X)
    with member.register_forward_hook(lambda *_: None), member.register_full_backward_hook(print):
        model.predict(X)
    assert_array_equal(copy.deepcopy(model).predict(X), before)


@pytest.mark.parametrize(("layer", "shape"), [(0, (2, 16)), (1, (3, 1)), (1, (16, 2))])
def test_layers_that_do_not_fit_together_are_a_value_error(layer, shape, engine):
    model = fitted(engine=engine)
    model.nets_[1].module_.network.linears[layer] = nn.Linear(*shape)
    for call in lambda: model.partial_fit(X, y), lambda: model.predict(X):
        with pytest.raises(ValueError, match=r"A member was changed|a change to module_"):
            call()
    assert model.n_iter_ == len(model.nets_[0].history) == 2


def test_members_can_be_dropped_or_swapped_but_must_suit_the_columns():
    model, other = fitted(), fitted(hidden_layer_sizes=(5, 4))
    model.nets_[:] = [model.nets_[1], other.nets_[0]]
    assert_allclose(
        copy.deepcopy(model.partial_fit(X, y).set_params()).predict(X), in_torch(model), atol=1e-4
    )
    del model.nets_[0]
    assert_allclose(model.predict(X), in_torch(model), atol=1e-4)
    model.nets_[0] = regressor(max_iter=1).fit(X[:, :2], y).nets_[0]
    with pytest.raises(ValueError, match=r"nets_\[0\] was made for other data"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
def test_a_model_in_another_precision_is_saved_and_opens(dtype, tmp_path):
    model = fitted()
    model.module_.to(dtype)
    if dtype == torch.float64:
        assert next(model.partial_fit(X, y).module_.parameters()).dtype == dtype
    sknest.save(model, tmp_path / "model")
    loaded = sknest.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.partial_fit(X, y).n_iter_ == model.n_iter_ + 1


def test_a_model_that_would_not_open_is_not_saved(tmp_path):
    model = fitted()
    model.nets_[0].module_.network.norms[0].running_var[0] = torch.nan
    with pytest.raises(ValueError, match=r"would not open again.*running_var is not finite"):
        sknest.save(model, tmp_path / "model")
    assert not any(tmp_path.iterdir())


class Wreck(Callback):
    def on_epoch_begin(self, net, **kwargs):
        narrow(net.module_.network)
        net.module_.gain.requires_grad_(False)
        net.set_params(criterion=nn.L1Loss, optimizer=torch.optim.SGD)


def test_a_failed_call_undoes_what_its_callbacks_did():
    model = fitted()
    untouched, net = copy.deepcopy(model), model.nets_[0]
    with pytest.raises(KeyError):
        model.set_params(skorch_callbacks=[Wreck(), RaiseAt(3, KeyError)]).partial_fit(X, y)
    model.set_params(skorch_callbacks=None).partial_fit(X, y)
    assert model.nets_[0] is net
    assert_array_equal(model.predict(X), untouched.partial_fit(X, y).predict(X))


def test_threads_that_call_partial_fit_take_turns(engine):
    shared, serial = regressor(engine=engine), regressor(engine=engine)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: shared.partial_fit(X, y), range(12)))
    for _ in range(12):
        serial.partial_fit(X, y)
    assert shared.loss_curve_ == serial.loss_curve_
    assert_array_equal(shared.predict(X), serial.predict(X))


def test_a_prediction_during_training_is_that_of_the_model_before_it():
    midway, predicted = threading.Event(), threading.Event()

    class Pause(Callback):
        def on_epoch_end(self, net, **kwargs):
            midway.set()
            predicted.wait(60)

    model = fitted().set_params(skorch_callbacks=[Pause()])
    before = in_torch(model)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(model.partial_fit, X, -y)
        midway.wait(60)
        during = model.predict(X)
        predicted.set()
    assert_allclose(during, before, atol=1e-4)
    assert not np.allclose(training.result().predict(X), before, atol=1e-2)


@pytest.mark.parametrize("callbacks", [None, [RaiseAt(0, None)]], ids=["alone", "with a callback"])
def test_the_work_of_partial_fit_does_not_grow_with_the_history(callbacks):
    model = regressor(skorch_callbacks=callbacks).partial_fit(X, y).partial_fit(X, y)

    def lines_run():
        count = 0

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace

        model.partial_fit(X, y)
        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            model.partial_fit(X, y)
        finally:
            sys.settrace(earlier)
        return count

    history, at_first = model.nets_[0].history, lines_run()
    history[0]["train_loss"] = 0.0  # No later epoch is the best.
    history.extend(dict(history[-1]) for _ in range(20_000))
    assert lines_run() < 1.05 * at_first


def test_a_net_that_a_callback_kept_is_still_watched():
    kept = []

    class Keep(Callback):
        def on_train_end(self, net, **kwargs):
            kept.append(net)

    model = fitted(skorch_callbacks=[Keep()])
    before = model.predict(X)
    kept[0].module_.network.linears[1].bias.data += 1
    assert_allclose(model.predict(X), before + y.std() / 2, atol=1e-5)


def test_showing_a_model_does_not_lend_its_members():
    model = fitted()
    assert "NestNetRegressor" in estimator_html_repr(model)
    assert not any(net.exposed_ for net in model._store.nets)


def test_the_curves_follow_members_of_unequal_length_through_later_calls():
    model = regressor(n_estimators=4, early_stopping=True, n_iter_no_change=2, max_iter=100)
    model.fit(*noise()).set_params(early_stopping="auto", n_iter_no_change="auto")
    assert len({len(net.history) for net in model.nets_}) > 1
    afresh = copy.deepcopy(model.partial_fit(*noise()).partial_fit(*noise()))
    assert model.loss_curve_ == afresh.loss_curve_
    assert model.validation_scores_ == afresh.validation_scores_


def test_weights_that_are_not_finite_are_not_blamed_on_the_rows():
    model = fitted()
    model.nets_[0].module_.gain.data[0] = torch.nan
    with pytest.raises(ValueError, match="weights that are not finite"):
        model.predict(X)
