"""Containers in which a module may appear twice, and that survive ``torch.func.functional_call``.

That function looks each tensor up by its dotted name and swaps it, and afterwards restores them in
the same order. A module that it reaches twice would keep the caller's tensors. So by name, though
not by index or iteration, a repeat is found as a stand-in, on which swaps have no effect.
"""

from typing import Any

from torch import Tensor, nn


def _stand_in(module: nn.Module, seen: set[nn.Module]) -> nn.Module:
    """Return ``module``, or a shallow copy if it leads to the tensors of a module in ``seen``."""
    changes: dict[str, Any] = {}
    for name, store in vars(module).items() if module in seen else ():
        if isinstance(store, dict) and any(isinstance(each, Tensor) for each in store.values()):
            changes[name] = store.copy()
    seen.add(module)
    for name, child in module.named_modules(remove_duplicate=False):
        if name and "." not in name and (found := _stand_in(child, seen)) is not child:
            changes[name] = found  # An attribute hides the registered child.
    if not changes:
        return module
    twin = object.__new__(type(module))  # Parametrized modules refuse copy.copy.
    vars(twin).update(vars(module) | changes)
    return twin


class ModuleList(nn.ModuleList):
    def __getattr__(self, name: str) -> Any:
        found, twin = nn.Module.__getattr__(self, name), _stand_in(self, set())
        return found if twin is self else vars(twin).get(name, found)


class Sequential(nn.Sequential):
    __getattr__ = ModuleList.__getattr__
