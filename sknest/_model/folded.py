"""A trained member as plain arrays: steps that NumPy predicts with and ONNX export traces.

A step maps ``h``, the result of the step before, to its own. Matrices have a row for each neuron
and a column for each sample. Gains, batch norm and sub-networks have vanished into these steps.

The commonest steps also have ``of_row``, which does the same for one sample, on NumPy's vectors.
A call to NumPy then costs more than its arithmetic, and those on vectors cost the least.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from sknest._utils.shapes import spline_pieces


@dataclass
class Inputs:
    """Some encoded rows, which all members read."""

    xp: Any  # NumPy or an ONNX graph.
    columns: Any  # (n_columns, n_rows)
    # Arrays that are the same for several members, by the `key` of the step that computes them.
    shared: dict[bytes, Any] = field(default_factory=dict, init=False)


class Step(Protocol):
    def __call__(self, h: Any, x: Inputs) -> Any: ...


class Ramps(NamedTuple):
    """Appends piecewise linear functions of the leading columns."""

    slopes: np.ndarray  # (n_features, n_ramps, 1)
    intercepts: np.ndarray  # (n_features, n_ramps, 1)
    weight: np.ndarray  # (n_features, n_channels, n_ramps)
    key: bytes  # The same in members that have the same ramps.

    @property
    def sources(self) -> np.ndarray:
        """The encoded column that each of its results comes from."""
        return np.arange(len(self.weight)).repeat(self.weight.shape[1])

    def __call__(self, h: Any, x: Inputs) -> Any:
        return x.xp.concatenate([h, self.channels(x)], 0)

    def channels(self, x: Inputs) -> Any:
        n_features, n_channels, _ = self.weight.shape
        if self.key not in x.shared:
            lines = x.columns[:n_features].reshape(n_features, 1, -1) * self.slopes
            lines += self.intercepts
            x.shared[self.key] = lines.clip(-0.5, 0.5)
        return (self.weight @ x.shared[self.key]).reshape(n_features * n_channels, -1)

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        if self.key not in x.shared:
            lines = x.columns[: len(self.slopes), None, None] * self.slopes
            lines += self.intercepts
            x.shared[self.key] = lines.clip(-0.5, 0.5)
        return np.concatenate((h, (self.weight @ x.shared[self.key]).ravel()))


class Lookup(NamedTuple):
    """Appends the vector of each code."""

    columns: list[int]  # For each result, the column of its code.
    starts: np.ndarray  # (n_results, 1): where its value for code 0 lies.
    values: np.ndarray  # The columns of all tables, end to end.
    key: bytes  # The same in members whose tables have the same shapes.

    @classmethod
    def of(cls, columns: Iterable[int], tables: list[np.ndarray]) -> Self:
        """Take a table for each column of codes, with a row for each code from 0."""
        sources = []
        vectors = []
        for column, table in zip(columns, tables, strict=True):
            sources += [column] * table.shape[1]
            vectors += list(table.T)
        starts = np.cumsum([0, *map(len, vectors[:-1])])
        key = b"codes" + np.append(sources, starts).tobytes()
        return cls(sources, starts[:, None], np.concatenate(vectors), key)

    @property
    def sources(self) -> np.ndarray:
        """The encoded column that each of its results comes from."""
        return np.array(self.columns)

    def __call__(self, h: Any, x: Inputs) -> Any:
        if self.key not in x.shared:
            x.shared[self.key] = x.columns[self.columns].astype(np.int64) + self.starts
        return x.xp.concatenate([h, x.xp.take(self.values, x.shared[self.key])], 0)

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        if self.key not in x.shared:
            x.shared[self.key] = x.columns.take(self.columns).astype(np.int64) + self.starts[:, 0]
        return np.concatenate((h, self.values[x.shared[self.key]]))


class Scale(NamedTuple):
    """Multiplies and shifts each value on its own."""

    gain: np.ndarray  # (width, 1)
    shift: np.ndarray  # (width, 1)

    def __call__(self, h: Any, x: Inputs) -> Any:
        return h * self.gain + self.shift


class Affine(NamedTuple):
    weight: np.ndarray  # (width, n_inputs)
    bias: np.ndarray  # (width, 1)

    def __call__(self, h: Any, x: Inputs) -> Any:
        z = self.weight @ h
        z += self.bias
        return z

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        return self.weight.dot(h) + self.bias[:, 0]


class Skip(NamedTuple):
    """Adds a linear map of the leading columns."""

    weight: np.ndarray  # (width, n_numbers)

    def __call__(self, h: Any, x: Inputs) -> Any:
        return h + self.weight @ x.columns[: self.weight.shape[1]]

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        return h + self.weight.dot(x.columns[: self.weight.shape[1]])


class ReLU:
    def __call__(self, h: Any, x: Inputs) -> Any:
        return h.clip(0.0, np.inf)

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        return np.maximum(h, 0.0)


class Hinges(NamedTuple):
    """Applies ``offset + sum(gains * max(z, knots))``: one such function, or one for each neuron.

    The first knot is minus infinity, which gives the linear term.
    """

    width: int
    knots: np.ndarray  # (n_functions, n_knots, 1)
    gains: np.ndarray  # (n_functions, 1, n_knots)
    offset: np.ndarray  # (n_functions, 1)
    # The leading functions that are known to be the identity. The arrays describe them too, so
    # this only saves time.
    n_identities: int = 0

    def __call__(self, h: Any, x: Inputs) -> Any:
        if self.n_identities:
            n = self.n_identities
            others = Hinges(self.width - n, self.knots[n:], self.gains[n:], self.offset[n:])
            return x.xp.concatenate([h[:n], others(h[n:], x)], 0)
        # With one operand broadcast, NumPy clips three times as fast as it takes a maximum.
        hinges = h.reshape(len(self.knots), 1, -1).clip(self.knots, np.inf)
        y = (self.gains @ hinges).reshape(self.width, -1)
        y += self.offset
        return y

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        if len(self.knots) > 1:
            hinges = np.maximum(h[:, None], self.knots[..., 0])
            return np.vecdot(self.gains[:, 0], hinges) + self.offset[:, 0]
        return self.gains[0, 0].dot(np.maximum(h, self.knots[0])) + self.offset[0, 0]


class EvenPieces(NamedTuple):
    """Applies piecewise polynomials whose pieces are equally wide: one, or one for each neuron.

    Piece ``p`` starts at ``start + p * spacing``, and is a polynomial in the distance from there.
    The first and the last piece are straight, and go on for ever. The functions are continuous,
    and those of degree 3 have a continuous slope. The cost does not grow with the pieces.
    """

    start: float
    spacing: float
    coefficients: np.ndarray  # (degree + 1, n_functions, n_pieces), the constant terms first.

    @classmethod
    def of_spline(cls, start: float, span_width: float, values: np.ndarray) -> Self:
        """Take a row of cubic B-spline coefficients for each function, and where they start."""
        return cls(start - span_width, span_width, spline_pieces(np, values, span_width))

    @classmethod
    def of_heights(cls, start: float, spacing: float, heights: np.ndarray) -> Self:
        """Join each row of heights by lines. It is flat before the first, which is at ``start``."""
        padded = np.hstack([heights[:, :1], heights])
        return cls(start - spacing, spacing, np.stack([padded[:, :-1], np.diff(padded) / spacing]))

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    def locate(self, h: Any) -> tuple[Any, Any]:
        """Return the piece that each value lies in, and its distance from that piece's start."""
        last = self.coefficients.shape[2] - 1
        position = (h - self.start) / self.spacing
        # NaN turns into an arbitrary integer, which the clip brings back into the table.
        piece = position.clip(0, last).astype(np.int64).clip(*np.array([0, last]))
        return piece, h - (piece.astype(np.float64) * self.spacing + self.start)

    def __call__(self, h: Any, x: Inputs) -> Any:
        _, n_functions, n_pieces = self.coefficients.shape
        piece, distance = self.locate(h)
        index = piece + n_pieces * np.arange(n_functions)[:, None]
        y = x.xp.take(self.coefficients[-1], index)
        for table in self.coefficients[-2::-1]:  # Horner's rule.
            y = y * distance + x.xp.take(table, index)
        return y


class Sine:
    """Applies the sine to each value."""

    def __call__(self, h: Any, x: Inputs) -> Any:
        return x.xp.sin(h)

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        return np.sin(h)


class Terms(NamedTuple):
    """Appends a piecewise linear function of each term, which is a weighted sum of operands."""

    operands: Ramps
    coefficients: np.ndarray  # (n_terms, n_operands)
    activations: Hinges
    key: bytes  # The same in members that have the same operands.

    def __call__(self, h: Any, x: Inputs) -> Any:
        if self.key not in x.shared:
            x.shared[self.key] = self.operands.channels(x)
        terms = self.coefficients @ x.shared[self.key]
        return x.xp.concatenate([h, self.activations(terms, x)], 0)

    def of_row(self, h: np.ndarray, x: Inputs) -> np.ndarray:
        if self.key not in x.shared:
            x.shared[self.key] = self.operands.of_row(h[:0], x)
        terms = self.coefficients.dot(x.shared[self.key])
        return np.concatenate((h, self.activations.of_row(terms, x)))


ROW_STEPS = (Ramps, Lookup, Terms, Affine, Skip, ReLU, Hinges, Sine)
"""The types that have ``of_row``."""


def merge_scales(steps: Iterable[Step]) -> list[Step]:
    """Absorb each scaling into the affine map that follows it."""
    merged: list[Any] = []
    for step in steps:
        while isinstance(step, Affine) and merged and isinstance(merged[-1], Scale):
            scale = merged.pop()
            step = Affine(step.weight * scale.gain.T, step.bias + step.weight @ scale.shift)
        merged.append(step)
    return merged


def cells_per_row(steps: Iterable[Step]) -> int:
    """Return the size of the widest array that one row needs."""
    sizes = [1]
    for step in steps:
        if isinstance(step, Affine):
            sizes += step.weight.shape
        elif isinstance(step, Hinges):
            sizes.append(step.width * step.knots.shape[1])
        elif isinstance(step, Ramps):
            sizes.append(step.slopes.size)
        elif isinstance(step, Terms):
            sizes.append(cells_per_row([step.operands, step.activations]))
    return max(sizes)
