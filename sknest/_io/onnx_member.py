"""One member as ONNX operators, in float64 as the estimator predicts."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from sknest._io.onnx_graph import Graph
from sknest._training.isolation import ordinary_torch
from sknest._training.member import Member
from sknest.nn import FeatureActivation, NestActivation
from sknest.nn._maps import GridMap

_Level = list[tuple[str, str]]  # The matrix and the bias of each affine map.


def member_outputs(graph: Graph, member: Member, plain: str, codes: list[str]) -> str:
    """Follow `Member.forward`, from the encoded numbers and the categorical columns' codes."""
    with ordinary_torch(grad=False):
        member = copy.deepcopy(member).cpu().double().requires_grad_(False)
        x, network = _input_layer(graph, member, plain, codes), member.network
        activations: list[Any] = list(network.activations)
        functions = {each: _function(graph, each) for each in dict.fromkeys(activations)}
        for layer, activation in enumerate(activations):
            x = functions[activation](_affine(graph, network.linears[layer], x))
            if network.norms:
                x = _normalize(graph, network.norms[layer], x)
        x = _affine(graph, network.linears[-1], x)
        if member.shortcut is None:
            return x
        return graph("Gemm", plain, member.shortcut.numpy(), x, transB=1)


def _input_layer(graph: Graph, member: Member, plain: str, codes: list[str]) -> str:
    parts = [plain] if member.architecture.n_plain else []
    if member.features is not None:
        parts.append(_features(graph, member.features, plain))
    for table, column in zip(member.embeddings, codes, strict=True):
        parts.append(graph("Gather", np.pad(table.numpy(), [(1, 0), (0, 0)]), column))
    x = graph("Concat", *parts, axis=1)
    return x if member.gain is None else graph("Mul", x, member.gain.numpy())


def _features(graph: Graph, features: FeatureActivation, plain: str) -> str:
    slopes, intercepts = features.lines.numpy()[:, :, None]
    columns = graph("Transpose", graph("Slice", plain, [0], [len(slopes)], [1]))
    ramps = graph("Add", graph("Mul", graph("Unsqueeze", columns, [2]), slopes), intercepts)
    channels = graph("MatMul", graph("Clip", ramps, -0.5, 0.5), features.weight.mT.numpy())
    return graph("Flatten", graph("Transpose", channels, perm=[1, 0, 2]))


def _affine(graph: Graph, linear: Any, x: str) -> str:
    return graph("Gemm", x, linear.weight.numpy(), linear.bias.numpy(), transB=1)


def _normalize(graph: Graph, norm: Any, x: str) -> str:
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    shift = norm.bias - norm.running_mean * gain
    return graph("Add", graph("Mul", x, gain.numpy()), shift.numpy())


def _function(graph: Graph, activation: NestActivation) -> Callable[[str], str]:
    """Store an activation's weights once, and return what applies it to a layer."""
    if (grid := activation._lookup) is not None:
        return _look_up(graph, grid)
    return partial(_activate, graph, activation.n_functions, _levels(graph, activation))


def _look_up(graph: Graph, grid: GridMap) -> Callable[[str], str]:
    """Follow `GridMap.look_up`, whose cost does not grow with the knots."""
    table = grid.heights(grid.values[:, 0]).numpy()
    heights, rises = graph.constant(table[:, :-1].ravel()), graph.constant(np.diff(table).ravel())
    starts = graph.constant(grid.n_knots * np.arange(len(table), dtype=np.int64))
    middle, last = float(grid.n_knots // 2), grid.n_knots - 1

    def apply(x: str) -> str:
        steps = graph("Relu", graph("Add", graph("Div", x, grid.spacing), middle))
        # The cast rounds down. Clip catches NaN, which turns into an arbitrary integer.
        knot = graph("Clip", graph("CastLike", graph("Min", steps, float(last)), 0), 0, last)
        past, place = graph("Sub", steps, graph("CastLike", knot, 0.0)), graph("Add", knot, starts)
        climb = graph("Mul", past, graph("Gather", rises, place))
        return graph("Add", graph("Gather", heights, place), climb)

    return apply


def _levels(graph: Graph, activation: NestActivation) -> list[_Level]:
    """Return the sub-networks' weights as constants. The innermost is first."""
    levels: list[_Level] = []
    sizes = list(pairwise((1, *activation.hidden_layer_sizes, 1)))
    for maps in activation.levels:
        levels.append([])
        for affine, (n_in, n_out) in zip(maps.children(), sizes, strict=True):
            matrix, bias = np.split(affine().numpy(), [n_in * n_out], axis=1)
            matrix = matrix.reshape(-1, n_out, n_in).mT
            levels[-1].append((graph.constant(matrix), graph.constant(bias[:, None])))
    return levels


def _activate(graph: Graph, n_functions: int, levels: list[_Level], x: str) -> str:
    """Apply one function to all columns of ``x``, or one to each."""

    def nested(x: str, levels: list[_Level]) -> str:
        """The first axis of ``x`` runs over the functions, or there is just one."""
        if not levels:
            return graph("Relu", x)
        hidden = graph("Reshape", x, [n_functions, -1, 1])
        for layer, (matrix, bias) in enumerate(levels[-1]):
            hidden = nested(hidden, levels[:-1]) if layer else hidden
            hidden = graph("Add", graph("MatMul", hidden, matrix), bias)
        return graph("Reshape", hidden, graph("Shape", x), allowzero=1)

    if n_functions == 1 or not levels:
        return nested(x, levels)
    return graph("Transpose", nested(graph("Transpose", x), levels))
