"""Two devices, "sim:0" and "sim:1", that compute on the CPU but keep the rules of a CUDA card.

Their tensors are ordinary ones of torch's spare back end, over the host's memory. An operation
checks its arguments, is counted, and then runs the CPU's kernel on that memory. That shows what a
GPU would refuse and how often it would be called or waited for. It says nothing about speed.

`install` changes torch for good, so call it in a process of its own, before any backward pass.
"""

import ctypes
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import backend_registration, dlpack

NAME = "sim"

_CPU = torch.device("cpu")
_DLPACK_TYPES = {"cpu": 1, NAME: 12}
# The host needs their result, or its size.
_WAITING = {
    "_local_scalar_dense",
    "equal",
    "nonzero",
    "masked_select",
    "bincount",
    "repeat_interleave",
    "_unique2",
    "unique_dim",
    "unique_consecutive",
    "_cholesky_solve_helper",
}
_INDEXING = {"index", "_index_put_impl_"}  # They take indices from the host.
# CUDA adds what these put in one place atomically, in an order that differs between runs.
_SCATTERED_SUMS = {"scatter_add", "scatter_reduce", "index_add", "embedding_dense_backward", "put"}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}


@dataclass
class Counts:
    """Operations by name: all but views and allocations, those that make the host wait, and the
    sums that CUDA would not round in the same way twice."""

    operations: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)
    unordered_sums: Counter[str] = field(default_factory=Counter)


_COUNTS: list[Counts] = []


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what all threads ask of the devices within the block."""
    counts = Counts()
    _COUNTS.append(counts)
    try:
        yield counts
    finally:
        _COUNTS.pop()


def _count(name: str, waits: bool) -> None:
    for counts in _COUNTS:
        counts.operations[name] += 1
        if waits:
            counts.waits[name] += 1


class _Runtime(threading.local):
    """``torch.sim``, like ``torch.cuda``. Each thread has its own current device."""

    index = 0

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def device_count(self) -> int:
        return 2

    def current_device(self) -> int:
        return self.index

    def set_device(self, index: int) -> None:
        self.index = index

    def synchronize(self) -> None:
        _count("synchronize", waits=True)

    def manual_seed_all(self, seed: int) -> None:
        pass

    def _is_in_bad_fork(self) -> bool:
        return False


_RUNTIME = _Runtime()


_GENERATORS: dict[int, torch.Generator] = {}  # By address, as a kernel gets another Python object.


class _Generator(torch.Generator):
    """Every generator is the CPU's. Those that were asked for on a simulated device are noted."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type != NAME:
            return cls.__base__(device)
        generator = cls.__base__()
        return _GENERATORS.setdefault(generator._cdata, generator)


def _pin_memory(tensor: Tensor) -> Tensor:
    if not tensor.is_cpu:
        raise RuntimeError(f"Only CPU tensors can be pinned; got one on {tensor.device}.")
    pinned = tensor.clone()
    pinned.untyped_storage().was_pinned = True
    return pinned


def _clone_storage(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """``deepcopy`` calls this. torch's own needs an allocator, which Python cannot supply."""
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device)
    return whole.set_(storage, 0, [storage.nbytes()]).clone().untyped_storage()


_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabelled(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the same memory as a tensor of another device."""
    capsule = dlpack.to_dlpack(tensor)
    # A DLPack record starts with the data's address, the type of its device, and the index.
    address = _address_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
    (ctypes.c_int32 * 2).from_address(address)[:] = _DLPACK_TYPES[device.type], device.index or 0
    return torch._C._from_dlpack(capsule)


def _on_host(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_cpu else _relabelled(tensor, _CPU)


def _mapped(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, Tensor) else value


def _tensors(*values: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    _mapped(tensors.append, values)
    return tensors


def _check(name: str, device: torch.device, named: dict[str, Any], written: set[str]) -> None:
    """Raise where CUDA does."""
    for key, value in named.items():
        for tensor in _tensors(value):
            is_scalar = tensor is value and not tensor.ndim and key not in written
            is_index = name in _INDEXING and key == "indices"
            if tensor.device != device and not (tensor.is_cpu and (is_scalar or is_index)):
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but {name} runs on {device} "
                    f"and its {key} is on {tensor.device}."
                )
    generator = named.get("generator")
    if generator and generator._cdata not in _GENERATORS:
        raise RuntimeError(f"Expected a '{NAME}' device type for the generator of {name}.")
    if name.rstrip("_") in _PRODUCTS and not named["self"].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for {named['self'].dtype}.")
    if name.startswith("_fused_adam"):
        lists = (named[key] for key in ("self", "grads", "exp_avgs", "exp_avg_sqs"))
        if any(len(set(map(_layout, alike))) > 1 for alike in zip(*lists, strict=True)):
            raise RuntimeError("Weights, gradients and moments need the same dtype and layout.")
        if any(step.dtype != torch.float32 for step in named["state_steps"]):
            raise RuntimeError("A fused optimiser counts its steps in float32.")


def _is_unordered_sum(name: str, named: dict[str, Any]) -> bool:
    """Follows the list in the documentation of ``torch.use_deterministic_algorithms``."""
    if name.rstrip("_") == "cumsum":
        return named["self"].is_floating_point()
    if name.rstrip("_") not in _SCATTERED_SUMS:
        return False
    index = _on_host(named["index"] if "index" in named else named["indices"])
    if name.startswith("scatter"):  # Only the entries along one axis can meet.
        return bool((index.sort(named["dim"]).values.diff(dim=named["dim"]) == 0).any())
    return index.unique().numel() < index.numel()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    strides = (step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)
    return tensor.dtype, tensor.shape, *strides


def _run(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Check and count an operation, and run the CPU's kernel on the same memory."""
    name = op.overloadpacket.__name__
    declared = op._schema.arguments
    named = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    written = {argument.name for argument in declared if argument.is_write}
    inputs = _tensors(*named.values())
    if kwargs.get("device") is not None:
        device = _resolved(kwargs["device"])
        kwargs = kwargs | {"device": _CPU}
    else:
        device = next(tensor.device for tensor in inputs if not tensor.is_cpu)
    _check(name, device, named, written)
    if not name.startswith("empty"):
        indices = _tensors(named["indices"]) if name in _INDEXING else []
        _count(name, name in _WAITING or any(i.is_cpu or i.dtype == torch.bool for i in indices))

    if _is_unordered_sum(name, named):
        for counts in _COUNTS:
            counts.unordered_sums[name] += 1

    on_host = {id(tensor): _on_host(tensor) for tensor in inputs}
    out = named.get("out")
    if isinstance(out, Tensor) and not out.numel():
        on_host[id(out)] = torch.empty(0, dtype=out.dtype)  # The kernel will give it a size.
    host = partial(_mapped, lambda tensor: on_host[id(tensor)])
    result = op(*host(args), **{key: host(value) for key, value in kwargs.items()})
    originals = {id(on_host[id(tensor)]): tensor for tensor in inputs}

    def back(tensor: Tensor) -> Tensor:
        original = originals.get(id(tensor))
        if original is None:
            return _relabelled(tensor, device)
        if original.shape != tensor.shape:
            original.set_(_relabelled(tensor, device))
        return original

    return _mapped(back, result)


def _resolved(device: torch.device) -> torch.device:
    # torch's engine has a thread for one such device only, so the caller runs the backward pass.
    torch.autograd.set_multithreading_enabled(False)
    return torch.device(NAME, _RUNTIME.index if device.index is None else device.index)


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if source.is_cpu:  # Only from pinned memory is an upload sure not to block.
        _count("upload", not (non_blocking and hasattr(source.untyped_storage(), "was_pinned")))
    else:
        _count("download" if target.is_cpu else "copy", waits=target.is_cpu)
    _on_host(target).copy_(_on_host(source))
    return target


def _resize(tensor: Tensor, size: list[int], memory_format: Any = None) -> Tensor:
    resized = _on_host(tensor).clone().resize_(size)
    return tensor if resized.shape == tensor.shape else tensor.set_(resized.to(tensor.device))


def _kernels() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Stand in for each kernel of the CPU. torch composes the other operations from these."""
    aten = torch.ops.aten
    cpu = torch.DispatchKeySet(torch.DispatchKey.CPU)
    special = {
        aten._copy_from.default: _copy,
        aten.resize_.default: _resize,
        aten._has_compatible_shallow_copy_type.default: lambda *tensors: True,  # For Module.to.
    }
    yield from special.items()
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, op_name = full_name.partition("::")
        name, _, overload = op_name.partition(".")
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CPU")
        if namespace == "aten" and (has_kernel or name.startswith("_foreach_")):
            op = getattr(getattr(aten, name), overload or "default")
            if op.is_view or name == "set_":  # They read no values.
                yield op, partial(op.redispatch, cpu)
            elif op not in special:
                yield op, partial(_run, op)


def obstacle() -> str | None:
    """Say why this torch cannot simulate a device, if it cannot."""
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        return f"torch {torch.__version__} cannot define a device in Python"
    return None


@cache  # It also keeps the kernels alive.
def install() -> torch.library.Library:
    """Add the devices to torch, and have sknest take them for its GPUs."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _RUNTIME)
    library = torch.library.Library("aten", "IMPL")
    for op, kernel in _kernels():
        library.impl(op, kernel, "PrivateUse1")
    torch.Generator = _Generator
    Tensor.pin_memory = _pin_memory
    torch.UntypedStorage.clone = _clone_storage
    _introduce_to_sknest()
    return library


def _introduce_to_sknest() -> None:
    from sknest._training.resources import devices

    devices._GPU, devices._KINDS = NAME, (*devices._KINDS, NAME)
