"""Refuse a dtype that cannot hold an approximator's numbers, or that would spoil its accuracy."""

from collections.abc import Sequence

import numpy as np

from sknest._export.box.description import BoxDescription, format_bound
from sknest._export.box.floats import enclosing_box
from sknest._export.tracing import FloatType


def check_range(magnitude: float, subject: str, float_type: FloatType) -> None:
    """Raise ValueError if numbers of this size overflow. `subject` says what they are."""
    largest = float(np.finfo(float_type).max)
    if magnitude > largest:
        way_out = 'Pass dtype="float64"' if float_type is np.float32 else "Rescale the problem"
        raise ValueError(
            f"{np.dtype(float_type).name} holds numbers up to {largest:.3g}, but {subject} can "
            f"reach {magnitude:.3g}. {way_out}."
        )


def check_box_range(box: np.ndarray, names: list[str], float_type: FloatType) -> None:
    """Raise ValueError unless the type holds the ends of the box, and their differences."""
    for name, ends in zip(names, np.abs(box).tolist(), strict=True):
        check_range(max(ends), f"feature {name!r}", float_type)
    for name, (low, high) in zip(names, enclosing_box(box, float_type).tolist(), strict=True):
        check_range(high - low, f"the width of feature {name!r}", float_type)


def check_float32_rounding(description: BoxDescription, limits: Sequence[float]) -> None:
    """Raise ValueError if the type is float32, and an output's rounding may exceed its limit."""
    if description.float_type is not np.float32:
        return
    for output, limit in enumerate(limits):
        rounding = description.rounding_bounds[output]
        if rounding > limit:
            subject = "the output" if description.n_outputs == 1 else f"output {output}"
            raise ValueError(
                f"Rounding may add no more error than the model allows itself, which is "
                f"{format_bound(limit)} for {subject}, but float32 may add "
                f'{format_bound(rounding)}. Pass dtype="float64", or fit with a larger tol.'
            )
