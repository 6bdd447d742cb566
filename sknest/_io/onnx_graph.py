"""Write an ONNX graph as nested calls, with no names to keep track of."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

import sknest

_ML = "ai.onnx.ml"
_OPSETS = {"": 18, _ML: 4}
_ROWS = "n_samples"


class Graph:
    """A value of the graph is passed around as its name."""

    def __init__(self, reserved: set[str]) -> None:
        self._taken = set(reserved) | {""}
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: type, *row_shape: int) -> str:
        """Declare an input. If its name is taken, it gets an underscore at the end."""
        self._inputs.append(_batch(self._claim(name), dtype, row_shape))
        return self._inputs[-1].name

    def output(self, name: str, value: str, dtype: Any, *row_shape: int) -> None:
        """Declare an output, under one of the reserved names."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_batch(name, dtype, row_shape))

    def constant(self, value: Any) -> str:
        name = self._claim(f"constant/{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply an operator. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = self._claim(f"{operator}/{len(self._nodes)}")
        domain = _ML if operator == "LabelEncoder" else ""
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def look_up(self, value: str, codes: dict[Any, int], dtype: type) -> str:
        """Replace each cell by its code, or by 0 if it has none."""
        tables = {
            "keys_tensor": np.array(list(codes), dtype=dtype),
            "values_tensor": np.array(list(codes.values()), dtype=np.int64),
            "default_tensor": np.zeros(1, dtype=np.int64),
        }
        tensors = {name: numpy_helper.from_array(table) for name, table in tables.items()}
        return self("LabelEncoder", value, **tensors)

    def model(self, name: str) -> ModelProto:
        domains = sorted({node.domain for node in self._nodes})
        # The oldest file version that has these operators, so that older runtimes open it.
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            producer_name="sknest",
            producer_version=sknest.__version__,
        )


def _batch(name: str, dtype: Any, row_shape: tuple[int, ...]) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, [_ROWS, *row_shape])
