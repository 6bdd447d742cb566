"""A `CertifiedApproximator` in ONNX. Its operations are in the order that its proof counts."""

import numpy as np
from onnx import ModelProto

from sknest._approximators.certified import spline
from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.certified.scaled import ScaledNetwork
from sknest._export.certified import describe_certified
from sknest._export.onnx.box import build_box_model, padded_length, pairwise_sum
from sknest._export.onnx.graph import GraphBuilder, TracedArray
from sknest._export.tracing import FloatType


def build_certified_model(model: CertifiedApproximator, float_type: FloatType) -> ModelProto:
    description = describe_certified(model, float_type)
    networks = [output.scaled for output in model._decoder.outputs]

    def evaluate(graph: GraphBuilder, X: TracedArray) -> TracedArray:
        columns = X.T
        return graph.concatenate([_trace_network(graph, columns, each) for each in networks], 0).T

    # The widest array has a row of products for each neuron of a layer.
    cells_per_row = max(each.network.n_parameters for each in networks)
    return build_box_model(description, evaluate, cells_per_row)


def _trace_network(graph: GraphBuilder, columns: TracedArray, scaled: ScaledNetwork) -> TracedArray:
    """Return one row, with the output for each point."""
    scaling, network = scaled
    if network.n_inputs == 0:
        return 0 * columns[:1] + network.bias
    values = (columns[scaling.columns.tolist()] - scaling.centre) * scaling.scale
    for layer in network.layers:
        position = spline.locate(_affine(graph, layer.weight, layer.bias, values), layer.n_spans)
        coefficients = graph.constant(layer.coefficients.astype(graph.float_type))
        neurons, _ = spline.evaluate(graph, coefficients, position)
        values = graph.concatenate([values, neurons], 0)
    return _affine(graph, network.weight, network.bias, values)


def _affine(
    graph: GraphBuilder, weight: np.ndarray, bias: np.ndarray, values: TracedArray
) -> TracedArray:
    """MatMul would leave the order of the sums, and so their rounding, to the runtime."""
    n_values = weight.shape[1]
    n_terms = padded_length(n_values)
    padding = (0, n_terms - n_values)
    rows = np.pad(np.arange(n_values, dtype=np.int64), padding)[:, None]
    factors = np.pad(weight.T, [padding, (0, 0)])[:, :, None]
    products = graph.node("Gather", values, rows, axis=0) * factors  # By term, neuron and point.
    return pairwise_sum(products, n_terms)[0] + bias
