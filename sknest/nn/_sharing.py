"""Containers in which a module may appear twice, and that survive ``torch.func.functional_call``.

That function looks each tensor up by its dotted name and swaps it, and afterwards restores them in
the same order. A module that it reaches twice would keep the caller's tensors. So a lookup by name
finds a stand-in for each repeat, on which swaps have no effect. An index or an iteration always
gives the module itself.
"""

from typing import Any

from torch import Tensor, nn


class ModuleList(nn.ModuleList):
    def __getattr__(self, name: str) -> Any:
        return _attribute_or_stand_in(self, name)


class Sequential(nn.Sequential):
    def __getattr__(self, name: str) -> Any:
        return _attribute_or_stand_in(self, name)


def _attribute_or_stand_in(container: nn.Module, name: str) -> Any:
    attribute = nn.Module.__getattr__(container, name)
    stand_in = _stand_in(container, set())
    if stand_in is container:
        return attribute
    return vars(stand_in).get(name, attribute)


def _stand_in(module: nn.Module, seen: set[nn.Module]) -> nn.Module:
    """Return ``module``, or a shallow copy if it leads to the tensors of a module in ``seen``."""
    replacements: dict[str, Any] = {}
    if module in seen:
        # Copy the dicts in which it keeps its parameters and buffers.
        for name, value in vars(module).items():
            if isinstance(value, dict) and any(isinstance(item, Tensor) for item in value.values()):
                replacements[name] = value.copy()
    seen.add(module)

    for name, child in module.named_modules(remove_duplicate=False):
        is_direct_child = name != "" and "." not in name
        if is_direct_child:
            child_stand_in = _stand_in(child, seen)
            if child_stand_in is not child:
                replacements[name] = child_stand_in  # An attribute hides the registered child.

    if not replacements:
        return module
    shallow_copy = object.__new__(type(module))  # Parametrized modules refuse copy.copy.
    vars(shallow_copy).update(vars(module))
    vars(shallow_copy).update(replacements)
    return shallow_copy
