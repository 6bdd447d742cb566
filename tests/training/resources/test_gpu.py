"""Training on a GPU, against the same on the CPU. Without CUDA, the device is a simulated one."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, GradientNormClipping
from torch.testing import assert_close

import sknest
from sknest import NestNetClassifier, NestNetRegressor
from sknest._engines.stacked import engine
from sknest._rows import device_data
from sknest._training.resources import device_lock, devices
from tests.small import LBFGS, RaiseAt, classifier, halves, plane, regressor

X, y = plane(96)
LM = LBFGS | {"solver": "lm"}
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    few=pd.Categorical(np.arange(len(X)) % 3), many=pd.Categorical(np.arange(len(X)) % 20)
)


@pytest.fixture(autouse=True)
def same_formulas(monkeypatch):
    """Adam turns the rounding of a gradient that should vanish into a whole step. So the CPU
    evaluates activations as a GPU does, and not with its fused kernels."""
    monkeypatch.setattr("sknest.nn._functional._kernels_can_read", lambda *tensors: False)


@pytest.fixture
def any_work_repays(monkeypatch):
    monkeypatch.setattr(devices, "_MIN_GPU_SPEEDUP", 0)


def assert_alike(there, here, gpu, table=X):
    """The simulated device rounds as the CPU does. The tolerance for a real one is a guess."""
    found = (getattr(model, "predict_proba", model.predict)(table) for model in (there, here))
    assert_allclose(*found, atol=0.05 if gpu == "cuda" else 1e-4)


def twins(model, gpu):
    """Return the model for the GPU, and for the same engine on the CPU."""
    return [clone(model).set_params(device=device, engine="torch") for device in (gpu, "cpu")]


def places(model):
    """Return the devices of the members' weights and of their optimisers' moments."""
    states = [state for net in model.nets_ for state in net.optimizer_.state.values()]
    found = [state["exp_avg"] for state in states if "exp_avg" in state]
    found += [t for net in model.nets_ for t in net.module_.state_dict().values()]
    return {str(tensor.device) for tensor in found}


def assert_trains_as_on_the_cpu(model, gpu, table=X, target=y, **fit_params):
    there, here = (each.fit(table, target, **fit_params) for each in twins(model, gpu))
    assert places(there) == {there.device_} == {f"{gpu}:0"}
    assert_alike(there, here, gpu, table)
    return there, here


@pytest.mark.parametrize("kind", [NestNetClassifier, NestNetRegressor])
def test_a_mixture_of_all_recipes_trains_as_on_the_cpu(kind, gpu):
    target = y + TABLE["few"].cat.codes
    target = np.digitize(target, [0, 2]) if kind is NestNetClassifier else target
    model = kind(8, effort="thorough", n_estimators=20, max_iter=2, random_state=0)
    # A member whose fold had another count of batches would train alone, with other dropout.
    model.set_params(batch_size=50)
    there, here = assert_trains_as_on_the_cpu(model, gpu, TABLE, target)
    settings = [net.settings for net in there.nets_]
    assert len({each.recipe for each in settings}) == 10
    assert any(each.solver == "muon" and each.dropout and each.early_stopping for each in settings)
    assert_array_equal(there.best_epochs_, here.best_epochs_)


OPTIONS = [
    {"batch_norm": True},
    {"monotonic_cst": [1, -1, 0, 0, 0], "activation_init": "relu"},
    {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]},
    {"loss": "poisson"},
    {"solver": "radam", "input_sparsity": 0.1},
    {"solver": "muon", "height": 3, "activation_sharing": "neuron"},
    {"activation_init": "grid", "activation_layer_sizes": 40, "target_statistics": True},
]


@pytest.mark.parametrize("callbacks", [None, [Callback()]], ids=["stacked", "alone"])
@pytest.mark.parametrize("params", OPTIONS, ids=str)
def test_each_option_trains_as_on_the_cpu(params, callbacks, gpu):
    model = regressor(**params, max_iter=2, early_stopping=True, skorch_callbacks=callbacks)
    model.set_params(n_estimators=1 if callbacks else 2)
    weight = 1 + np.arange(len(y)) % 2
    assert_trains_as_on_the_cpu(model, gpu, TABLE, np.exp(y / 2), sample_weight=weight)


@pytest.mark.parametrize(
    "params",
    [LBFGS, LM, *(LM | {"activation_init": "grid", "activation_layer_sizes": n} for n in (8, 40))],
    ids=str,
)
def test_a_full_batch_solver_trains_and_goes_on_as_on_the_cpu(params, gpu):
    model = regressor(**params, hidden_layer_sizes=4, max_iter=2, warm_start=True)
    there, here = assert_trains_as_on_the_cpu(model, gpu, TABLE)
    assert_alike(there.to("cpu").fit(TABLE, y), here.fit(TABLE, y), gpu, TABLE)


def test_a_surrogate_trains_and_goes_on_as_on_the_cpu(gpu):
    params = sknest.presets.surrogate(n_estimators=2, max_iter=2, warm_start=True, device="cpu")
    there, here = assert_trains_as_on_the_cpu(NestNetRegressor(**params, random_state=0), gpu, X)
    found, expected = (each.fit(X[1:], y[1:]).predict(X, return_std=True) for each in (there, here))
    assert_allclose(found, expected, atol=1e-9)


def test_several_labels_train_as_on_the_cpu(gpu):
    assert_trains_as_on_the_cpu(classifier(max_iter=2, n_estimators=2), gpu, X, X > 0)


def test_callbacks_see_what_they_see_on_the_cpu(gpu):
    score = EpochScoring("accuracy", lower_is_better=False, name="accuracy")
    callbacks = [score, GradientNormClipping(0.1), EarlyStopping(patience=2, load_best=True)]
    model = classifier(max_iter=3, early_stopping=True, skorch_callbacks=callbacks)
    there, here = assert_trains_as_on_the_cpu(model, gpu, *halves(96))
    assert there.nets_[0].history[:, "accuracy"] == here.nets_[0].history[:, "accuracy"]


def test_a_users_criterion_takes_its_tensors_along(gpu):
    found, labels = [], halves(96)[1]
    for model in twins(classifier(max_iter=2, early_stopping=True, warm_start=True), gpu):
        net = model.fit(X, labels).nets_[0]
        net.criterion_ = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]), reduction="none")
        found.append(model.fit(X, labels).nets_[0].history[:, "valid_loss"])
    assert_allclose(*found, rtol=1e-3)


@pytest.mark.parametrize("callbacks", [None, [Callback()]], ids=["stacked", "alone"])
def test_dropout_repeats_with_a_seed_and_leaves_the_global_generators(callbacks, gpu):
    model = regressor(device=gpu, dropout=0.3, max_iter=1, skorch_callbacks=callbacks)
    state = torch.cuda.get_rng_state if gpu == "cuda" else torch.get_rng_state
    before, first = state(), model.fit(X, y).predict(X)
    assert torch.equal(state(), before)
    assert_allclose(model.fit(X, y).predict(X), first, atol=1e-5)
    assert abs(model.set_params(dropout=0.0).fit(X, y).predict(X) - first).max() > 1e-3


@pytest.mark.parametrize("params", [{"n_estimators": 2}, LBFGS], ids=str)
def test_sparse_input_trains_as_on_the_cpu(params, gpu):
    table = sparse.csr_array(X * (abs(X) > 0.5))
    assert_trains_as_on_the_cpu(regressor(**params, max_iter=2), gpu, table)


@pytest.mark.parametrize("callbacks", [None, [Callback()]], ids=["stacked", "alone"])
def test_data_too_large_for_the_device_is_streamed_to_the_same_result(callbacks, gpu, monkeypatch):
    model = regressor(device=gpu, early_stopping=True, max_iter=2, skorch_callbacks=callbacks)
    lengths, send = [], device_data.send

    def record(array, *args, **kwargs):
        lengths.append(len(array) if array.ndim == 2 else 0)
        return send(array, *args, **kwargs)

    monkeypatch.setattr(device_data, "send", record)
    expected = model.fit(X, y).predict(X)
    assert max(lengths) == len(X)
    lengths.clear()
    monkeypatch.setattr(device_data, "_free_bytes", lambda device: 0)
    monkeypatch.setattr(engine, "_BLOCK_CELLS", 1)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-5)
    assert max(lengths) <= model.batch_size


@pytest.mark.parametrize("solver", ["adamw", "radam", "muon"])
def test_training_goes_on_through_every_move_as_it_does_on_the_cpu(solver, gpu, tmp_path):
    params = {"solver": solver, "max_iter": 1, "n_estimators": 2, "warm_start": True}
    found = []
    for model in twins(regressor(**params, monotonic_cst=[1, 0, 0], activation_init="relu"), gpu):
        model.fit(X, y).partial_fit(X, y).to("cpu").partial_fit(X, y).to(model.device).fit(X, y)
        model = pickle.loads(pickle.dumps(model))
        assert model.device_ == "cpu"
        sknest.save(model.partial_fit(X, y), tmp_path / "model")
        model = sknest.load(tmp_path / "model", device=model.device).fit(X, y)
        found.append(copy.deepcopy(model).partial_fit(X, y))
    assert places(found[0]) == {f"{gpu}:0"}
    assert_alike(*found, gpu)


@pytest.mark.parametrize("name", ["auto", "{}"])
def test_a_model_that_was_moved_to_the_cpu_stays_there(name, gpu, any_work_repays):
    model = regressor(device=name.format(gpu), max_iter=1, warm_start=True).fit(X, y)
    assert model.device_ == f"{gpu}:0"
    before = model.predict(X)
    assert_array_equal(model.to("cpu").predict(X), before)
    model.partial_fit(X, y).fit(X, y).partial_fit(X, y)
    assert (places(model), model.device_, model.engine_) == ({"cpu"}, "cpu", "compiled")
    assert model.set_params(device=f"{gpu}:0").partial_fit(X, y).device_ == f"{gpu}:0"


@pytest.mark.parametrize("solver", ["adamw", "muon"])
def test_a_module_that_a_user_took_off_the_gpu_trains_on_the_cpu(solver, gpu):
    there, here = (each.fit(X, y) for each in twins(regressor(solver=solver, max_iter=1), gpu))
    there.module_.cpu()
    assert_alike(there.to("cpu").partial_fit(X, y), here.partial_fit(X, y), gpu)


@pytest.mark.parametrize("order", [1, -1], ids=["to the GPU", "from the GPU"])
def test_a_fit_that_fails_after_a_move_leaves_the_model_where_it_was(order, gpu):
    first, second = ["cpu", f"{gpu}:0"][::order]
    model, spared = (regressor(device=first, max_iter=1).fit(X, y) for _ in range(2))
    with pytest.raises(KeyError):
        model.set_params(device=second, skorch_callbacks=[RaiseAt(2, KeyError)]).partial_fit(X, y)
    assert model.device_ == first
    model.set_params(device=first, skorch_callbacks=None).partial_fit(X, y)
    assert_allclose(model.predict(X), spared.partial_fit(X, y).predict(X), atol=1e-5)


def test_the_whole_module_predicts_on_the_gpu(gpu):
    model = NestNetRegressor(8, n_estimators=3, max_iter=1, device=gpu, random_state=0)
    model.fit(TABLE, y)
    raw = np.column_stack([X, *(TABLE[name].cat.codes + 1 for name in ("few", "many"))])
    found = model.module_(torch.tensor(raw, device=gpu))
    assert_close(found.cpu(), model.to("cpu").module_(torch.tensor(raw)), atol=1e-4, rtol=0)


def test_a_time_limit_and_a_progress_bar_work_on_the_gpu(gpu):
    model = regressor(device=gpu, max_iter=10**4, max_time=0.3, n_estimators=2, verbose=1)
    assert 0 < model.fit(X, y).n_iter_ < 10**4


def test_auto_takes_the_gpu_only_if_the_work_repays_it(gpu, request):
    assert regressor(device="auto", max_iter=1).fit(X, y).device_ == "cpu"
    request.getfixturevalue("any_work_repays")
    with torch.inference_mode():
        assert regressor(device="auto", max_iter=1).fit(X, y).device_ == f"{gpu}:0"


def test_auto_takes_the_cpu_if_the_gpu_computes_wrongly(gpu, any_work_repays, monkeypatch):
    monkeypatch.setattr(torch, "_fused_adamw_", lambda *args, **kwargs: None)
    with pytest.warns(UserWarning, match="should give 0.5 gave 1.0"):
        assert regressor(device="auto", max_iter=1).fit(X, y).device_ == "cpu"


@pytest.mark.parametrize("name", ["auto", "sim"])
@pytest.mark.parametrize("callbacks", [None, [Callback()]], ids=["stacked", "alone"])
def test_a_name_without_an_index_means_the_callers_device_in_every_thread(
    name, callbacks, simulator, any_work_repays
):
    model = NestNetRegressor(4, n_estimators=2, max_iter=1, n_jobs=2, device=name)
    with ThreadPoolExecutor(1, initializer=torch.sim.set_device, initargs=[1]) as caller:
        caller.submit(model.set_params(skorch_callbacks=callbacks).fit, X, y).result()
    assert places(model) == {model.device_} == {"sim:1"}


def count(simulator, n_steps, table=TABLE, **params):
    """Return the operations and the waits of a fit of one epoch with so many steps."""
    model = regressor(**params, device="sim", max_iter=1, batch_size=len(X) // n_steps)
    with simulator.counting() as counts:
        model.fit(table, np.exp(y / 2))
    assert model.nets_[0].history[-1, "train_batch_count"] == n_steps
    return np.array([counts.operations.total(), counts.waits.total()])


@pytest.mark.parametrize("params", [{"dropout": 0.1}, *OPTIONS], ids=str)
def test_a_step_never_waits_and_costs_the_same_for_any_number_of_members(params, simulator):
    count(simulator, 1, **params)  # Some constants are sent once in a process.
    few, many = (
        count(simulator, 4, **params, n_estimators=n)
        - count(simulator, 2, **params, n_estimators=n)
        for n in (2, 5)
    )
    assert few[0] == many[0] > 0
    assert few[1] == many[1] == 0


@pytest.mark.parametrize("params", [{"n_estimators": 2}, {"skorch_callbacks": [Callback()]}])
def test_a_step_never_waits_for_streamed_data(params, simulator, monkeypatch):
    monkeypatch.setattr(device_data, "_free_bytes", lambda device: 0)
    monkeypatch.setattr(engine, "_BLOCK_CELLS", 1)
    operations, waits = count(simulator, 4, **params) - count(simulator, 2, **params)
    assert waits == 0 < operations


FULL_BATCH_OPTIONS = [
    solver | {"hidden_layer_sizes": 4, "activation_init": "grid", "activation_layer_sizes": n_units}
    for solver in (LBFGS, LM)
    for n_units in (8, 40)
]


@pytest.mark.parametrize("callbacks", [None, [Callback()]], ids=["stacked", "alone"])
@pytest.mark.parametrize("params", [{"dropout": 0.1}, *OPTIONS, *FULL_BATCH_OPTIONS], ids=str)
def test_no_sum_of_a_regressor_depends_on_the_order_of_threads(params, callbacks, simulator):
    model = regressor(**params, device="sim", max_iter=1, skorch_callbacks=callbacks)
    with simulator.counting() as counts:
        model.fit(TABLE, np.exp(y / 2))
    assert not counts.unordered_sums


def test_no_sum_of_a_default_classifier_depends_on_the_order_of_threads(simulator):
    model = NestNetClassifier(8, effort="thorough", n_estimators=10, max_iter=1, device="sim")
    with simulator.counting() as counts:
        model.fit(TABLE, np.digitize(y, [0, 1]))
    assert not counts.unordered_sums


@pytest.mark.parametrize(
    "read",
    [
        lambda table, index: table.index_select(0, index),
        lambda table, index: table.gather(0, index[:, None]),
        lambda table, index: torch.nn.functional.embedding(index, table),
    ],
)
def test_the_simulator_notices_a_sum_that_depends_on_the_order_of_threads(read, simulator):
    table = torch.ones(3, 1, device="sim", requires_grad=True)
    for index, n_expected in ([0, 1, 2], 0), ([0, 1, 1], 1):
        with simulator.counting() as counts:
            read(table, torch.tensor(index, device="sim")).sum().backward()
        assert counts.unordered_sums.total() == n_expected


@pytest.mark.parametrize(("params", "n_iterations"), [(LBFGS, (22, 32)), (LM, (2, 5))], ids=str)
def test_an_iteration_is_priced_by_what_it_asks_of_the_device(params, n_iterations, simulator):
    totals = []
    for max_iter in n_iterations:  # The history of L-BFGS is full after twenty.
        model = regressor(**params, hidden_layer_sizes=(16, 16), max_iter=max_iter, device="sim")
        with simulator.counting() as counts:
            model.fit(X, np.sin(X).sum(axis=1))
        totals.append([counts.operations.total(), counts.waits.total(), model.n_iter_])
    n_operations, n_waits, n_more_iterations = np.diff(totals, axis=0)[0]
    solver = model.nets_[0].solver
    # How many points an iteration tries depends on the problem.
    assert 0.6 < n_operations / n_more_iterations / solver.operations_per_iteration < 1.6
    assert 0.6 < n_waits / n_more_iterations / solver.waits_per_iteration < 1.6


def test_the_changing_threshold_of_the_sparsity_is_no_argument_of_an_operation(simulator):
    model = regressor(device="sim", solver="radam", input_sparsity=0.9, max_iter=30)
    with simulator.counting() as counts:
        model.fit(np.column_stack([X, np.cos(np.arange(len(X)))]), y)
    assert not counts.operations["softshrink"]
    assert (model.nets_[0].read_tensors()["gain"] == 0).any()


def test_one_thread_at_a_time_trains_on_a_device_like_mps(simulator, monkeypatch):
    monkeypatch.setattr(device_lock, "_SINGLE_THREADED", "sim")
    threads, count_operation = [], simulator._count

    def record(*args, **kwargs):
        threads.append(threading.get_ident())
        count_operation(*args, **kwargs)

    monkeypatch.setattr(simulator, "_count", record)
    model = NestNetRegressor(4, n_estimators=4, max_iter=2, n_jobs=2, device="sim")
    model.fit(X, y)
    assert set(threads) == {threading.get_ident()}

    threads.clear()
    with ThreadPoolExecutor(2) as search:
        list(search.map(lambda each: each.fit(X, y), [clone(model), clone(model)]))
    assert len(list(groupby(threads))) <= 2  # One whole fit, and then the other.


def test_every_use_of_a_device_like_mps_holds_its_lock(simulator, monkeypatch):
    monkeypatch.setattr(device_lock, "_SINGLE_THREADED", "sim")
    is_held = []
    monkeypatch.setattr(
        simulator, "_count", lambda *_, **__: is_held.append(device_lock._LOCK._is_owned())
    )
    model = regressor(device="sim", n_estimators=2, max_iter=1).fit(X, y)
    assert model.nets_  # From now on, a prediction reads them from the device.
    model.predict(X)
    model.to("cpu").to("sim").set_params(device="cpu").partial_fit(X, y)
    assert set(is_held) == {True}
