"""Liang and Srikant's deep network for a smooth function, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from sknest._approximators.base import Approximator
from sknest._approximators.grid import unit_position
from sknest._approximators.smooth import adaptive, breakpoints, least_squares, segments
from sknest._approximators.smooth.cached_function import RememberedFunction
from sknest._approximators.smooth.chebyshev import SeriesDecoder
from sknest._approximators.smooth.pieces import (
    MAX_PIECES,
    Pieces,
    check_one_feature,
    members,
    split,
)
from sknest._approximators.training_points import TrainingPoints
from sknest._migrations import State
from sknest._utils import rules
from sknest._utils.progress import stage
from sknest._utils.records import VECTOR, array, entry, list_of
from sknest._utils.rules import parameter
from sknest.exact import piecewise
from sknest.exact._checks import check_size
from sknest.exact._domain import Bounds, Target
from sknest.exact._numbers import ZERO, float_above, rational, to_float
from sknest.exact._smooth import interpolation
from sknest.exact._smooth.derivatives import Derivatives
from sknest.exact._smooth.digits import count_weights, digits_for
from sknest.exact._smooth.interpolation import MAX_NODES_PER_AXIS, Piece
from sknest.exact._smooth.samples import Sampler, largest_miss

_MAX_DIGITS = 4096
_ADVICE = "Raise tol, or lower degree or the number of breakpoints or outputs."


@dataclass(eq=False, repr=False, kw_only=True)
class SmoothApproximator(Approximator[Pieces]):
    """Liang and Srikant's network of ReLU and step units, whose size is polylog(1 / tol).

    The network reads the leading binary digits of its inputs, and evaluates a polynomial at the
    truncated point, exactly. `predict` does the same in float64, and agrees with it to rounding.
    Several outputs get a polynomial each, and `tol` and `derivative_bound` apply to each of them.
    `fit_function` never evaluates f twice at a point.

    Parameters
    ----------
    tol : float, default=1e-6
        For `fit_function`, the error to reach. For `fit`, or with a fixed `degree`, how closely
        the network follows its polynomial; `fit` tightens it in proportion if `y` spans under 1.
    degree : int, default=None
        The polynomial's greatest total degree, under 1,024. By default `fit_function` raises it
        until `tol` is reached, and `fit` chooses it by leave-one-out cross-validation.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box, with one pair for each feature, in their order or by their names, as in pandas'
        ``X.agg(["min", "max"])``. `fit_function` takes at most three features. `predict` refuses
        points that lie more than a tenth of a side outside the box. `fit` defaults to the range of
        the data, and then no point is refused.
    derivative_bound : callable, default=None
        Maps k >= 1 to a bound on the k-th derivative of the target along any axis, within each
        piece. With it, `fit_function` proves `error_bound_`. `fit` does not use it.
    breakpoints : sequence of float or "auto", default=None
        For one feature, the points where the target jumps or has a kink, in increasing order.
        Each piece gets its own polynomial, and a breakpoint belongs to the piece on its right.
        ``"auto"`` searches for them. A search can miss some, so its result is never certified.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    network_ : sknest.exact.Network
        The network. It reports its ``depth``, ``n_relu_units`` and ``n_step_units``.
    n_parameters_ : int
        Its size, counting every layer as dense.
    n_bits_ : int
        The bits in all its weights.
    error_bound_ : float, or ndarray of shape (n_outputs,)
        If `certified_`, a bound on ``abs(f(x) - network_(x))`` over the box. **Otherwise it is an
        estimate**: from extra samples of f, or for `fit` the largest training residual. It is
        infinite if the samples contradict `derivative_bound`.
    certified_ : bool
        Whether `error_bound_` is proved, for every output. The proof takes `derivative_bound` as
        true, and float64 values of f as right to ``2**-51`` times the largest of them. It allows
        for the coarser rounding of float32 and float16.
    degree_ : int
        The greatest total degree in use.
    n_digits_ : int
        The binary digits that are read from each input; the most, if pieces or outputs differ.
    breakpoints_ : ndarray of shape (n_pieces - 1,)
        The breakpoints, as given or found.
    chebyshev_degrees_ : ndarray of shape (n_terms, n_features)
        Term j is the product over the features i of the Chebyshev polynomial of degree
        ``chebyshev_degrees_[j, i]``, with the piece's box mapped to [-1, 1]. For one feature the
        degrees are 0 to `degree_`, in order.
    chebyshev_coef_ : ndarray of shape (n_pieces, n_terms) or (n_pieces, n_terms, n_outputs)
        The coefficient of each term. Without breakpoints there is one piece.
    bounds_ : ndarray of shape (n_features, 2)
        The box.
    n_features_in_ : int
        The number of features.
    n_outputs_ : int
        The number of outputs.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had them and all were strings.

    See Also
    --------
    ConstructiveApproximator : Needs continuity only.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import SmoothApproximator
    >>> model = SmoothApproximator(tol=1e-12, bounds=[(0, 1)], derivative_bound=lambda k: 1)
    >>> model = model.fit_function(lambda X: np.exp(-X[:, 0]))
    >>> model.certified_, model.error_bound_ <= 1e-12, model.degree_
    (True, True, 9)
    >>> model.predict([[1.0]]).round(8)
    array([0.36787944])
    >>> model.predict_gradient([[1.0]]).round(8)
    array([[-0.36787944]])
    """

    tol: float = parameter(1e-6, rules.POSITIVE)
    degree: int | None = parameter(None, rules.integer(0) | rules.NONE)
    bounds: Bounds | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    derivative_bound: Callable[[int], Any] | None = parameter(None, rules.CALLABLE | rules.NONE)
    breakpoints: Sequence[float] | Literal["auto"] | None = parameter(
        None, rules.ARRAY_LIKE | rules.AUTO | rules.NONE
    )
    verbose: bool = parameter(False, rules.VERBOSE)

    @property
    def degree_(self) -> int:
        return max(int(each.degrees.sum(axis=1).max(initial=0)) for each in self._decoder.series)

    @property
    def n_digits_(self) -> int:
        return max(each.n_digits for each in self._decoder.series)

    @property
    def breakpoints_(self) -> np.ndarray:
        return self._decoder.breakpoints

    @property
    def chebyshev_degrees_(self) -> np.ndarray:
        return self._decoder.table()[0]

    @property
    def chebyshev_coef_(self) -> np.ndarray:
        coefficients = self._decoder.table()[1]
        return coefficients[..., 0] if self.n_outputs_ == 1 else coefficients

    def predict_gradient(self, X: ArrayLike) -> np.ndarray:
        """Differentiate the polynomial that the network follows.

        The network itself is constant between the steps of its digits. `error_bound_` says nothing
        about the gradient, whose error can be about ``2 * degree_**2`` times as large, divided by
        the width of the piece.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. At a breakpoint the gradient is that of the piece on the right. Along a
            feature that is outside `bounds_` it is zero, as `predict` is constant there. A point
            that `predict` refuses is refused here too.

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_outputs, n_features)
            The partial derivatives, in the features' own units.
        """
        points = self._check_points(X)
        gradient = self._decoder.gradient(points)
        return gradient[:, 0] if self.n_outputs_ == 1 else gradient

    @property
    def _searches(self) -> bool:
        return isinstance(self.breakpoints, str)

    def _given_boxes(self) -> list[np.ndarray]:
        if self._searches:
            check_one_feature(self.bounds_)
        return split(self.bounds_, None if self._searches else self.breakpoints)

    def _fit_target(self, f: Target) -> None:
        if self.n_features_in_ > 3:
            raise ValueError(
                f"fit_function samples a tensor grid, so bounds may have at most 3 features, but "
                f"has {self.n_features_in_}. Use fit on samples, or sknest.exact.compose."
            )
        boxes, function, derivatives = self._given_boxes(), RememberedFunction(f), None
        if self.derivative_bound is not None and not self._searches:
            derivatives = Derivatives(self.derivative_bound)
        plans = self._plan(boxes, derivatives)
        self._check_least_size(plans, n_outputs=1)
        if self._searches:
            ((low, high),) = self.bounds_.tolist()
            cuts = breakpoints.of_function(function, low, high, float(self.tol), MAX_PIECES)
            boxes = split(self.bounds_, cuts)
            plans = self._plan(boxes, derivatives)
        # The number of outputs comes from a few points, which every check of an error includes.
        d = self.n_features_in_
        first = [adaptive.irregular_points(low, high, d)[:2] for low, high in boxes[0].tolist()]
        self.n_outputs_ = function(first).shape[-1]
        self._check_least_size(plans, self.n_outputs_)

        samplers = [function.output(i) for i in range(self.n_outputs_)]
        if derivatives is None:
            self._build(self._estimated_pieces(samplers, boxes, plans), certified=False)
        else:
            ends = [adaptive.own_ends(function, box, box is boxes[-1]) for box in boxes]
            outputs, refuted = self._proved_pieces(samplers, boxes, plans, ends, derivatives)
            self._build(outputs, certified=not refuted, refuted=refuted)
        if self._searches and self.derivative_bound is not None:
            warnings.warn(
                "Nothing is certified, since breakpoints='auto' may have missed one of the pieces "
                "that derivative_bound refers to. If you know that breakpoints_ lists them all, "
                "pass it as breakpoints.",
                stacklevel=3,
            )

    def _plan(self, boxes: list[np.ndarray], derivatives: Derivatives | None) -> list[list[int]]:
        """Return each piece's nodes along each axis: the least, if the values are to decide."""
        if self.degree is not None:
            counts = [int(self.degree) + 1] * self.n_features_in_
            interpolation.check_counts(counts, "Lower degree.")
            return [counts] * len(boxes)
        if derivatives is None:
            return [[2] * self.n_features_in_] * len(boxes)
        return [interpolation.plan_counts(box, derivatives, rational(self.tol)) for box in boxes]

    def _check_least_size(self, plans: list[list[int]], n_outputs: int) -> None:
        """Refuse before f is sampled, if even a target of slope 1 would need too much."""
        n_digits, degree = digits_for(rational(1), rational(self.tol)), min(map(max, plans)) - 1
        n_weights = count_weights(self.n_features_in_, n_digits, degree, degree)
        check_size(n_weights=n_outputs * len(plans) * n_weights, advice=_ADVICE)

    def _estimated_pieces(
        self, samplers: list[Sampler], boxes: list[np.ndarray], plans: list[list[int]]
    ) -> list[list[Piece]]:
        tol = rational(self.tol)

        def piece(sampler: Sampler, box: np.ndarray, counts: list[int]) -> Piece:
            if self.degree is not None:
                fit = adaptive.estimated_interpolant(sampler, box, counts)
                return interpolation.to_piece(fit, tol, self.degree)
            fit = adaptive.adaptive_interpolant(sampler, box, self.tol)
            # Where tol is out of reach, digits beyond the error that was reached would be wasted.
            return interpolation.to_piece(fit, max(tol, fit.error))

        outputs = _within_limit(piece, samplers, boxes, plans)
        reached, index = max((p.error, i) for i, pieces in enumerate(outputs) for p in pieces)
        if self.degree is None and reached > tol:
            warnings.warn(
                f"The polynomials did not converge: the error is about {to_float(reached):.2g}, "
                f"but tol={self.tol}. If {self._name_of(index)} jumps or has a kink, use "
                "ConstructiveApproximator, or in one dimension breakpoints='auto'. If this error "
                "is near the rounding of f, raise tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return outputs

    def _proved_pieces(
        self,
        samplers: list[Sampler],
        boxes: list[np.ndarray],
        plans: list[list[int]],
        ends: list[list[list[np.ndarray]]],
        derivatives: Derivatives,
    ) -> tuple[list[list[Piece]], list[int]]:
        """Also return the outputs whose samples refute the proof."""
        tol, refuted = rational(self.tol), []

        def piece(sampler: Sampler, box: np.ndarray, counts: list[int], edge: Any) -> Piece:
            fit = interpolation.bounded_interpolant(sampler, box, derivatives, counts)
            if self.degree is None:
                interpolation.check_resolved(fit, tol)
            seen = adaptive.measured_error(sampler, box, fit.coefficients, fit.rounding)
            advice = "State a larger bound, or use ConstructiveApproximator if f is not smooth."
            if edge and not fit.is_refuted_by(seen):
                seen = max(largest_miss(sampler, box, fit.coefficients, axes) for axes in edge)
                advice = (
                    f"f jumps at an end of {box.tolist()}. A breakpoint belongs to the piece on "
                    "its right, so add or move one to the first float after each jump."
                )
            if fit.is_refuted_by(seen):
                refuted.append((seen, to_float(fit.error), samplers.index(sampler), advice))
            return interpolation.to_piece(fit, tol, self.degree)

        outputs = _within_limit(piece, samplers, boxes, plans, ends)
        if refuted:
            seen, promised, index, advice = max(refuted)
            warnings.warn(
                f"The sampled values of {self._name_of(index)} contradict derivative_bound: it "
                f"promises an error of {promised:.2g}, but {seen:.2g} occurs. Nothing is "
                f"certified. {advice}",
                ConvergenceWarning,
                stacklevel=4,
            )
        return outputs, [index for _, _, index, _ in refuted]

    def _fit_samples(self, samples: TrainingPoints) -> None:
        X, Y, boxes = samples.X, samples.Y, self._given_boxes()
        # The network follows its polynomial in proportion for a small y, but not past float64.
        spreads = np.ptp(Y, axis=0)
        tols = float(self.tol) * np.where(spreads > 0, np.minimum(spreads, 1), 1)
        tols = np.maximum(tols, np.abs(Y).max(axis=0) * 2**-52).clip(2**-1000)
        least_squares.check_degree(1 if self.degree is None else int(self.degree), *X.shape)
        self._check_least_size([[1]] * len(boxes), self.n_outputs_)
        if self._searches:
            errors = [each.error(y) for each, y in zip(samples.roundings, Y.T, strict=True)]
            boxes = split(self.bounds_, segments.of_samples(X[:, 0], Y, np.maximum(tols, errors)))
        rows = dict(members(boxes, X))
        if empty := [box for i, box in enumerate(boxes) if i not in rows]:
            raise ValueError(
                f"Every piece needs a sample, but {empty[0][0].tolist()} has none. Remove one of "
                "the breakpoints."
            )

        def piece(output: int, box: np.ndarray, chosen: Any) -> Piece:
            points, values = X[chosen], Y[chosen, output]
            columns = zip(points.T, box.tolist(), strict=True)
            positions = np.column_stack([unit_position(x, *ends) for x, ends in columns])
            degree = self.degree
            if degree is None:
                degree = least_squares.choose_degree(positions, values)
            terms = least_squares.fit_polynomial(positions, values, int(degree))
            fit = interpolation.trim(box, *terms, room=rational(tols[output]), error=ZERO)
            residual = np.abs(SeriesDecoder.of(fit)(points) - values).max()
            return fit._replace(error=fit.error + rational(residual))

        outputs = _within_limit(piece, range(self.n_outputs_), boxes, list(rows.values()))
        self._build(outputs, certified=False)

    def _build(
        self, outputs: list[list[Piece]], certified: bool, refuted: Sequence[int] = ()
    ) -> None:
        with stage("Wiring the network", self.verbose):
            networks, bounds = [], []
            for index, pieces in enumerate(outputs):
                parts = [series.wire(n_digits, error, None) for series, n_digits, error in pieces]
                whole = piecewise(parts) if len(parts) > 1 else parts[0]
                networks.append(whole.network)
                bound = float_above(rational(whole.error_bound))
                bounds.append(math.inf if index in refuted else bound)
            self._set_network(networks, bounds, certified)
        self._decoder = Pieces([list(map(SeriesDecoder.of, pieces)) for pieces in outputs])

    def _export_decoder(self) -> State:
        def stored(p: SeriesDecoder) -> State:
            return {"degrees": p.degrees, "coefficients": p.coefficients, "n_digits": p.n_digits}

        return {
            "breakpoints": self.breakpoints_,
            "pieces": [list(map(stored, pieces)) for pieces in self._decoder.outputs],
        }

    def _import_decoder(self, fitted: State) -> None:
        def series(box: np.ndarray, piece: State) -> SeriesDecoder:
            degrees = entry(piece, "degrees", array(np.int32, None, self.n_features_in_))
            if degrees.min(initial=0) < 0 or degrees.max(initial=0) >= MAX_NODES_PER_AXIS:
                raise ValueError(f"'degrees' is not between 0 and {MAX_NODES_PER_AXIS - 1}")
            coefficients = entry(piece, "coefficients", array(float, len(degrees)))
            n_digits = entry(piece, "n_digits", rules.integer(0, _MAX_DIGITS))
            return SeriesDecoder(box, degrees, coefficients, n_digits)

        boxes = split(self.bounds_, entry(fitted, "breakpoints", VECTOR))
        outputs = entry(fitted, "pieces", list_of(rules.instance(list, "lists")))
        if list(map(len, outputs)) != [len(boxes)] * self.n_outputs_:
            raise ValueError("'pieces' does not match 'breakpoints' and 'error_bounds'")
        self._decoder = Pieces([list(map(series, boxes, pieces)) for pieces in outputs])


def _within_limit(
    fit: Callable[..., Piece], outputs: Sequence[Any], *by_piece: Sequence[Any]
) -> list[list[Piece]]:
    """Fit every piece of every output, but stop as soon as the network would be too large."""
    fitted: list[list[Piece]] = []
    n_weights = 0
    for output in outputs:
        fitted.append([])
        for arguments in zip(*by_piece, strict=True):
            fitted[-1].append(piece := fit(output, *arguments))
            n_weights += piece.series.count_weights(piece.n_digits)
            check_size(n_weights=n_weights, advice=_ADVICE)
    return fitted
