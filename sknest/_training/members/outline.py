"""Tell whether a user has changed more of a member than the values of its tensors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

_TORCH_ATTRIBUTES = set(vars(nn.Module()))  # Those that every module has.


def outline(module: nn.Module) -> dict[str, Any]:
    """Describe everything that bears on a module's result, except the values of its tensors.

    Return the ``forward`` method and the attributes of each submodule, by its name. The folded form
    and the kernels hold only while a member has the outline that it was built with.
    """
    first_names: dict[int, str] = {}  # They tell whether a tensor or a submodule is shared.

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, dict):  # Tensors, submodules or hooks.
            return {key: describe(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, Tensor | nn.Module):
            shape = value.shape if isinstance(value, Tensor) else None
            return type(value), first_names.setdefault(id(value), name), shape
        return value if isinstance(value, int | float | str | tuple) else type(value)

    descriptions = {}
    for name, submodule in module.named_modules():
        attributes = {
            key: describe(value, name)
            for key, value in vars(submodule).items()
            if _affects_result(key, value)
        }
        descriptions[name] = type(submodule).forward, attributes
    return descriptions


def _affects_result(attribute: str, value: Any) -> bool:
    if attribute in _TORCH_ATTRIBUTES:  # torch keeps tensors, submodules and hooks in dicts.
        return isinstance(value, dict) and bool(value) and "state_dict" not in attribute
    # Dropout does not act in a prediction, and the engines read its rate as they go.
    return not attribute.startswith("_") and attribute not in ("p", "generator")


def describe_change(before: Mapping[str, Any], module: nn.Module) -> str | None:
    """Name the innermost submodule that no longer has its outline, if there is one."""
    now = outline(module)
    submodules = dict(module.named_modules())
    for name in reversed(list(before)):
        if name not in now or _has_changed(submodules[name], before[name], now[name]):
            return f"module_.{name}" if name else "module_"
    return None


def _has_changed(submodule: nn.Module, before: tuple[Any, Any], now: tuple[Any, Any]) -> bool:
    old_forward, old_attributes = before
    forward, attributes = now
    # An attribute that is new, and hides no method, is only a user's note.
    without_notes = {
        key: value
        for key, value in attributes.items()
        if key in old_attributes or key in _TORCH_ATTRIBUTES or hasattr(type(submodule), key)
    }
    return forward is not old_forward or without_notes != old_attributes
