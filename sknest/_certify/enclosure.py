"""Enclose a regressor's predictions over small boxes, each between two parallel planes.

On a box, every value in the folded network is a plane and a bounded error. A function of one
variable acts as its chord, and adds an error of its own. The network is then linear, so a backward
pass tells exactly how much of each error reaches the outputs. The rounding of float64, both here
and in `predict`, is among those errors.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sknest._certify.chord_error import ChordError
from sknest._data.columns.numbers import Numbers
from sknest._data.table import Table
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, Inputs, Lookup, SplitMember
from sknest._model.losses import LogLink, Loss, Quantile
from sknest._model.targets import Values

_CELLS = 2**18
_TINY = 2.0**-1000  # For underflow, and so that no interval is empty.


class Slab(NamedTuple):
    """``centre + sum(slopes * t)``, give or take ``rest``, with each t from -1 to 1."""

    centre: np.ndarray  # (n_values, n_boxes), as the rest is
    slopes: np.ndarray  # (n_axes, n_values, n_boxes)
    rest: np.ndarray

    @property
    def radius(self) -> np.ndarray:
        return abs(self.slopes).sum(axis=0) + self.rest

    def ends(self, rounding: float) -> tuple[np.ndarray, np.ndarray]:
        radius = self.radius * (1 + rounding) + rounding * abs(self.centre) + _TINY
        return self.centre - radius, self.centre + radius

    def pick(self, rows: Any) -> "Slab":
        return Slab(*(each[..., rows, :] for each in self))

    def along(
        self, width: np.ndarray, values: list[np.ndarray], strays: list[np.ndarray]
    ) -> tuple["Slab", np.ndarray, np.ndarray]:
        """Follow the chord between the values at the `ends`. Return its slope and error too."""
        (first, last), (below, above) = values, strays
        slope, error = (last - first) / width, (below + above) / 2
        centre = (first + last + above - below) / 2
        return Slab(centre, self.slopes * slope, self.rest * abs(slope) + error), slope, error


def obstacle(ensemble: Ensemble) -> str | None:
    """Name something of a registered kind that is not enclosed here."""
    loss, targets = type(ensemble.targets.loss), ensemble.targets
    assert isinstance(targets, Values)
    is_known = loss.link in (Loss.link, LogLink.link) and targets.n_outputs == targets.centre.size
    if not (is_known and loss.in_order in (Loss.in_order, Quantile.in_order)):
        return f"the loss {loss.__name__}"
    return None if ensemble.opened else "a part of your own"


class Encloser:
    """For a model whose only columns in use are `Numbers`."""

    def __init__(self, ensemble: Ensemble) -> None:
        numbers, targets = ensemble.encoder.groups[0], ensemble.targets
        assert isinstance(numbers, Numbers)
        assert isinstance(targets, Values)
        self.ensemble, self.numbers, self.targets = ensemble, numbers, targets
        steps = [step for m, _ in ensemble.opened for step in (*m.widening, *m.layers)]
        self.bends = {id(s): ChordError.of(s) for s in steps if not isinstance(s, Affine | Lookup)}
        matrices = [step.weight for step in steps if isinstance(step, Affine)]
        self.n_weights, self.widest = (
            sum(w.size for w in matrices),
            max(max(w.shape) for w in matrices),
        )
        n_knots = max((each.firsts.shape[1] for each in self.bends.values()), default=0)
        # A sum of n terms is off by at most n 2^-53 times their sizes. It is taken several times.
        n_terms = self.widest + n_knots + len(ensemble.members) + len(numbers.positions) + 16
        self.rounding = n_terms * 2.0**-50

    def encode(self, points: np.ndarray) -> np.ndarray:
        return self.ensemble.encoder.dense(Table(points), slice(None)).T

    def jumps(self, box: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each column whose values have codes, and the last float of each code but one."""
        encoder = self.ensemble.encoder
        for j, edges in zip(encoder.derived.value_columns, encoder.derived.edges, strict=True):
            axis = int(self.numbers.positions[j])
            start, stop = self.numbers.scale(box[axis], j)
            edges = edges[(start <= edges) & (edges < stop)]
            low, high = np.tile(box[axis, :, None], len(edges))
            while ((low < (middle := low + (high - low) / 2)) & (middle < high)).any():
                is_past = self.numbers.scale(middle, j) > edges
                low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
            yield axis, np.unique(low)

    @np.errstate(all="ignore")
    def __call__(self, low: np.ndarray, high: np.ndarray) -> Slab:
        """Take the corners of some boxes, each of shape (n_boxes, n_axes)."""
        size = max(_CELLS // (self.widest * (low.shape[1] + self.targets.n_outputs)), 1)
        parts = [
            self._decode(self._outputs(low[k : k + size], high[k : k + size]))
            for k in range(0, len(low), size)
        ]
        return Slab(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def _outputs(self, low: np.ndarray, high: np.ndarray) -> Slab:
        corners = self.encode(low), self.encode(high)
        first, last = (z[: self.ensemble.encoder.n_numbers] for z in corners)
        numbers = self._numbers(low, high, first, last)
        ends = [Inputs(np, each) for each in numbers.ends(self.rounding)]
        shift = np.reshape(self.ensemble.shift, (-1, 1))
        total: list[Any] = [shift, 0, self.rounding * abs(shift)]
        for member, factor in self.ensemble.opened:
            parts = [numbers, *(self._widen(s, numbers, ends, corners) for s in member.widening)]
            inputs = Slab(*(np.concatenate(each, axis=-2) for each in zip(*parts, strict=True)))
            centre, slopes, rest = self._member(member, inputs)
            own = centre * factor, slopes * factor, rest * abs(factor)
            total = [a + b for a, b in zip(total, own, strict=True)]
        return Slab(*total)

    def _numbers(
        self, low: np.ndarray, high: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> Slab:
        """``first`` and ``last`` are the encoded numbers at the corners ``low`` and ``high``."""
        positions, linear = self.numbers.positions, self.numbers.linear_range[:, None]
        own, slopes = np.arange(len(positions)), np.zeros((low.shape[1], *first.shape))
        slopes[positions, own] = (last - first)[own] / 2
        rest = self.rounding * (farthest := np.maximum(abs(first), abs(last)))

        # The greatest and the least slope of the encoding, as shares of the multiplier.
        low, high = low[:, positions].T, high[:, positions].T
        most, least = np.ones(low.shape), np.ones(low.shape)
        if len(linear):  # Beyond the linear range, the slope falls as the exponential of z.
            nearest = np.maximum(first, -last)[own]
            most, least = (np.exp(-(z - linear).clip(min=0)) for z in (nearest, farthest[own]))
        if self.numbers.clip_range.size:
            floor, ceiling = self.numbers.clip_range[..., None]
            least = np.where((low < floor) | (high > ceiling), 0, least)
            most = np.where((high <= floor) | (low >= ceiling), 0, most)
        lengths = (high - low) * self.numbers.multiplier[:, None]
        rest[own] += (most - least + self.rounding * most) * lengths / 4
        return Slab((first + last) / 2, slopes, rest)

    def _widen(self, step: Any, numbers: Slab, ends: list[Inputs], corners: Any) -> Slab:
        if isinstance(step, Lookup):  # Where the code changes, any value of any table may occur.
            first = step(corners[0][:0], Inputs(np, corners[0]))
            varies = corners[0][step.columns] != corners[1][step.columns]
            rest = varies * 2 * abs(step.values).max()
            return Slab(first, np.zeros((len(numbers.slopes), *first.shape)), rest)
        low, high = (x.columns[: len(step.weight)] for x in ends)
        strays = self.bends[id(step)].strays(low, high, self.rounding)
        values = [step(low[:0], x) for x in ends]
        return numbers.pick(step.sources).along((high - low)[step.sources], values, strays)[0]

    def _member(self, member: SplitMember, inputs: Slab) -> Slab:
        h, x, passed = inputs, Inputs(np, None), []
        for step in member.layers:
            if isinstance(step, Affine):
                (h, error), slope = self._affine(step, h), None
            else:
                low, high = h.ends(self.rounding)
                strays = self.bends[id(step)].strays(low, high, self.rounding)
                h, slope, error = h.along(high - low, [step(low, x), step(high, x)], strays)
            passed.append((step, slope, error))
        n_outputs, n_numbers = member.skip.shape
        no_bias = np.zeros((n_outputs, 1))
        skip, _ = self._affine(Affine(member.skip, no_bias), inputs.pick(slice(n_numbers)))
        # The forward pass's own rest is larger, and covers the rounding of the backward one.
        rest = skip.rest + self.rounding * len(passed) * h.rest
        rest += self.rounding * sum(abs(each.centre) + each.radius for each in (h, skip))
        g = np.eye(n_outputs)[..., None]
        for step, slope, error in reversed(passed):
            rest += (abs(g) * error).sum(axis=1)
            g = step.weight.T @ g if slope is None else g * slope
        rest += (abs(g) * inputs.rest).sum(axis=1)
        return Slab(h.centre + skip.centre, h.slopes + skip.slopes, rest)

    def _affine(self, step: Affine, h: Slab) -> tuple[Slab, np.ndarray]:
        sizes, largest = abs(step.weight), (abs(h.centre) + h.radius).max(axis=0)
        error = self.rounding * (sizes.sum(axis=1)[:, None] * largest + abs(step.bias)) + _TINY
        centre, slopes = step.weight @ h.centre + step.bias, step.weight @ h.slopes
        return Slab(centre, slopes, sizes @ h.rest + error), error

    def _decode(self, h: Slab) -> Slab:
        targets = self.targets
        if type(targets.loss).link is LogLink.link:
            low, high = h.ends(self.rounding)
            first, last = np.exp(low), np.exp(high)
            error = self.rounding * last * (1 + high - low) + _TINY
            below = (last - first) * (high - low) / 4 + error
            h = h.along(high - low, [first, last], [below, error])[0]
        spread, centre = targets.spread.reshape(-1, 1), targets.centre.reshape(-1, 1)
        error = self.rounding * ((abs(h.centre) + h.radius) * spread + abs(centre)) + _TINY
        h = Slab(h.centre * spread + centre, h.slopes * spread, h.rest * spread + error)
        return _sorted(h, targets.loss.level) if targets.loss.shape else h


def _sorted(h: Slab, levels: tuple[float, ...]) -> Slab:
    """Sort each target's quantiles as they are at the centre, and allow for their overlaps."""
    shape = -1, len(levels), h.centre.shape[1]
    order = h.centre.reshape(shape).argsort(axis=1)
    centre, rest = (np.take_along_axis(a.reshape(shape), order, 1) for a in (h.centre, h.rest))
    slopes = np.take_along_axis(h.slopes.reshape(len(h.slopes), *shape), order[None], 2)
    reach = abs(np.diff(slopes, axis=2)).sum(axis=0) + rest[:, 1:] + rest[:, :-1]
    rest = rest + (reach - np.diff(centre, axis=1)).clip(min=0).sum(axis=1, keepdims=True)
    ranks = np.argsort(np.argsort(levels))
    parts = zip((centre, slopes, rest), h, strict=True)
    return Slab(*(new[..., ranks, :].reshape(old.shape) for new, old in parts))
