"""Check that a `CertifiedApproximator` can be exported in a type, and describe the export."""

from dataclasses import replace

import numpy as np

from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._export.box.description import BoxDescription, format_bound
from sknest._export.box.floats import nearest_floats
from sknest._export.tracing import FloatType


def describe_certified(model: CertifiedApproximator, float_type: FloatType) -> BoxDescription:
    """Raise ValueError if `error_bound_` does not cover the type."""
    outputs = model._decoder.outputs
    rounding_bounds = []
    for index, output in enumerate(outputs):
        rounding = output.float32_rounding if float_type is np.float32 else output.float64_rounding
        if rounding is None:
            raise ValueError(
                f"float32 cannot keep this model's tol for {model._output_name(index)}, so its "
                f"error bound of {format_bound(output.error_bound)} holds only in float64. Pass "
                'dtype="float64". For float32, fit with a larger tol, and take any large offset '
                "out of the inputs and the outputs."
            )
        rounding_bounds.append(rounding)
    return replace(
        BoxDescription.of(model, float_type, rounding_bounds),
        # `error_bound_` has the rounding in it already.
        error_bounds=[output.exact_error for output in outputs],
        # A clipped input is then a rounded point of the box, which the proof covers.
        limits=nearest_floats(model.bounds_, float_type),
    )
