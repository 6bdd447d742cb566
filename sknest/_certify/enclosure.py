"""Enclose a regressor's predictions over small boxes, each between two parallel surfaces.

On a box, every value in the folded network is an `AffineForm`. A function of one variable acts as
its chord, or as a parabola if it is smooth and the forms have quadratic terms. It adds an error of
its own. In those errors the network is linear, so a backward pass tells
exactly how much of each error arrives at the outputs. The rounding of float64, both here and in
`predict`, is among those errors.
"""

from functools import partial
from typing import Any

import numpy as np

from sknest._certify.chord_error import ChordError
from sknest._certify.smooth_chord_error import SineChordError, SplineChordError
from sknest._data.columns.numbers import Numbers
from sknest._data.table import Table
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, EvenPieces, Inputs, Lookup, Ramps, Sine
from sknest._model.losses import LogLink, Loss, Quantile
from sknest._model.split_member import SplitMember
from sknest._model.targets import Values
from sknest._utils.affine_form import TINY, AffineForm, Basis, Chord, Parabola
from sknest._utils.progress import blocks

_BLOCK_VALUES = 2**18  # About the most numbers in one temporary array.
_SHARE_OF_SLOPES = 1e-6
_MIN_SHARE_OF_PARABOLAS = 0.8


def unsupported_component(ensemble: Ensemble) -> str | None:
    """Name a registered loss or part of the model that cannot be enclosed, if there is one."""
    targets = ensemble.targets
    assert isinstance(targets, Values)
    loss = type(targets.loss)
    has_known_link = loss.link in (Loss.link, LogLink.link)
    has_known_order = loss.sort_quantiles in (Loss.sort_quantiles, Quantile.sort_quantiles)
    if not (has_known_link and has_known_order and targets.n_outputs == targets.centre.size):
        return f"the loss {loss.__name__}"
    return None if ensemble.split_members else "a part of your own"


def has_smooth_steps(ensemble: Ensemble) -> bool:
    """Tell whether quadratic terms would enclose the model more closely."""
    return any(_is_smooth(step) for steps, _ in ensemble.networks for step in steps)


def _is_smooth(step: Any) -> bool:
    return isinstance(step, Sine) or (isinstance(step, EvenPieces) and step.degree == 3)


class Encloser:
    """Encloses the predictions of an ensemble whose only columns in use are `Numbers`."""

    def __init__(self, ensemble: Ensemble, basis: Basis) -> None:
        self.basis = basis
        numbers = ensemble.encoder.groups[0]
        assert isinstance(numbers, Numbers)
        assert isinstance(ensemble.targets, Values)
        self.numbers = numbers
        self._ensemble = ensemble
        self._targets = ensemble.targets

        # A 1 for each scaled column, in the row of its axis. Flags and codes have none.
        self._axis_of_column = np.zeros((basis.n_axes, ensemble.encoder.width))
        self._axis_of_column[numbers.positions, np.arange(len(numbers.positions))] = 1

        matrices = []
        self._chord_errors = {}  # By the identity of the step.
        for member, _ in ensemble.split_members:
            for step in (*member.input_steps, *member.layers):
                if isinstance(step, Affine):
                    matrices.append(step.weight)
                elif not isinstance(step, Lookup):
                    self._chord_errors[id(step)] = _chord_error(step)
        self.n_weights = sum(matrix.size for matrix in matrices)
        self._widest = max(max(matrix.shape) for matrix in matrices)
        n_knots = max((errors.n_knots for errors in self._chord_errors.values()), default=0)
        # A sum of n terms is off by at most n 2^-53 times their sizes. It is taken several times.
        n_terms = self._widest + n_knots + len(ensemble.networks) + len(numbers.positions) + 16
        n_terms += basis.n_terms
        self._rounding = n_terms * 2.0**-50

    def __call__(self, low: np.ndarray, high: np.ndarray) -> AffineForm:
        """Enclose the predictions over some boxes. Their corners have shape (n_boxes, n_axes)."""
        form, _ = self.with_causes(low, high)
        return form

    @np.errstate(all="ignore")
    def with_causes(self, low: np.ndarray, high: np.ndarray) -> tuple[AffineForm, np.ndarray]:
        """Also return about how much of the remainder each axis causes, in the slopes' shape."""
        values_per_box = self._widest * (self.basis.n_terms + self._targets.n_outputs)
        forms, causes = [], []
        for rows in blocks(len(low), _BLOCK_VALUES // values_per_box):
            raw, raw_causes = self._raw_outputs(low[rows], high[rows])
            forms.append(self._decode(raw))
            # Any remainder that is not accounted for goes to the axes of the largest slopes.
            raw_causes += _SHARE_OF_SLOPES * abs(raw.slopes[: self.basis.n_axes]) + TINY
            causes.append(forms[-1].remainder * raw_causes / raw_causes.sum(axis=0))
        return AffineForm.concatenate(forms, axis=-1), np.concatenate(causes, axis=-1)

    def encode(self, points: np.ndarray) -> np.ndarray:
        """Return what the members read, with a column for each point."""
        return self._ensemble.encoder.dense(Table(points), slice(None)).T

    def jumps(self, box: np.ndarray) -> dict[int, np.ndarray]:
        """For each axis whose values have codes, return the floats after which the code changes."""
        derived = self._ensemble.encoder.derived
        jumps = {}
        for column, edges in zip(derived.value_columns, derived.edges, strict=True):
            axis = int(self.numbers.positions[column])
            start, stop = self.numbers.scale(box[axis], column)
            edges = edges[(start <= edges) & (edges < stop)]
            # The edges are in scaled units. Bisect for the two floats on either side of each.
            low, high = np.tile(box[axis, :, None], len(edges))
            middle = low + (high - low) / 2
            while ((low < middle) & (middle < high)).any():
                is_past = self.numbers.scale(middle, column) > edges
                low = np.where(is_past, low, middle)
                high = np.where(is_past, middle, high)
                middle = low + (high - low) / 2
            jumps[axis] = np.unique(low)
        return jumps

    def _raw_outputs(self, low: np.ndarray, high: np.ndarray) -> tuple[AffineForm, np.ndarray]:
        """Enclose the weighted sum of the members, before the link and the targets' scale."""
        encoded_low = self.encode(low)
        encoded_high = self.encode(high)
        n_numbers = self._ensemble.encoder.n_numbers
        numbers = self._scaled_numbers(low, high, encoded_low[:n_numbers], encoded_high[:n_numbers])
        least, greatest = (Inputs(np, end) for end in numbers.interval(self._rounding))

        centre = np.reshape(self._ensemble.shift, (-1, 1))
        slopes = causes = np.zeros(())
        remainder = self._rounding * abs(centre)
        for member, weight in self._ensemble.split_members:
            inputs = [numbers]
            for step in member.input_steps:
                if isinstance(step, Lookup):
                    inputs.append(_lookup(step, encoded_low, encoded_high, self.basis.n_terms))
                else:
                    inputs.append(self._ramps(step, numbers, least, greatest))
            outputs, member_causes = self._member(member, AffineForm.concatenate(inputs, -2))
            causes = causes + member_causes * abs(weight)
            centre = centre + outputs.centre * weight
            slopes = slopes + outputs.slopes * weight
            remainder = remainder + outputs.remainder * abs(weight)
        return AffineForm(centre, slopes, remainder), causes

    def _scaled_numbers(
        self, low: np.ndarray, high: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> AffineForm:
        """Enclose the encoded numbers, which are `first` at the corner `low` and `last` at `high`.

        Their leading rows are the scaled columns. The others flag gaps, which a box never has.
        """
        positions = self.numbers.positions
        scaled = np.arange(len(positions))
        slopes = np.zeros((self.basis.n_terms, *first.shape))
        slopes[positions, scaled] = (last - first)[scaled] / 2
        farthest = np.maximum(abs(first), abs(last))
        remainder = self._rounding * farthest

        # The greatest and the least slope of the encoding, as shares of the multiplier.
        low = low[:, positions].T
        high = high[:, positions].T
        steepest = np.ones(low.shape)
        flattest = np.ones(low.shape)
        linear_range = self.numbers.linear_range[:, None]
        if len(linear_range):  # Beyond it, the slope falls as the exponential of the result.
            nearest = np.maximum(first, -last)
            steepest = np.exp(-(nearest[scaled] - linear_range).clip(min=0))
            flattest = np.exp(-(farthest[scaled] - linear_range).clip(min=0))
        if self.numbers.clip_range.size:
            floor, ceiling = self.numbers.clip_range[..., None]
            flattest = np.where((low < floor) | (high > ceiling), 0, flattest)
            steepest = np.where((high <= floor) | (low >= ceiling), 0, steepest)
        lengths = (high - low) * self.numbers.multiplier[:, None]
        remainder[scaled] += (steepest - flattest + self._rounding * steepest) * lengths / 4
        return AffineForm((first + last) / 2, slopes, remainder)

    def _ramps(
        self, step: Ramps, numbers: AffineForm, least: Inputs, greatest: Inputs
    ) -> AffineForm:
        """Enclose the learned functions of the numbers, given the ends of their intervals."""
        low = least.columns[: len(step.weight)]
        high = greatest.columns[: len(step.weight)]
        below, above = self._chord_errors[id(step)](low, high, self._rounding)
        no_rows = low[:0]  # The step appends its results to these.
        width = (high - low)[step.sources]
        chord = Chord.between(step(no_rows, least), step(no_rows, greatest), width, below, above)
        return numbers.select(step.sources).through(chord)

    def _member(self, member: SplitMember, inputs: AffineForm) -> tuple[AffineForm, np.ndarray]:
        """Enclose one member's outputs, and share their remainder out among the axes."""
        hidden = inputs
        # Each affine step or an activation's slope, the error that it adds, and the axes' shares.
        history: list[tuple[Any, np.ndarray, np.ndarray | None]] = []
        for step in member.layers:
            if isinstance(step, Affine):
                hidden, error = self._affine(step, hidden)
                history.append((step, error, None))
            else:
                sizes = abs(hidden.slopes[: self.basis.n_axes])
                hidden, slope, error = self._activate(step, hidden)
                history.append((slope, error, sizes / (sizes.sum(axis=0) + TINY)))
        n_outputs, n_numbers = member.skip.shape
        skip_map = Affine(member.skip, np.zeros((n_outputs, 1)))
        skip, _ = self._affine(skip_map, inputs.select(slice(n_numbers)))

        # The forward pass's remainder is larger, and covers the rounding of the backward pass.
        remainder = skip.remainder + self._rounding * len(history) * hidden.remainder
        remainder += self._rounding * (hidden.magnitude + skip.magnitude)
        jacobian = np.eye(n_outputs)[..., None]  # Of the outputs, by the results of a step.
        causes = np.zeros((self.basis.n_axes, *remainder.shape))
        for step, error, shares in reversed(history):
            arriving = abs(jacobian) * error
            remainder += arriving.sum(axis=1)
            if shares is None:
                jacobian = step.weight.T @ jacobian
            else:
                causes += np.einsum("onb,anb->aob", arriving, shares)
                jacobian = jacobian * step
        arriving = abs(jacobian) * inputs.remainder
        remainder += arriving.sum(axis=1)
        causes += np.tensordot(self._axis_of_column[:, member.sources], arriving, axes=(1, 1))
        form = AffineForm(hidden.centre + skip.centre, hidden.slopes + skip.slopes, remainder)
        return form, causes

    def _activate(self, step: Any, form: AffineForm) -> tuple[AffineForm, np.ndarray, np.ndarray]:
        """Return the activated form, the slope at which errors pass, and the error that it adds."""
        low, high = form.interval(self._rounding)
        errors = self._chord_errors[id(step)]
        evaluate = partial(step, x=Inputs(np, None))  # An activation reads only the layer before.
        if self.basis.degree == 2 and not isinstance(errors, ChordError):
            third_derivative, value_error = errors.smoothness(low, high, self._rounding)
            parabola = Parabola.through(evaluate, low, high, third_derivative, value_error)
            # Over a wide interval, the chord is better.
            if (
                parabola.error <= abs(parabola.bend) + abs(parabola.rise)
            ).mean() > _MIN_SHARE_OF_PARABOLAS:
                return parabola.apply(form, self.basis, self._rounding)
        below, above = errors(low, high, self._rounding)
        chord = Chord.between(evaluate(low), evaluate(high), high - low, below, above)
        return form.through(chord), chord.slope, chord.error

    def _affine(self, step: Affine, form: AffineForm) -> tuple[AffineForm, np.ndarray]:
        """Apply an affine map. Also return the rounding error that this adds."""
        sizes = abs(step.weight)
        largest = form.magnitude.max(axis=0)
        error = self._rounding * (sizes.sum(axis=1)[:, None] * largest + abs(step.bias)) + TINY
        centre = step.weight @ form.centre + step.bias
        return AffineForm(centre, step.weight @ form.slopes, sizes @ form.remainder + error), error

    def _decode(self, form: AffineForm) -> AffineForm:
        """Turn raw outputs into predictions: the link, the targets' scale, and sorted quantiles."""
        targets = self._targets
        if type(targets.loss).link is LogLink.link:
            low, high = form.interval(self._rounding)
            first = np.exp(low)
            last = np.exp(high)
            error = self._rounding * last * (1 + high - low) + TINY
            # The exponential is convex and is its own slope, which thus rises by last - first.
            below = (last - first) * (high - low) / 4 + error
            form = form.through(Chord.between(first, last, high - low, below, above=error))
        spread = targets.spread.reshape(-1, 1)
        centre = targets.centre.reshape(-1, 1)
        error = self._rounding * (form.magnitude * spread + abs(centre)) + TINY
        form = AffineForm(
            form.centre * spread + centre, form.slopes * spread, form.remainder * spread + error
        )
        return _sort_quantiles(form, targets.loss.quantile_level) if targets.loss.shape else form


def _chord_error(step: Any) -> ChordError | SplineChordError | SineChordError:
    """Return what bounds the distance between a function of one variable and its chords."""
    if not _is_smooth(step):
        return ChordError.of(step)
    return SineChordError() if isinstance(step, Sine) else SplineChordError(step)


def _lookup(step: Lookup, low: np.ndarray, high: np.ndarray, n_terms: int) -> AffineForm:
    """Enclose the vectors of some codes, given the encoded corners of the boxes."""
    vectors = step(low[:0], Inputs(np, low))
    # Where the code changes, any value of any table may occur.
    code_changes = low[step.columns] != high[step.columns]
    remainder = np.where(code_changes, 2 * abs(step.values).max(), 0)
    return AffineForm(vectors, np.zeros((n_terms, *vectors.shape)), remainder)


def _sort_quantiles(form: AffineForm, levels: tuple[float, ...]) -> AffineForm:
    """Sort each target's quantiles as they are at the centre, and allow for their overlaps."""
    n_axes, _, n_boxes = form.slopes.shape
    shape = -1, len(levels), n_boxes
    order = form.centre.reshape(shape).argsort(axis=1)
    centre = np.take_along_axis(form.centre.reshape(shape), order, 1)
    slopes = np.take_along_axis(form.slopes.reshape(n_axes, *shape), order[None], 2)
    remainder = np.take_along_axis(form.remainder.reshape(shape), order, 1)

    # How much the distance between two neighbouring quantiles can change over the box.
    changes = abs(np.diff(slopes, axis=2)).sum(axis=0) + remainder[:, 1:] + remainder[:, :-1]
    overlaps = (changes - np.diff(centre, axis=1)).clip(min=0)
    remainder = remainder + overlaps.sum(axis=1, keepdims=True)
    ranks = np.argsort(np.argsort(levels))
    return AffineForm(
        centre[:, ranks].reshape(form.centre.shape),
        slopes[:, :, ranks].reshape(form.slopes.shape),
        remainder[:, ranks].reshape(form.remainder.shape),
    )
