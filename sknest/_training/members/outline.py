"""Tell whether a user has changed more of a member than the values of its tensors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

_TORCHS_OWN = set(vars(nn.Module()))


def outline(module: nn.Module) -> dict[str, Any]:
    """Describe, by name, all about a module that bears on its result but its tensors' values.

    The folded form and the kernels hold only while a member has the outline that it was built with.
    """
    first_names: dict[int, str] = {}

    def brief(value: Any, name: str) -> Any:
        if isinstance(value, dict):  # Tensors, submodules or hooks.
            return {key: brief(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, Tensor | nn.Module):  # Its first name tells whether it is shared.
            shape = value.shape if isinstance(value, Tensor) else None
            return type(value), first_names.setdefault(id(value), name), shape
        return value if isinstance(value, int | float | str | tuple) else type(value)

    found = {}
    for name, each in module.named_modules():
        attributes = {k: brief(v, name) for k, v in vars(each).items() if _acts(k, v)}
        found[name] = type(each).forward, attributes
    return found


def _acts(name: str, value: Any) -> bool:
    if name in _TORCHS_OWN:  # It keeps each kind of member in a dict.
        return isinstance(value, dict) and bool(value) and "state_dict" not in name
    # Dropout does not act in a prediction, and the engines read its rate as they go.
    return not name.startswith("_") and name not in ("p", "generator")


def describe_change(before: Mapping[str, Any], module: nn.Module) -> str | None:
    """Name the innermost submodule that no longer has its outline."""
    now, modules = outline(module), dict(module.named_modules())
    for name, (forward, attributes) in reversed([*before.items()]):
        new_forward, found = now.get(name, (None, {}))
        # An attribute that is new, and hides no method, is only a user's note.
        notes = found.keys() - attributes.keys() - _TORCHS_OWN
        notes = {key for key in notes if not hasattr(type(modules[name]), key)}
        if new_forward is not forward or {k: found[k] for k in found.keys() - notes} != attributes:
            return f"module_.{name}" if name else "module_"
    return None
