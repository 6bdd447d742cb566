"""The folded steps, with their arrays laid out for the kernels."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple, Self

import numpy as np

from sknest._kernels.simd import LANES, NARROW, aligned_zeros
from sknest._model import folded

_MAX_TRIED_EDGES = 20  # Beyond this many, a step of bisection is faster than trying more.


class RampPieces(NamedTuple):
    """The intervals of each feature on which all of some ramps are linear.

    A ramp's line was rounded when it was stored, so it does not end just where the next begins.
    Each ramp therefore brings two edges.
    """

    edges: np.ndarray  # (n_features, n_pieces): where each piece starts.
    centres: np.ndarray  # (n_features, n_pieces): a point within each.
    stride: int  # The search first tries every such edge. It divides n_pieces.

    @classmethod
    def of(cls, ramps: folded.Ramps) -> Self:
        ends = (np.array([-0.5, 0.5]) - ramps.intercepts) / ramps.slopes
        # A ramp between equal knots is flat, and may have its edges anywhere.
        ends = np.where(np.isfinite(ends), ends, 0.0)
        ends = np.sort(ends.reshape(len(ends), -1))
        lowest = ends[:, :1]
        highest = ends[:, -1:]
        between = (ends[:, :-1] + ends[:, 1:]) / 2
        centres = np.hstack([lowest - abs(lowest) - 1, between, highest + abs(highest) + 1])
        edges = np.hstack([np.full_like(lowest, -np.inf), ends])

        stride = 1
        while edges.shape[1] > _MAX_TRIED_EDGES * stride:
            stride *= 2
        padding = (0, 0), (0, -edges.shape[1] % stride)
        edges = np.pad(edges, padding, constant_values=np.inf)
        return cls(edges, np.pad(centres, padding, mode="edge"), stride)


class ChannelLines(NamedTuple):
    """`Ramps`, as a line for each channel on each piece."""

    key: bytes  # That of the ramps. Members with one key share the search for the pieces.
    pieces: RampPieces
    lines: np.ndarray  # (n_features, n_pieces, 2 * padded channels)
    n_channels: int


class LookupTables(NamedTuple):
    """`Lookup`, with the neighbouring results of one code side by side."""

    tables: (
        np.ndarray
    )  # (n_tables, 4): the column of codes, the start, the highest code, the width.
    vectors: np.ndarray  # (1, n_values): the tables' rows, end to end, and then padding.
    width: int

    @classmethod
    def of(cls, lookup: folded.Lookup) -> Self:
        results = zip(lookup.columns, np.split(lookup.values, lookup.starts[1:, 0]), strict=True)
        tables = []
        rows = []
        start = 0
        for (column, n_codes), alike in groupby(results, lambda pair: (pair[0], len(pair[1]))):
            table = np.column_stack([values for _, values in alike])
            tables.append([column, start, n_codes - 1, table.shape[1]])
            rows.append(table.ravel())
            start += table.size
        vectors = np.concatenate([*rows, np.zeros(NARROW)])[None]
        return cls(np.array(tables, np.int64), vectors, len(lookup.columns))


class Panels(NamedTuple):
    """`Affine`, or `Skip` if there is no bias."""

    width: int
    panels: np.ndarray  # (n_panels, n_inputs, LANES)
    bias: np.ndarray | None  # (1, padded width)

    @classmethod
    def of(cls, weight: np.ndarray, bias: np.ndarray | None) -> Self:
        width, n_inputs = weight.shape
        by_input = _padded_columns(weight.T, width).reshape(n_inputs, -1, LANES)
        panels = aligned_zeros((by_input.shape[1], n_inputs, LANES), np.float64)
        panels[:] = by_input.swapaxes(0, 1)
        return cls(width, panels, None if bias is None else _padded_columns(bias.T, width))


class NeuronHinges(NamedTuple):
    """`Hinges` or `ReLU`, with a column for each neuron."""

    knots: np.ndarray  # (n_knots, padded width)
    gains: np.ndarray  # (n_knots, padded width)
    offset: np.ndarray  # (1, padded width)

    @classmethod
    def of(cls, hinges: folded.Hinges) -> Self:
        by_function = hinges.knots[:, :, 0], hinges.gains[:, 0], hinges.offset
        return cls(*(_padded_columns(array.T, hinges.width) for array in by_function))

    @classmethod
    def relu(cls, width: int) -> Self:
        zero = np.zeros((1, 1, 1))
        return cls.of(folded.Hinges(width, knots=zero, gains=zero + 1, offset=zero[0]))


class TermSteps(NamedTuple):
    """`Terms`."""

    key: bytes  # Members with one key share the values of the operands.
    operands: ChannelLines
    coefficients: Panels
    activations: NeuronHinges


KernelStep = ChannelLines | LookupTables | TermSteps | Panels | NeuronHinges


class KernelMember(NamedTuple):
    steps: list[KernelStep]
    max_width: int  # Of its inputs and of any step's result.


def convert_members(members: Sequence[list[folded.Step]], n_numbers: int) -> list[KernelMember]:
    """Convert the steps of some members. Ramps that have one key share most of the work."""
    by_key = defaultdict(list)
    operands: dict[bytes, folded.Ramps] = {}  # By the key of their terms.
    for step in chain.from_iterable(members):
        if isinstance(step, folded.Ramps):
            by_key[step.key].append(step)
        elif isinstance(step, folded.Terms):
            operands[step.key] = step.operands
    lines: dict[int | bytes, ChannelLines] = {}  # By the id of the ramps, or the key of the terms.
    with np.errstate(all="ignore"):  # Weights that are not finite are reported with the outputs.
        for alike in by_key.values():
            lines.update(zip(map(id, alike), _tabulate_ramps(alike), strict=True))
        for key, ramps in operands.items():
            (lines[key],) = _tabulate_ramps([ramps])
    return [_convert_member(steps, lines, n_numbers) for steps in members]


def _convert_member(
    steps: list[folded.Step], lines: dict[int | bytes, ChannelLines], n_numbers: int
) -> KernelMember:
    converted: list[KernelStep] = []
    width = max_width = n_numbers
    for step in steps:
        if isinstance(step, folded.Ramps):
            converted.append(lines[id(step)])
            width += len(step.sources)
        elif isinstance(step, folded.Lookup):
            converted.append(LookupTables.of(step))
            width += len(step.columns)
        elif isinstance(step, folded.Terms):
            n_terms, n_operands = step.coefficients.shape
            coefficients = Panels.of(step.coefficients, bias=np.zeros((n_terms, 1)))
            activations = NeuronHinges.of(step.activations)
            converted.append(TermSteps(step.key, lines[step.key], coefficients, activations))
            width += n_terms
            max_width = max(max_width, n_operands)
        elif isinstance(step, folded.Affine):
            converted.append(Panels.of(step.weight, step.bias))
            width = len(step.weight)
        elif isinstance(step, folded.Skip):
            converted.append(Panels.of(step.weight, bias=None))
        elif isinstance(step, folded.Hinges):
            converted.append(NeuronHinges.of(step))
        else:
            assert isinstance(step, folded.ReLU)
            converted.append(NeuronHinges.relu(width))
        max_width = max(max_width, width)
    return KernelMember(converted, max_width)


def _tabulate_ramps(alike: Sequence[folded.Ramps]) -> list[ChannelLines]:
    """Return the lines of each of some ramps that have one key.

    A line is given at its piece's centre, so a steep ramp costs its neighbours no precision.
    """
    first = alike[0]
    pieces = RampPieces.of(first)
    tables = []
    for ramps in alike:
        n_channels = ramps.weight.shape[1]
        shape = *pieces.centres.shape, 2 * round_up(n_channels, NARROW)
        tables.append(ChannelLines(ramps.key, pieces, aligned_zeros(shape, np.float64), n_channels))

    for j, centres in enumerate(pieces.centres):
        heights = (centres * first.slopes[j] + first.intercepts[j]).T  # (n_pieces, n_ramps)
        slopes = np.where(abs(heights) < 0.5, first.slopes[j].T, 0.0)
        slopes_and_values = np.stack([slopes, heights.clip(-0.5, 0.5)])
        for ramps, table in zip(alike, tables, strict=True):
            lines = table.lines[j].reshape(len(centres), 2, -1).swapaxes(0, 1)
            lines[..., : table.n_channels] = slopes_and_values @ ramps.weight[j].T
    return tables


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _padded_columns(matrix: np.ndarray, width: int) -> np.ndarray:
    """Broadcast a matrix to ``width`` columns, and append zeros up to whole vectors."""
    padded = aligned_zeros((len(matrix), round_up(width, LANES)), np.float64)
    padded[:, :width] = matrix
    return padded
