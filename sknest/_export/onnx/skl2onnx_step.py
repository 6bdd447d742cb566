"""A trained model as one step of a graph that skl2onnx is building."""

from typing import Any

import numpy as np
import skl2onnx
from onnx import TensorProto, helper, numpy_helper
from skl2onnx.common import data_types as types

from sknest._export.onnx.trace import Blocks, trace
from sknest._model.targets import Classes


def register(kind: type) -> None:
    """Only a registered class may be given options. Programs pass ``zipmap`` to any classifier."""
    alias, options = f"Sknest{kind.__name__}", {"zipmap": [True, False]}
    skl2onnx.update_registered_converter(
        kind, alias, shapes, convert, parser=_parse, options=options
    )


def shapes(operator: Any) -> None:
    """The outputs are declared with their shapes, which leaves nothing to do."""


def _parse(scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> list[Any]:
    operator = scope.declare_local_operator(skl2onnx.get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.extend(declare_outputs(model, scope, inputs))
    return list(operator.outputs)


def declare_outputs(model: Any, scope: Any, inputs: list[Any]) -> list[Any]:
    """As skl2onnx's own models do, give float32 unless an input is float64, and never a vector."""
    is_double = any(isinstance(each.type, types.DoubleTensorType) for each in inputs)
    real = types.DoubleTensorType if is_double else types.FloatTensorType
    targets = model._store.ensemble.targets
    if not isinstance(targets, Classes):
        shape = [None, *(targets.centre.shape or (1,))]
        return [scope.declare_local_variable("variable", real(shape))]
    kind = {"f": real, **dict.fromkeys("biu", types.Int64TensorType)}
    shape = [None, len(targets.classes)]
    label = kind.get(targets.classes.dtype.kind, types.StringTensorType)
    return [
        scope.declare_local_variable("label", label(shape if targets.indicator_dtype else [None])),
        scope.declare_local_variable("probabilities", real(shape)),
    ]


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Trace the model on the operator's inputs, and copy that graph in under names of its own."""
    ensemble, names = operator.raw_operator._store.ensemble, operator.raw_operator._column_names()
    inputs = list(operator.inputs)
    if sorted(each.raw_name for each in inputs) == sorted(names):  # One for each column.
        inputs.sort(key=lambda each: names.index(each.raw_name))
    model = trace(ensemble, names, "", _blocks(inputs, len(names))).model("step", "")
    versions, graph = {each.domain: each.version for each in model.opset_import}, model.graph
    for domain, version in versions.items():
        if (target := container.target_opset_any_domain(domain)) < version:
            raise ValueError(
                f"A NestNet needs operator set {version} of {domain or 'ai.onnx'}, but "
                f"target_opset gives {target}. Raise it, or leave it out."
            )
    # skl2onnx does not look for operator sets inside the graph's loop.
    container.node_domain_version_pair_sets.update(versions.items())
    prefix = scope.get_unique_operator_name("sknest")
    given = {own.name: v.full_name for own, v in zip(graph.input, inputs, strict=True)}

    def renamed(names: Any) -> list[str]:
        return [given.get(name, f"{prefix}/{name}") for name in names]

    def add(
        kind: str, inputs: list[str], outputs: list[str], domain: str = "", **rest: Any
    ) -> None:
        container.add_node(kind, inputs, outputs, domain, versions[domain], outputs[0], **rest)

    for tensor in graph.initializer:
        content = tensor.string_data if tensor.data_type == TensorProto.STRING else tensor
        container.add_initializer(*renamed([tensor.name]), tensor.data_type, tensor.dims, content)
    for node in graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        add(node.op_type, renamed(node.input), renamed(node.output), node.domain, **attributes)
    for own, variable in zip(graph.output, operator.outputs, strict=True):
        name, shape, cast = renamed([own.name, f"{own.name}/shape", f"{own.name}/cast"])
        sizes = numpy_helper.from_array(np.array([-1, *variable.type.shape[1:]]))
        container.add_initializer(shape, TensorProto.INT64, sizes.dims, sizes)
        add("Cast", [name], [cast], to=types.guess_proto_type(variable.type))
        add("Reshape", [cast, shape], [variable.full_name])


def _blocks(inputs: list[Any], n_columns: int) -> Blocks:
    if odd := [each.type for each in inputs if len(each.type.shape or ()) != 2]:
        raise ValueError(f"A NestNet takes ONNX inputs of shape [None, n_columns]; got {odd[0]}.")
    dtypes = (helper.tensor_dtype_to_np_dtype(types.guess_proto_type(v.type)) for v in inputs)
    widths = (each.type.shape[1] or n_columns for each in inputs)
    return [(object if d.kind == "O" else d.type, n) for d, n in zip(dtypes, widths, strict=True)]
