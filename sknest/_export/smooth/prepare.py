"""Check that a `SmoothApproximator` can be exported, and make its tables and its description."""

from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._approximators.smooth.pieces import PiecewiseDecoder
from sknest._export.box.description import BoxDescription
from sknest._export.smooth.error_analysis import magnitude_bound, rounding_bound
from sknest._export.smooth.precision import check_box_range, check_float32_rounding, check_range
from sknest._export.smooth.tables import ChebyshevTables, count_factors
from sknest._export.tracing import FloatType
from sknest._utils.rules import check_parameters
from sknest.exact._numbers import float_above

_MAX_NUMBERS = 25_000_000  # In the tables of terms. As many as a NestNet's C file may have.

_BREAKPOINT_NOTE = (
    "Every float gets the piece that the model's predict gives it, so if rounding carries an input "
    "across a breakpoint, the error is that against the target at the rounded input."
)


def prepare_smooth(
    model: SmoothApproximator, float_type: FloatType
) -> tuple[ChebyshevTables, BoxDescription]:
    """Raise ValueError if the model is too large, or if the type does not suit it."""
    decoder = model._decoder
    _check_size(decoder)
    check_box_range(model.bounds_, model._column_names(), float_type)

    rounding_bounds = []
    for output, pieces in enumerate(decoder.outputs):
        magnitude = max(magnitude_bound(piece, float_type) for piece in pieces)
        subject = f"the sums for {model._output_name(output)}"
        check_range(float_above(magnitude), subject, float_type)
        rounding = max(rounding_bound(piece, float_type) for piece in pieces)
        rounding_bounds.append(float_above(rounding))

    notes = [_BREAKPOINT_NOTE] if len(decoder.breakpoints) else []
    description = BoxDescription.of(model, float_type, rounding_bounds, notes)
    check_float32_rounding(description, _rounding_limits(model, description.error_bounds))
    return ChebyshevTables.of(decoder, float_type), description


def _check_size(decoder: PiecewiseDecoder) -> None:
    n_terms = sum(len(piece.coefficients) for piece in decoder.all_pieces)
    n_numbers = n_terms * (1 + count_factors(decoder))
    if n_numbers > _MAX_NUMBERS:
        raise ValueError(
            f"An exported file may hold {_MAX_NUMBERS:,} coefficients and factors, but this model "
            f"has {n_numbers:,}. Fit it with a larger tol or a lower degree, or use sknest.save."
        )


def _rounding_limits(model: SmoothApproximator, error_bounds: list[float]) -> list[float]:
    """Return how much float32 may add to the error of each output.

    A fit reads as few digits as it can, so its error bound is at least about half of its `tol`.
    That makes it a limit which a later ``set_params`` does not move. Only an output that is
    constant on each piece needs no digits, so that its bound says nothing of `tol`.
    """
    limits = []
    for pieces, error_bound in zip(model._decoder.outputs, error_bounds, strict=True):
        if any(piece.degrees.any() for piece in pieces):
            limits.append(error_bound)
        else:
            check_parameters(model)
            limits.append(max(error_bound, float(model.tol)))
    return limits
