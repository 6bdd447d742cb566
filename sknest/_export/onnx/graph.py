"""An ONNX graph that is written by running NumPy code on it.

`GraphBuilder` stands in for the ``numpy`` module, and `TracedArray` for an array. Code that uses a
function or a method that is not here has no ONNX form.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

_ML_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 18, _ML_DOMAIN: 2}  # The version of the operators, by domain.
_ROWS = "n_samples"  # The name of the first axis of the inputs and outputs.
_BLOCK_ROWS = "block_size"  # The same, in the body of the loop over blocks of rows.
_END = np.iinfo(np.int64).max  # As the end of a slice, it means the end of the axis.


class TracedArray:
    """A value of the graph. Each operation on it adds nodes, and returns another."""

    __array_ufunc__ = None  # An array on the left of an operator leaves it to this class.
    dtype = np.float64  # Indices and conditions have other types, but no code asks for theirs.

    def __init__(self, graph: GraphBuilder, name: str) -> None:
        self.graph = graph
        self.name = name
        # By start, stop and axis. Many members take the same slices, and can share their nodes.
        self._slices: dict[tuple[int, int, int], TracedArray] = {}

    def __add__(self, other: Any) -> TracedArray:
        # Sum, because onnxruntime drops an Add of one number that is zero in float32.
        is_index = isinstance(other, np.ndarray) and other.dtype.kind == "i"
        return self.graph.node("Add" if is_index else "Sum", self, other)

    def __radd__(self, other: Any) -> TracedArray:
        return self + other

    def __sub__(self, other: Any) -> TracedArray:
        return self + -other

    def __rsub__(self, other: Any) -> TracedArray:
        return -self + other

    def __mul__(self, other: Any) -> TracedArray:
        return self.graph.node("Mul", self, other)

    def __rmul__(self, other: Any) -> TracedArray:
        return self * other

    def __truediv__(self, other: Any) -> TracedArray:
        return self.graph.node("Div", self, other)

    def __rtruediv__(self, other: Any) -> TracedArray:
        return self.graph.node("Div", other, self)

    def __matmul__(self, other: Any) -> TracedArray:
        return self.graph.node("MatMul", self, other)

    def __rmatmul__(self, other: Any) -> TracedArray:
        return self.graph.node("MatMul", other, self)

    def __mod__(self, other: float) -> TracedArray:
        """Give the sign of a positive ``other``, as NumPy does. ONNX gives that of ``self``."""
        remainder = self.graph.node("Mod", self, other, fmod=1)
        return self.graph.where(remainder < 0, remainder + other, remainder)

    def __gt__(self, other: Any) -> TracedArray:
        return self.graph.node("Greater", self, other)

    def __lt__(self, other: Any) -> TracedArray:
        return self.graph.node("Less", self, other)

    def __neg__(self) -> TracedArray:
        return self.graph.node("Neg", self)

    def __abs__(self) -> TracedArray:
        return self.graph.node("Abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a graph cannot branch on its values")

    def __getitem__(self, index: Any) -> TracedArray:
        """Index one axis, by a slice, a position or a list of them."""
        *leading, last = index if isinstance(index, tuple) else (index,)
        if any(item != slice(None) for item in leading) or getattr(last, "step", None):
            raise TypeError("a graph indexes one axis at a time, with no step")
        axis = len(leading)
        if isinstance(last, slice):
            return self._slice(last.start or 0, _END if last.stop is None else last.stop, axis)
        return self.graph.node("Gather", self, np.array(last, dtype=np.int64), axis=axis)

    def _slice(self, start: int, stop: int, axis: int) -> TracedArray:
        key = (start, stop, axis)
        if key not in self._slices:
            arguments = [np.array([number]) for number in key]
            self._slices[key] = self.graph.node("Slice", self, *arguments)
        return self._slices[key]

    @property
    def T(self) -> TracedArray:
        return self.graph.node("Transpose", self)

    def clip(self, low: Any, high: Any) -> TracedArray:
        raised = self.graph.node("Max", self, low)
        is_open_above = isinstance(high, float) and high == np.inf
        return raised if is_open_above else self.graph.node("Min", raised, high)

    def reshape(self, *shape: int) -> TracedArray:
        return self.graph.node("Reshape", self, np.array(shape))

    def astype(self, dtype: type) -> TracedArray:
        wanted = np.dtype(self.graph.float_type if dtype is np.float64 else dtype)
        return self.graph.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(wanted))


class GraphBuilder:
    """Collects the inputs, nodes and outputs of a graph. It is the ``xp`` of the traced code.

    ``output_names`` are kept free, so that no input takes one. Wherever the traced code has
    float64, in a constant or a cast, the graph has ``float_type``.
    """

    def __init__(self, output_names: set[str], float_type: type) -> None:
        self.float_type = float_type
        self._used_names = output_names | {""}  # To ONNX, an empty name means no value.
        self._domains = {""}
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def input(self, name: str, dtype: type, *row_shape: int) -> TracedArray:
        """Declare an input. If its name is taken, it gets an underscore at the end."""
        name = self._unique_name(name)
        self._inputs.append(_describe_rows(name, dtype, row_shape))
        return TracedArray(self, name)

    @property
    def inputs(self) -> list[TracedArray]:
        return [TracedArray(self, declared.name) for declared in self._inputs]

    def output(self, name: str, value: TracedArray, dtype: Any, *row_shape: int) -> None:
        """Declare an output, under one of the ``output_names``."""
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_describe_rows(name, dtype, row_shape))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> TracedArray:
        """Apply an ONNX operator. An input that is not a `TracedArray` becomes a constant."""
        names = [self._as_traced(value).name for value in inputs]
        result = self._numbered_name(operator)
        domain = _ML_DOMAIN if operator == "LabelEncoder" else ""
        self._domains.add(domain)
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return TracedArray(self, result)

    def take_as_loop_body(self, result: TracedArray, n_columns: int) -> GraphProto:
        """Remove the nodes so far, and return them as a graph with inputs of its own.

        Its output is ``result``, a matrix of floats.
        """
        body_names = {
            declared.name: self._unique_name(f"block/{declared.name}") for declared in self._inputs
        }
        for node in self._nodes:
            node.input[:] = [body_names.get(name, name) for name in node.input]
        output = _describe_rows(result.name, self.float_type, (n_columns,))
        body = helper.make_graph(self._nodes, "block", self._inputs, [output], self._constants)
        for declared in body.input:
            declared.name = body_names[declared.name]
        for declared in [*body.input, *body.output]:
            declared.type.tensor_type.shape.dim[0].dim_param = _BLOCK_ROWS
        self._nodes = []
        self._constants = []
        return body

    def model(self, name: str, producer_version: str) -> ModelProto:
        """Return the graph in the oldest file version that can hold it, for older runtimes."""
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[
                helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(self._domains)
            ],
            producer_name="sknest",
            producer_version=producer_version,
        )

    def _unique_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def _numbered_name(self, stem: str) -> str:
        return self._unique_name(f"{stem}/{len(self._used_names)}")

    def _as_traced(self, value: Any) -> TracedArray:
        if isinstance(value, TracedArray):
            return value
        # ONNX does not promote types, and the traced code mixes Python's integers with floats.
        array = np.asarray(float(value) if type(value) is int else value)
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):  # A bound beyond the range of float32 is no bound.
                array = array.astype(self.float_type, copy=False)
        return self.constant(array)

    def constant(self, array: np.ndarray) -> TracedArray:
        """Add an array, which keeps its type."""
        name = self._numbered_name("constant")
        self._constants.append(numpy_helper.from_array(array, name))
        return TracedArray(self, name)

    # The rest are the functions of NumPy that the traced code calls.

    def exp(self, x: TracedArray) -> TracedArray:
        return self.node("Exp", x)

    def log(self, x: TracedArray) -> TracedArray:
        return self.node("Log", x)

    def log1p(self, x: TracedArray) -> TracedArray:
        return self.log(x + 1)

    def sin(self, x: TracedArray) -> TracedArray:
        return self.node("Sin", x)

    def sign(self, x: TracedArray) -> TracedArray:
        return self.node("Sign", x)

    def isnan(self, x: TracedArray) -> TracedArray:
        return self.node("IsNaN", x)

    def equal(self, x: TracedArray, y: TracedArray) -> TracedArray:
        return self.node("Equal", x, y)

    def where(self, condition: TracedArray, if_true: Any, if_false: Any) -> TracedArray:
        return self.node("Where", condition, if_true, if_false)

    def asarray(self, x: TracedArray, dtype: type) -> TracedArray:
        return x.astype(dtype)

    def ascontiguousarray(self, x: TracedArray) -> TracedArray:
        return self.node("Identity", x)

    def concatenate(self, parts: list[TracedArray], axis: int) -> TracedArray:
        return self.node("Concat", *parts, axis=axis)

    def take(self, table: np.ndarray, index: TracedArray, axis: int | None = None) -> TracedArray:
        if axis is None:
            return self.node("Gather", table.ravel(), index, axis=0)
        return self.node("Gather", table, index, axis=axis)

    def amax(self, x: TracedArray, axis: int, keepdims: bool) -> TracedArray:
        return self.node("ReduceMax", x, np.array([axis]), keepdims=keepdims)

    def sum(self, x: TracedArray, axis: int, keepdims: bool) -> TracedArray:
        return self.node("ReduceSum", x.astype(np.float64), np.array([axis]), keepdims=keepdims)

    def sort(self, x: TracedArray, axis: int) -> TracedArray:
        length = self.node("Shape", x, start=axis, end=axis + 1)
        values = self._numbered_name("TopK")
        indices = self._numbered_name("TopK")
        self._nodes.append(
            helper.make_node("TopK", [x.name, length.name], [values, indices], axis=axis, largest=0)
        )
        return TracedArray(self, values)

    def searchsorted(self, edges: np.ndarray, column: TracedArray, side: str) -> TracedArray:
        """Bisect, so that the work for each row grows only as the logarithm of the edges."""
        comparison = {"left": "Greater", "right": "GreaterOrEqual"}[side]
        n_rounds = max(len(edges), 1).bit_length()
        # Entry k is the k-th edge, counted from 1. No value passes the NaN around them.
        padded = np.full(2**n_rounds, np.nan)
        padded[1 : len(edges) + 1] = edges
        table = self._as_traced(padded)

        n_passed: Any = np.zeros(1, dtype=np.int64)
        for power in reversed(range(n_rounds)):
            candidate = n_passed + np.array([2**power], dtype=np.int64)
            passes = self.node(comparison, column, self.node("Gather", table, candidate))
            n_passed = self.where(passes, candidate, n_passed)
        return cast(TracedArray, n_passed)


def _describe_rows(name: str, dtype: Any, row_shape: tuple[int, ...]) -> ValueInfoProto:
    """Describe an input or an output that has any number of rows."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, [_ROWS, *row_shape])
