"""A trained model as one step of a graph that skl2onnx is building.

skl2onnx calls `declare_outputs`, `shapes` and `convert` in turn. It holds the names that are in use
in a *scope*, one step with its inputs and outputs in an *operator*, and the nodes in a *container*.
"""

from typing import Any

import numpy as np
import skl2onnx
from onnx import GraphProto, TensorProto, helper, numpy_helper
from skl2onnx.common import data_types

from sknest._export.onnx.inputs import InputMatrix
from sknest._export.onnx.trace import trace
from sknest._model.estimator_interface import EnsembleEstimator
from sknest._model.targets import Classes


def register(estimator_class: type) -> None:
    """Register a class, so that it may be given options. Programs give ``zipmap`` to any model."""
    skl2onnx.update_registered_converter(
        estimator_class,
        f"Sknest{estimator_class.__name__}",
        shapes,
        convert,
        parser=_parse,
        options={"zipmap": [True, False]},
    )


def _parse(
    scope: Any, model: EnsembleEstimator, inputs: list[Any], custom_parsers: Any = None
) -> list[Any]:
    operator = scope.declare_local_operator(skl2onnx.get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.extend(declare_outputs(model, scope, inputs))
    return list(operator.outputs)


def declare_outputs(model: EnsembleEstimator, scope: Any, inputs: list[Any]) -> list[Any]:
    """Declare the outputs as skl2onnx's own models do.

    Numbers are float32 unless an input is float64, and a regressor always gives a matrix.
    """
    is_double = any(isinstance(variable.type, data_types.DoubleTensorType) for variable in inputs)
    float_type = data_types.DoubleTensorType if is_double else data_types.FloatTensorType
    targets = model._current_ensemble().targets
    if not isinstance(targets, Classes):
        row_shape = targets.centre.shape or (1,)
        return [scope.declare_local_variable("variable", float_type([None, *row_shape]))]

    if targets.classes.dtype.kind == "f":
        label_type = float_type
    elif targets.classes.dtype.kind in "biu":
        label_type = data_types.Int64TensorType
    else:
        label_type = data_types.StringTensorType
    shape = [None, len(targets.classes)]
    label_shape = shape if targets.indicator_dtype else [None]
    return [
        scope.declare_local_variable("label", label_type(label_shape)),
        scope.declare_local_variable("probabilities", float_type(shape)),
    ]


def shapes(operator: Any) -> None:
    """Do nothing, since `declare_outputs` has given the shapes."""


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Trace the model on the operator's inputs, and copy that graph into the container."""
    estimator: EnsembleEstimator = operator.raw_operator
    names = estimator._column_names()
    inputs = list(operator.inputs)
    is_one_for_each_column = sorted(variable.raw_name for variable in inputs) == sorted(names)
    if is_one_for_each_column:
        inputs.sort(key=lambda variable: names.index(variable.raw_name))
    matrices = [_input_matrix(variable, len(names)) for variable in inputs]

    traced = trace(estimator._current_ensemble(), names, matrices=matrices).model("step", "")
    opsets = {opset.domain: opset.version for opset in traced.opset_import}
    _require_opsets(container, opsets)

    prefix = scope.get_unique_operator_name("sknest")
    _copy_graph(container, traced.graph, inputs, prefix, opsets)
    for output, variable in zip(traced.graph.output, operator.outputs, strict=True):
        _connect_output(container, f"{prefix}/{output.name}", variable, opsets[""])


def _input_matrix(variable: Any, n_features: int) -> InputMatrix:
    if len(variable.type.shape or ()) != 2:
        raise ValueError(
            f"A NestNet takes ONNX inputs of shape [None, n_columns]; got {variable.type}."
        )
    dtype = helper.tensor_dtype_to_np_dtype(data_types.guess_proto_type(variable.type))
    n_columns = variable.type.shape[1] or n_features
    return InputMatrix(object if dtype.kind == "O" else dtype.type, n_columns)


def _require_opsets(container: Any, opsets: dict[str, int]) -> None:
    for domain, version in opsets.items():
        target = container.target_opset_any_domain(domain)
        if target < version:
            raise ValueError(
                f"A NestNet needs operator set {version} of {domain or 'ai.onnx'}, but "
                f"target_opset gives {target}. Raise it, or leave it out."
            )
    # skl2onnx does not look for operator sets inside the graph's loop.
    container.node_domain_version_pair_sets.update(opsets.items())


def _copy_graph(
    container: Any, graph: GraphProto, inputs: list[Any], prefix: str, opsets: dict[str, int]
) -> None:
    """Add a graph's constants and nodes. It reads ``inputs``, and its other names get a prefix."""
    input_names = {
        declared.name: variable.full_name
        for declared, variable in zip(graph.input, inputs, strict=True)
    }

    def rename(name: str) -> str:
        return input_names.get(name, f"{prefix}/{name}")

    for tensor in graph.initializer:
        content = tensor.string_data if tensor.data_type == TensorProto.STRING else tensor
        container.add_initializer(rename(tensor.name), tensor.data_type, tensor.dims, content)
    for node in graph.node:
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        container.add_node(
            node.op_type,
            [rename(name) for name in node.input],
            [rename(name) for name in node.output],
            op_domain=node.domain,
            op_version=opsets[node.domain],
            name=rename(node.output[0]),
            **attributes,
        )


def _connect_output(container: Any, name: str, variable: Any, opset: int) -> None:
    """Give the value of this name the type and the shape of one of the operator's outputs."""
    shape_name = f"{name}/shape"
    cast_name = f"{name}/cast"
    shape = numpy_helper.from_array(np.array([-1, *variable.type.shape[1:]]))
    container.add_initializer(shape_name, TensorProto.INT64, shape.dims, shape)
    element_type = data_types.guess_proto_type(variable.type)
    container.add_node("Cast", name, cast_name, op_version=opset, name=cast_name, to=element_type)
    container.add_node(
        "Reshape",
        [cast_name, shape_name],
        variable.full_name,
        op_version=opset,
        name=variable.full_name,
    )
