"""With a Numba that passes arguments in another way, sknest warns once and uses torch.

Each change below alters how Numba really compiles the kernel that the check calls.
"""

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from llvmlite import ir
from numba.core import callconv, codegen, cpu
from numba.extending import models

from sknest._kernels import availability, views
from sknest._kernels.tape import Tape
from sknest._training.resources import budget
from sknest.nn import NestActivation
from tests.small import plane, regressor

WARNING = f"cannot call its compiled kernels with Numba {numba.__version__}.* uses torch instead"


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    """Forget the check and its kernel, so that Numba compiles that again, and caches nothing."""
    assert availability.can_compile()  # The tape's player is compiled by the true Numba.
    echo = copy.copy(availability._echo)
    echo.uncached = numba.njit(echo.uncached.py_func, **echo.options)
    echo.use_cache = False
    monkeypatch.setattr(availability, "_echo", echo)
    monkeypatch.setattr(availability, "_TAPE_CHECK", availability._TapeCheck())


@pytest.fixture
def played(monkeypatch):
    """The tapes that are played."""
    tapes = []
    play = Tape.play

    def record(self, *args, **kwargs):
        tapes.append(self)
        time.sleep(0.01)  # Other threads get their turn.
        play(self, *args, **kwargs)

    monkeypatch.setattr(Tape, "play", record)
    return tapes


def use_another_class(monkeypatch):
    """This convention, which Numba has for GPUs, passes no place for an exception."""
    monkeypatch.setattr(cpu.CPUContext, "call_conv", property(callconv.MinimalCallConv))


def add_a_hidden_argument(monkeypatch):
    get_function_type = callconv.CPUCallConv.get_function_type

    def with_a_third_pointer(self, *args):
        function_type = get_function_type(self, *args)
        result, exception, *words = function_type.args
        return ir.FunctionType(function_type.return_type, [result, exception, exception, *words])

    monkeypatch.setattr(callconv.CPUCallConv, "get_function_type", with_a_third_pointer)
    monkeypatch.setattr(callconv.CPUCallConv, "get_arguments", lambda self, f: f.args[3:])


def use_other_registers(monkeypatch):
    decorate = callconv.CPUCallConv.decorate_function

    def as_fastcc(self, function, *args, **kwargs):
        function.calling_convention = "fastcc"
        return decorate(self, function, *args, **kwargs)

    monkeypatch.setattr(callconv.CPUCallConv, "decorate_function", as_fastcc)


def pass_structures_whole(monkeypatch):
    model = views._ViewModel
    monkeypatch.setattr(model, "get_argument_type", model.get_value_type)
    monkeypatch.setattr(model, "from_argument", lambda self, builder, value: value)


def withhold_addresses(monkeypatch):
    def find_no_symbol(self, name):
        get_pointer(self, name)  # It also makes the machine code, which Numba goes on to use.
        return 0

    get_pointer = codegen.JITCodeLibrary.get_pointer_to_function
    monkeypatch.setattr(codegen.JITCodeLibrary, "get_pointer_to_function", find_no_symbol)


def remove_a_method(monkeypatch):
    monkeypatch.delattr(callconv.CPUCallConv, "decorate_function")


def reverse_tuples(monkeypatch):
    from_argument = models.UniTupleModel.from_argument

    def from_reversed(self, builder, values):
        return from_argument(self, builder, values[::-1])

    monkeypatch.setattr(models.UniTupleModel, "from_argument", from_reversed)


def reverse_words_of_each_type(monkeypatch):
    """Even the array that the kernel writes to is then another."""

    def get_arguments(self, function):
        words = function.args[2:]
        stacks = {
            word.type: [other for other in words if other.type == word.type] for word in words
        }
        return tuple(stacks[word.type].pop() for word in words)

    monkeypatch.setattr(callconv.CPUCallConv, "get_arguments", get_arguments)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (use_another_class, "convention is MinimalCallConv"),
        (add_a_hidden_argument, "takes 24 words, and not 23"),
        (use_other_registers, "fastcc"),
        (pass_structures_whole, "takes 14 words, and not 23"),
        (withhold_addresses, "no address"),
        (remove_a_method, "AttributeError"),
    ],
)
def test_a_change_that_can_be_seen_is_caught_before_any_call(change, cause, played, monkeypatch):
    change(monkeypatch)
    with pytest.warns(UserWarning, match=WARNING):
        assert not availability.can_compile()
    assert cause in availability.obstacle()
    assert not played


@pytest.mark.parametrize("change", [reverse_tuples, reverse_words_of_each_type])
def test_a_change_that_keeps_the_types_is_caught_by_the_call(change, monkeypatch):
    change(monkeypatch)
    with pytest.warns(UserWarning, match=WARNING):
        assert not availability.can_compile()
    assert "received other arguments" in availability.obstacle()


def test_the_true_numba_passes_after_one_tape_however_many_threads_ask(played):
    assert ask_in_threads(4) == [True] * 4
    assert len(played) == 1


def test_threads_that_ask_at_once_all_hear_of_a_failure_and_one_warns(played, monkeypatch):
    reverse_tuples(monkeypatch)
    with pytest.warns(UserWarning, match=WARNING) as warnings:
        assert ask_in_threads(4) == [False] * 4
    assert len(warnings) == len(played) == 1


def ask_in_threads(n_threads):
    barrier = threading.Barrier(n_threads)

    def ask(_):
        barrier.wait()
        return availability.can_compile()

    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(ask, range(n_threads)))


def test_training_falls_back_to_torch_with_one_warning(played, monkeypatch):
    add_a_hidden_argument(monkeypatch)
    X, y = plane()
    model = regressor(n_estimators=2, max_iter=10)
    with pytest.warns(UserWarning, match=WARNING) as warnings:
        model.fit(X, y)
    assert len(warnings) == 1
    assert model.engine_ == "torch"
    assert model.score(X, y) > 0.9

    with pytest.raises(ValueError, match=r'"compiled" cannot train with Numba .* takes 24 words'):
        model.set_params(engine="compiled").fit(X, y)
    assert not played


def test_the_check_does_not_count_against_max_time(played, monkeypatch):
    """As the first call of a kernel, it waits for Numba to start. Here that takes 100 seconds."""
    monkeypatch.setattr(budget, "perf_counter", lambda: 100.0 if played else 0.0)
    model = regressor(max_iter=3, max_time=10).fit(*plane())
    assert model.n_iter_ == 3


def test_a_module_falls_back_to_its_unfused_form(played, monkeypatch):
    add_a_hidden_argument(monkeypatch)
    x = torch.tensor([-1.0, 0.25, 2.0], requires_grad=True)
    with pytest.warns(UserWarning, match=WARNING):
        y = NestActivation(init="zigzag")(x)
    y.sum().backward()
    assert y.tolist() == [1, 0.25, -1]
    assert x.grad.tolist() == [-1, 1, -1]
    assert not played
