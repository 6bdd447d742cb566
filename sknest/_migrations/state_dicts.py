"""Bring a torch ``state_dict`` that an earlier release wrote up to the present tensors.

A ``state_dict`` has no version, so each function looks for what only an older one can have or
lack. Each is a hook for ``register_load_state_dict_pre_hook``, and changes ``state`` or the module
in place. A pickled module names its hooks, so their names must go on working.
"""

from typing import Any

# Buffers of ``module_`` that came after release 0.1.
_LATER_BUFFERS = "encoding", "linear_range", "clip_range"


def upgrade_activation_state(activation: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Turn a spline back into straight pieces, for weights that were trained with those.

    Releases 0.1 and 0.2 had only straight pieces, and stored their knots as ``packed``.
    """
    knots = state.get(f"{prefix}levels.0.0.packed")
    if knots is None or hasattr(activation.levels[0][0], "packed"):
        return
    # A state of another shape is about to be refused, and should then have changed nothing.
    if knots.shape == (activation.n_functions, 2 * activation.hidden_layer_sizes[0]):
        activation._use_straight_pieces()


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
