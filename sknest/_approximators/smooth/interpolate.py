"""The pieces for `fit_function`: interpolants, whose error is either estimated or proved."""

import itertools
from typing import NamedTuple

import numpy as np

from sknest._approximators.smooth import adaptive
from sknest._approximators.smooth.cached_function import CachedFunction
from sknest._approximators.smooth.network import fit_all_pieces
from sknest.exact._numbers import rational, to_float
from sknest.exact._smooth import interpolation
from sknest.exact._smooth.derivatives import Derivatives
from sknest.exact._smooth.interpolation import SeriesPiece
from sknest.exact._smooth.samples import largest_difference


class Refutation(NamedTuple):
    """A piece whose error at some sample exceeds what `derivative_bound` proves."""

    seen_error: float
    proved_error: float
    output: int
    advice: str


def plan_node_counts(
    boxes: list[np.ndarray], tol: float, degree: int | None, derivatives: Derivatives | None
) -> list[list[int]]:
    """Return each piece's number of nodes along each axis: the least, if f's values must decide."""
    n_features = len(boxes[0])
    if degree is not None:
        counts = [degree + 1] * n_features
        interpolation.check_counts(counts, "Lower degree.")
        return [counts] * len(boxes)
    if derivatives is None:
        return [[2] * n_features] * len(boxes)
    return [interpolation.plan_counts(box, derivatives, rational(tol)) for box in boxes]


def count_outputs(f: CachedFunction, box: np.ndarray) -> int:
    """Call f at a few points, which every later check of the error in this box includes."""
    axes = [adaptive.irregular_points(low, high, len(box))[:2] for low, high in box.tolist()]
    return f(axes).shape[-1]


def estimated_pieces(
    f: CachedFunction, boxes: list[np.ndarray], tol: float, degree: int | None
) -> list[list[SeriesPiece]]:
    """Return the pieces of each output. Without `degree`, add nodes until `tol` seems reached."""
    samplers = f.samplers()

    def fit_piece(output: int, index: int) -> SeriesPiece:
        box = boxes[index]
        if degree is not None:
            counts = [degree + 1] * len(box)
            interpolant = adaptive.estimated_interpolant(samplers[output], box, counts)
            return interpolation.to_piece(interpolant, rational(tol), degree)
        interpolant = adaptive.adaptive_interpolant(samplers[output], box, tol)
        # If tol was not reached, digits beyond the error that remains would be wasted.
        return interpolation.to_piece(interpolant, max(rational(tol), interpolant.error))

    return fit_all_pieces(fit_piece, len(samplers), len(boxes))


def proved_pieces(
    f: CachedFunction,
    boxes: list[np.ndarray],
    node_counts: list[list[int]],
    tol: float,
    degree: int | None,
    derivatives: Derivatives,
) -> tuple[list[list[SeriesPiece]], list[Refutation]]:
    """Return the pieces of each output, and what further samples say against their proofs."""
    samplers = f.samplers()
    end_points = [_end_points(f, box, is_last=box is boxes[-1]) for box in boxes]
    refutations = []

    def fit_piece(output: int, index: int) -> SeriesPiece:
        sampler = samplers[output]
        box = boxes[index]
        fit = interpolation.bounded_interpolant(sampler, box, derivatives, node_counts[index])
        if degree is None:
            interpolation.check_resolved(fit, rational(tol))

        seen = adaptive.measured_error(sampler, box, fit.coefficients, fit.rounding)
        advice = "State a larger bound, or use ConstructiveApproximator if f is not smooth."
        if end_points[index] and not fit.is_refuted_by(seen):
            seen = max(
                largest_difference(sampler, box, fit.coefficients, x) for x in end_points[index]
            )
            advice = (
                f"f jumps at an end of {box.tolist()}. A breakpoint belongs to the piece on "
                "its right, so add or move one to the first float after each jump."
            )
        if fit.is_refuted_by(seen):
            refutations.append(Refutation(seen, to_float(fit.error), output, advice))
        return interpolation.to_piece(fit, rational(tol), degree)

    return fit_all_pieces(fit_piece, len(samplers), len(boxes)), refutations


def _end_points(f: CachedFunction, box: np.ndarray, is_last: bool) -> list[list[np.ndarray]]:
    """Return points on the ends that belong to a piece, which `measured_error` stays clear of.

    Each is a grid of one point. An end is left out if it would show nothing: f may round its input
    across an end that its type cannot hold, or have no value there.
    """
    ends_by_axis = []
    coordinates_by_axis = []
    for low, high in box.tolist():
        ends = np.array([low, high] if is_last else [low])
        with np.errstate(over="ignore", under="ignore"):
            exact_ends = ends[ends.astype(f.rounding.name) == ends].tolist()
        inside = adaptive.irregular_points(low, high, len(box))
        ends_by_axis.append(exact_ends)
        coordinates_by_axis.append([*exact_ends, inside[len(inside) // 2]])

    grids = []
    for point in itertools.product(*coordinates_by_axis):
        is_on_an_end = any(x in ends for x, ends in zip(point, ends_by_axis, strict=True))
        axes = [np.array([x]) for x in point]
        if is_on_an_end and f.has_value(axes):
            grids.append(axes)
    return grids
