"""A `SmoothApproximator` in ONNX: nodes that take the steps in `smooth.tables`.

The arrays here have a column for each point, so that a term's factor is a whole row of the basis.
"""

from functools import partial

import numpy as np
from onnx import ModelProto

from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._export.onnx.box import build_box_model, padded_length, pairwise_sum
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.smooth.prepare import prepare_smooth
from sknest._export.smooth.tables import ChebyshevTables, SeriesTable
from sknest._export.tracing import FloatType


def build_smooth_model(model: SmoothApproximator, float_type: FloatType) -> ModelProto:
    tables, description = prepare_smooth(model, float_type)
    widths = [description.n_outputs]
    for pieces in tables.outputs:
        widths.append((_highest_degree(pieces) + 1) * description.n_features)
        widths.append(_length_for(pieces))
    return build_box_model(description, partial(_evaluate, tables), max(widths))


def _evaluate(tables: ChebyshevTables, graph: GraphBuilder, X: TracedArray) -> TracedArray:
    # Even a single piece is looked up for each point. If its width were a constant of the graph,
    # onnxruntime would drop the division by one that is 1 in float32.
    piece = graph.searchsorted(tables.thresholds, X[:, 0], side="right")
    low = graph.take(tables.lows.T, piece, axis=1)
    width = graph.take(tables.widths.T, piece, axis=1)
    positions = (X.T - low) / width

    outputs = []
    for pieces in tables.outputs:
        n_cells = graph.take(np.array([series.n_cells for series in pieces]), piece)
        cells = graph.node("Floor", positions * n_cells).clip(0, n_cells - 1)
        basis = _basis(graph, 2 * cells / n_cells - 1, _highest_degree(pieces))
        if len(pieces) == 1:
            terms = _terms_of_one_piece(graph, basis, pieces[0])
        else:
            terms = _terms_by_piece(graph, basis, pieces, piece)
        constant = graph.take(np.array([series.constant for series in pieces]), piece)
        outputs.append(pairwise_sum(terms, _length_for(pieces)) + constant)
    return graph.concatenate(outputs, axis=0).T


def _highest_degree(pieces: list[SeriesTable]) -> int:
    return max(series.degree for series in pieces)


def _length_for(pieces: list[SeriesTable]) -> int:
    return padded_length(max(len(series.coefficients) for series in pieces))


def _basis(graph: GraphBuilder, t: TracedArray, degree: int) -> TracedArray:
    """Stack the Chebyshev polynomials of t, from degree 0 up."""
    twice = 2 * t
    polynomials = [0 * t + 1, t]
    for _ in range(2, degree + 1):
        polynomials.append(graph.node("Sub", twice * polynomials[-1], polynomials[-2]))
    return graph.concatenate(polynomials, axis=0)


def _terms_of_one_piece(
    graph: GraphBuilder, basis: TracedArray, series: SeriesTable
) -> TracedArray:
    """Return a row for each term. All the points have the same terms, which makes this quick."""
    padding = (0, _length_for([series]) - len(series.coefficients))
    terms = graph.constant(np.pad(series.coefficients, padding)[:, None])
    for factor in series.factors.T:
        terms = terms * graph.node("Gather", basis, np.pad(factor, padding), axis=0)
    return terms


def _terms_by_piece(
    graph: GraphBuilder, basis: TracedArray, pieces: list[SeriesTable], piece: TracedArray
) -> TracedArray:
    """Return, in the column of each point, the terms of its own piece."""
    # The terms are stored one piece after another, and then comes a zero to pad with.
    coefficients = np.pad(np.concatenate([series.coefficients for series in pieces]), (0, 1))
    factors = np.pad(np.concatenate([series.factors for series in pieces]), [(0, 1), (0, 0)])
    starts = np.cumsum([0, *(len(series.coefficients) for series in pieces)], dtype=np.int64)

    offsets = np.arange(_length_for(pieces), dtype=np.int64)[:, None]
    index = graph.take(starts[:-1], piece) + offsets
    is_in_piece = index < graph.take(starts[1:], piece)
    index = graph.where(is_in_piece, index, starts[-1:])

    terms = graph.take(coefficients, index)
    for factor in factors.T:
        terms = terms * graph.node("GatherElements", basis, graph.take(factor, index), axis=0)
    return terms
