"""The rules behind "auto" for solver="evidence", as docs/surrogates.md states them."""

from itertools import cycle, islice
from typing import Any

import numpy as np

from sknest._surrogate.designs import DESIGNS, GRID, N_KNOTS

IDLE = "activation_layer_sizes", "activation_init", "activation_sharing"
"""The solver chooses the activations itself."""

# The members, and the steps of each.
_EFFORTS = {"plain": (1, 250), "fast": (4, 150), "normal": (9, 250), "thorough": (18, 500)}
_FEW_COLUMNS = 8
_REFUSED = "feature_channels", "value_embeddings", "target_statistics", "early_stopping"


def check_conflicts(given: dict[str, Any]) -> None:
    for name in _REFUSED:
        if given.get(name):
            raise ValueError(
                f'solver="evidence" cannot use {name}={given[name]!r}. Leave it at "auto", or '
                'use solver="auto".'
            )
    if given["height"] != 2:
        raise ValueError(
            f'solver="evidence" trains networks of height 2; got height={given["height"]}. Leave '
            'it at 2, or use solver="lm".'
        )


def recipes(n_members: int | None, effort: str) -> list[str]:
    """Name each member's sketch."""
    count = _EFFORTS[effort][0]
    return list(islice(cycle(list(DESIGNS)[:count]), n_members or count))


def resolve(
    given: dict[str, Any], recipe: str, n_rows: int, n_columns: int, n_targets: int
) -> dict[str, Any]:
    # A warm start keeps its layers, so any sketch serves a member whose own is no longer listed.
    sketch = DESIGNS.get(recipe, next(iter(DESIGNS.values())))
    n_functions = 0 if "hidden_layer_sizes" in given else 2 if n_columns <= _FEW_COLUMNS else 1
    sketch = sketch._replace(inputs=sketch.inputs[:n_functions])
    growth = np.clip((n_rows / 300) ** 0.35, 1, 2) * min(n_targets**0.5, 2)
    first = [n_columns * len(sketch.inputs)] if sketch.inputs else []
    sizes = (*first, *(round(width * growth) for width in sketch.widths))
    free = {"hidden_layer_sizes": sizes, "max_iter": _EFFORTS[given["effort"]][1]}
    sharing = "neuron" if sketch.inputs or sketch.own_shapes else "layer"
    own: dict[str, Any] = dict(zip(IDLE, [(N_KNOTS,), "grid", sharing], strict=True))
    own |= dict.fromkeys(_REFUSED, False) | {"feature_channels": 0, "sketch": sketch, "grid": GRID}
    return free | given | own
