"""An ONNX graph that is written by running NumPy code on it.

`Graph` stands in for the ``numpy`` module, and `Value` for an array. Code that uses a function or a
method that is not here has no ONNX form.
"""

from collections.abc import Callable
from functools import partialmethod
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

_ML = "ai.onnx.ml"
_OPSETS = {"": 18, _ML: 2}
_ROWS, _BLOCK_ROWS = "n_samples", "block_size"
_END = np.iinfo(np.int64).max


def _operator(name: str, reflected: bool = False) -> Callable[..., "Value"]:
    return lambda self, *others: self.graph(name, *(self, *others)[:: -1 if reflected else 1])


class Value:
    __array_ufunc__ = None  # An array on the left of an operator leaves it to this class.
    dtype = np.float64  # Of all but indices and conditions, which no code asks.

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name
        self._slices: dict[tuple[int, int, int], Value] = {}  # Many members take the same ones.

    __mul__ = __rmul__ = _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __gt__, __lt__ = _operator("Greater"), _operator("Less")
    __neg__, __abs__ = _operator("Neg"), _operator("Abs")
    T = property(_operator("Transpose"))

    def __add__(self, other: Any) -> "Value":
        # Sum, because onnxruntime drops an Add of one number that is zero in float32.
        is_index = isinstance(other, np.ndarray) and other.dtype.kind == "i"
        return self.graph("Add" if is_index else "Sum", self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Value":
        return self + -other

    def __rsub__(self, other: Any) -> "Value":
        return -self + other

    def __mod__(self, other: float) -> "Value":
        """With the sign of ``other``, as in NumPy. For floats, ONNX has only the other kind."""
        rest = self.graph("Mod", self, other, fmod=1)
        return self.graph.where(rest < 0, rest + other, rest)

    def __bool__(self) -> bool:
        raise TypeError("a graph cannot branch on its values")

    def __getitem__(self, index: Any) -> "Value":
        """Index one axis, by a slice, a position or a list of them."""
        *whole, last = index if isinstance(index, tuple) else (index,)
        if any(each != slice(None) for each in whole) or getattr(last, "step", None):
            raise TypeError("a graph indexes one axis at a time, with no step")
        if isinstance(last, slice):
            ends = last.start or 0, _END if last.stop is None else last.stop, len(whole)
            if ends not in self._slices:
                self._slices[ends] = self.graph("Slice", self, *np.array(ends)[:, None])
            return self._slices[ends]
        return self.graph("Gather", self, np.array(last, dtype=np.int64), axis=len(whole))

    def clip(self, low: Any, high: Any) -> "Value":
        raised = self.graph("Max", self, low)
        is_open_above = isinstance(high, float) and high == np.inf
        return raised if is_open_above else self.graph("Min", raised, high)

    def reshape(self, *shape: int) -> "Value":
        return self.graph("Reshape", self, np.array(shape))

    def astype(self, dtype: type) -> "Value":
        return self.graph("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, reserved: set[str]) -> None:
        self._taken = set(reserved) | {""}
        self._domains = {""}
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def _claim(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: type, *row_shape: int) -> Value:
        """Declare an input. If its name is taken, it gets an underscore at the end."""
        self._inputs.append(_batch(self._claim(name), dtype, row_shape))
        return Value(self, self._inputs[-1].name)

    def output(self, name: str, value: Value, dtype: Any, *row_shape: int) -> None:
        """Declare an output, under one of the reserved names."""
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_batch(name, dtype, row_shape))

    def _constant(self, value: Any) -> str:
        array = np.asarray(float(value) if type(value) is int else value)
        name = self._claim(f"constant/{len(self._taken)}")
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Apply an operator. An input that is not a value of the graph becomes a constant."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        result = self._claim(f"{operator}/{len(self._taken)}")
        domain = _ML if operator == "LabelEncoder" else ""
        self._domains.add(domain)
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return Value(self, result)

    exp, log = partialmethod(__call__, "Exp"), partialmethod(__call__, "Log")
    sign, isnan = partialmethod(__call__, "Sign"), partialmethod(__call__, "IsNaN")
    where, ascontiguousarray = partialmethod(__call__, "Where"), partialmethod(__call__, "Identity")

    sin = partialmethod(__call__, "Sin")

    def searchsorted(self, edges: np.ndarray, column: Value, side: str) -> Value:
        """Bisect, so that the work for each row grows only as the logarithm of the edges."""
        compare = {"left": "Greater", "right": "GreaterOrEqual"}[side]
        steps = 2 ** np.arange(max(len(edges), 1).bit_length())[::-1]
        padded = np.full(2 * steps[0], np.nan)  # Nothing passes the padding.
        padded[1 : len(edges) + 1] = edges
        table, count = Value(self, self._constant(padded)), np.zeros(1, dtype=np.int64)
        for step in steps[:, None]:
            passed = self(compare, column, self("Gather", table, further := count + step))
            count = self.where(passed, further, count)
        return cast(Value, count)

    def asarray(self, x: Value, dtype: type) -> Value:
        return x.astype(dtype)

    def log1p(self, x: Value) -> Value:
        return self.log(x + 1)

    def concatenate(self, parts: list[Value], axis: int) -> Value:
        return self("Concat", *parts, axis=axis)

    def take(self, table: np.ndarray, index: Value, axis: int | None = None) -> Value:
        return self("Gather", table.ravel() if axis is None else table, index, axis=axis or 0)

    def amax(self, x: Value, axis: int, keepdims: bool) -> Value:
        return self("ReduceMax", x, np.array([axis]), keepdims=keepdims)

    def sum(self, x: Value, axis: int, keepdims: bool) -> Value:
        return self("ReduceSum", x.astype(np.float64), np.array([axis]), keepdims=keepdims)

    def sort(self, x: Value, axis: int) -> Value:
        inputs = [x.name, self("Shape", x, start=axis, end=axis + 1).name]
        results = [self._claim(f"TopK/{len(self._taken)}") for _ in ("values", "indices")]
        self._nodes.append(helper.make_node("TopK", inputs, results, axis=axis, largest=0))
        return Value(self, results[0])

    def look_up(self, value: Value, codes: dict[Any, int], dtype: type) -> Value:
        """Replace each cell by its code, or by 0 if it has none."""
        if dtype is object:
            tables = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
            return self("LabelEncoder", value, **tables, default_int64=0).astype(np.float64)
        # LabelEncoder has no float64 keys in the operator sets that skl2onnx can write.
        known = sorted(pair for pair in codes.items() if not np.isnan(pair[0])) or [(0, 0)]
        keys, found = np.array(known, dtype=float).T
        at = self.searchsorted(keys[1:], value, side="right")
        code = self.where(self("Equal", value, self.take(keys, at)), self.take(found, at), 0.0)
        missing = next((float(code) for key, code in codes.items() if np.isnan(key)), 0.0)
        return self.where(self.isnan(value), missing, code)

    def in_blocks(self, result: Value, n_columns: int, most_rows: int) -> Value:
        """Move all the operators so far into a loop, which takes some of the rows at a time.

        Their memory then does not grow with the rows. ``result`` is a float64 matrix, and the
        only one of their values that can be used afterwards, through the value that is returned.
        """
        body = self._take_body(result, n_columns)
        inputs = [Value(self, each.name) for each in self._inputs]
        zero, one = np.array(0), np.array(1)

        def divide_upwards(count: Value, divisor: Any) -> Value:
            return self("Div", self("Sub", self("Add", count, divisor), one), divisor)

        # The longest input sets the count, so that a shorter one is an error.
        n_rows = self("Max", *(self("Shape", each, end=1) for each in inputs))[0]
        n_blocks = self("Max", divide_upwards(n_rows, np.array(most_rows)), one)
        size = divide_upwards(n_rows, n_blocks)
        starts = self("Range", zero, n_blocks, one).reshape(-1, 1) * size
        positions = self("Add", starts, self("Range", zero, size, one))
        # The blocks must be of one size, so the last row is repeated to fill them.
        positions = self("Min", positions, self("Sub", n_rows, one))
        blocks = [self("Gather", each, positions) for each in inputs]
        stacked = self("Scan", *blocks, body=body, num_scan_inputs=len(blocks))
        return self("Slice", stacked.reshape(-1, n_columns), np.array([0]), n_rows.reshape(1))

    def _take_body(self, result: Value, n_columns: int) -> GraphProto:
        """Remove the operators so far, and return them as a graph with inputs of its own."""
        own = {each.name: self._claim(f"block/{each.name}") for each in self._inputs}
        for node in self._nodes:
            node.input[:] = [own.get(name, name) for name in node.input]
        output = _batch(result.name, np.float64, (n_columns,))
        body = helper.make_graph(self._nodes, "block", self._inputs, [output], self._constants)
        for each in body.input:
            each.name = own[each.name]
        for each in *body.input, *body.output:
            each.type.tensor_type.shape.dim[0].dim_param = _BLOCK_ROWS
        self._nodes, self._constants = [], []
        return body

    def model(self, name: str, version: str) -> ModelProto:
        # The oldest file version that has these operators, so that older runtimes open it.
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[
                helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(self._domains)
            ],
            producer_name="sknest",
            producer_version=version,
        )


def _batch(name: str, dtype: Any, row_shape: tuple[int, ...]) -> ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, [_ROWS, *row_shape])
