"""Bring a torch ``state_dict`` that an earlier release wrote up to the present tensors.

A ``state_dict`` has no version, so each function fills in what only an older one can lack. Each is
a hook for ``register_load_state_dict_pre_hook``, and changes ``state`` in place.
"""

from typing import Any

# Buffers of ``module_`` that came after release 0.1.
_LATER_BUFFERS = "encoding", "linear_range", "clip_range"


def upgrade_member_state(member: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Give slopes of zero to weights that were trained without a trend, as all of 0.1 were."""
    slopes = f"{prefix}trend.slopes"
    missing = member.state_dict(prefix=prefix).keys() - state.keys()
    if missing == {slopes}:
        state[slopes] = 0 * member.get_buffer("trend.slopes")


def upgrade_whole_model_state(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Let the model keep its own value of each later buffer that the state lacks."""
    for name, buffer in model.named_buffers(recurse=False):
        if name.endswith(_LATER_BUFFERS):
            state.setdefault(prefix + name, buffer)
