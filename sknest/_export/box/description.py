"""What an exported approximator takes, and how far it may err, in words for its user."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any, Self

import numpy as np

from sknest._approximators.base import Approximator
from sknest._export.box.floats import enclosing_box
from sknest._export.c.text import quoted
from sknest._export.tracing import FloatType
from sknest.exact._numbers import float_above, rational


@dataclass(frozen=True)
class BoxDescription:
    """The facts at the head of a C file, and in the doc_string of an ONNX model."""

    kind: str  # The name of the model's class. A user may have chosen it.
    names: list[str]
    box: np.ndarray  # Of shape (n_features, 2), in float64.
    float_type: FloatType
    limits: np.ndarray  # The box in that type. The code clips its inputs to it.
    error_bounds: list[float]  # For each output, in exact arithmetic.
    rounding_bounds: list[float]  # What the exported code may add to each. Always proved.
    certified: bool  # Whether `error_bounds` are proved.
    notes: Sequence[str] = ()  # Paragraphs for the end, with no text from the user.

    @classmethod
    def of(
        cls,
        model: Approximator[Any],
        float_type: FloatType,
        rounding_bounds: list[float],
        notes: Sequence[str] = (),
    ) -> Self:
        return cls(
            kind=type(model).__name__,
            names=model._column_names(),
            box=model.bounds_,
            float_type=float_type,
            limits=enclosing_box(model.bounds_, float_type),
            error_bounds=np.ravel(model.error_bound_).tolist(),
            rounding_bounds=rounding_bounds,
            certified=model.certified_,
            notes=notes,
        )

    @property
    def n_features(self) -> int:
        return len(self.box)

    @property
    def n_outputs(self) -> int:
        return len(self.error_bounds)

    def paragraphs(self, input_label: str, output_label: str) -> list[str]:
        """Describe each input and output. A label, such as ``"x[{}]"``, takes their number."""
        dtype = np.dtype(self.float_type).name
        paragraphs = [
            "Inputs, with their ranges. An input outside its range counts as the nearest end of "
            "it. If any input is NaN, so is every output."
        ]
        for j, (name, (low, high)) in enumerate(zip(self.names, self.box.tolist(), strict=True)):
            paragraphs.append(f"    {input_label.format(j)}  {quoted(name)}: {low!r} to {high!r}")
        paragraphs += [
            "",
            "Outputs, with their absolute errors against the target function. Each figure "
            f"includes a proved bound on the rounding of this code in {dtype}. "
            f"It is for any real inputs in their ranges, rounded to {dtype} on the way in.",
        ]
        for output in range(self.n_outputs):
            paragraphs.append(f"    {output_label.format(output)}  {self._describe_error(output)}")
        for note in self.notes:
            paragraphs += ["", note]
        return paragraphs

    def _describe_error(self, output: int) -> str:
        own = self.error_bounds[output]
        rounding = self.rounding_bounds[output]
        share = f"rounding: at most {format_bound(rounding)}"
        if math.isinf(own + rounding):
            return f"error unknown, as error_bound_ is infinite ({share})"
        total = format_bound(float_above(rational(own) + rational(rounding)))
        if self.certified:
            return f"error at most {total}, proved ({share})"
        return f"error about {total}, an estimate ({share})"


def format_bound(bound: float) -> str:
    """Write a bound with three digits, rounded up so that it still holds."""
    if bound == 0 or math.isinf(bound):
        return f"{bound:g}"
    rounded = Context(prec=3, rounding=ROUND_CEILING).create_decimal_from_float(bound)
    return f"{rounded:.2e}"
